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
        match = _MARKER.match(text)
        return cls(number, match[1], text[match.end() :]) if match else None


@dataclass(frozen=True)
class LogWindow:
    lines: list[tuple[int, str]]
    total: int

    @property
    def first(self) -> int:
        return self.lines[0][0] if self.lines else 1

    @property
    def last(self) -> int:
        return self.lines[-1][0] if self.lines else 0


@dataclass
class _Index:
    """How many lines end before each whole block. A log only grows, so this does too."""

    counts: list[int] = field(default_factory=lambda: [0])
    markers: list[list[Marker]] = field(default_factory=list)
    """Those of each whole block."""
    lock: threading.Lock = field(default_factory=threading.Lock)


def read_window(path: Path, first: int | None) -> LogWindow:
    """Return lines from a number on, or else the last ones."""
    if not path.is_file():
        return LogWindow([], 0)
    with path.open("rb") as file:
        counts, total = _count(path, file)
        start = max(1, total - LINES_IN_A_WINDOW + 1 if first is None else min(first, total))
        block = max(0, bisect.bisect_left(counts, start - 1) - 1)
        file.seek(block * _BLOCK)
        lines: list[tuple[int, str]] = []
        size = 0
        for number, line in enumerate(_lines(file), counts[block] + 1):
            if number > min(total, start + LINES_IN_A_WINDOW - 1) or (first is not None and size > _BYTES_IN_A_WINDOW):
                break
            if number >= start:
                lines.append((number, line_text(line)))
                size += len(line)
    while first is None and size > _BYTES_IN_A_WINDOW and len(lines) > 1:
        size -= len(lines.pop(0)[1])
    return LogWindow(lines, total)


def read_around(path: Path, number: int, before: int) -> LogWindow:
    """Return a window that has one line for certain, and if there is room some lines before it."""
    window = read_window(path, max(1, number - before))
    return window if window.last >= min(number, window.total) else read_window(path, number)


def read_outline(path: Path) -> list[Marker]:
    """Return the lines of a whole log that begin a step or a group, or end a group."""
    if not path.is_file():
        return []
    index = _index_of(path, path.stat().st_ino)
    with path.open("rb") as file:
        counts, _ = _count(path, file)
        last_block = len(counts) - 1
        with index.lock:
            markers = [marker for block in index.markers[:last_block] for marker in block]
        return markers + _markers_in(file, last_block, counts[last_block])


def _markers_in(file: BinaryIO, block: int, lines_before: int) -> list[Marker]:
    """Return the markers on the lines that start within a block."""
    file.seek(max(0, block * _BLOCK - 1))
    start = file.read(1) if block else b"\n"
    data = start + file.read(_BLOCK + _LONGEST_LINE)
    markers, number, counted = [], lines_before + 1, 1
    for match in _MARKER_LINE.finditer(data):
        if match.start() >= _BLOCK:
            break
        number += data.count(b"\n", counted, match.start() + 1)
        counted = match.start() + 1
        if marker := Marker.parse(number, line_text(match[1])):
            markers.append(marker)
    return markers


def _count(path: Path, file: BinaryIO) -> tuple[list[int], int]:
    index = _index_of(path, path.stat().st_ino)
    with index.lock:
        file.seek((len(index.counts) - 1) * _BLOCK)
        while len(chunk := file.read(_BLOCK)) == _BLOCK:
            block, lines_before = len(index.markers), index.counts[-1]
            index.markers.append(_markers_in(file, block, lines_before) if b"#" in chunk else [])
            index.counts.append(lines_before + chunk.count(b"\n"))
            file.seek((block + 1) * _BLOCK)
        return list(index.counts), index.counts[-1] + chunk.count(b"\n")


@lru_cache(maxsize=256)
def _index_of(_path: Path, _inode: int) -> _Index:
    return _Index()


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """Yield the start of each line, however long it is."""
    while line := file.readline(_LONGEST_LINE):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(_BLOCK)
        yield line if rest is line else line + " …".encode()


def line_text(line: bytes) -> str:
    """Return a line as a terminal would show it. A progress bar draws over itself, and only its last state stays."""
    return line[: _LONGEST_LINE + 4].rstrip(b"\r\n").rpartition(b"\r")[2].decode(errors="replace")
