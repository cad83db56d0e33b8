"""The values of expressions, and GitHub's rules for converting and comparing them."""

import json
import math
import re
from collections.abc import Mapping
from operator import eq, ge, gt, le, lt
from typing import Any, Literal

from msgspec import Struct

from gpuwheel.core.errors import InputError

_DECIMAL = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|Infinity)", re.ASCII)
_RADIX = re.compile(r"0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21}")
_COMPARISONS = {"==": eq, "<": lt, "<=": le, ">": gt, ">=": ge}


class ExpressionError(InputError):
    """An expression is wrong. `kind` is the stage that found the mistake."""

    def __init__(self, kind: Literal["lexing", "parsing", "evaluation"], message: str, remedy: str = "") -> None:
        super().__init__(message, remedy=remedy or "Correct the expression; GitHub would refuse it too.")
        self.kind = kind


class Unknown(Struct, frozen=True):
    """A placeholder for a value that a dry run cannot know, such as a step's output. `source` names that value."""

    source: str


class ExactKeys(dict[str, Any]):
    """A mapping whose keys are case-sensitive. Of the contexts, only `env` is, as on GitHub's Linux runners."""


class NotKnownError(Exception):
    """An expression needs a value that a dry run cannot know."""

    def __init__(self, unknown: Unknown) -> None:
        self.unknown = unknown


def require_known(value: Any) -> Any:
    """Return the value, or raise `NotKnownError` if it is an `Unknown`."""
    if isinstance(value, Unknown):
        raise NotKnownError(value)
    return value


def is_primitive(value: Any) -> bool:
    return not isinstance(value, list | Mapping)


def is_truthy(value: Any) -> bool:
    """Say whether GitHub takes a value as true. Unlike in Python, NaN is false, and `[]` and `{}` are true."""
    if isinstance(value, float) and math.isnan(value):
        return False
    return bool(value) or not is_primitive(value)


def children_of(value: Any) -> list[Any]:
    """Return the items of a list or the values of a mapping. A scalar has none."""
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list):
        return list(value)
    return []


def parse_number(text: str) -> float:
    """Parse a decimal, hexadecimal or octal number. Any other text gives NaN."""
    if _DECIMAL.fullmatch(text):
        return float(text)
    if _RADIX.fullmatch(text):
        return float(int(text, 0))
    return math.nan


def to_number(value: Any) -> float:
    """Convert a value to a number as GitHub does: null and blank text are 0, and lists and mappings are NaN."""
    if isinstance(value, str):
        text = value.strip()
        return parse_number(text) if text else 0.0
    if is_primitive(value):
        return float(value or 0)
    return math.nan


def to_text(value: Any) -> str:
    """Convert a value to text as GitHub does."""
    if isinstance(value, str):
        return str(value)
    require_known(value)

    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return "Array"
    if isinstance(value, Mapping):
        return "Object"
    if not math.isfinite(value):
        return json.dumps(value)
    return f"{value + 0:.15G}"  # Adding 0 turns -0.0 into 0.0.


def to_json(value: Any) -> str:
    return json.dumps(_json_value(value), indent=2, ensure_ascii=False)


def _json_value(value: Any) -> Any:
    """Return a copy of a value for `json.dumps`, in which whole numbers are integers, so that 1.0 prints as 1."""
    require_known(value)
    if isinstance(value, Mapping):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def fold_case(text: str) -> str:
    """Return text in upper case, for a comparison that ignores case.

    It converts one character at a time, as .NET does, which leaves the dotless i and the sharp s alone.
    """
    if text.isascii():
        return text.upper()
    return "".join(map(_upper_character, text))


def _upper_character(character: str) -> str:
    upper = character.upper()
    if len(upper) > 1 or character == "\u0131":
        return character
    return upper


def lookup(mapping: Mapping[str, Any], key: str) -> Any:
    """Return the value of a key, or None. Letter case is ignored, except in `ExactKeys`."""
    if key in mapping:
        return mapping[key]
    if isinstance(mapping, ExactKeys):
        return None

    folded = fold_case(key)
    for name, value in mapping.items():
        if fold_case(name) == folded:
            return value
    return None


def compare(operator: str, left: Any, right: Any) -> bool:
    """Apply a comparison operator as GitHub does.

    Two strings are compared without regard to case, two lists or mappings by identity, and anything else as numbers.
    """
    if operator == "!=":
        return not compare("==", left, right)
    if not is_primitive(left) and not is_primitive(right):
        return left is right and "=" in operator

    if isinstance(left, str) and isinstance(right, str):
        left, right = fold_case(left), fold_case(right)
    else:
        left, right = to_number(left), to_number(right)
    return bool(_COMPARISONS[operator](left, right))
