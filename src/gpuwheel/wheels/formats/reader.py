"""Reads one file of any kind, in one pass over its bytes."""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from gpuwheel.gpus.cuda import Version
from gpuwheel.gpus.libraries import cuda_major_of
from gpuwheel.wheels.formats import amd, ar, constants, cubin, elf, fatbin, sycl
from gpuwheel.wheels.formats.access import CHUNK, Cursor, FileWindow, scratch_file
from gpuwheel.wheels.formats.elf import Elf
from gpuwheel.wheels.formats.fatbin import Fatbins
from gpuwheel.wheels.formats.instructions import untested_instructions
from gpuwheel.wheels.formats.model import Binary, Container, DeviceImage, Format, MalformedError, Section, SyclImage

_BINARY_NAME = re.compile(r".*\.(so(\.\d+)*|dll|pyd|dylib|cubin|fatbin|hsaco)", re.IGNORECASE)
_LINKER_SCRIPT = re.compile(rb"\s*(/\*|INPUT\b|GROUP\b|OUTPUT_FORMAT\b)")
_MACHO_MAGICS = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
_FAT_MACHO_MAGICS = (b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")
_AMD_BUNDLE_MAGICS = (amd.PLAIN_MAGIC, *(amd.COMPRESSED_MAGIC + struct.pack("<H", version) for version in (1, 2, 3)))
_DEVICE_ELF_FORMATS: dict[int, Format] = {elf.EM_CUDA: "cubin", elf.EM_AMDGPU: "amdgpu"}


def read_file(file: Path, name: str) -> Binary | None:
    """Describe a file on disk as a binary called `name`, or return None if it is not a binary."""
    with file.open("rb") as stream:
        return read_binary(name, file.stat().st_size, iter(lambda: stream.read(CHUNK), b""))


def read_binary(path: str, size: int, chunks: Iterator[bytes]) -> Binary | None:
    """Describe a stream as a binary, or return None if it is not one. Damage is recorded in the result, not raised."""
    head = next(chunks, b"")
    kind = format_of(path, head)
    if kind is None:
        return None

    binary = Binary(path, size, kind)
    fatbins = Fatbins()
    try:
        with scratch_file(size) as copy:
            cursor = Cursor(chain([head], chunks), copy)
            if kind in ("elf", "pe", "archive", "fatbin"):
                fatbins.scan(cursor)
            binary = _read_structure(binary, cursor.finish(), fatbins)
    except MalformedError as error:
        binary = replace(binary, problems=(error.message,))

    containers = binary.containers or tuple(fatbins.containers)
    toolkits = [toolkit for toolkit in (binary.cuda, fatbins.toolkit, _toolkit_of_ptx(containers)) if toolkit]
    return replace(
        binary,
        containers=containers,
        cuda=max(toolkits, default=None),
        unknown_kinds=tuple(sorted(fatbins.unknown_kinds)),
    )


def _toolkit_of_ptx(containers: Sequence[Container]) -> Version | None:
    """Return the CUDA version that wrote the newest PTX in some containers, if it is known."""
    isas = set()
    for container in containers:
        # PTX in a string is often written by hand, or was compiled long before the library.
        if container.role == "text":
            continue
        for image in container.code:
            if image.isa:
                isas.add(image.isa)

    if not isas:
        return None
    return cubin.toolkit_of_ptx(max(isas))


def has_binary_name(path: str) -> bool:
    """Return whether a file is named like a shared library or like loose device code."""
    return bool(_BINARY_NAME.fullmatch(path))


def format_of(path: str, head: bytes) -> Format | None:
    """Return a file's format, judging by its first chunk, or None if it is not a binary.

    The format is `unknown` for a file that is only named like a binary.
    """
    if head.startswith(elf.MAGIC):
        machine = int.from_bytes(head[18:20], "little")
        return _DEVICE_ELF_FORMATS.get(machine, "elf")
    if head.startswith(b"MZ") and head.startswith(b"PE\0\0", int.from_bytes(head[60:64], "little")):
        return "pe"
    # A Java class starts like a fat Mach-O file, with a version of 45 or more in place of the count.
    if head.startswith(_MACHO_MAGICS) or (head.startswith(_FAT_MACHO_MAGICS) and 0 < int.from_bytes(head[4:8]) < 20):
        return "macho"
    if head.startswith(ar.MAGIC):
        return "archive"
    if head.startswith(fatbin.MAGIC):
        return "fatbin"
    if head.startswith(_AMD_BUNDLE_MAGICS):
        return "amdgpu"
    if path.lower().endswith(".ptx"):
        return "ptx"
    if has_binary_name(path) and not _LINKER_SCRIPT.match(head):
        return "unknown"
    return None


def _read_structure(binary: Binary, window: FileWindow, fatbins: Fatbins) -> Binary:
    """Return the binary completed with what the headers and tables of its format say."""
    match binary.format:
        case "elf":
            return _read_elf(binary, window, fatbins)
        case "pe":
            from gpuwheel.wheels.formats.pe import read_pe

            host, sections = read_pe(window)
            return _with_sections(replace(binary, host=host), sections, window, fatbins)
        case "macho":
            from gpuwheel.wheels.formats.macho import read_macho

            return replace(binary, host=read_macho(window))
        case "archive":
            return _with_sections(binary, list(_archive_sections(window)), window, fatbins)
        case "fatbin":
            fatbins.check_filled(Section("the file", 0, window.size), window)
            return binary
        case "cubin":
            return _read_cubin(binary, Elf(window))
        case "ptx":
            return replace(binary, containers=(Container(0, window.size, (cubin.read_ptx(window),)),))
        case "amdgpu":
            return replace(binary, amd_bundles=_read_loose_amd(window))
        case "unknown":
            raise MalformedError("it is named like a binary, but has no known format")


def _read_elf(binary: Binary, window: FileWindow, fatbins: Fatbins) -> Binary:
    """Return the binary completed with an ELF file's host code and the contents of its sections."""
    image = Elf(window)
    host = image.host()
    if host and not binary.is_nvidia_library:
        instructions = untested_instructions(image, host, has_cuda_runtime=bool(fatbins.containers))
        host = replace(host, instructions=instructions)
    return _with_sections(replace(binary, host=host), image.sections, window, fatbins)


def _read_cubin(binary: Binary, image: Elf) -> Binary:
    """Return the binary completed with a loose cubin's target and CUDA version."""
    image.check_complete()
    code = DeviceImage(cubin.cubin_target(image), binary.size)
    return replace(
        binary,
        containers=(Container(0, binary.size, (code,), cubin.has_kernels(image)),),
        cuda=cubin.cubin_toolkit(image),
        family=cubin.cubin_family(image),
    )


def _read_loose_amd(window: FileWindow) -> tuple[dict[str, int], ...]:
    """Return the targets in a file of AMD device code, which is one code object or a run of offload bundles."""
    if window.head(len(elf.MAGIC)) == elf.MAGIC:
        return ({amd.code_object_target(Elf(window)): window.size},)
    return tuple(amd.read_bundles(window))


def _archive_sections(window: FileWindow) -> Iterator[Section]:
    """Yield the sections of an archive's objects that could hold device code, with their offsets in the archive."""
    for _, member in ar.members(window):
        if member.head(len(elf.MAGIC)) != elf.MAGIC:
            continue
        for section in Elf(member).sections:
            if fatbin.is_section(section.name) or section.name in amd.SECTIONS or sycl.is_section(section.name):
                yield replace(section, offset=member.start + section.offset)


def _with_sections(binary: Binary, sections: list[Section], window: FileWindow, fatbins: Fatbins) -> Binary:
    """Return the binary completed with the device code of every vendor, and the library names, in its sections."""
    fatbins.check_sections(sections, window)
    fatbins.assign_roles(sections, window)
    amd_parts = [window.part(section.offset, section.size) for section in sections if section.name in amd.SECTIONS]
    sycl_parts = [window.part(section.offset, section.size) for section in sections if sycl.is_section(section.name)]

    containers = list(fatbins.containers)
    if not binary.is_nvidia_library:
        containers += constants.ptx_texts(sections, window)

    # The names in one of NVIDIA's libraries would only tell its CUDA version, which its own name often does.
    named: frozenset[str] = frozenset()
    if not cuda_major_of(binary.name):
        named = constants.library_names(sections, window)

    amd_bundles: list[dict[str, int]] = []
    for part in amd_parts:
        amd_bundles += amd.read_bundles(part)
    sycl_images: list[SyclImage] = []
    for part in sycl_parts:
        sycl_images += sycl.read_images(part)

    return replace(
        binary,
        containers=tuple(containers),
        named=named,
        amd_bundles=tuple(amd_bundles),
        sycl_images=tuple(sycl_images),
    )
