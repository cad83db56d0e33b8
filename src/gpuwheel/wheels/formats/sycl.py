"""SYCL device images: SPIR-V, and code compiled ahead of time for Intel GPUs."""

import re
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import replace

from gpuwheel.core import limits
from gpuwheel.wheels.formats import ar, elf
from gpuwheel.wheels.formats.access import ZSTD_MAGIC, FileWindow, Inflation, zstd_decompressor
from gpuwheel.wheels.formats.model import MalformedError, SyclImage

SPIRV_MAGIC = b"\x03\x02\x23\x07"
UNKNOWN_DEVICE = "unknown"

# PE cuts the names to eight bytes, which merges the sections into one.
_SECTION = re.compile(r"__CLANG_OFFLOAD_BUNDLE__sycl-spir(v?64|64_gen)|__CLANG_")
_MAX_IMAGES = 20_000

# The compiler leaves a module of under 100 bytes for each source file that has no kernel.
_MAX_EMPTY_MODULES = 64 * 1024
_HEADER_WORDS = 5
_OP_ENTRY_POINT, _OP_FUNCTION = 15, 54


def is_section(name: str) -> bool:
    return bool(_SECTION.fullmatch(name))


def read_images(section: FileWindow) -> Iterator[SyclImage]:
    offset = 0
    budget = limits.allowed_unpacked(section.size)
    for _ in range(_MAX_IMAGES):
        if (offset := section.skip_zeros(offset)) == section.size:
            return
        rest = section.rest(offset)
        if rest.head(len(ZSTD_MAGIC)) != ZSTD_MAGIC:
            yield from _read_uncompressed(rest)
            return
        inflation = Inflation(rest, zstd_decompressor(), budget)
        with tempfile.TemporaryFile() as unpacked:
            unpacked.writelines(inflation)
            image = _identify(FileWindow(unpacked, inflation.produced))
        yield replace(image, size=inflation.consumed)
        budget -= inflation.produced
        offset += inflation.consumed
    raise MalformedError(f"it holds more than {_MAX_IMAGES} SYCL images")


def _read_uncompressed(images: FileWindow) -> Iterator[SyclImage]:
    """SPIR-V states no length, so a run of such images counts as one, up to the first of another kind."""
    end = _find(images, ar.MAGIC) if images.head(len(SPIRV_MAGIC)) == SPIRV_MAGIC else images.size
    yield _identify(images.part(0, end))
    if end < images.size:
        yield _identify(images.rest(end))


def _identify(image: FileWindow) -> SyclImage:
    head = image.head(len(ar.MAGIC))
    if head.startswith(SPIRV_MAGIC):
        return SyclImage(image.size, None, _spirv_has_code(image))
    if head.startswith(elf.MAGIC):
        return SyclImage(image.size, (UNKNOWN_DEVICE,))
    if head != ar.MAGIC:
        raise MalformedError("a SYCL image is neither SPIR-V nor Intel GPU code")
    # Members are named by pointer size and hardware version, such as 64.12.60.7.
    names = (re.fullmatch(r"64\.(\d+\.\d+(?:\.\d+)?)", name) for name, _ in ar.members(image, whole=False))
    return SyclImage(image.size, tuple(name[1] for name in names if name) or (UNKNOWN_DEVICE,))


def _spirv_has_code(modules: FileWindow) -> bool:
    if modules.size > _MAX_EMPTY_MODULES:
        return True
    words = struct.unpack_from(f"<{modules.size // 4}I", modules.head(modules.size))
    magic, at = words[0], 0
    while at < len(words):
        length, opcode = divmod(words[at], 2**16)
        if opcode in (_OP_ENTRY_POINT, _OP_FUNCTION):
            return True
        # Zeros pad one module to the next.
        at += _HEADER_WORDS if words[at] == magic else max(length, 1)
    return False


def _find(window: FileWindow, magic: bytes) -> int:
    offset, tail = 0, b""
    for chunk in window.chunks():
        if (found := (tail + chunk).find(magic)) >= 0:
            return offset - len(tail) + found
        offset, tail = offset + len(chunk), chunk[-len(magic) :]
    return window.size
