"""Reads NVIDIA's cubins and PTX text, whether they are loose files or the entries of a fatbin."""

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
_EXIT_OPCODES = (b"\x4d\x79", b"\x5c\x79")

_PTX_COMMENT = re.compile(rb"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_PTX_ENTRY = re.compile(rb"(?P<extern>\.extern\s+)?\.entry\s+(?P<name>[\w$%]+)")
_EMPTY_PTX_BODY = re.compile(rb"[^{]*\{(?:\s|\.(?:reg|loc)\b[^\n]*|\$\w+:|(?:ret|trap|exit);)*+\}")


def cubin_target(cubin: Elf) -> Target:
    """Return the architecture that a cubin was compiled for. Its place in the ELF flags changed with ABI version 8."""
    if cubin.abi_version < 8:
        capability = cubin.flags & 0xFF
        is_arch_specific = bool(cubin.flags & 0x800)
    else:
        capability = (cubin.flags >> 8) & 0xFF
        # CUDA 12.9 marks an `a` target in the flags, and CUDA 13 in a section.
        is_arch_specific = bool(cubin.flags & 0x8 or _compat_attributes(cubin).get(_COMPAT_ARCH_SPECIFIC))
    return Target(capability, "a" if is_arch_specific else "")


def cubin_family(cubin: Elf) -> Target | None:
    """Return a cubin's family target, such as `sm_100f`. Only the compiler's command line, in a note, records it."""
    if match := re.search(rb"-arch sm_(\d{1,3})f", cubin.contents(".note.nv.tkinfo")):
        return Target(int(match[1]), "f")
    return None


def cubin_toolkit(cubin: Elf) -> Version | None:
    """Return the CUDA version that compiled a cubin, or None if the cubin does not say."""
    if cubin.abi_version < 8:
        # Older cubins keep it in the ELF header's version, as 124 for CUDA 12.4.
        if 10 < cubin.version < 130:
            return cubin.version // 10, cubin.version % 10
        return None

    if match := re.search(rb"release (\d{1,2})\.(\d{1,2})", cubin.contents(".note.nv.tkinfo")):
        return int(match[1]), int(match[2])
    return None


def has_kernels(cubin: Elf) -> bool:
    """Return whether a cubin has any section with machine code."""
    return any(section.name.startswith(KERNEL_SECTION) for section in cubin.sections)


def cubin_kernels(window: FileWindow) -> Kernels:
    """Return the kernels that a cubin defines, each with whether it does any work.

    A kernel is empty if its first or second instruction exits, since the first may set up its stack.
    """
    image = Elf(window)
    sections = {section.name: section for section in image.sections}
    has_known_encoding = cubin_target(image).capability >= 70

    kernels = {}
    for name in image.functions_marked(_ENTRY_POINT):
        start = b""
        if section := sections.get(KERNEL_SECTION + name):
            start = window.part(section.offset, section.size).head(2 * _INSTRUCTION_SIZE)
        is_empty = start.startswith(_EXIT_OPCODES) or start.startswith(_EXIT_OPCODES, _INSTRUCTION_SIZE)
        kernels[name] = not (has_known_encoding and is_empty)
    return kernels


def ptx_kernels(window: FileWindow) -> Kernels:
    """Return the kernels that PTX text defines, each with whether it does any work."""
    text = _PTX_COMMENT.sub(b" ", b"".join(window.chunks()))
    kernels = {}
    for entry in _PTX_ENTRY.finditer(text):
        if not entry["extern"]:
            is_empty = _EMPTY_PTX_BODY.match(text, entry.end(), entry.end() + 64 * 1024)
            kernels[entry["name"].decode()] = not is_empty
    return kernels


def read_ptx(window: FileWindow) -> DeviceImage:
    """Read the target and the ISA version from the header of PTX text."""
    text = window.head(256 * 1024)
    version = re.search(rb"^[ \t]*\.version\s+(\d{1,3})\.(\d{1,3})", text, re.MULTILINE)
    target = re.search(rb"^[ \t]*\.target\s+(?:sm|compute)_(\d{1,3})([af]?)", text, re.MULTILINE)
    if not version or not target:
        raise MalformedError("it has no .version and .target lines")
    isa = (int(version[1]), int(version[2]))
    return DeviceImage(Target(int(target[1]), target[2].decode(), "compute"), window.size, isa)


def toolkit_of_ptx(isa: Version) -> Version | None:
    """Return the first known CUDA release that writes a version of the PTX ISA."""
    for release in releases():
        if release.ptx_isa == isa:
            return release.version
    return None


def _compat_attributes(cubin: Elf) -> dict[int, int]:
    """Return the value of each attribute in a cubin's `.nv.compat` section, by the attribute's number."""
    data = cubin.contents(".nv.compat")[:4096]
    attributes = {}
    position = 0
    while position + 4 <= len(data):
        form, attribute, value = struct.unpack_from("<BBH", data, position)
        attributes[attribute] = value
        position += 4
        if form == _COMPAT_SIZED_FORMAT:
            position += value  # The value is the length of the data that follows.
    return attributes
