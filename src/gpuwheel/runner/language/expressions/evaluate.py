"""Computes an expression's value."""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from gpuwheel.core import limits
from gpuwheel.runner.language.expressions.syntax import SyntaxNode
from gpuwheel.runner.language.expressions.values import (
    ExpressionError,
    compare,
    fold,
    is_primitive,
    is_truthy,
    known,
    lookup,
    to_json,
    to_number,
    to_text,
)

Scope = Mapping[str, Any]
"""Contexts by their lower-case names, and likewise the functions that depend on the run."""


class _Filtered(list[Any]):
    """The result of `*`. Indexing it indexes each item."""


def evaluate(node: SyntaxNode, scope: Scope) -> Any:
    match node.kind:
        case "literal":
            return node.value
        case "context":
            return known(scope.get(node.value))
        case "not":
            return not is_truthy(evaluate(node.operands[0], scope))
        case "binary":
            return _binary(node, scope)
        case "every":
            value = evaluate(node.operands[0], scope)
            sources = value if isinstance(value, _Filtered) else [value]
            return _Filtered(known(item) for source in sources for item in _items(source))
        case "index":
            value, key = (evaluate(operand, scope) for operand in node.operands)
            if isinstance(value, _Filtered):
                return _Filtered(found for item in value for found in _entry(item, key))
            return next(iter(_entry(value, key)), None)
        case "call":
            return _call(node, scope)


def _binary(node: SyntaxNode, scope: Scope) -> Any:
    if node.value not in ("&&", "||"):
        return compare(node.value, *(evaluate(operand, scope) for operand in node.operands))
    for operand in node.operands:
        value = evaluate(operand, scope)
        if is_truthy(value) == (node.value == "||"):
            break
    return value


def _items(value: Any) -> list[Any]:
    return [] if is_primitive(value) else list(value.values() if isinstance(value, Mapping) else value)


def _entry(value: Any, key: Any) -> list[Any]:
    """Return the one entry at a key, or none."""
    if isinstance(value, Mapping) and is_primitive(key):
        found = known(lookup(value, to_text(key)))
        return [found] if found is not None or to_text(key) in value else []
    if isinstance(value, list) and 0 <= (index := to_number(key)) < len(value):
        return [known(value[math.floor(index)])]
    return []


def _call(node: SyntaxNode, scope: Scope) -> Any:
    if node.value == "case":
        *pairs, default = node.operands
        for condition, result in zip(pairs[::2], pairs[1::2], strict=True):
            holds = evaluate(condition, scope)
            if not isinstance(holds, bool):
                raise ExpressionError("evaluation", "each condition of case() must be true or false")
            if holds:
                return evaluate(result, scope)
        return evaluate(default, scope)
    function = _FUNCTIONS.get(node.value) or known(scope[node.value])
    arguments = [evaluate(operand, scope) for operand in node.operands]
    made = (value for value, operand in zip(arguments, node.operands, strict=True) if operand.kind == "call")
    _check_size(sum(len(value) for value in made if isinstance(value, str)))
    return function(*arguments)


def _check_size(characters: int) -> None:
    if characters > limits.EXPRESSION_TEXT:
        raise ExpressionError("evaluation", "the expression makes more than the 1 MiB of text that it may")


def _text_test(test: Callable[[str, str], bool]) -> Callable[[Any, Any], bool]:
    return lambda left, right: (
        is_primitive(left) and is_primitive(right) and test(fold(to_text(left)), fold(to_text(right)))
    )


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, list):
        return any(compare("==", item, part) for item in whole)
    return _text_test(str.__contains__)(whole, part)


def _join(items: Any, separator: Any = ",") -> str:
    if isinstance(items, list):
        return (to_text(separator) if is_primitive(separator) else ",").join(map(to_text, items))
    return to_text(items) if is_primitive(items) else ""


def _format(template: Any, *arguments: Any) -> str:
    text, size = to_text(template), 0

    def substitute(match: re.Match[str]) -> str:
        nonlocal size
        if match[0] in ("{{", "}}"):
            return match[0][0]
        if match[1] is None or int(match[1]) >= len(arguments):
            raise ExpressionError("evaluation", f"format() cannot fill {text!r} from {len(arguments)} arguments")
        argument = to_text(arguments[int(match[1])])
        size += len(argument)
        _check_size(size)
        return argument

    return re.sub(r"\{\{|\}\}|\{(\d{1,3})\}|[{}]", substitute, text)


def _from_json(text: Any) -> Any:
    if not to_text(text).strip():
        remedy = "An input, a variable or an output that it reads has no value. GitHub would fail here too."
        raise ExpressionError("evaluation", "fromJSON() was given empty text", remedy)
    try:
        return json.loads(to_text(text))
    except (ValueError, RecursionError) as error:
        raise ExpressionError("evaluation", f"fromJSON() was given {to_text(text)[:60]!r}: {error}") from error


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "contains": _contains,
    "startswith": _text_test(str.startswith),
    "endswith": _text_test(str.endswith),
    "format": _format,
    "join": _join,
    "tojson": to_json,
    "fromjson": _from_json,
}
