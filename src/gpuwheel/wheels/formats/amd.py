"""Reads the targets of AMD device code: clang offload bundles, plain or compressed, and loose code objects."""

import re
from collections.abc import Iterator

from gpuwheel.core import limits
from gpuwheel.wheels.formats.access import FileWindow, Inflation, deflate_decompressor, zstd_decompressor
from gpuwheel.wheels.formats.elf import Elf
from gpuwheel.wheels.formats.model import MalformedError

PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
SECTIONS = (".hip_fatbin", ".hip_fat")

_MAX_TARGETS = 1000
_MAX_ID = 1024
# For each version of a compressed bundle: the layout of what follows its magic, version and method (its sizes, then a
# hash), and the size of the whole header.
_COMPRESSED_HEADERS = {1: ("<I8x", 20), 2: ("<II8x", 24), 3: ("<QQ8x", 32)}

# The low byte of e_flags, for code objects whose note does not name the target.
_PROCESSORS = {
    0x2C: "gfx900",
    0x2F: "gfx906",
    0x30: "gfx908",
    0x3F: "gfx90a",
    0x4C: "gfx942",
    0x4F: "gfx950",
    0x33: "gfx1010",
    0x34: "gfx1011",
    0x35: "gfx1012",
    0x36: "gfx1030",
    0x37: "gfx1031",
    0x38: "gfx1032",
    0x41: "gfx1100",
    0x46: "gfx1101",
    0x47: "gfx1102",
    0x44: "gfx1103",
    0x43: "gfx1150",
    0x4A: "gfx1151",
    0x48: "gfx1200",
    0x4E: "gfx1201",
}


def read_bundles(section: FileWindow) -> Iterator[dict[str, int]]:
    """Yield the targets of each offload bundle in a section, with the bytes that each target takes in the file."""
    count = 0
    offset = section.skip_zeros(0)
    while offset < section.size:
        bundle = section.rest(offset)
        if bundle.head(len(COMPRESSED_MAGIC)) == COMPRESSED_MAGIC:
            targets, size = _read_compressed(bundle)
        else:
            targets, size = _read_plain(bundle)
        bundle.part(0, size)  # Raises for a bundle that is cut short.

        count += len(targets) + 1
        if count > limits.ENTRIES:
            raise MalformedError(f"it holds more than {limits.ENTRIES} pieces of device code")
        yield targets
        offset = section.skip_zeros(offset + size)


def code_object_target(elf: Elf) -> str:
    """Return the target of a loose code object, such as `gfx90a`, from its note or else from its ELF flags."""
    if match := re.search(rb"amdgcn-amd-amdhsa--(gfx[\w-]+(?::\w+[+-])*)", elf.contents(".note")):
        return match[1].decode()
    processor = elf.flags & 0xFF
    return _PROCESSORS.get(processor, f"unknown-{processor:#x}")


def _read_plain(bundle: FileWindow) -> tuple[dict[str, int], int]:
    """Read the table of an uncompressed bundle. Return the size of each target, and the size of the bundle."""
    magic, count = bundle.unpack("<24sQ", 0)
    if magic != PLAIN_MAGIC or count > _MAX_TARGETS:
        raise MalformedError("its AMD device code is no offload bundle")

    targets = {}
    position = end = 32
    for _ in range(count):
        offset, size, id_length = bundle.unpack("<QQQ", position)
        if id_length > _MAX_ID:
            raise MalformedError("an offload bundle's table is damaged")
        name = bundle.read(position + 24, id_length).decode(errors="replace")
        position += 24 + id_length
        end = max(end, position, offset + size)
        # A target may contain dashes itself, and old ids have one dash before it where new ones have two.
        if match := re.search(r"amdhsa-(?:unknown)?-?(.+)", name):
            targets[match[1]] = size
    return targets, end


def _read_compressed(bundle: FileWindow) -> tuple[dict[str, int], int]:
    """Read the table of a compressed bundle. Return each target's share of the compressed size, and that size."""
    version, method = bundle.unpack("<HH", 4)
    if version not in _COMPRESSED_HEADERS or method not in (0, 1):
        raise MalformedError(f"a compressed offload bundle has the unknown version {version} or method {method}")

    layout, header_size = _COMPRESSED_HEADERS[version]
    if version == 1:
        size = None
        (raw_size,) = bundle.unpack(layout, 8)
        stream = bundle.rest(header_size)
    else:
        size, raw_size = bundle.unpack(layout, 8)
        stream = bundle.part(header_size, size - header_size)

    if method == 0:
        decompressor = deflate_decompressor(zlib_header=True)
    else:
        decompressor = zstd_decompressor()
    inflation = Inflation(stream, decompressor, min(raw_size, limits.allowed_unpacked(stream.size)))

    # The table comes first, so only the start has to be decompressed.
    chunks = iter(inflation)
    table = b""
    while len(table) < min(raw_size, 64 * 1024) and (chunk := next(chunks, b"")):
        table += chunk
    targets, end = _read_plain(FileWindow.of(table))
    if end > raw_size:
        raise MalformedError("a compressed offload bundle is shorter than its table says")

    if size is None:
        # Version 1 does not state its compressed size, so it has to be read to its end.
        for _ in chunks:
            pass
        size = header_size + inflation.consumed
    return {target: target_size * size // raw_size for target, target_size in targets.items()}, size
