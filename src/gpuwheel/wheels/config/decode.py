"""Turns TOML values into the schema's types, with errors that name the key."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as types

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError, suggest

T = TypeVar("T")


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file. Raises InputError, with the offending line, if it is not valid."""
    text = _text_of(path)
    try:
        # Floats stay as written, so that a bare 3.10 is not taken for 3.1.
        return tomllib.loads(text, parse_float=str)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line, column = "", 0
        if place := re.search(r"at line (\d+), column (\d+)", str(error)):
            line, column = text.split("\n")[int(place[1]) - 1], int(place[2]) - 1
        raise InputError(
            f"is not valid TOML: {error}",
            where=str(path),
            detail=line.strip()[:200],
            remedy=_syntax_remedy(line, column),
        ) from error


def _text_of(path: Path) -> str:
    """Return the text of a TOML file. Raises InputError if it is unreadable, too large or not UTF-8."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            text = file.read(limits.TOML_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"cannot be read: {error.strerror}",
            where=str(path),
            remedy="Run gpuwheel in the project's folder, or name that folder with -C.",
        ) from error
    except UnicodeDecodeError as error:
        raise InputError("is not UTF-8 text", where=str(path), remedy="Save it as UTF-8.") from error
    if len(text) > limits.TOML_BYTES:
        raise InputError(f"is over {limits.TOML_BYTES >> 20} MiB", where=str(path), remedy="Is it the right file?")
    return text


def _syntax_remedy(line: str, column: int) -> str:
    """Return advice for a syntax error. The parser says only where it stopped, so this guesses the cause."""
    character = line[column : column + 1]
    if not character.isascii():
        return f"Replace the {unicodedata.name(character, 'odd character').lower()} in that line with plain ASCII."
    if re.search(r"= *(True|False|TRUE|FALSE)\b", line):
        return "Write true and false in small letters."
    if re.search(r"[=,\[] *\d+\.\d+[.a-z]", line):
        return 'Put the version in quotes, as in "3.14t".'
    return "Correct the syntax."


@contextmanager
def located(where: str) -> Iterator[None]:
    """Set `where` on any InputError that the block raises without a location."""
    try:
        yield
    except InputError as error:
        error.where = error.where or where
        raise


def normalise(value: Any, schema: type, where: str) -> Any:
    """Return a TOML value in the form that `schema` expects, and reject unknown keys and wrong types.

    A bare number is accepted for text, and a single item for a list.
    """
    return _normalise(value, types.type_info(schema), where)


def convert(value: Any, schema: type[T], where: str) -> T:
    """Build the schema's types from normalised values."""
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        missing = re.search(r"missing required field `(.+)`", cause)
        if missing:
            message, remedy = f"the key {missing[1]!r} is missing", "Add it."
        else:
            message, remedy = cause, "See docs/configuration.md for the values of this key."
        raise InputError(message, where=where + path.rstrip("`"), remedy=remedy) from error


def _normalise(value: Any, kind: types.Type, where: str) -> Any:
    """Normalise a value of any type of the schema, and the values inside it."""
    match kind:
        case types.UnionType(types=members):
            options = [member for member in members if not isinstance(member, types.NoneType)]
            if isinstance(value, list):  # In the schema's unions, the list type comes last.
                return _normalise(value, options[-1], where)
            return _normalise(value, options[0], where)
        case types.StructType(fields=fields):
            return _normalise_table(value, {field.encode_name: field.type for field in fields}, where)
        case types.DictType(value_type=item):
            _expect(isinstance(value, dict), value, "a table", '{ NAME = "value" }', where)
            return {key: _normalise(entry, item, f"{where}.{key}") for key, entry in value.items()}
        case types.VarTupleType(item_type=item):
            items = value if isinstance(value, list) else [value]
            return [_normalise(entry, item, f"{where}[{index}]") for index, entry in enumerate(items)]
        case types.LiteralType(values=choices):
            choice = value.lower() if isinstance(value, str) else value
            _expect(choice in choices, value, "one of " + ", ".join(map(repr, choices)), repr(choices[0]), where)
            return choice
    return _normalise_scalar(value, kind, where)


def _normalise_scalar(value: Any, kind: types.Type, where: str) -> Any:
    """Check and normalise a value that is neither a table nor a list."""
    match kind:
        case types.DateType():
            _expect(bool(re.fullmatch(r"\d{4}-\d\d-\d\d", str(value))), value, "a date", '"2025-03-01"', where)
            return str(value)
        case types.StrType():
            _expect(type(value) in (str, int), value, "text", '"text" in quotes', where)
            return str(value)
        case types.BoolType():
            _expect(isinstance(value, bool), value, "true or false", "true, without quotes", where)
        case types.IntType():
            _expect(type(value) is int, value, "a whole number", "4, without quotes", where)
        case types.FloatType():
            # Numbers with a dot are read as text, so that the version 3.10 stays what it is.
            _expect(bool(re.fullmatch(r"\d{1,9}(\.\d+)?", str(value))), value, "a number", "30 or 0.5", where)
            return float(value)
    return value


def _normalise_table(value: Any, fields: dict[str, types.Type], where: str) -> dict[str, Any]:
    """Normalise a table with fixed keys, and reject any key that is not in `fields`."""
    _expect(isinstance(value, dict), value, "a table", f"{{ {next(iter(fields))} = ... }}", where)
    for key in value:
        if key not in fields:
            keys = f"The keys here are {', '.join(fields)}."
            raise InputError("unknown key", where=f"{where}.{key}", remedy=suggest(key, fields, otherwise=keys))
    return {key: _normalise(entry, fields[key], f"{where}.{key}") for key, entry in value.items()}


def _expect(is_valid: bool, value: Any, wanted: str, example: str, where: str) -> None:
    """Raise an InputError that says what was expected, unless `is_valid` is true."""
    if not is_valid:
        raise InputError(f"expected {wanted}, not {value!r}", where=where, remedy=f"For example: {example}.")
