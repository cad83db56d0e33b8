"""Keeps the end of a step's output, and picks the lines of it that say why the step failed."""

import re
from collections import deque

ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\]8;[^\x07\x1b\n]*(?:\x07|\x1b\\)")
"""Colours, movements of the cursor, and the links that compilers put around their options."""

_KEPT_BYTES = 2**16
_MOST_LINES = 5
_LONGEST_LINE = 300
SPEAKS_OF_AN_ERROR = re.compile(
    r"(?i:\b(?:errors?|fatal|failed|failures?|panic(?:ked)?|not found|no such file|denied|undefined reference)\b)"
    r"|\w(?:Error|Exception)\b|^E  |^\S+:\d+:(?:\d+:)? (?!warning|note)"
)


class OutputTail:
    """The last 64 KiB or so of a step's output."""

    def __init__(self) -> None:
        self._chunks: deque[bytes] = deque()
        self._size = 0

    def add(self, lines: bytes) -> None:
        """Append output, and drop the oldest chunks that are no longer needed."""
        self._chunks.append(lines)
        self._size += len(lines)
        while self._size - len(self._chunks[0]) > _KEPT_BYTES:
            self._size -= len(self._chunks.popleft())

    def telling_lines(self) -> tuple[str, ...]:
        """Return the last few lines that look like error messages or, if there are none, the very last lines."""
        text = b"".join(self._chunks)[-_KEPT_BYTES:].decode(errors="replace")
        lines = []
        for line in ESCAPES.sub("", text).split("\n"):
            shown = line.rstrip().rpartition("\r")[2]
            if shown and not shown.startswith("##["):
                lines.append(shown[:_LONGEST_LINE])
        error_lines = [line for line in lines if SPEAKS_OF_AN_ERROR.search(line)]
        return tuple((error_lines or lines)[-_MOST_LINES:])
