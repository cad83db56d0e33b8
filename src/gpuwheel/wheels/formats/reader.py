"""Reads one file of any kind, in one pass over its bytes."""

import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from gpuwheel.gpus.libraries import cuda_major_of
from gpuwheel.wheels.formats import amd, ar, constants, cubin, elf, fatbin, sycl
from gpuwheel.wheels.formats.access import CHUNK, Cursor, FileWindow, scratch_file
from gpuwheel.wheels.formats.elf import Elf
from gpuwheel.wheels.formats.fatbin import Fatbins
from gpuwheel.wheels.formats.instructions import untested_instructions
from gpuwheel.wheels.formats.model import Binary, Container, DeviceImage, Format, MalformedError, Section

_BINARY_NAME = re.compile(r".*\.(so(\.\d+)*|dll|pyd|dylib|cubin|fatbin|hsaco)", re.IGNORECASE)
_LINKER_SCRIPT = re.compile(rb"\s*(/\*|INPUT\b|GROUP\b|OUTPUT_FORMAT\b)")
_MACHO_MAGICS = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
_FAT_MACHO_MAGICS = (b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")


def read_file(file: Path, name: str) -> Binary | None:
    with file.open("rb") as stream:
        return read_binary(name, file.stat().st_size, iter(lambda: stream.read(CHUNK), b""))


def read_binary(path: str, size: int, chunks: Iterator[bytes]) -> Binary | None:
    """Describe a file, or return None if it is no binary. Damage is recorded in the result, not raised."""
    head = next(chunks, b"")
    kind = format_of(path, head)
    if kind is None:
        return None
    binary = Binary(path, size, kind)
    found = Fatbins()
    try:
        with scratch_file(size) as copy:
            cursor = Cursor(chain([head], chunks), copy)
            if kind in ("elf", "pe", "archive", "fatbin"):
                found.scan(cursor)
            binary = _read_structure(binary, cursor.finish(), found)
    except MalformedError as error:
        binary = replace(binary, problems=(error.message,))

    containers = binary.containers or tuple(found.containers)
    # PTX in a string is often written by hand, or was compiled long before the library.
    compiled = (code for container in containers if container.role != "text" for code in container.code)
    isa = max((code.isa for code in compiled if code.isa), default=None)
    toolkit = max(filter(None, [binary.cuda, found.toolkit, isa and cubin.toolkit_of_ptx(isa)]), default=None)
    return replace(binary, containers=containers, cuda=toolkit, unknown_kinds=tuple(sorted(found.unknown_kinds)))


def has_binary_name(path: str) -> bool:
    return bool(_BINARY_NAME.fullmatch(path))


def format_of(path: str, head: bytes) -> Format | None:
    """Tell a file's format by its first chunk. `unknown` is for one that is only named like a binary."""
    if head.startswith(elf.MAGIC):
        formats: dict[int, Format] = {elf.EM_CUDA: "cubin", elf.EM_AMDGPU: "amdgpu"}
        return formats.get(int.from_bytes(head[18:20], "little"), "elf")
    if head.startswith(b"MZ") and head.startswith(b"PE\0\0", int.from_bytes(head[60:64], "little")):
        return "pe"
    # A Java class starts like a fat Mach-O file, with a version of 45 or more in place of the count.
    if head.startswith(_MACHO_MAGICS) or (head.startswith(_FAT_MACHO_MAGICS) and 0 < int.from_bytes(head[4:8]) < 20):
        return "macho"
    if head.startswith(ar.MAGIC):
        return "archive"
    if head.startswith(fatbin.MAGIC):
        return "fatbin"
    if head.startswith((amd.PLAIN_MAGIC, *(amd.COMPRESSED_MAGIC + struct.pack("<H", v) for v in (1, 2, 3)))):
        return "amdgpu"
    if path.lower().endswith(".ptx"):
        return "ptx"
    return "unknown" if has_binary_name(path) and not _LINKER_SCRIPT.match(head) else None


def _read_structure(binary: Binary, window: FileWindow, found: Fatbins) -> Binary:
    match binary.format:
        case "elf":
            return _read_elf(binary, window, found)
        case "pe":
            from gpuwheel.wheels.formats.pe import read_pe

            host, sections = read_pe(window)
            return _with_sections(replace(binary, host=host), sections, window, found)
        case "macho":
            from gpuwheel.wheels.formats.macho import read_macho

            return replace(binary, host=read_macho(window))
        case "archive":
            return _with_sections(binary, list(_archive_sections(window)), window, found)
        case "fatbin":
            found.check_filled(Section("the file", 0, window.size), window)
            return binary
        case "cubin":
            return _read_cubin(binary, Elf(window))
        case "ptx":
            return replace(binary, containers=(Container(0, window.size, (cubin.read_ptx(window),)),))
        case "amdgpu":
            return replace(binary, amd_bundles=_read_loose_amd(window))
        case "unknown":
            raise MalformedError("it is named like a binary, but has no known format")


def _read_elf(binary: Binary, window: FileWindow, found: Fatbins) -> Binary:
    image = Elf(window)
    host = image.host()
    if host and not binary.is_nvidia_library:
        instructions = untested_instructions(image, host, has_cuda_runtime=bool(found.containers))
        host = replace(host, instructions=instructions)
    return _with_sections(replace(binary, host=host), image.sections, window, found)


def _read_cubin(binary: Binary, image: Elf) -> Binary:
    image.check_complete()
    code = DeviceImage(cubin.cubin_target(image), binary.size)
    return replace(
        binary,
        containers=(Container(0, binary.size, (code,), cubin.has_kernels(image)),),
        cuda=cubin.cubin_toolkit(image),
        family=cubin.cubin_family(image),
    )


def _read_loose_amd(window: FileWindow) -> tuple[dict[str, int], ...]:
    if window.head(len(elf.MAGIC)) == elf.MAGIC:
        return ({amd.code_object_target(Elf(window)): window.size},)
    return tuple(amd.read_bundles(window))


def _archive_sections(window: FileWindow) -> Iterator[Section]:
    """Yield the sections of an archive's objects that could hold device code, at offsets in the archive."""
    for _, member in ar.members(window):
        if member.head(len(elf.MAGIC)) == elf.MAGIC:
            for section in Elf(member).sections:
                if fatbin.is_section(section.name) or section.name in amd.SECTIONS or sycl.is_section(section.name):
                    yield replace(section, offset=member.start + section.offset)


def _with_sections(binary: Binary, sections: list[Section], window: FileWindow, found: Fatbins) -> Binary:
    found.check_sections(sections, window)
    found.assign_roles(sections, window)
    amd_parts = [window.part(each.offset, each.size) for each in sections if each.name in amd.SECTIONS]
    sycl_parts = [window.part(each.offset, each.size) for each in sections if sycl.is_section(each.name)]
    texts = [] if binary.is_nvidia_library else constants.ptx_texts(sections, window)
    # The names in one of NVIDIA's libraries would only tell its CUDA, which its own name often does.
    named = frozenset() if cuda_major_of(binary.name) else constants.library_names(sections, window)
    return replace(
        binary,
        containers=(*found.containers, *texts),
        named=named,
        amd_bundles=tuple(bundle for part in amd_parts for bundle in amd.read_bundles(part)),
        sycl_images=tuple(image for part in sycl_parts for image in sycl.read_images(part)),
    )
