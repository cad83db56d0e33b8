"""Problem matchers: regular expressions that turn a tool's output into annotations."""

import json
import re
from typing import Any

from gpuwheel.core.errors import InputError

_FIELDS = ("file", "line", "severity", "code", "message")


class Matcher:
    """One problem matcher, whose patterns have to match consecutive lines of output."""

    def __init__(self, definition: dict[str, Any]) -> None:
        self.owner = str(definition["owner"])
        self._severity = str(definition.get("severity", "error"))
        self._patterns = [(re.compile(pattern["regexp"]), pattern) for pattern in definition["pattern"]]
        self._loops = bool(definition["pattern"][-1].get("loop"))
        for expression, pattern in self._patterns:
            for field in _FIELDS:
                if field in pattern and not 0 <= pattern[field] <= expression.groups:
                    raise ValueError("a pattern names a group that it does not have")

        self._next = 0
        """The index of the pattern that the next line has to match."""
        self._found: dict[str, str] = {}
        """The fields that the patterns before that one have captured."""

    def feed(self, line: str) -> dict[str, str] | None:
        """Take the next line of output, and return a problem's fields if it matches the last pattern."""
        # A line that does not continue the current problem may still begin a new one.
        for index in dict.fromkeys([self._next, 0]):
            expression, pattern = self._patterns[index]
            if match := expression.search(line):
                found = self._fields_with(match, pattern, is_first=index == 0)
                if index + 1 < len(self._patterns):
                    self._next, self._found = index + 1, found
                    return None
                self._next = index if self._loops else 0
                return found if "message" in found else None
        self._next = 0
        return None

    def _fields_with(self, match: re.Match[str], pattern: dict[str, Any], *, is_first: bool) -> dict[str, str]:
        """Return the fields that one pattern has captured, added to those from the patterns before it."""
        if is_first:
            fields = {"severity": self._severity}
        else:
            fields = dict(self._found)
        for field in _FIELDS:
            if field in pattern and (text := match[pattern[field]]):
                fields[field] = text
        return fields


def read_matchers(content: bytes) -> list[Matcher]:
    """Parse the JSON file that an `add-matcher` command names."""
    try:
        return [Matcher(definition) for definition in json.loads(content)["problemMatcher"]]
    except (ValueError, LookupError, TypeError, AttributeError, re.error) as error:
        raise InputError(f"cannot read the problem matcher: {error!r}", remedy="Correct its JSON.") from error
