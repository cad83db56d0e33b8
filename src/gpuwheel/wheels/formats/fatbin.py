"""Finds NVIDIA fatbin containers anywhere in a stream.

The headers of their entries say nearly all that an audit needs, so little has to be decompressed.
"""

import struct
from bisect import bisect_left
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from operator import attrgetter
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

# The flags of an entry.
_LZ4 = 0x2000
_ZSTD = 0x8000
_OBFUSCATED = 0x10000
_ARCH_SPECIFIC = 0x100000
_FAMILY_SPECIFIC = 0x200000

# A cubin without kernels is about 1 KB, or a few for the newest GPUs.
_MAX_EMPTY_CUBIN = 8 * 1024
# The toolkit is read from one cubin of each version of the format, up to this size.
_MAX_SAMPLES = 32
_MAX_SAMPLE_SIZE = 8 * limits.MIB

# PE cuts section names to eight bytes.
_CODE_SECTIONS = (".nv_fatbin", ".nv_fatb")
_RELOCATABLE_SECTIONS = ("__nv_relfatbin", "__nv_rel")
_REGISTRATION_SECTIONS = (".nvFatBinSegment", ".nvFatBi")
_REGISTRATION = struct.Struct("<IIQQ")
_LINKED_REGISTRATION = 2


class _Entry(NamedTuple):
    """The header of one entry of a container. A cubin, PTX or LTO-IR follows it."""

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
        """The size of the code once it is decompressed."""
        if self.flags & (_LZ4 | _ZSTD):
            return self.raw_size
        return self.stored_size

    @property
    def format(self) -> tuple[int, int, int]:
        """The version and the compression of the code, in which the cubins of different toolkits mostly differ."""
        return self.major, self.minor, self.flags & _ZSTD

    def fits(self, room: int) -> bool:
        """Return whether this is a valid header of an entry that takes at most `room` bytes."""
        return self.mark == _ENTRY_MARK and _ENTRY.size <= self.header_size <= _MAX_ENTRY_HEADER and self.size <= room

    def image(self) -> DeviceImage:
        """Describe the code in the entry, which must be of a known kind."""
        if self.flags & _ARCH_SPECIFIC:
            suffix = "a"
        elif self.flags & _FAMILY_SPECIFIC:
            suffix = "f"
        else:
            suffix = ""

        kind = _KINDS[self.kind]
        isa = None
        if kind == "compute":
            isa = (self.major, self.minor)
        return DeviceImage(Target(self.capability, suffix, kind), self.size, isa, bool(self.flags & _ZSTD))


