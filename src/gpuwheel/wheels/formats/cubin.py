"""Loose NVIDIA device code: cubins and PTX text. The same cubins fill a fatbin's entries."""

import re
import struct

from gpuwheel.gpus.cuda import Version, releases
from gpuwheel.gpus.targets import Target
from gpuwheel.wheels.formats.access import FileWindow
from gpuwheel.wheels.formats.elf import Elf
from gpuwheel.wheels.formats.model import DeviceImage, Kernels, MalformedError

KERNEL_SECTION = ".text."
"""How the name of every section with machine code begins."""

_COMPAT_ARCH_SPECIFIC = 9
_COMPAT_SIZED_FORMAT = 4
# The flag that tells a kernel's symbol from a device function's.
_ENTRY_POINT = 0x10
# From Volta on, an instruction has 16 bytes. These begin an unconditional exit and an unconditional trap.
_INSTRUCTION_SIZE = 16
_ENDS = (b"\x4d\x79", b"\x5c\x79")
_EMPTY_PTX_BODY = re.compile(rb"[^{]*\{(?:\s|\.(?:reg|loc)\b[^\n]*|\$\w+:|(?:ret|trap|exit);)*+\}")


def cubin_target(cubin: Elf) -> Target:
    if cubin.abi_version < 8:
        return Target(cubin.flags & 0xFF, "a" if cubin.flags & 0x800 else "")
    # CUDA 12.9 marks `a` in the flags, and 13 in a section.
    is_specific = cubin.flags & 0x8 or _compat_attributes(cubin).get(_COMPAT_ARCH_SPECIFIC)
    return Target(cubin.flags >> 8 & 0xFF, "a" if is_specific else "")


def cubin_family(cubin: Elf) -> Target | None:
    """Return the `f` target that the compiler's command line names, which is its only trace."""
    match = re.search(rb"-arch sm_(\d{1,3})f", cubin.contents(".note.nv.tkinfo"))
    return Target(int(match[1]), "f") if match else None


def cubin_toolkit(cubin: Elf) -> Version | None:
    if cubin.abi_version < 8:
        return divmod(cubin.version, 10) if 10 < cubin.version < 130 else None
    match = re.search(rb"release (\d{1,2})\.(\d{1,2})", cubin.contents(".note.nv.tkinfo"))
    return (int(match[1]), int(match[2])) if match else None


def has_kernels(cubin: Elf) -> bool:
    return any(section.name.startswith(KERNEL_SECTION) for section in cubin.sections)


def cubin_kernels(window: FileWindow) -> Kernels:
    """Return the kernels that a cubin defines. An empty one sets up its stack at most, and then ends."""
    image = Elf(window)
    sections = {section.name: section for section in image.sections}
    can_be_read = cubin_target(image).capability >= 70
    kernels = {}
    for name in image.functions_marked(_ENTRY_POINT):
        section = sections.get(KERNEL_SECTION + name)
        start = window.part(section.offset, section.size).head(2 * _INSTRUCTION_SIZE) if section else b""
        is_empty = start.startswith(_ENDS) or start.startswith(_ENDS, _INSTRUCTION_SIZE)
        kernels[name] = not (can_be_read and is_empty)
    return kernels


def ptx_kernels(window: FileWindow) -> Kernels:
    """Return the kernels that PTX text defines."""
    text = re.sub(rb"//[^\n]*|/\*.*?(?:\*/|\Z)", b" ", b"".join(window.chunks()), flags=re.DOTALL)
    return {
        entry[2].decode(): not _EMPTY_PTX_BODY.match(text, entry.end(), entry.end() + 64 * 1024)
        for entry in re.finditer(rb"(\.extern\s+)?\.entry\s+([\w$%]+)", text)
        if not entry[1]
    }


def read_ptx(window: FileWindow) -> DeviceImage:
    text = window.head(256 * 1024)
    version = re.search(rb"^[ \t]*\.version\s+(\d{1,3})\.(\d{1,3})", text, re.MULTILINE)
    target = re.search(rb"^[ \t]*\.target\s+(?:sm|compute)_(\d{1,3})([af]?)", text, re.MULTILINE)
    if not version or not target:
        raise MalformedError("it has no .version and .target lines")
    isa = (int(version[1]), int(version[2]))
    return DeviceImage(Target(int(target[1]), target[2].decode(), "compute"), window.size, isa)


def toolkit_of_ptx(isa: Version) -> Version | None:
    """Return the first known release that writes this ISA."""
    return next((release.version for release in releases() if release.ptx_isa == isa), None)


def _compat_attributes(cubin: Elf) -> dict[int, int]:
    data, at, attributes = cubin.contents(".nv.compat")[:4096], 0, {}
    while at + 4 <= len(data):
        form, attribute, value = struct.unpack_from("<BBH", data, at)
        attributes[attribute] = value
        at += 4 + (value if form == _COMPAT_SIZED_FORMAT else 0)
    return attributes
