"""Reads parts of a log of any size, by line number."""

import bisect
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
_MOST_MATCHES = 200


@dataclass(frozen=True)
class Window:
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
    lock: threading.Lock = field(default_factory=threading.Lock)


def read_window(path: Path, first: int | None) -> Window:
    """Return lines from a number on, or else the last ones."""
    if not path.is_file():
        return Window([], 0)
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
                lines.append((number, _text(line)))
                size += len(line)
    while first is None and size > _BYTES_IN_A_WINDOW and len(lines) > 1:
        size -= len(lines.pop(0)[1])
    return Window(lines, total)


def search(path: Path, text: str) -> list[tuple[int, str]]:
    """Return the first lines that have some text, whatever its case."""
    wanted, number = text.encode(errors="replace").lower(), 0
    found: list[tuple[int, str]] = []
    with path.open("rb") as file:
        while len(found) < _MOST_MATCHES and (chunk := file.read(_BLOCK) + file.readline(_BLOCK)):
            if wanted in chunk.lower():
                lines = enumerate(chunk.split(b"\n"), number + 1)
                found += [(at, _text(line)) for at, line in lines if wanted in line.lower()][:_MOST_MATCHES]
            number += chunk.count(b"\n")
    return found[:_MOST_MATCHES]


def _count(path: Path, file: BinaryIO) -> tuple[list[int], int]:
    index = _index_of(path, path.stat().st_ino)
    with index.lock:
        file.seek((len(index.counts) - 1) * _BLOCK)
        while len(chunk := file.read(_BLOCK)) == _BLOCK:
            index.counts.append(index.counts[-1] + chunk.count(b"\n"))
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


def _text(line: bytes) -> str:
    # A progress bar draws over itself, and its last state is what a terminal would show.
    return line[: _LONGEST_LINE + 4].rstrip(b"\r\n").rpartition(b"\r")[2].decode(errors="replace")
