"""Values of a workflow file that hold expressions."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from msgspec import Struct

from gpuwheel.runner.language.expressions.evaluate import Scope, evaluate
from gpuwheel.runner.language.expressions.syntax import STATUS_FUNCTIONS, SyntaxNode, parse
from gpuwheel.runner.language.expressions.values import ExpressionError, is_primitive, is_truthy, to_text

# Braces inside a quoted string do not end the expression. One that is not closed takes the rest of the text.
_EXPRESSION = re.compile(r"\$\{\{((?:'[^']*'?|[^'])*?)(\}\}|\Z)")


class Template(Struct, frozen=True):
    source: str
    parts: tuple[str | SyntaxNode, ...]
    where: str

    def evaluate(self, scope: Scope) -> Any:
        """An expression that stands alone keeps its type. Anything else becomes text."""
        try:
            values = [part if isinstance(part, str) else evaluate(part, scope) for part in self.parts]
        except ExpressionError as error:
            error.where = self.where
            raise
        return values[0] if len(values) == 1 else "".join(map(to_text, values))

    def calls(self, functions: Collection[str]) -> bool:
        """Say whether any of its expressions calls one of the functions."""
        return any(isinstance(part, SyntaxNode) and part.calls(functions) for part in self.parts)


# YAML's aliases hand us the same text at the same place, any number of times.
@lru_cache(4096)
def parse_template(text: str, names: frozenset[str], where: str) -> Template:
    parts: list[str | SyntaxNode] = []
    done = 0
    for match in _EXPRESSION.finditer(text):
        expression, closing = match.groups()
        if not closing:
            raise ExpressionError("parsing", "an expression is not closed with }}")
        if not expression.strip():
            raise ExpressionError("parsing", "an expression is empty")
        parts += [text[done : match.start()], parse(expression, names)]
        done = match.end()
    parts.append(text[done:])
    return Template(text, tuple(part for part in parts if part != ""), where)


@lru_cache(4096)
def parse_condition(text: str, names: frozenset[str], where: str) -> Template:
    """An `if` needs no braces, and implies success() unless it calls a status function itself."""
    if "${{" in text:
        parts = parse_template(text, names, where).parts
        nodes = tuple(SyntaxNode("literal", part) if isinstance(part, str) else part for part in parts)
        pattern = SyntaxNode("literal", "".join(f"{{{index}}}" for index in range(len(nodes))))
        tree = nodes[0] if len(nodes) == 1 else SyntaxNode("call", "format", (pattern, *nodes))
    else:
        tree = parse(text.strip() or "success()", names)
    if not tree.calls(STATUS_FUNCTIONS):
        tree = SyntaxNode("binary", "&&", (SyntaxNode("call", "success"), tree))
    return Template(text, (tree,), where)


ON_SUCCESS = parse_condition("success()", STATUS_FUNCTIONS, "")
ALWAYS = parse_condition("always()", STATUS_FUNCTIONS, "")


def render(value: Any, scope: Scope) -> Any:
    if isinstance(value, Template):
        return value.evaluate(scope)
    if isinstance(value, dict):
        return {to_text(render(key, scope)): render(each, scope) for key, each in value.items()}
    if not isinstance(value, list):
        return value
    items = []
    for item in value:
        result = render(item, scope)
        # An expression that gives a list, inside a list, adds its items.
        items += result if isinstance(item, Template) and isinstance(result, list) else [result]
    return items


def render_text(value: Any, scope: Scope) -> str:
    result = render(value, scope)
    if not is_primitive(result):
        raise _wrong_type(value, "text, not a list or a mapping; toJSON() makes text of one")
    return to_text(result)


def render_texts(mapping: Any, scope: Scope) -> dict[str, str]:
    values = render(mapping, scope) if isinstance(mapping, Template) else mapping
    if not isinstance(values, dict):
        raise _wrong_type(mapping, "a mapping")
    return {render_text(key, scope): render_text(each, scope) for key, each in values.items()}


def render_flag(value: Any, scope: Scope) -> bool:
    result = render(value, scope)
    if result not in (None, "") and not isinstance(result, bool):
        raise _wrong_type(value, f"true or false, not {result!r}; fromJSON() converts text")
    return is_truthy(result)


def render_number(value: Any, scope: Scope) -> float:
    result = render(value, scope)
    if type(result) not in (int, float):
        raise _wrong_type(value, f"a number, not {result!r}; fromJSON() converts text")
    return float(result)


def source_of(value: Any) -> str:
    return value.source if isinstance(value, Template) else to_text(value)


def _wrong_type(value: Any, wanted: str) -> ExpressionError:
    error = ExpressionError("evaluation", f"expected {wanted}")
    error.where = value.where if isinstance(value, Template) else ""
    return error