@dataclass
class Fatbins:
    """Collects the containers of one file, and the newest CUDA version that their cubins name."""

    containers: list[Container] = field(default_factory=list)
    toolkit: Version | None = None
    unknown_kinds: set[int] = field(default_factory=set)
    _entries: int = 0
    _samples: int = 0
    _sampled_formats: set[tuple[int, int, int]] = field(default_factory=set)

    def scan(self, cursor: Cursor) -> None:
        """Read every container in the rest of a stream. The cursor copies all other bytes, and skips the containers."""
        while cursor.keep_until(MAGIC):
            if _starts_container(cursor):
                self._read_container(cursor)
            else:
                cursor.keep(len(MAGIC))  # A constant in code that handles fatbins, or damage.

    def assign_roles(self, sections: list[Section], window: FileWindow) -> None:
        """Mark the containers that are the inputs of device links as `relocatable`, and their results as `linked`."""
        input_sections = [section for section in sections if section.name in _RELOCATABLE_SECTIONS]
        if not input_sections:
            return

        linked_offsets = _linked_offsets(sections, window)
        for index, container in enumerate(self.containers):
            if linked_offsets:
                is_linked = container.offset in linked_offsets
            else:
                # There are no records to go by, but a device link keeps only machine code.
                is_linked = all(code.target.kind == "sm" for code in container.code)
            if is_linked:
                self.containers[index] = replace(container, role="linked")

        for section in input_sections:
            span = self._span(section)
            self.containers[span] = [replace(container, role="relocatable") for container in self.containers[span]]

    def check_sections(self, sections: list[Section], window: FileWindow) -> None:
        """Raise MalformedError if a section that is meant for containers has anything else in it."""
        for section in sections:
            if is_section(section.name):
                self.check_filled(section, window)

    def check_filled(self, section: Section, window: FileWindow) -> None:
        """Raise MalformedError unless only zero padding lies between the containers of a section."""
        gaps = []
        previous_end = section.offset
        for container in self.containers[self._span(section)]:
            if container.offset != previous_end:
                gaps.append((previous_end, container.offset))
            previous_end = container.offset + container.size
        gaps.append((previous_end, section.offset + section.size))

        for start, end in gaps:
            if start != end and window.part(start, end - start).skip_zeros(0) < end - start:
                raise MalformedError(f"{section.name} holds bytes at offset {start} that are no device code")

    def _span(self, section: Section) -> slice:
        """Return the slice of `containers`, which are in file order, that start inside a section."""
        first = bisect_left(self.containers, section.offset, key=attrgetter("offset"))
        end = bisect_left(self.containers, section.offset + section.size, key=attrgetter("offset"))
        return slice(first, end)

    def _read_container(self, cursor: Cursor) -> None:
        """Read the headers of the container at the cursor, add it to `containers`, and move past it."""
        start = cursor.offset
        _, length = _CONTAINER.unpack(cursor.peek(_CONTAINER.size))
        cursor.skip(_CONTAINER.size)
        end = cursor.offset + length
        self._count_entry()

        images = []
        has_cubins = False
        has_kernels = False
        while cursor.offset < end:
            entry = _peek_entry(cursor)
            if entry is None or not entry.fits(end - cursor.offset):
                raise MalformedError(f"the device code container at offset {start} is damaged or cut short")
            self._count_entry()

            kind = _KINDS.get(entry.kind)
            if kind is None:
                self.unknown_kinds.add(entry.kind)
            else:
                images.append(entry.image())
            if kind == "sm":
                has_cubins = True
                if not has_kernels or self._wants_sample(entry):
                    has_kernels |= self._inspect_cubin(cursor, entry)
            cursor.skip(entry.size)

        # Only cubins are opened. Any other code is taken to have kernels.
        if not has_cubins:
            has_kernels = length > 0
        self.containers.append(Container(start, end - start, tuple(images), has_kernels))

    def _count_entry(self) -> None:
        """Count one more container or entry, and raise MalformedError past the limit."""
        self._entries += 1
        if self._entries > limits.ENTRIES:
            raise MalformedError(f"it holds more than {limits.ENTRIES} pieces of device code")

    def _inspect_cubin(self, cursor: Cursor, entry: _Entry) -> bool:
        """Return whether the cubin at the cursor has kernels, and note its CUDA version if a sample is wanted.

        A cubin that is obfuscated, or too large to be empty, is taken to have kernels without being opened.
        """
        is_sample = self._wants_sample(entry)
        size_limit = _MAX_SAMPLE_SIZE if is_sample else _MAX_EMPTY_CUBIN
        if entry.flags & _OBFUSCATED or max(entry.payload_size, entry.stored_size) > size_limit:
            return True

        payload = _decompress(cursor.peek(entry.stored_size, entry.header_size), entry)
        if not payload.startswith(elf.MAGIC):
            raise MalformedError("a cubin in it is damaged")

        if is_sample:
            self._samples += 1
            if toolkit := cubin.cubin_toolkit(elf.Elf(FileWindow.of(payload))):
                if self.toolkit is None or toolkit > self.toolkit:
                    self.toolkit = toolkit
                self._sampled_formats.add(entry.format)
        return cubin.KERNEL_SECTION.encode() in payload

    def _wants_sample(self, entry: _Entry) -> bool:
        """Return whether to open a cubin for its CUDA version, which is done once for each format.

        A library may contain the objects of several toolkits, which mostly differ in the format of their cubins.
        """
        return self._samples < _MAX_SAMPLES and entry.format not in self._sampled_formats


