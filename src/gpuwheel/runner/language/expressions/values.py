"""Values, and GitHub's rules for converting and comparing them."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from gpuwheel.core.errors import InputError

_DECIMAL = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|Infinity)", re.ASCII)
_RADIX = re.compile(r"0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21}")


class ExpressionError(InputError):
    def __init__(self, kind: Literal["lexing", "parsing", "evaluation"], message: str, remedy: str = "") -> None:
        super().__init__(message, remedy=remedy or "Correct the expression; GitHub would refuse it too.")
        self.kind = kind


class Unknown(Struct, frozen=True):
    """Stands, in a dry run, for what only running would tell."""

    source: str


class ExactKeys(dict[str, Any]):
    """The one context whose keys depend on letter case: `env`, as on GitHub's Linux runners."""


class NotKnownError(Exception):
    def __init__(self, unknown: Unknown) -> None:
        self.unknown = unknown


def known(value: Any) -> Any:
    if isinstance(value, Unknown):
        raise NotKnownError(value)
    return value


def is_primitive(value: Any) -> bool:
    return not isinstance(value, list | Mapping)


def is_truthy(value: Any) -> bool:
    if isinstance(value, float) and math.isnan(value):
        return False
    return bool(value) or not is_primitive(value)


def parse_number(text: str) -> float:
    if _DECIMAL.fullmatch(text):
        return float(text)
    return float(int(text, 0)) if _RADIX.fullmatch(text) else math.nan


def to_number(value: Any) -> float:
    if isinstance(value, str):
        return parse_number(value.strip()) if value.strip() else 0.0
    return float(value or 0) if is_primitive(value) else math.nan


def to_text(value: Any) -> str:
    if isinstance(known(value), str):
        return str(value)
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if not is_primitive(value):
        return "Array" if isinstance(value, list) else "Object"
    if not math.isfinite(value):
        return json.dumps(value)
    return f"{value + 0:.15G}"


def to_json(value: Any) -> str:
    return json.dumps(_plain(value), indent=2, ensure_ascii=False)


def fold(text: str) -> str:
    """Upper-case one character at a time, as .NET does, which leaves the dotless i and the sharp s alone."""
    if text.isascii():
        return text.upper()
    return "".join(each if len(each.upper()) > 1 or each == "\u0131" else each.upper() for each in text)


def lookup(mapping: Mapping[str, Any], key: str) -> Any:
    if key in mapping:
        return mapping[key]
    if isinstance(mapping, ExactKeys):
        return None
    folded = fold(key)
    return next((value for name, value in mapping.items() if fold(name) == folded), None)


def compare(operator: str, left: Any, right: Any) -> bool:
    if operator == "!=":
        return not compare("==", left, right)
    if not is_primitive(left) and not is_primitive(right):
        return left is right and "=" in operator
    if isinstance(left, str) and isinstance(right, str):
        left, right = fold(left), fold(right)
    else:
        left, right = to_number(left), to_number(right)
    return bool(
        ("=" in operator and left == right) or ("<" in operator and left < right) or (">" in operator and left > right)
    )


def _plain(value: Any) -> Any:
    if isinstance(known(value), Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
