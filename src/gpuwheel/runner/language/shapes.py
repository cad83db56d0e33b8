"""Reads YAML and checks it against a schema, which is made of `Shape`s. Errors have a file, a line and a column."""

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
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}


class Shape(Struct, frozen=True):
    """Describes the values that are allowed at one place in a YAML file, which may be of several kinds."""

    scalars: frozenset[str] = frozenset()
    """The allowed kinds of scalar, out of text, boolean, number, null and condition."""
    choices: tuple[str, ...] = ()
    """The only strings that are allowed. If there are none, any is."""
    items: "Shape | None" = None
    """The shape of a list's items, or None if no list is allowed."""
    keys: "Mapping[str, Shape] | None" = None
    """The shapes of a mapping's known keys, or None if no mapping is allowed."""
    other_keys: "Shape | None" = None
    """The shape of the values of all other keys, or None if there may be no others."""
    ignores_other_keys: bool = False
    """Whether GitHub ignores a key that it does not know, instead of rejecting the file."""
    required: tuple[str, ...] = ()
    contexts: frozenset[str] | None = None
    """The contexts that expressions may use, here and in nested values. Where there are none, `${{` is an error."""


ANYTHING = Shape(frozenset({"text", "boolean", "number", "null"}))
"""Allows any scalar, and also lists and mappings of anything."""
PROSE = Shape(frozenset({"text", "null"}))
"""Allows text in which `${{` is not an expression, such as a description."""


class PlacedMapping(dict[str, Any]):
    """A YAML mapping that records the file, line and column of itself and of each key.

    A key that contains an expression is a `Template`.
    """

    def __init__(self, where: str) -> None:
        self.where = where
        self.places: dict[str, str] = {}


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """A loader that leaves every scalar as text. It uses libyaml if that is installed."""

    DEFAULT_SCALAR_TAG = "?"
    """Makes a value without a tag distinguishable from one with `!!str`."""


def read_yaml(content: bytes, file: str, shape: Shape) -> tuple[Any, list[str]]:
    """Parse a YAML file and check it against a shape.

    Return the document, and remarks on what GitHub accepts although the author can hardly have meant it.
    """
    if len(content) > limits.YAML_BYTES:
        raise InputError("is larger than 1 MiB, which is GitHub's limit too", where=file, remedy="Split it.")

    try:
        _check_depth(content, file)
        root = yaml.compose(content, _Loader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, file) from error
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"is not UTF-8 text: {error.reason} at byte {error.position}", where=file, remedy="Save it as UTF-8."
        ) from error
    if root is None:
        raise InputError("is empty", where=file, remedy="Name another file.")

    reader = _Reader(file)
    document = reader.read(root, shape, contexts=frozenset(), depth=0)
    return document, reader.remarks


def _syntax_error(error: yaml.MarkedYAMLError, file: str) -> InputError:
    """Convert PyYAML's error into ours, with its line and column."""
    where = file
    if mark := error.problem_mark:
        where = f"{file}:{mark.line + 1}:{mark.column + 1}"
    problem = ", ".join(part for part in (error.context, error.problem) if part)
    return InputError(
        f"is not valid YAML: {problem}",
        where=where,
        remedy="Correct the syntax. Indent with spaces, not tabs, and quote text that has YAML's symbols in it.",
    )


def _check_depth(content: bytes, file: str) -> None:
    """Refuse YAML that is nested too deeply. libyaml's composer recurses in C, where that would crash."""
    depth = 0
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > limits.YAML_DEPTH:
            raise InputError(f"is nested deeper than {limits.YAML_DEPTH}", where=file, remedy="Flatten it.")


