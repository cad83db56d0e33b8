"""Reads YAML against a description of its shape. Every error has a file, a line and a column."""

import re
from collections.abc import Mapping
from typing import Any

import yaml
from msgspec import Struct

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError, suggest
from gpuwheel.runner.language.expressions.values import ExpressionError, parse_number, to_text
from gpuwheel.runner.language.templates import parse_condition, parse_template

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21}", re.ASCII)
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {spelling: word == "true" for word in ("true", "false") for spelling in (word, word.title(), word.upper())}


class Shape(Struct, frozen=True):
    """What may stand in one place. A place may allow several kinds of value."""

    scalars: frozenset[str] = frozenset()
    """Of text, boolean, number, null and condition."""
    choices: tuple[str, ...] = ()
    items: "Shape | None" = None
    keys: "Mapping[str, Shape] | None" = None
    other_keys: "Shape | None" = None
    ignores_other_keys: bool = False
    """Whether GitHub passes over a key that it does not know, instead of rejecting the file."""
    required: tuple[str, ...] = ()
    contexts: frozenset[str] | None = None
    """What expressions may use, from here down. Where there are none, `${{` is an error."""


ANYTHING = Shape(frozenset({"text", "boolean", "number", "null"}))
"""Also allows lists and mappings of anything."""
PROSE = Shape(frozenset({"text", "null"}))
"""Text in which `${{` means nothing."""


class PlacedMapping(dict[str, Any]):
    """A YAML mapping that records the file, line and column of itself and of each key.

    A key that contains an expression is a `Template`.
    """

    def __init__(self, where: str) -> None:
        self.where = where
        self.places: dict[str, str] = {}


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    DEFAULT_SCALAR_TAG = "?"
    """Tells a value without a tag from one with `!!str`."""


def read_yaml(content: bytes, file: str, shape: Shape) -> tuple[Any, list[str]]:
    """Return the document, and remarks on what GitHub accepts although the author can hardly have meant it."""
    if len(content) > limits.YAML_BYTES:
        raise InputError("is larger than 1 MiB, which is GitHub's limit too", where=file, remedy="Split it.")
    try:
        _check_depth(content, file)
        root = yaml.compose(content, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        raise InputError(
            "is not valid YAML: " + ", ".join(filter(None, [error.context, error.problem])),
            where=f"{file}:{mark.line + 1}:{mark.column + 1}" if mark else file,
            remedy="Correct the syntax. Indent with spaces, not tabs, and quote text that has YAML's symbols in it.",
        ) from error
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"is not UTF-8 text: {error.reason} at byte {error.position}", where=file, remedy="Save it as UTF-8."
        ) from error
    if root is None:
        raise InputError("is empty", where=file, remedy="Name another file.")
    reader = _Reader(file)
    return reader.read(root, shape, frozenset(), 0), reader.remarks


