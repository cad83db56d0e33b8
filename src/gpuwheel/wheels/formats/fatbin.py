"""Finds NVIDIA fatbin containers anywhere in a stream. Entry headers say nearly all, undecompressed."""

import struct
from bisect import bisect_left
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuwheel.core import limits
from gpuwheel.gpus.cuda import Version
from gpuwheel.gpus.targets import Kind, Target
from gpuwheel.wheels.formats import cubin, elf
from gpuwheel.wheels.formats.access import Cursor, FileWindow, Inflation, zstd_decompressor
from gpuwheel.wheels.formats.model import Container, DeviceImage, Kernels, MalformedError, Section

MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_CONTAINER = struct.Struct("<8sQ")
_ENTRY = struct.Struct("<HHIQI4xHHI8xQ8xQ")
_ENTRY_MARK = 0x0101
_MAX_ENTRY_HEADER = 64 * 1024
_KINDS: dict[int, Kind] = {1: "compute", 2: "sm", 8: "lto"}
_LZ4, _ZSTD, _OBFUSCATED = 0x2000, 0x8000, 0x10000
_SUFFIXES = {0x100000: "a", 0x200000: "f"}

# A cubin without kernels is about 1 KB, or a few for the newest GPUs.
_MAX_EMPTY_CUBIN = 8 * 1024
# The toolkit is read from one cubin of each version of the format, up to this size.
_MOST_SAMPLES = 32
_MAX_SAMPLE = 8 * limits.MIB

# PE cuts section names to eight bytes.
_CODE_SECTIONS = (".nv_fatbin", ".nv_fatb")
_RELOCATABLE_SECTIONS = ("__nv_relfatbin", "__nv_rel")
_REGISTRATION_SECTIONS = (".nvFatBinSegment", ".nvFatBi")
_REGISTRATION = struct.Struct("<IIQQ")
_LINKED_REGISTRATION = 2


class _Entry(NamedTuple):
    kind: int
    mark: int
    header_size: int
    stored_size: int
    compressed_size: int
    minor: int
    major: int
    capability: int
    flags: int
    raw_size: int

    @property
    def size(self) -> int:
        return self.header_size + self.stored_size

    @property
    def payload_size(self) -> int:
        return self.raw_size if self.flags & (_LZ4 | _ZSTD) else self.stored_size

    @property
    def format(self) -> tuple[int, int, int]:
        return self.major, self.minor, self.flags & _ZSTD

    def fits(self, room: int) -> bool:
        return self.mark == _ENTRY_MARK and _ENTRY.size <= self.header_size <= _MAX_ENTRY_HEADER and self.size <= room

    def code(self) -> DeviceImage:
        suffix = next((letter for flag, letter in _SUFFIXES.items() if self.flags & flag), "")
        kind = _KINDS[self.kind]
        isa = (self.major, self.minor) if kind == "compute" else None
        return DeviceImage(Target(self.capability, suffix, kind), self.size, isa, bool(self.flags & _ZSTD))


@dataclass
class Fatbins:
    """The containers of one file."""

    containers: list[Container] = field(default_factory=list)
    toolkit: Version | None = None
    unknown_kinds: set[int] = field(default_factory=set)
    _entries: int = 0
    _samples: int = 0
    _sampled_formats: set[tuple[int, int, int]] = field(default_factory=set)

    def scan(self, cursor: Cursor) -> None:
        while cursor.keep_until(MAGIC):
            if _starts_container(cursor):
                self._read_container(cursor)
            else:
                cursor.keep(len(MAGIC))  # A constant in code that handles fatbins, or damage.

    def assign_roles(self, sections: list[Section], window: FileWindow) -> None:
        """Mark the inputs and the results of device links."""
        inputs = [section for section in sections if section.name in _RELOCATABLE_SECTIONS]
        if not inputs:
            return
        results = _linked_offsets(sections, window)
        for index, container in enumerate(self.containers):
            lacks_ptx = all(code.target.kind == "sm" for code in container.code)
            is_result = container.offset in results if results else lacks_ptx
            if is_result:
                self.containers[index] = replace(container, role="linked")
        for span in map(self._span, inputs):
            self.containers[span] = [replace(container, role="relocatable") for container in self.containers[span]]

    def check_sections(self, sections: list[Section], window: FileWindow) -> None:
        for section in sections:
            if is_section(section.name):
                self.check_filled(section, window)

    def check_filled(self, section: Section, window: FileWindow) -> None:
        """Require that only padding lies between the containers of a section."""
        inside = self.containers[self._span(section)]
        gap_starts = [section.offset, *(container.offset + container.size for container in inside)]
        gap_ends = [*(container.offset for container in inside), section.offset + section.size]
        for start, end in zip(gap_starts, gap_ends, strict=True):
            if start != end and window.part(start, end - start).skip_zeros(0) < end - start:
                raise MalformedError(f"{section.name} holds bytes at offset {start} that are no device code")

    def _span(self, section: Section) -> slice:
        """Return which of the containers, which are in file order, start inside a section."""
        bounds = (section.offset, section.offset + section.size)
        return slice(*(bisect_left(self.containers, bound, key=lambda each: each.offset) for bound in bounds))

    def _read_container(self, cursor: Cursor) -> None:
        start = cursor.offset
        _, length = _CONTAINER.unpack(cursor.peek(_CONTAINER.size))
        cursor.skip(_CONTAINER.size)
        end = cursor.offset + length
        self._count()
        found = []
        kernels_seen = False
        while cursor.offset < end:
            entry = _peek_entry(cursor)
            if entry is None or not entry.fits(end - cursor.offset):
                raise MalformedError(f"the device code container at offset {start} is damaged or cut short")
            self._count()
            if entry.kind in _KINDS:
                found.append(entry.code())
            else:
                self.unknown_kinds.add(entry.kind)
            if _KINDS.get(entry.kind) == "sm" and (not kernels_seen or self._wants_sample(entry)):
                kernels_seen |= self._inspect_cubin(cursor, entry)
            cursor.skip(entry.size)
        has_sass = any(code.target.kind == "sm" for code in found)
        self.containers.append(Container(start, end - start, tuple(found), kernels_seen if has_sass else length > 0))

    def _count(self) -> None:
        self._entries += 1
        if self._entries > limits.ENTRIES:
            raise MalformedError(f"it holds more than {limits.ENTRIES} pieces of device code")

    def _inspect_cubin(self, cursor: Cursor, entry: _Entry) -> bool:
        """Open a cubin where that is cheap or needed, note its toolkit, and say whether it has kernels."""
        is_sample = self._wants_sample(entry)
        largest = _MAX_SAMPLE if is_sample else _MAX_EMPTY_CUBIN
        if entry.flags & _OBFUSCATED or max(entry.payload_size, entry.stored_size) > largest:
            return True
        payload = _payload(cursor.peek(entry.stored_size, entry.header_size), entry)
        if not payload.startswith(elf.MAGIC):
            raise MalformedError("a cubin in it is damaged")
        if is_sample:
            self._samples += 1
            if toolkit := cubin.cubin_toolkit(elf.Elf(FileWindow.of(payload))):
                self.toolkit = max(self.toolkit or toolkit, toolkit)
                self._sampled_formats.add(entry.format)
        return cubin.KERNEL_SECTION.encode() in payload

    def _wants_sample(self, entry: _Entry) -> bool:
        """A library may hold the objects of several toolkits, which mostly differ in the format of their cubins."""
        return self._samples < _MOST_SAMPLES and entry.format not in self._sampled_formats


