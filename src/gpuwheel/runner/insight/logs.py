"""Reads parts of a log of any size, by line number."""

import bisect
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

LINES_IN_A_WINDOW = 1500

_BLOCK = 2**20
_BYTES_IN_A_WINDOW = 2**19
_LONGEST_LINE = 4000
_MARKER = re.compile(r"##\[(step|substep|group|endgroup)\]")
_MARKER_LINE = re.compile(rb"\n(##\[[^\n]*)")


@dataclass(frozen=True)
class Marker:
    """A line that gives a log its structure."""

    number: int
    kind: str
    """`step`, `substep` for one of a composite action, `group` or `endgroup`."""
    title: str

    @classmethod
    def parse(cls, number: int, text: str) -> "Marker | None":
        """Return the marker that a line of a log is, or None if it is an ordinary line."""
        match = _MARKER.match(text)
        if not match:
            return None
        return cls(number, kind=match[1], title=text[match.end() :])


@dataclass(frozen=True)
class LogWindow:
    """Some consecutive lines of a log with their numbers, and the number of lines in the whole log."""

    lines: list[tuple[int, str]]
    total: int

    @property
    def first(self) -> int:
        """The number of the window's first line."""
        if not self.lines:
            return 1
        return self.lines[0][0]

    @property
    def last(self) -> int:
        """The number of the window's last line."""
        if not self.lines:
            return 0
        return self.lines[-1][0]


@dataclass
class _Index:
    """What is known of the complete blocks of a log. A log only grows, so its index is only ever extended."""

    counts: list[int] = field(default_factory=lambda: [0])
    """The number of lines that end before each block."""
    markers: list[list[Marker]] = field(default_factory=list)
    """The markers in each complete block."""
    lock: threading.Lock = field(default_factory=threading.Lock)


def read_window(path: Path, first: int | None) -> LogWindow:
    """Return a window of a log that starts at line `first`, or the end of the log if that is None."""
    if not path.is_file():
        return LogWindow([], 0)
    with path.open("rb") as file:
        counts, total = _update_index(path, file)
        if first is None:
            start = max(1, total - LINES_IN_A_WINDOW + 1)
        else:
            start = max(1, min(first, total))
        end = min(total, start + LINES_IN_A_WINDOW - 1)

        block = max(0, bisect.bisect_left(counts, start - 1) - 1)
        file.seek(block * _BLOCK)
        lines: list[tuple[int, str]] = []
        size = 0
        for number, line in enumerate(_truncated_lines(file), counts[block] + 1):
            if number > end or (first is not None and size > _BYTES_IN_A_WINDOW):
                break
                break
            if number >= start:
                lines.append((number, line_text(line)))
                size += len(line)

    # A window at the end of the log keeps its last lines if it is too large.
    while first is None and size > _BYTES_IN_A_WINDOW and len(lines) > 1:
        size -= len(lines.pop(0)[1])
    return LogWindow(lines, total)


def read_around(path: Path, number: int, before: int) -> LogWindow:
    """Return a window that includes line `number` and, if there is room, the `before` lines before it."""
    window = read_window(path, max(1, number - before))
    if window.last >= min(number, window.total):
        return window
    return read_window(path, number)


def read_outline(path: Path) -> list[Marker]:
    """Return the lines of a whole log that begin a step or a group, or end a group."""
    if not path.is_file():
        return []
    index = _index_of(path, path.stat().st_ino)
    with path.open("rb") as file:
        counts, _ = _update_index(path, file)
        last_block = len(counts) - 1
        markers = []
        with index.lock:
            for block_markers in index.markers[:last_block]:
                markers += block_markers
        return markers + _markers_in(file, last_block, counts[last_block])


def _markers_in(file: BinaryIO, block: int, lines_before: int) -> list[Marker]:
    """Return the markers on the lines that start within a block."""
    file.seek(max(0, block * _BLOCK - 1))
    # The pattern needs the newline before a marker, so the data starts one byte before the block.
    previous_byte = file.read(1) if block else b"\n"
    data = previous_byte + file.read(_BLOCK + _LONGEST_LINE)

    markers = []
    number = lines_before + 1
    counted = 1
    for match in _MARKER_LINE.finditer(data):
        if match.start() >= _BLOCK:
            break
        number += data.count(b"\n", counted, match.start() + 1)
        counted = match.start() + 1
        if marker := Marker.parse(number, line_text(match[1])):
            markers.append(marker)
    return markers


def _update_index(path: Path, file: BinaryIO) -> tuple[list[int], int]:
    """Index a log's new blocks, and return the number of lines before each block and in the whole log."""
    index = _index_of(path, path.stat().st_ino)
    with index.lock:
        file.seek((len(index.counts) - 1) * _BLOCK)
        while len(chunk := file.read(_BLOCK)) == _BLOCK:
            block = len(index.markers)
            lines_before = index.counts[-1]
            if b"#" in chunk:
                index.markers.append(_markers_in(file, block, lines_before))
            else:
                index.markers.append([])
            index.counts.append(lines_before + chunk.count(b"\n"))
            file.seek((block + 1) * _BLOCK)
        return list(index.counts), index.counts[-1] + chunk.count(b"\n")


@lru_cache(maxsize=256)
def _index_of(_path: Path, _inode: int) -> _Index:
    """Return the cached index of a log. The inode is part of the key, so that a replaced file gets a new index."""
    return _Index()


def _truncated_lines(file: BinaryIO) -> Iterator[bytes]:
    """Yield the lines of a file, with those that are too long cut short and ended with an ellipsis."""
    while line := file.readline(_LONGEST_LINE):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(_BLOCK)
        if rest is line:
            yield line
        else:
            yield line + " …".encode()


def line_text(line: bytes) -> str:
    """Return a line as a terminal would show it. A progress bar draws over itself, and only its last state stays."""
    return line[: _LONGEST_LINE + 4].rstrip(b"\r\n").rpartition(b"\r")[2].decode(errors="replace")
