"""Fingerprints NVIDIA's device code. Linkers copy fatbin containers unchanged, so a digest shows their origin."""
# ruff: noqa: PTH113, PTH123, PTH202

from __future__ import annotations

import hashlib
import mmap
import os
import struct

_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_HEADER = struct.Struct("<8sQHH")
_ENTRY_MARK = 0x0101


def fingerprints(path: str) -> dict[int, str]:
    """Return a digest of each fatbin container in a file, by its offset."""
    found: dict[int, str] = {}
    if not os.path.isfile(path) or not os.path.getsize(path):
        return found
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(_MAGIC)
        while 0 <= start <= len(data) - _HEADER.size:
            _, length, _, mark = _HEADER.unpack_from(data, start)
            end = start + 16 + length
            if mark == _ENTRY_MARK and end <= len(data):
                found[start] = hashlib.sha256(data[start:end]).hexdigest()[:32]
            else:
                end = start + len(_MAGIC)  # This is only the magic number, in code that handles containers.
            start = data.find(_MAGIC, end)
    return found
