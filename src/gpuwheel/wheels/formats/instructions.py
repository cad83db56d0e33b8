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

_MAX_CODE_SIZE = 32 * limits.MIB
_MAX_CANDIDATES = 200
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
    """Return the newest instruction set beyond its processor's baseline that a library uses without a test, or None.

    A library that asks for the processor's features anywhere is taken to guard all such code.
    """
    section = image.find_section(".text")
    if section is None or section.size > _MAX_CODE_SIZE or _ASKS_FOR_FEATURES.search(" ".join(host.imports)):
        return None

    code = image.window.read(section.offset, section.size)
    if "aarch64" in host.machines and _has_sve(code):
        return "SVE"
    if "x86_64" not in host.machines or _XGETBV in code:
        return None

    x86_code = _X86Code(image, section.address, code)
    instruction_set = x86_code.newest_instruction_set()
    if instruction_set is None:
        return None
    # CUDA's static runtime has a cpuid of its own, which guards nothing.
    cpuids_for_a_test = 2 if has_cuda_runtime else 1
    if x86_code.has_instructions(_CPUID, cpuids_for_a_test):
        return None
    return instruction_set


def _has_sve(code: bytes) -> bool:
    """Return whether Arm code has a `ptrue` instruction. Instructions take four bytes, and are aligned to that."""
    for match in _SVE.finditer(code):
        start = match.start() - 1
        if start % 4 == 0 and code[start] >= 0xE0:
            return True
    return False


class _X86Code:
    """The x86-64 code of a library, divided into functions by the table that it keeps for unwinding the stack."""

    def __init__(self, image: Elf, address: int, code: bytes) -> None:
        self._image = image
        self._address = address
        self._code = code

    def newest_instruction_set(self) -> str | None:
        """Return the newest vector instruction set that the code uses, or None."""
        for name, pattern in _X86_SETS.items():
            if self.has_instructions(pattern, 1):
                return name
        return None

    def has_instructions(self, pattern: re.Pattern[bytes], count: int) -> bool:
        """Return whether at least `count` instructions begin with bytes that match a pattern."""
        found = 0
        for match in islice(pattern.finditer(self._code), _MAX_CANDIDATES):
            if self._instruction_begins_at(match.start()):
                found += 1
                if found == count:
                    return True
        return False

    @cached_property
    def _function_offsets(self) -> list[int]:
        """The offset of each function in the code, in order."""
        header = self._image.find_section(".eh_frame_hdr")
        table = self._image.contents(".eh_frame_hdr")
        if header is None or not table.startswith(_FUNCTION_TABLE):
            return []

        # After a header of 12 bytes, each row of 8 begins with a function's address relative to the section.
        row_count = (len(table) - 12) // 8
        rows = table[12 : 12 + row_count * 8]
        return [header.address + start - self._address for start, _ in struct.iter_unpack("<ii", rows)]

    def _instruction_begins_at(self, offset: int) -> bool:
        """Return whether an instruction begins at an offset, by disassembling its function up to there."""
        import capstone

        index = bisect_right(self._function_offsets, offset)
        if index == 0:
            return False
        function_start = self._function_offsets[index - 1]
        if function_start < 0 or offset - function_start > _LONGEST_FUNCTION:
            return False

        decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        instructions = decoder.disasm_lite(self._code[function_start:offset], 0)
        return function_start + sum(size for _, size, _, _ in instructions) == offset
