"""Parses and renders the values of a workflow file that contain `${{ }}` expressions."""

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
    """A string that contains expressions, with its file, line and column. `parts` are its text and its expressions."""

    source: str
    parts: tuple[str | SyntaxNode, ...]
    where: str

    def evaluate(self, scope: Scope) -> Any:
        """Return the template's value. An expression that stands alone keeps its type; anything else becomes text."""
        values = []
        try:
            for part in self.parts:
                if isinstance(part, str):
                    values.append(part)
                else:
                    values.append(evaluate(part, scope))
        except ExpressionError as error:
            error.where = self.where
            raise

        if len(values) == 1:
            return values[0]
        return "".join(map(to_text, values))

    def calls(self, functions: Collection[str]) -> bool:
        """Say whether any of its expressions calls one of the functions."""
        return any(isinstance(part, SyntaxNode) and part.calls(functions) for part in self.parts)


# Cached, because YAML's aliases can repeat the same text at the same place any number of times.
@lru_cache(4096)
def parse_template(text: str, names: frozenset[str], where: str) -> Template:
    """Split a string into plain text and parsed expressions, which may use the contexts in `names`."""
    parts: list[str | SyntaxNode] = []
    position = 0
    for match in _EXPRESSION.finditer(text):
        expression, closing = match.groups()
        if not closing:
            raise ExpressionError("parsing", "an expression is not closed with }}")
        if not expression.strip():
            raise ExpressionError("parsing", "an expression is empty")
        parts += [text[position : match.start()], parse(expression, names)]
        position = match.end()
    parts.append(text[position:])
    return Template(text, tuple(part for part in parts if part != ""), where)


@lru_cache(4096)
def parse_condition(text: str, names: frozenset[str], where: str) -> Template:
    """Parse an `if`. It needs no braces, and implies success() unless it calls a status function itself."""
    if "${{" in text:
        tree = _as_one_expression(parse_template(text, names, where))
    else:
        tree = parse(text.strip() or "success()", names)

    if not tree.calls(STATUS_FUNCTIONS):
        tree = SyntaxNode("binary", "&&", (SyntaxNode("call", "success"), tree))
    return Template(text, (tree,), where)


def _as_one_expression(template: Template) -> SyntaxNode:
    """Return an expression with the same value as a template. Several parts become a call of format()."""
    nodes = []
    for part in template.parts:
        if isinstance(part, str):
            nodes.append(SyntaxNode("literal", part))
        else:
            nodes.append(part)
    if len(nodes) == 1:
        return nodes[0]

    pattern = "".join(f"{{{index}}}" for index in range(len(nodes)))
    return SyntaxNode("call", "format", (SyntaxNode("literal", pattern), *nodes))


ON_SUCCESS = parse_condition("success()", STATUS_FUNCTIONS, "")
ALWAYS = parse_condition("always()", STATUS_FUNCTIONS, "")


def render(value: Any, scope: Scope) -> Any:
    """Return a copy of a YAML value in which every template is replaced by its result."""
    if isinstance(value, Template):
        return value.evaluate(scope)
    if isinstance(value, dict):
        return {to_text(render(key, scope)): render(item, scope) for key, item in value.items()}
    if not isinstance(value, list):
        return value

    items = []
    for item in value:
        result = render(item, scope)
        if isinstance(item, Template) and isinstance(result, list):
            items.extend(result)  # GitHub flattens the list that an expression gives inside a list.
        else:
            items.append(result)
    return items


def render_text(value: Any, scope: Scope) -> str:
    """Render a value that must be a scalar, and return it as text."""
    result = render(value, scope)
    if not is_primitive(result):
        raise _wrong_type(value, "text, not a list or a mapping; toJSON() makes text of one")
    return to_text(result)


def render_texts(mapping: Any, scope: Scope) -> dict[str, str]:
    """Render a mapping such as `env`, or an expression that gives one, with its keys and values as text."""
    values = mapping
    if isinstance(mapping, Template):
        values = render(mapping, scope)
    if not isinstance(values, dict):
        raise _wrong_type(mapping, "a mapping")
    return {render_text(key, scope): render_text(value, scope) for key, value in values.items()}


def render_flag(value: Any, scope: Scope) -> bool:
    """Render a value that must be a boolean. An empty one is false."""
    result = render(value, scope)
    if result not in (None, "") and not isinstance(result, bool):
        raise _wrong_type(value, f"true or false, not {result!r}; fromJSON() converts text")
    return is_truthy(result)


def render_number(value: Any, scope: Scope) -> float:
    """Render a value that must be a number."""
    result = render(value, scope)
    if type(result) not in (int, float):
        raise _wrong_type(value, f"a number, not {result!r}; fromJSON() converts text")
    return float(result)


def source_of(value: Any) -> str:
    """Return a value as it is written, with its expressions not rendered."""
    if isinstance(value, Template):
        return value.source
    return to_text(value)


def _wrong_type(value: Any, expected: str) -> ExpressionError:
    """Return the error for a value that has rendered to the wrong type."""
    error = ExpressionError("evaluation", f"expected {expected}")
    if isinstance(value, Template):
        error.where = value.where
    return error
