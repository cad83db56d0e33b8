"""Finds vector instructions that a library uses without asking the processor whether it has them.

Disassembling a whole library would take longer than the rest of an audit. So its code is searched for the bytes of
common vector instructions, and only a function that has such bytes is disassembled, to rule out chance.
"""

import re
import struct
from bisect import bisect_right
from functools import cached_property
from itertools import islice

from gpuwheel.core import limits
from gpuwheel.wheels.formats.elf import Elf
from gpuwheel.wheels.formats.model import HostCode

_MOST_CODE = 32 * limits.MIB
_MOST_CANDIDATES = 200
_LONGEST_FUNCTION = 64 * 1024

# Moves and simple arithmetic in each encoding, and vzeroupper. The newest instruction set comes first.
_X86_SETS = {
    "AVX-512": re.compile(rb"\x62[\x61\xd1\xe1\xf1\xf2\xf3][\x7c-\x7f\xfc-\xff][\x08\x28\x48]"),
    "AVX": re.compile(rb"\xc5[\xf8-\xfe][\x10\x11\x28\x57\x58\x6f\x77\x7f\xef]"),
}
_XGETBV = b"\x0f\x01\xd0"
_CPUID = re.compile(rb"\x0f\xa2")
# The last three bytes of `ptrue`, with which SVE code begins.
_SVE = re.compile(rb"\xe3[\x18\x58\x98\xd8]\x25")
_ASKS_FOR_FEATURES = re.compile(r"cpuinfo|cpu_?(capab|feature|flags|has|model|supports)|getauxval", re.IGNORECASE)
# How .eh_frame_hdr begins when it holds the usual table of functions.
_FUNCTION_TABLE = b"\x01\x1b\x03\x3b"


def untested_instructions(image: Elf, host: HostCode, *, has_cuda_runtime: bool) -> str | None:
    """Return the newest instruction set that a library needs beyond its processor's baseline, if that can be seen.

    A library that asks for the processor's features anywhere is taken to guard all such code.
    """
    section = next((section for section in image.sections if section.name == ".text"), None)
    if section is None or section.size > _MOST_CODE or _ASKS_FOR_FEATURES.search(" ".join(host.imports)):
        return None
    code = image.window.read(section.offset, section.size)
    if "aarch64" in host.machines:
        has_sve = any(match.start() % 4 == 1 and code[match.start() - 1] >= 0xE0 for match in _SVE.finditer(code))
        return "SVE" if has_sve else None
    if "x86_64" not in host.machines or _XGETBV in code:
        return None

    functions = _Functions(image, section.address, code)
    used = next((name for name, pattern in _X86_SETS.items() if functions.have(pattern, 1)), None)
    # CUDA's static runtime has a cpuid of its own, which guards nothing.
    if used is None or functions.have(_CPUID, 2 if has_cuda_runtime else 1):
        return None
    return used


class _Functions:
    """The x86-64 code of a library, divided by the table that it keeps for unwinding the stack."""

    def __init__(self, image: Elf, address: int, code: bytes) -> None:
        self._image = image
        self._address = address
        self._code = code

    def have(self, pattern: re.Pattern[bytes], count: int) -> bool:
        """Say whether at least `count` instructions begin with some bytes."""
        candidates = (match.start() for match in islice(pattern.finditer(self._code), _MOST_CANDIDATES))
        return len(list(islice(filter(self._instruction_begins_at, candidates), count))) == count

    @cached_property
    def _starts(self) -> list[int]:
        """Return the offset of each function in the code, in order."""
        header = next((section for section in self._image.sections if section.name == ".eh_frame_hdr"), None)
        table = self._image.contents(".eh_frame_hdr")
        if header is None or not table.startswith(_FUNCTION_TABLE):
            return []
        rows = table[12 : 12 + (len(table) - 12) // 8 * 8]
        return [header.address + start - self._address for start, _ in struct.iter_unpack("<ii", rows)]

    def _instruction_begins_at(self, offset: int) -> bool:
        import capstone

        index = bisect_right(self._starts, offset)
        function = self._starts[index - 1] if index else -1
        if function < 0 or offset - function > _LONGEST_FUNCTION:
            return False
        decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        before = decoder.disasm_lite(self._code[function:offset], 0)
        return function + sum(size for _, size, _, _ in before) == offset
