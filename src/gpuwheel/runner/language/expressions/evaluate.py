"""Computes an expression's value."""

import json
import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gpuwheel.core import limits
from gpuwheel.runner.language.expressions.syntax import SyntaxNode
from gpuwheel.runner.language.expressions.values import (
    ExpressionError,
    children_of,
    compare,
    fold_case,
    is_primitive,
    is_truthy,
    lookup,
    require_known,
    to_json,
    to_number,
    to_text,
)

Scope = Mapping[str, Any]
"""The contexts, and the functions that depend on the run, such as success(), by their lower-case names."""


class _Filtered(list[Any]):
    """The result of the object filter `*`. Indexing it indexes each of its items."""


def evaluate(node: SyntaxNode, scope: Scope) -> Any:
    """Return the value of an expression's tree."""
    match node.kind:
        case "literal":
            return node.value
        case "context":
            return require_known(scope.get(node.value))
        case "not":
            return not is_truthy(evaluate(node.operands[0], scope))
        case "binary":
            return _evaluate_binary(node, scope)
        case "filter":
            return _apply_filter(evaluate(node.operands[0], scope))
        case "index":
            container, key = node.operands
            return _index(evaluate(container, scope), evaluate(key, scope))
        case "call":
            return _evaluate_call(node, scope)


def _evaluate_binary(node: SyntaxNode, scope: Scope) -> Any:
    """Evaluate a comparison, or a chain of && or ||, which stops at the operand that decides it and returns that."""
    operator = node.value
    if operator not in ("&&", "||"):
        left, right = node.operands
        return compare(operator, evaluate(left, scope), evaluate(right, scope))

    deciding_truth = operator == "||"
    for operand in node.operands:
        value = evaluate(operand, scope)
        if is_truthy(value) == deciding_truth:
            break
    return value


def _apply_filter(value: Any) -> _Filtered:
    """Return `value.*`: all the children of a value, or of each item if it has already been filtered."""
    parents = value if isinstance(value, _Filtered) else [value]
    result = _Filtered()
    for parent in parents:
        result.extend(map(require_known, children_of(parent)))
    return result


def _index(value: Any, key: Any) -> Any:
    """Return `value[key]`, or None if there is no such entry. A filtered list gives the entry of each item."""
    if isinstance(value, _Filtered):
        result = _Filtered()
        for item in value:
            result.extend(_entries_at(item, key))
        return result

    entries = _entries_at(value, key)
    return entries[0] if entries else None


def _entries_at(value: Any, key: Any) -> list[Any]:
    """Return a list with the one entry at a key, which may be null, or an empty list if there is no such entry."""
    if isinstance(value, Mapping) and is_primitive(key):
        name = to_text(key)
        found = require_known(lookup(value, name))
        if found is not None or name in value:
            return [found]
    elif isinstance(value, list):
        index = to_number(key)
        if 0 <= index < len(value):
            return [require_known(value[math.floor(index)])]
    return []


def _evaluate_call(node: SyntaxNode, scope: Scope) -> Any:
    """Call a built-in function, or one that the scope provides."""
    if node.value == "case":
        return _evaluate_case(node, scope)

    function = _FUNCTIONS.get(node.value) or require_known(scope[node.value])
    arguments = [evaluate(operand, scope) for operand in node.operands]

    # Nested calls could grow text without bound, so the limit applies to what other calls have produced.
    produced_characters = 0
    for argument, operand in zip(arguments, node.operands, strict=True):
        if operand.kind == "call" and isinstance(argument, str):
            produced_characters += len(argument)
    _check_size(produced_characters)
    return function(*arguments)


def _evaluate_case(node: SyntaxNode, scope: Scope) -> Any:
    """Evaluate `case(condition, result, ..., default)`. Only the chosen result is evaluated."""
    *pairs, default = node.operands
    for condition, result in zip(pairs[::2], pairs[1::2], strict=True):
        is_met = evaluate(condition, scope)
        if not isinstance(is_met, bool):
            raise ExpressionError("evaluation", "each condition of case() must be true or false")
        if is_met:
            return evaluate(result, scope)
    return evaluate(default, scope)


def _check_size(characters: int) -> None:
    if characters > limits.EXPRESSION_TEXT:
        raise ExpressionError("evaluation", "the expression makes more than the 1 MiB of text that it may")


def _test_texts(test: Callable[[str, str], bool], left: Any, right: Any) -> bool:
    """Apply a test of two strings to two values, ignoring case. It is false for lists and mappings."""
    if not is_primitive(left) or not is_primitive(right):
        return False
    return test(fold_case(to_text(left)), fold_case(to_text(right)))


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, list):
        return any(compare("==", item, part) for item in whole)
    return _test_texts(str.__contains__, whole, part)


def _join(items: Any, separator: Any = ",") -> str:
    """Implement join(). A scalar in place of the list is returned as text."""
    if is_primitive(items):
        return to_text(items)
    if not isinstance(items, list):
        return ""
    if not is_primitive(separator):
        separator = ","
    return to_text(separator).join(map(to_text, items))


def _format(template: Any, *arguments: Any) -> str:
    """Implement format(): `{0}` is replaced by the first argument, and a doubled brace by a single one."""
    text = to_text(template)
    inserted_characters = 0

    def substitute(match: re.Match[str]) -> str:
        nonlocal inserted_characters
        if match[0] in ("{{", "}}"):
            return match[0][0]

        index = match[1]
        if index is None or int(index) >= len(arguments):
            raise ExpressionError("evaluation", f"format() cannot fill {text!r} from {len(arguments)} arguments")
        argument = to_text(arguments[int(index)])
        inserted_characters += len(argument)
        _check_size(inserted_characters)
        return argument

    return re.sub(r"\{\{|\}\}|\{(\d{1,3})\}|[{}]", substitute, text)


def _from_json(value: Any) -> Any:
    """Implement fromJSON(), for which empty text is an error."""
    text = to_text(value)
    if not text.strip():
        remedy = "An input, a variable or an output that it reads has no value. GitHub would fail here too."
        raise ExpressionError("evaluation", "fromJSON() was given empty text", remedy)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ExpressionError("evaluation", f"fromJSON() was given {text[:60]!r}: {error}") from error


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "contains": _contains,
    "startswith": partial(_test_texts, str.startswith),
    "endswith": partial(_test_texts, str.endswith),
    "format": _format,
    "join": _join,
    "tojson": to_json,
    "fromjson": _from_json,
}