def is_section(name: str) -> bool:
    """Say whether a section is meant for containers alone. They turn up in other sections too."""
    return name in _CODE_SECTIONS or name in _RELOCATABLE_SECTIONS


def kernels_in(container: FileWindow, targets: Collection[Target]) -> dict[Target, Kernels]:
    """Return the kernels that a container holds for some of its targets, leaving out those that cannot be read."""
    kernels: dict[Target, Kernels] = {}
    offset = _CONTAINER.size
    while offset < container.size:
        entry = _Entry(*container.unpack(_ENTRY.format, offset))
        if not entry.fits(container.size - offset):
            raise MalformedError("a device code container is damaged or cut short")
        is_readable = _KINDS.get(entry.kind) in ("sm", "compute") and not entry.flags & _OBFUSCATED
        if is_readable and entry.code().target in targets:
            stored = container.part(offset + entry.header_size, entry.stored_size)
            kernels.setdefault(entry.code().target, {}).update(_kernels_of_entry(stored, entry))
        offset += entry.size
    return kernels


def with_only(container: bytes, targets: Collection[Target]) -> bytes:
    """Return a container without its code for other targets than some. Entries of unknown kinds stay."""
    kept, offset = [], _CONTAINER.size
    while offset < len(container):
        entry = _Entry(*_ENTRY.unpack_from(container, offset))
        if entry.kind not in _KINDS or entry.code().target in targets:
            kept.append(container[offset : offset + entry.size])
        offset += entry.size
    return _CONTAINER.pack(MAGIC, sum(map(len, kept))) + b"".join(kept)


def _kernels_of_entry(stored: FileWindow, entry: _Entry) -> Kernels:
    if entry.payload_size > limits.allowed_unpacked(entry.stored_size):
        raise MalformedError(f"{entry.stored_size} bytes of its device code would unpack to {entry.payload_size}")
    payload = FileWindow.of(_payload(b"".join(stored.chunks()), entry))
    return cubin.cubin_kernels(payload) if _KINDS[entry.kind] == "sm" else cubin.ptx_kernels(payload)


def _peek_entry(cursor: Cursor, ahead: int = 0) -> _Entry | None:
    data = cursor.peek(_ENTRY.size, ahead)
    return _Entry(*_ENTRY.unpack(data)) if len(data) == _ENTRY.size else None


def _starts_container(cursor: Cursor) -> bool:
    header = cursor.peek(_CONTAINER.size)
    if len(header) < _CONTAINER.size:
        return False
    _, length = _CONTAINER.unpack(header)
    first = _peek_entry(cursor, _CONTAINER.size)
    return length == 0 or (first is not None and first.fits(length))


def _payload(stored: bytes, entry: _Entry) -> bytes:
    if entry.flags & _ZSTD:
        return b"".join(Inflation(FileWindow.of(stored), zstd_decompressor(), entry.raw_size))
    if entry.flags & _LZ4:
        import lz4.block

        try:
            return bytes(lz4.block.decompress(stored[: entry.compressed_size], uncompressed_size=entry.raw_size))
        except (lz4.block.LZ4BlockError, ValueError) as error:
            raise MalformedError("a compressed cubin is damaged") from error
    return stored


def _linked_offsets(sections: list[Section], window: FileWindow) -> set[int]:
    """Follow the registration records of device links. Some linkers leave their pointers to the loader."""
    offsets = set()
    home = next((section for section in sections if section.name in _CODE_SECTIONS), None)
    for section in sections:
        if section.name in _REGISTRATION_SECTIONS:
            records = window.read(section.offset, section.size - section.size % _REGISTRATION.size)
            for _, version, address, _ in _REGISTRATION.iter_unpack(records):
                if home and address and version == _LINKED_REGISTRATION:
                    offsets.add(home.offset + address - home.address)
    return offsets
