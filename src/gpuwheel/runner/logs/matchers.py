"""Problem matchers: regular expressions that turn a tool's output into annotations."""

import json
import re
from typing import Any

from gpuwheel.core.errors import InputError

_FIELDS = ("file", "line", "severity", "code", "message")


class Matcher:
    def __init__(self, definition: dict[str, Any]) -> None:
        self.owner = str(definition["owner"])
        self._severity = str(definition.get("severity", "error"))
        self._patterns = [(re.compile(each["regexp"]), each) for each in definition["pattern"]]
        self._loops = bool(definition["pattern"][-1].get("loop"))
        for expression, pattern in self._patterns:
            if any(not 0 <= pattern[field] <= expression.groups for field in _FIELDS if field in pattern):
                raise ValueError("a pattern names a group that it does not have")
        self._next = 0
        self._found: dict[str, str] = {}

    def feed(self, line: str) -> dict[str, str] | None:
        """Patterns match consecutive lines. Return a problem's fields when the last one does."""
        for index in dict.fromkeys([self._next, 0]):
            expression, pattern = self._patterns[index]
            if match := expression.search(line):
                earlier = self._found if index else {"severity": self._severity}
                found = earlier | {
                    field: text for field in _FIELDS if field in pattern and (text := match[pattern[field]])
                }
                if index + 1 < len(self._patterns):
                    self._next, self._found = index + 1, found
                    return None
                self._next = index if self._loops else 0
                return found if "message" in found else None
        self._next = 0
        return None


def read_matchers(content: bytes) -> list[Matcher]:
    try:
        return [Matcher(definition) for definition in json.loads(content)["problemMatcher"]]
    except (ValueError, LookupError, TypeError, AttributeError, re.error) as error:
        raise InputError(f"cannot read the problem matcher: {error!r}", remedy="Correct its JSON.") from error
