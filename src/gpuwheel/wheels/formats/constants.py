"""What a binary's constants hold: the names of libraries that it may load, and PTX as text."""

import re
from collections.abc import Iterator, Sequence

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
# A compiler holds a header such as this one for each architecture, with no kernel after it.
_PTX_KERNEL = re.compile(rb"\.entry\s+[\w$]+\s*\(")


def library_names(sections: Sequence[Section], window: FileWindow) -> frozenset[str]:
    """Return the names of shared libraries among a binary's strings, as it would give them to the loader."""
    names: set[str] = set()
    has_wide_names = any(section.name == ".rdata" for section in sections)
    for _, data in _chunks(sections, window, _READ_ONLY):
        for suffix in _WIDE_SUFFIX.finditer(data) if has_wide_names else ():
            letters = data[max(suffix.start() % 2, suffix.start() - 2 * _LONGEST_NAME) : suffix.start() : 2]
            if stem := _STEM.search(letters):
                names.add(f"{stem[0].decode()}.dll")
        for suffix in _SUFFIX.finditer(data):
            stem = _STEM.search(data[max(0, suffix.start() - _LONGEST_NAME) : suffix.start()])
            if stem and len(names) < limits.ENTRIES:
                names.add((stem[0] + suffix[0]).decode())
    return frozenset(names)


def ptx_texts(sections: Sequence[Section], window: FileWindow) -> list[Container]:
    """Return the PTX modules that a binary holds as strings, as bin2c and Rust's `include_str!` leave them."""
    starts: set[int] = set()
    for offset, data in _chunks(sections, window, (*_READ_ONLY, *_WRITABLE)):
        at = data.find(_PTX_TARGET)
        while at >= 0 and len(starts) < limits.ENTRIES:
            if header := _PTX_HEADER.search(data, max(0, at - _LONGEST_PTX_HEADER), at):
                starts.add(offset + header.start())
            at = data.find(_PTX_TARGET, at + 1)

    found = []
    ordered = sorted(starts)
    for start, next_start in zip(ordered, [*ordered[1:], window.size], strict=False):
        text = _string_at(window.part(start, next_start - start))
        if _PTX_KERNEL.search(text):
            try:
                found.append(Container(start, len(text), (cubin.read_ptx(FileWindow.of(text)),), role="text"))
            except MalformedError:
                continue  # It is a template, whose target is filled in at run time.
    return found


def _chunks(sections: Sequence[Section], window: FileWindow, names: Sequence[str]) -> Iterator[tuple[int, bytes]]:
    """Yield the bytes of some sections, with their offsets, in chunks that overlap by more than a name or a header."""
    for section in sections:
        if section.name in names:
            end = section.offset + section.size
            for offset in range(section.offset, end, CHUNK):
                yield offset, window.read(offset, min(CHUNK + 2 * _LONGEST_PTX_HEADER, end - offset))


def _string_at(window: FileWindow) -> bytes:
    """Return the bytes up to the first null. Rust's strings have none, and run on into the next."""
    parts = []
    for chunk in window.part(0, min(window.size, limits.TABLE_BYTES)).chunks(64 * 1024):
        text, null, _ = chunk.partition(b"\0")
        parts.append(text)
        if null:
            break
    return b"".join(parts)
