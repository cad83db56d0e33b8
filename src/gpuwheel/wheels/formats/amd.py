"""AMD device code: clang offload bundles, plain and compressed, and loose code objects."""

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
# What follows the magic, version and method of a compressed bundle: its sizes, then a hash.
_COMPRESSED_HEADERS = {1: ("<I8x", 20), 2: ("<II8x", 24), 3: ("<QQ8x", 32)}

# The low byte of e_flags, for code objects whose note does not name the target.
_PROCESSORS = {
    **{0x2C: "gfx900", 0x2F: "gfx906", 0x30: "gfx908", 0x3F: "gfx90a", 0x4C: "gfx942", 0x4F: "gfx950"},
    **{0x33: "gfx1010", 0x34: "gfx1011", 0x35: "gfx1012", 0x36: "gfx1030", 0x37: "gfx1031", 0x38: "gfx1032"},
    **{0x41: "gfx1100", 0x46: "gfx1101", 0x47: "gfx1102", 0x44: "gfx1103", 0x43: "gfx1150", 0x4A: "gfx1151"},
    **{0x48: "gfx1200", 0x4E: "gfx1201"},
}


def read_bundles(section: FileWindow) -> Iterator[dict[str, int]]:
    """Yield each bundle's targets, with the bytes that they take in the file."""
    offset = count = 0
    while (offset := section.skip_zeros(offset)) < section.size:
        bundle = section.rest(offset)
        is_compressed = bundle.head(len(COMPRESSED_MAGIC)) == COMPRESSED_MAGIC
        targets, size = _read_compressed(bundle) if is_compressed else _read_plain(bundle)
        offset += bundle.part(0, size).size
        count += len(targets) + 1
        if count > limits.ENTRIES:
            raise MalformedError(f"it holds more than {limits.ENTRIES} pieces of device code")
        yield targets


def code_object_target(elf: Elf) -> str:
    if match := re.search(rb"amdgcn-amd-amdhsa--(gfx[\w-]+(?::\w+[+-])*)", elf.contents(".note")):
        return match[1].decode()
    return _PROCESSORS.get(elf.flags & 0xFF, f"unknown-{elf.flags & 0xFF:#x}")


def _read_plain(bundle: FileWindow) -> tuple[dict[str, int], int]:
    magic, count = bundle.unpack("<24sQ", 0)
    if magic != PLAIN_MAGIC or count > _MAX_TARGETS:
        raise MalformedError("its AMD device code is no offload bundle")
    targets = {}
    at = end = 32
    for _ in range(count):
        offset, size, id_length = bundle.unpack("<QQQ", at)
        if id_length > _MAX_ID:
            raise MalformedError("an offload bundle's table is damaged")
        name = bundle.read(at + 24, id_length).decode(errors="replace")
        at += 24 + id_length
        end = max(end, at, offset + size)
        # Targets hold dashes themselves, and old ids have one dash where new ones have two.
        if match := re.search(r"amdhsa-(?:unknown)?-?(.+)", name):
            targets[match[1]] = size
    return targets, end


def _read_compressed(bundle: FileWindow) -> tuple[dict[str, int], int]:
    version, method = bundle.unpack("<HH", 4)
    if version not in _COMPRESSED_HEADERS or method not in (0, 1):
        raise MalformedError(f"a compressed offload bundle has the unknown version {version} or method {method}")
    layout, header_size = _COMPRESSED_HEADERS[version]
    *stated_size, raw_size = bundle.unpack(layout, 8)
    stream = bundle.part(header_size, stated_size[0] - header_size) if stated_size else bundle.rest(header_size)
    decompressor = zstd_decompressor() if method else deflate_decompressor(zlib_header=True)
    inflation = Inflation(stream, decompressor, min(raw_size, limits.allowed_unpacked(stream.size)))

    # The table comes first, so one chunk is enough. Only version 1 has to be read to learn its length.
    chunks = iter(inflation)
    table = b""
    while len(table) < min(raw_size, 64 * 1024) and (chunk := next(chunks, b"")):
        table += chunk
    targets, end = _read_plain(FileWindow.of(table))
    if end > raw_size:
        raise MalformedError("a compressed offload bundle is shorter than its table says")
    if not stated_size:
        for _ in chunks:
            pass
    size = stated_size[0] if stated_size else header_size + inflation.consumed
    return {target: raw * size // raw_size for target, raw in targets.items()}, size
