"""Reads SYCL device images: SPIR-V, and code that was compiled ahead of time for Intel GPUs."""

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
_OP_ENTRY_POINT = 15
_OP_FUNCTION = 54


def is_section(name: str) -> bool:
    """Return whether a section's name is that of SYCL device images."""
    return bool(_SECTION.fullmatch(name))


def read_images(section: FileWindow) -> Iterator[SyclImage]:
    """Yield the images in a section, decompressing those that are compressed with Zstandard."""
    offset = 0
    budget = limits.allowed_unpacked(section.size)
    for _ in range(_MAX_IMAGES):
        offset = section.skip_zeros(offset)
        if offset == section.size:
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
    """Yield the uncompressed images in the rest of a section.

    SPIR-V does not state its length, so a run of SPIR-V images counts as one, up to the first image of another kind.
    """
    end = images.size
    if images.head(len(SPIRV_MAGIC)) == SPIRV_MAGIC:
        end = _find(images, ar.MAGIC)
    yield _identify(images.part(0, end))
    if end < images.size:
        yield _identify(images.rest(end))


def _identify(image: FileWindow) -> SyclImage:
    """Describe one image, which is SPIR-V, an ELF file for one unnamed device, or an archive for several devices."""
    head = image.head(len(ar.MAGIC))
    if head.startswith(SPIRV_MAGIC):
        return SyclImage(image.size, None, _spirv_has_code(image))
    if head.startswith(elf.MAGIC):
        return SyclImage(image.size, (UNKNOWN_DEVICE,))
    if head != ar.MAGIC:
        raise MalformedError("a SYCL image is neither SPIR-V nor Intel GPU code")

    devices = []
    for name, _ in ar.members(image, whole=False):
        # Members are named by pointer size and hardware version, such as 64.12.60.7.
        if match := re.fullmatch(r"64\.(\d+\.\d+(?:\.\d+)?)", name):
            devices.append(match[1])
    return SyclImage(image.size, tuple(devices) or (UNKNOWN_DEVICE,))


def _spirv_has_code(modules: FileWindow) -> bool:
    """Return whether a run of SPIR-V modules defines any kernel or function."""
    if modules.size > _MAX_EMPTY_MODULES:
        return True

    words = struct.unpack_from(f"<{modules.size // 4}I", modules.head(modules.size))
    magic = words[0]
    index = 0
    while index < len(words):
        length, opcode = divmod(words[index], 2**16)
        if opcode in (_OP_ENTRY_POINT, _OP_FUNCTION):
            return True
        if words[index] == magic:
            index += _HEADER_WORDS
        else:
            index += max(length, 1)  # The zeros that pad one module to the next have no length.
    return False


def _find(window: FileWindow, magic: bytes) -> int:
    """Return the offset of the first `magic` in a window, or the window's size if there is none."""
    offset = 0
    tail = b""  # The end of the previous chunk, since the magic may straddle two.
    for chunk in window.chunks():
        position = (tail + chunk).find(magic)
        if position >= 0:
            return offset - len(tail) + position
        offset += len(chunk)
        tail = chunk[-len(magic) :]
    return window.size
