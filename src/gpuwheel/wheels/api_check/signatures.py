"""Reads a function's parameters as a caller sees them, and finds the breaks between two versions of them."""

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
    """One parameter of a function. Its `default` is the text of the expression, or None if it is required."""

    name: str
    kind: Kind
    default: str | None = None


Signature = tuple[Parameter, ...]


def of_source(function: griffe.Function) -> Signature:
    """Return the signature of a function in Python source or in a stub, without `self`."""
    parameters = []
    for parameter in function.parameters:
        default = None
        if not parameter.required:
            default = str(parameter.default)
        parameters.append(Parameter(parameter.name, parameter.kind or Kind.positional_or_keyword, default))

    if function.parent is not None and function.parent.is_class and "staticmethod" not in function.labels:
        return _without_self(parameters)
    return tuple(parameters)


def of_compiled(function: Described) -> Signature | None:
    """Return the signature of a compiled function, from `inspect` or else from its docstring, without `self`.

    Returns None if neither has one. A bare `(*args, **kwargs)` counts as none, since many bindings give just that.
    """
    if function.parameters is not None:
        signature = tuple(Parameter(name, Kind[kind], default) for name, kind, default in function.parameters)
        if function.has_self:
            signature = _without_self(signature)
        if not _takes_anything(signature):
            return signature

    documented = _parse_docstring_signature(function.name, function.doc)
    if documented and documented[0].name in ("self", "cls"):
        documented = documented[1:]
    if documented is None or _takes_anything(documented):
        return None
    return tuple(documented)


def find_breaks(old: Signature, new: Signature, *, literals_only: bool) -> Iterator[tuple[str, str]]:
    """Yield the kind and the message of each change of a signature that breaks its callers.

    `literals_only` compares only the defaults that are literals, since source and compiled code spell no others alike.
    """
    respelt = []
    for index, parameter in enumerate(old):
        respelt.append(_respelt_as_new(new, parameter, index, old, literals_only))

    for breakage in griffe.find_breaking_changes(_as_griffe_module(tuple(respelt)), _as_griffe_module(new)):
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


def _respelt_as_new(new: Signature, parameter: Parameter, index: int, old: Signature, literals_only: bool) -> Parameter:
    """Return an old parameter with the new one's name or default, where no caller could tell the two apart.

    griffe would otherwise report a break for a renamed `*args`, or for a default that is only written differently.
    """
    if parameter.kind in _VARIADIC:
        for candidate in new:
            if candidate.kind == parameter.kind:
                return candidate
        return parameter

    if parameter.kind == Kind.positional_only and index < len(new):
        successor = new[index]
        if successor.kind in _POSITIONAL and all(other.name != successor.name for other in old):
            parameter = replace(parameter, name=successor.name)

    for candidate in new:
        if candidate.name == parameter.name:
            if _may_be_same_default(parameter.default, candidate.default, literals_only=literals_only):
                return replace(parameter, default=candidate.default)
            break
    return parameter


def _may_be_same_default(old: str | None, new: str | None, *, literals_only: bool) -> bool:
    """Say whether two defaults have equal values, or cannot be compared. It is false if either is absent."""
    if old is None or new is None:
        return False
    if UNKNOWN_DEFAULT in (old, new):
        return True

    old_value, new_value = _literal(old), _literal(new)
    if old_value is None or new_value is None:
        return literals_only
    return old_value == new_value


def _literal(text: str) -> tuple[object] | None:
    """Return the value of a literal, or None for other text. The value is in a tuple, since it may itself be None."""
    try:
        return (ast.literal_eval(text.strip()),)
    except (ValueError, SyntaxError, TypeError):
        return None


def _as_griffe_module(signature: Signature) -> griffe.Module:
    """Return a module with one function of this signature, since griffe compares only whole modules."""
    parameters = []
    for parameter in signature:
        default = parameter.default
        if parameter.kind in _VARIADIC:
            default = "()"
        parameters.append(griffe.Parameter(parameter.name, kind=parameter.kind, default=default))

    module = griffe.Module("module")
    module.set_member("function", griffe.Function("function", parameters=griffe.Parameters(*parameters)))
    return module


def _without_self(parameters: Sequence[Parameter]) -> Signature:
    """Return a method's parameters without the first, unless that is `*args` or a keyword."""
    if parameters and parameters[0].kind in _POSITIONAL:
        return tuple(parameters[1:])
    return tuple(parameters)


def _takes_anything(parameters: Sequence[Parameter]) -> bool:
    """Say whether the parameters are just `*args, **kwargs`."""
    return tuple(parameter.kind for parameter in parameters) == _VARIADIC


def _parse_docstring_signature(name: str, doc: str) -> list[Parameter] | None:
    """Return the parameters of the signature that a binding generator put in a docstring, or None without one.

    An overloaded function has several signatures, which count as none.
    """
    lines = re.findall(rf"^(?:\w+\.)?{re.escape(name)}\((.*?)\)(?: -> .+)?$", doc.partition("\n\n")[0], re.MULTILINE)
    if len(lines) != 1:
        return None
    text = lines[0]
    masked = _mask_nested(text)

    parameters: list[Parameter] = []
    kind = Kind.positional_or_keyword
    for piece in re.finditer(r"[^,]+", masked):
        match = _PARAMETER.fullmatch(masked, *piece.span())
        if piece[0].strip() == "/":
            parameters = [replace(earlier, kind=Kind.positional_only) for earlier in parameters]
        elif piece[0].strip() == "*":
            kind = Kind.keyword_only
        elif match is None:
            return None
        elif match["stars"]:
            parameters.append(Parameter(match["name"], _VARIADIC[len(match["stars"]) - 1]))
            kind = Kind.keyword_only
        else:
            parameters.append(_named_parameter(match, text, kind))
    return parameters


def _mask_nested(text: str) -> str:
    """Overwrite each string and each bracketed part with as many `#`, so that only commas between parameters stay."""
    while _NESTED.search(text):
        text = _NESTED.sub(lambda match: "#" * len(match[0]), text)
    return text


def _named_parameter(match: re.Match[str], text: str, kind: Kind) -> Parameter:
    """Return the parameter that `_PARAMETER` matched in a masked signature. Its default is read from the `text`."""
    # pybind11 numbers the parameters that have no name.
    if re.fullmatch(r"arg\d+", match["name"]):
        kind = Kind.positional_only

    default = None
    if match["default"]:
        default = text[match.start("default") : match.end("default")].strip()
        if _literal(default) is None:
            default = UNKNOWN_DEFAULT
    return Parameter(match["name"], kind, default)