def _check_depth(content: bytes, file: str) -> None:
    """libyaml's composer recurses in C, where too deep a nesting would crash."""
    depth = 0
    for event in yaml.parse(content, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.YAML_DEPTH:
            raise InputError(f"is nested deeper than {limits.YAML_DEPTH}", where=file, remedy="Flatten it.")


class _Reader:
    def __init__(self, file: str) -> None:
        self.remarks: list[str] = []
        self._file = file
        self._nodes = 0

    def read(self, node: yaml.Node, shape: Shape, contexts: frozenset[str], depth: int) -> Any:
        self._nodes += 1
        if self._nodes > limits.YAML_VALUES or depth > limits.YAML_DEPTH:
            problem = f"its aliases expand without end, or the file has over {limits.YAML_VALUES:,} values"
            raise self._error(node, problem, "Use fewer of them.")
        contexts = shape.contexts or contexts
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node, shape, contexts)
        if isinstance(node, yaml.SequenceNode) and (items := ANYTHING if shape is ANYTHING else shape.items):
            return [self.read(item, items, contexts, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode) and (shape is ANYTHING or shape.keys is not None):
            return self._mapping(node, shape, contexts, depth)
        raise self._misfit(node, shape)

    def _where(self, node: yaml.Node) -> str:
        return f"{self._file}:{node.start_mark.line + 1}:{node.start_mark.column + 1}"

    def _error(self, node: yaml.Node, message: str, remedy: str) -> InputError:
        return InputError(message, where=self._where(node), remedy=remedy)

    def _misfit(self, node: yaml.Node, shape: Shape) -> InputError:
        kinds = [*map(repr, shape.choices)] or sorted(shape.scalars - {"null"})
        if shape.items is not None:
            kinds.append("a list")
        if shape.keys is not None:
            kinds.append("a mapping")
        expected = f"Expected {' or '.join(kinds)}."
        if isinstance(node, yaml.ScalarNode):
            if node.style and not shape.scalars.isdisjoint({"boolean", "number"}):
                expected += " Leave out the quotes."
            remedy = suggest(node.value, shape.choices, otherwise=expected)
            return self._error(node, f"unexpected {node.value!r}", remedy)
        found = "list" if isinstance(node, yaml.SequenceNode) else "mapping"
        return self._error(node, f"unexpected {found}", expected)

    def _scalar(self, node: yaml.ScalarNode, shape: Shape, contexts: frozenset[str]) -> Any:
        try:
            if "condition" in shape.scalars:
                return parse_condition(node.value, contexts, self._where(node))
            if "${{" in node.value and shape is not PROSE:
                if not contexts:
                    raise self._error(node, "expressions are not allowed here", "Write the value itself.")
                return parse_template(node.value, contexts, self._where(node))
        except ExpressionError as error:
            error.where = self._where(node)
            raise
        kind, value = _resolve(node)
        if kind == "number" and "text" in shape.scalars and to_text(value) != node.value:
            self.remarks.append(
                f"{self._where(node)}: a bare {node.value} is the number {to_text(value)}, here as on GitHub. "
                f'Write "{node.value}" to keep it as it is.'
            )
        if kind in shape.scalars and (kind != "text" or not shape.choices):
            return value
        if "text" in shape.scalars and (not shape.choices or to_text(value) in shape.choices):
            return to_text(value)
        raise self._misfit(node, shape)

    def _mapping(self, node: yaml.MappingNode, shape: Shape, contexts: frozenset[str], depth: int) -> PlacedMapping:
        keys = shape.keys or {}
        other = ANYTHING if shape is ANYTHING else shape.other_keys
        result = PlacedMapping(self._where(node))
        seen = set()
        for key_node, value_node in node.value:
            name = key_node.value
            if not isinstance(name, str) or name == "<<":
                raise self._error(key_node, "GitHub supports neither merge keys nor complex keys", "Write it out.")
            if name.lower() in seen:
                raise self._error(key_node, f"{name!r} is there twice", "Remove one.")
            seen.add(name.lower())
            inner = keys.get(name, other)
            if inner is None and shape.ignores_other_keys:
                remark = f"{self._where(key_node)}: {name!r} has no effect here, nor on GitHub. {suggest(name, keys)}"
                self.remarks.append(remark.rstrip())
                continue
            if inner is None:
                remedy = suggest(name, keys, otherwise=f"The keys here are {', '.join(keys)}.")
                raise self._error(key_node, f"unknown key {name!r}", remedy)
            key = self._scalar(key_node, ANYTHING, contexts) if "${{" in name else name
            result[key] = self.read(value_node, inner, contexts, depth + 1)
            result.places[key] = self._where(key_node)
        for name in shape.required:
            if name not in result:
                raise self._error(node, f"the key {name!r} is missing", "Add it.")
        return result


def _resolve(node: yaml.ScalarNode) -> tuple[str, Any]:
    """Apply YAML 1.2's core rules, under which `on` and `yes` are text, and a bare 3.10 is the number 3.1."""
    text = node.value
    if node.style or node.tag == "tag:yaml.org,2002:str":
        return "text", text
    if text in _NULLS:
        return "null", None
    if text in _BOOLEANS:
        return "boolean", _BOOLEANS[text]
    if _NUMBER.fullmatch(text):
        number = parse_number(text)
        return "number", int(number) if number.is_integer() else number
    return "text", text