def is_section(name: str) -> bool:
    """Return whether a section is meant for containers alone. Containers turn up in other sections too."""
    return name in _CODE_SECTIONS or name in _RELOCATABLE_SECTIONS


def kernels_in(container: FileWindow, targets: Collection[Target]) -> dict[Target, Kernels]:
    """Return a container's kernels for each of the given targets. LTO-IR and obfuscated code are left out."""
    kernels: dict[Target, Kernels] = {}
    offset = _CONTAINER.size
    while offset < container.size:
        entry = _Entry(*container.unpack(_ENTRY.format, offset))
        if not entry.fits(container.size - offset):
            raise MalformedError("a device code container is damaged or cut short")

        if _KINDS.get(entry.kind) in ("sm", "compute") and not entry.flags & _OBFUSCATED:
            target = entry.image().target
            if target in targets:
                stored = container.part(offset + entry.header_size, entry.stored_size)
                kernels.setdefault(target, {}).update(_read_entry_kernels(stored, entry))
        offset += entry.size
    return kernels


def with_only(container: bytes, targets: Collection[Target]) -> bytes:
    """Return a copy of a container with only the entries for the given targets. Entries of unknown kinds stay too."""
    kept = []
    offset = _CONTAINER.size
    while offset < len(container):
        entry = _Entry(*_ENTRY.unpack_from(container, offset))
        if entry.kind not in _KINDS or entry.image().target in targets:
            kept.append(container[offset : offset + entry.size])
        offset += entry.size

    entries = b"".join(kept)
    return _CONTAINER.pack(MAGIC, len(entries)) + entries


def _read_entry_kernels(stored: FileWindow, entry: _Entry) -> Kernels:
    """Decompress the cubin or the PTX of one entry, and return its kernels."""
    if entry.payload_size > limits.allowed_unpacked(entry.stored_size):
        raise MalformedError(f"{entry.stored_size} bytes of its device code would unpack to {entry.payload_size}")

    payload = FileWindow.of(_decompress(b"".join(stored.chunks()), entry))
    if _KINDS[entry.kind] == "sm":
        return cubin.cubin_kernels(payload)
    return cubin.ptx_kernels(payload)


def _peek_entry(cursor: Cursor, ahead: int = 0) -> _Entry | None:
    """Return the entry header `ahead` bytes after the cursor, or None if the stream ends first."""
    data = cursor.peek(_ENTRY.size, ahead)
    if len(data) < _ENTRY.size:
        return None
    return _Entry(*_ENTRY.unpack(data))


def _starts_container(cursor: Cursor) -> bool:
    """Return whether the magic at the cursor starts a real container: an empty one, or one with a valid first entry."""
    header = cursor.peek(_CONTAINER.size)
    if len(header) < _CONTAINER.size:
        return False
    _, length = _CONTAINER.unpack(header)
    first = _peek_entry(cursor, _CONTAINER.size)
    return length == 0 or (first is not None and first.fits(length))


def _decompress(stored: bytes, entry: _Entry) -> bytes:
    """Return an entry's code, decompressed with Zstandard or LZ4 if its flags say so."""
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
    """Return the offsets of the containers that the binary's registration records mark as results of device links.

    Some linkers leave the records' pointers for the loader to fill in. Those are null here, and are skipped.
    """
    code_sections = [section for section in sections if section.name in _CODE_SECTIONS]
    offsets = set()
    for section in sections:
        if section.name not in _REGISTRATION_SECTIONS:
            continue
        records = window.read(section.offset, section.size - section.size % _REGISTRATION.size)
        for _, version, address, _ in _REGISTRATION.iter_unpack(records):
            if code_sections and address and version == _LINKED_REGISTRATION:
                offsets.add(code_sections[0].offset + address - code_sections[0].address)
    return offsets
