"""A function's parameters as a caller sees them, and what griffe finds broken between two such lists."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import griffe
from griffe import ParameterKind as Kind

from gpuwheel.wheels.api_check.inspection import Described

UNKNOWN_DEFAULT = "..."
_POSITIONAL = (Kind.positional_only, Kind.positional_or_keyword)
_VARIADIC = (Kind.var_positional, Kind.var_keyword)
_NESTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|<[^<>]*>""")
# `x: int = 1` from pybind11 and nanobind, and `double x=1` from Cython.
_PARAMETER = re.compile(r"\s*(?P<stars>\*{0,2})(?:[\w.#]+ +)*(?P<name>[^\W\d]\w*)\s*(?::[^=]+)?(?:=(?P<default>.+))?")


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Kind
    default: str | None = None


Signature = tuple[Parameter, ...]


def of_source(function: griffe.Function) -> Signature:
    parameters = [
        Parameter(each.name, each.kind or Kind.positional_or_keyword, None if each.required else str(each.default))
        for each in function.parameters
    ]
    is_method = function.parent is not None and function.parent.is_class and "staticmethod" not in function.labels
    return _without_self(parameters) if is_method else tuple(parameters)


def of_compiled(function: Described) -> Signature | None:
    """Return None where the function does not tell. A bare `(*args, **kwargs)` is how many say so."""
    told = [Parameter(name, Kind[kind], default) for name, kind, default in function.parameters or ()]
    signature = _without_self(told) if function.has_self else tuple(told)
    if function.parameters is not None and not _takes_anything(signature):
        return signature
    documented = _documented(function.name, function.doc)
    if documented and documented[0].name in ("self", "cls"):
        documented = documented[1:]
    return None if documented is None or _takes_anything(documented) else tuple(documented)


def changes(old: Signature, new: Signature, *, literals_only: bool) -> Iterator[tuple[str, str]]:
    """Yield the kind and the message of each break. Source and compiled code spell only literal defaults alike."""
    old = tuple(_as_in(new, each, index, old, literals_only) for index, each in enumerate(old))
    for breakage in griffe.find_breaking_changes(_holding(old), _holding(new)):
        before, after = breakage.old_value, breakage.new_value
        match breakage.kind:
            case griffe.BreakageKind.PARAMETER_REMOVED:
                what = "was removed"
            case griffe.BreakageKind.PARAMETER_ADDED_REQUIRED:
                what = "is new and required"
            case griffe.BreakageKind.PARAMETER_CHANGED_REQUIRED:
                what = "is now required"
            case griffe.BreakageKind.PARAMETER_CHANGED_DEFAULT:
                what = f"changed its default from {before.default} to {after.default}"
            case griffe.BreakageKind.PARAMETER_CHANGED_KIND:
                what = f"is now {after.kind.value}"
            case _:
                what = "moved to another position"
        yield breakage.kind.name.lower().replace("_", "-"), f"parameter {(before or after).name} {what}"


def _as_in(new: Signature, parameter: Parameter, index: int, old: Signature, literals_only: bool) -> Parameter:
    """Give an old parameter the new one's spelling, where no caller could tell the two apart."""
    taken = {each.name for each in old}
    if parameter.kind in _VARIADIC:
        return next((each for each in new if each.kind == parameter.kind), parameter)
    successor = new[index] if index < len(new) and new[index].kind in _POSITIONAL else None
    if parameter.kind == Kind.positional_only and successor and successor.name not in taken:
        parameter = replace(parameter, name=successor.name)
    default = next((each.default for each in new if each.name == parameter.name), None)
    if parameter.default is None or default is None:
        return parameter
    values = _literal(parameter.default), _literal(default)
    is_unknown = UNKNOWN_DEFAULT in (parameter.default, default) or (literals_only and None in values)
    return replace(parameter, default=default) if is_unknown or values[0] == values[1] is not None else parameter


def _literal(text: str) -> tuple[object] | None:
    try:
        return (ast.literal_eval(text.strip()),)
    except (ValueError, SyntaxError, TypeError):
        return None


def _holding(signature: Signature) -> griffe.Module:
    parameters = (
        griffe.Parameter(each.name, kind=each.kind, default="()" if each.kind in _VARIADIC else each.default)
        for each in signature
    )
    module = griffe.Module("module")
    module.set_member("function", griffe.Function("function", parameters=griffe.Parameters(*parameters)))
    return module


def _without_self(parameters: Sequence[Parameter]) -> Signature:
    return tuple(parameters[1:] if parameters and parameters[0].kind in _POSITIONAL else parameters)


def _takes_anything(parameters: Sequence[Parameter]) -> bool:
    return tuple(each.kind for each in parameters) == _VARIADIC


def _documented(name: str, doc: str) -> list[Parameter] | None:
    """Read the signature that a binding generator put in a docstring. Overloads have several, and count as none."""
    lines = re.findall(rf"^(?:\w+\.)?{re.escape(name)}\((.*?)\)(?: -> .+)?$", doc.partition("\n\n")[0], re.MULTILINE)
    if len(lines) != 1:
        return None
    masked = text = lines[0]
    while _NESTED.search(masked):
        masked = _NESTED.sub(lambda match: "#" * len(match[0]), masked)
    parameters: list[Parameter] = []
    kind = Kind.positional_or_keyword
    for piece in re.finditer(r"[^,]+", masked):
        match = _PARAMETER.fullmatch(masked, *piece.span())
        if piece[0].strip() == "/":
            parameters = [replace(each, kind=Kind.positional_only) for each in parameters]
        elif piece[0].strip() == "*":
            kind = Kind.keyword_only
        elif match is None:
            return None
        elif match["stars"]:
            parameters.append(Parameter(match["name"], _VARIADIC[len(match["stars"]) - 1]))
            kind = Kind.keyword_only
        else:
            default = match["default"] and text[slice(*match.span("default"))].strip()
            # pybind11 numbers the parameters that have no name.
            own_kind = Kind.positional_only if re.fullmatch(r"arg\d+", match["name"]) else kind
            is_opaque = default is not None and _literal(default) is None
            parameters.append(Parameter(match["name"], own_kind, UNKNOWN_DEFAULT if is_opaque else default))
    return parameters
