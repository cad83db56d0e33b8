"""Searches a binary's string constants for the names of libraries that it may load, and for PTX text."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpuwheel.core import limits
from gpuwheel.wheels.formats import cubin
from gpuwheel.wheels.formats.access import CHUNK, FileWindow
from gpuwheel.wheels.formats.model import Container, MalformedError, Section

_READ_ONLY = (".rodata", ".lrodata", ".rdata")
_WRITABLE = (".data", ".ldata")

_SUFFIX = re.compile(rb"\.(?:so(?:\.\d{1,3})?|dll)(?=\0)")
# Windows also takes names in UTF-16.
_WIDE_SUFFIX = re.compile(".dll".encode("utf-16-le").replace(b".", b"\\."))
_STEM = re.compile(rb"[\w+-]+\Z")
_LONGEST_NAME = 80
_PTX_TARGET = b".target sm_"
_PTX_HEADER = re.compile(rb"\.version\s+\d+\.\d+\s+(?://[^\n\0]*\n\s*)*\Z")
_LONGEST_PTX_HEADER = 512
# PTX counts only if it has a kernel, since a compiler contains a bare PTX header for each architecture.
_PTX_KERNEL = re.compile(rb"\.entry\s+[\w$]+\s*\(")


def library_names(sections: Sequence[Section], window: FileWindow) -> frozenset[str]:
    """Return the names of shared libraries among a binary's strings, as it would give them to the loader."""
    names: set[str] = set()
    is_for_windows = any(section.name == ".rdata" for section in sections)
    for _, data in _chunks(sections, window, _READ_ONLY):
        if is_for_windows:
            names.update(_wide_dll_names(data))
        # A search for the suffix, and then backwards, is much faster than a search for whole names.
        for suffix in _SUFFIX.finditer(data):
            stem = _STEM.search(data[max(0, suffix.start() - _LONGEST_NAME) : suffix.start()])
            if stem and len(names) < limits.ENTRIES:
                names.add((stem[0] + suffix[0]).decode())
    return frozenset(names)


def _wide_dll_names(data: bytes) -> Iterator[str]:
    """Yield the names of DLLs that some bytes contain in UTF-16."""
    for suffix in _WIDE_SUFFIX.finditer(data):
        end = suffix.start()
        start = max(end % 2, end - 2 * _LONGEST_NAME)
        low_bytes = data[start:end:2]
        if stem := _STEM.search(low_bytes):
            yield f"{stem[0].decode()}.dll"


def ptx_texts(sections: Sequence[Section], window: FileWindow) -> list[Container]:
    """Return the PTX modules that a binary contains as strings, as bin2c and Rust's `include_str!` leave them."""
    starts = _ptx_offsets(sections, window)
    containers = []
    for start, next_start in pairwise([*starts, window.size]):
        text = _string_at(window.part(start, next_start - start))
        if not _PTX_KERNEL.search(text):
            continue
        try:
            image = cubin.read_ptx(FileWindow.of(text))
        except MalformedError:
            continue  # It is a template, whose target is filled in at run time.
        containers.append(Container(start, len(text), (image,), role="text"))
    return containers


def _ptx_offsets(sections: Sequence[Section], window: FileWindow) -> list[int]:
    """Return the sorted offsets of the `.version` lines that begin PTX modules in a binary's data sections."""
    starts: set[int] = set()
    for offset, data in _chunks(sections, window, (*_READ_ONLY, *_WRITABLE)):
        position = data.find(_PTX_TARGET)
        while position >= 0 and len(starts) < limits.ENTRIES:
            if header := _PTX_HEADER.search(data, max(0, position - _LONGEST_PTX_HEADER), position):
                starts.add(offset + header.start())
            position = data.find(_PTX_TARGET, position + 1)
    return sorted(starts)


def _chunks(sections: Sequence[Section], window: FileWindow, names: Sequence[str]) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the bytes of each chunk of the named sections.

    Chunks overlap, so that each library name and PTX header lies whole in one of them.
    """
    for section in sections:
        if section.name in names:
            end = section.offset + section.size
            for offset in range(section.offset, end, CHUNK):
                yield offset, window.read(offset, min(CHUNK + 2 * _LONGEST_PTX_HEADER, end - offset))


def _string_at(window: FileWindow) -> bytes:
    """Return the bytes up to the first null. Rust's strings have no null, so they include whatever follows."""
    parts = []
    for chunk in window.part(0, min(window.size, limits.TABLE_BYTES)).chunks(64 * 1024):
        text, null, _ = chunk.partition(b"\0")
        parts.append(text)
        if null:
            break
    return b"".join(parts)
