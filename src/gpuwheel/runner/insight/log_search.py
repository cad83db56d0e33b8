"""Finds text in a log of any size, as a reader sees it: without colours, and whatever its case."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.runner.insight.logs import line_text
from gpuwheel.runner.logs.last_lines import ESCAPES

MATCHES_ON_A_PAGE = 200

_BLOCK = 2**20
_MOST_COUNTED = 10_000
_ESCAPES = re.compile(ESCAPES.pattern.encode())


@dataclass
class Matches:
    """The result of a search in a log, relative to the line that the reader is at."""

    total: int = 0
    has_more: bool = False
    """Whether the count stopped at `total`, before the end of the log."""
    current: int = 0
    """The number of the line that the reader is at."""
    position: int = 0
    """The number of matches up to and including that line."""
    previous: int | None = None
    next: int | None = None
    listed: list[tuple[int, str]] = field(default_factory=list)
    """The page of matches that includes that line, as line numbers and texts."""
    before_page: int | None = None
    after_page: int | None = None
    """The numbers of the matching lines on either side of that page."""


def search(path: Path, text: str, line: int | None) -> Matches:
    """Return the matches around a line, or else around the first match."""
    found = Matches(current=line or 0)
    for number, content in matching_lines(path, text):
        found.total += 1
        found.current = found.current or number
        if number <= found.current:
            found.position = found.total
        if number < found.current:
            found.previous = number
        elif number > found.current and found.next is None:
            found.next = number

        if len(found.listed) < MATCHES_ON_A_PAGE:
            found.listed.append((number, content))
        elif number <= found.current:
            # The page is full and the reader's line is still to come, so the next page starts.
            found.before_page = found.listed[-1][0]
            found.listed = [(number, content)]
        elif found.after_page is None:
            found.after_page = number
        elif found.total >= _MOST_COUNTED:
            found.has_more = True
            break
    return found


def find_line(path: Path, text: str, *, after: int = 0, skip: int = 0) -> int | None:
    """Return the number of the first line past line `after` that contains `text`, skipping `skip` such lines."""
    numbers = (number for number, _ in matching_lines(path, text) if number > after)
    return next(itertools.islice(numbers, skip, None), None)


def matching_lines(path: Path, text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines that have some text, with their numbers."""
    if not path.is_file():
        return
    wanted = text.lower().encode(errors="replace")
    lines_before = 0
    with path.open("rb") as file:
        while chunk := file.read(_BLOCK) + file.readline(_BLOCK):
            comparable = _comparable(chunk)
            if wanted in comparable:
                pairs = zip(comparable.split(b"\n"), chunk.split(b"\n"), strict=True)
                for number, (plain, line) in enumerate(pairs, lines_before + 1):
                    if wanted in plain:
                        yield number, line_text(line)
            lines_before += chunk.count(b"\n")


def _comparable(chunk: bytes) -> bytes:
    """Return the same lines in lower case, and without escape sequences."""
    if b"\x1b" in chunk:
        chunk = _ESCAPES.sub(b"", chunk)
    if chunk.isascii():
        return chunk.lower()
    return chunk.decode(errors="replace").lower().encode()