class _Reader:
    """Converts the YAML nodes of one file into Python values, and checks each against its shape."""

    def __init__(self, file: str) -> None:
        self.remarks: list[str] = []
        self._file = file
        self._nodes_read = 0

    def read(self, node: yaml.Node, shape: Shape, contexts: frozenset[str], depth: int) -> Any:
        """Return a node's value. `contexts` are those that expressions may use, unless the shape has its own."""
        self._nodes_read += 1
        if self._nodes_read > limits.YAML_VALUES or depth > limits.YAML_DEPTH:
            problem = f"its aliases expand without end, or the file has over {limits.YAML_VALUES:,} values"
            raise self._error(node, problem, "Use fewer of them.")

        contexts = shape.contexts or contexts
        if isinstance(node, yaml.ScalarNode):
            return self._read_scalar(node, shape, contexts)
        if isinstance(node, yaml.SequenceNode):
            item_shape = ANYTHING if shape is ANYTHING else shape.items
            if item_shape is not None:
                return [self.read(item, item_shape, contexts, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode) and (shape is ANYTHING or shape.keys is not None):
            return self._read_mapping(node, shape, contexts, depth)
        raise self._unexpected_value(node, shape)

    def _where(self, node: yaml.Node) -> str:
        return f"{self._file}:{node.start_mark.line + 1}:{node.start_mark.column + 1}"

    def _error(self, node: yaml.Node, message: str, remedy: str) -> InputError:
        return InputError(message, where=self._where(node), remedy=remedy)

    def _unexpected_value(self, node: yaml.Node, shape: Shape) -> InputError:
        """Return the error for a value that its shape does not allow, with what is allowed as the remedy."""
        if shape.choices:
            allowed = [repr(choice) for choice in shape.choices]
        else:
            allowed = sorted(shape.scalars - {"null"})
        if shape.items is not None:
            allowed.append("a list")
        if shape.keys is not None:
            allowed.append("a mapping")
        expected = f"Expected {' or '.join(allowed)}."

        if isinstance(node, yaml.SequenceNode):
            return self._error(node, "unexpected list", expected)
        if not isinstance(node, yaml.ScalarNode):
            return self._error(node, "unexpected mapping", expected)

        is_quoted = bool(node.style)
        if is_quoted and not shape.scalars.isdisjoint({"boolean", "number"}):
            expected += " Leave out the quotes."
        remedy = suggest(node.value, shape.choices, otherwise=expected)
        return self._error(node, f"unexpected {node.value!r}", remedy)

    def _read_scalar(self, node: yaml.ScalarNode, shape: Shape, contexts: frozenset[str]) -> Any:
        """Return a scalar as a template if it has expressions, and otherwise as a kind that the shape allows."""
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

        kind, value = _resolve_scalar(node)
        if kind == "number" and "text" in shape.scalars and to_text(value) != node.value:
            self.remarks.append(
                f"{self._where(node)}: a bare {node.value} is the number {to_text(value)}, here as on GitHub. "
                f'Write "{node.value}" to keep it as it is.'
            )

        if kind != "text" and kind in shape.scalars:
            return value
        if "text" in shape.scalars:
            text = to_text(value)
            if not shape.choices or text in shape.choices:
                return text
        raise self._unexpected_value(node, shape)

    def _read_mapping(
        self, node: yaml.MappingNode, shape: Shape, contexts: frozenset[str], depth: int
    ) -> PlacedMapping:
        """Return a mapping, after checking that none of its keys is repeated, unknown or missing."""
        known_keys = shape.keys or {}
        other_shape = ANYTHING if shape is ANYTHING else shape.other_keys
        mapping = PlacedMapping(self._where(node))
        seen = set()
        for key_node, value_node in node.value:
            name = key_node.value
            if not isinstance(name, str) or name == "<<":
                raise self._error(key_node, "GitHub supports neither merge keys nor complex keys", "Write it out.")
            if name.lower() in seen:
                raise self._error(key_node, f"{name!r} is there twice", "Remove one.")
            seen.add(name.lower())

            value_shape = known_keys.get(name, other_shape)
            if value_shape is None:
                self._report_unknown_key(key_node, shape)
                continue

            key = name
            if "${{" in name:
                key = self._read_scalar(key_node, ANYTHING, contexts)
            mapping[key] = self.read(value_node, value_shape, contexts, depth + 1)
            mapping.places[key] = self._where(key_node)

        for name in shape.required:
            if name not in mapping:
                raise self._error(node, f"the key {name!r} is missing", "Add it.")
        return mapping

    def _report_unknown_key(self, key_node: yaml.Node, shape: Shape) -> None:
        """Raise an error for an unknown key, or only add a remark where GitHub ignores it."""
        name = key_node.value
        known_keys = shape.keys or {}
        if not shape.ignores_other_keys:
            remedy = suggest(name, known_keys, otherwise=f"The keys here are {', '.join(known_keys)}.")
            raise self._error(key_node, f"unknown key {name!r}", remedy)

        remark = f"{self._where(key_node)}: {name!r} has no effect here, nor on GitHub. {suggest(name, known_keys)}"
        self.remarks.append(remark.rstrip())


def _resolve_scalar(node: yaml.ScalarNode) -> tuple[str, Any]:
    """Return a scalar's kind and value by YAML 1.2's rules: `on` and `yes` are text, and a bare 3.10 is 3.1."""
    text = node.value
    if node.style or node.tag == "tag:yaml.org,2002:str":
        return "text", text
    if text in _NULLS:
        return "null", None
    if text in _BOOLEANS:
        return "boolean", _BOOLEANS[text]
    if not _NUMBER.fullmatch(text):
        return "text", text

    number = parse_number(text)
    if number.is_integer():
        return "number", int(number)
    return "number", number
