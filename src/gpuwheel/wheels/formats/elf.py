"""ELF: sections, and what the dynamic loader reads.

pyelftools builds an object for every symbol and section, which costs more than inflating the file does.
The tests hold this reader to its answers.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpuwheel.core import limits
from gpuwheel.wheels.formats.access import FileWindow
from gpuwheel.wheels.formats.model import HostCode, MalformedError, Section

MAGIC = b"\x7fELF"
EM_CUDA = 190
EM_AMDGPU = 224

_MACHINES = {3: "i686", 21: "ppc64", 22: "s390x", 40: "armv7l", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_ET_EXEC, _ET_DYN = 2, 3
_PT_LOAD, _PT_DYNAMIC, _PT_TLS, _PT_GNU_STACK = 1, 2, 7, 0x6474E551
_PF_X = 1
_SHT_NULL, _SHT_NOBITS = 0, 8
_STB_LOCAL, _STB_GLOBAL, _STB_WEAK = 0, 1, 2
_STT_FUNC = 2
_SHN_ABS = 0xFFF1
_DT_NULL, _DT_NEEDED, _DT_STRTAB, _DT_STRSZ, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 0, 1, 5, 10, 14, 15, 29
_DT_FLAGS, _DT_FLAGS_1, _DT_VERNEED = 30, 0x6FFFFFFB, 0x6FFFFFFE
_DF_STATIC_TLS, _DF_1_PIE = 0x10, 0x8000000
# The relocation that gives a variable's fixed distance from the thread pointer, by machine.
_THREAD_OFFSETS = {62: 18, 183: 1030}
_LARGEST_PAGE = 64 * 1024
_MAX_EXPORTS = 100_000
_MAX_LINKS = 10_000
_MAX_NAME = 4096


@dataclass(frozen=True)
class _Layouts:
    """Struct formats that yield the same fields for both word sizes."""

    header: str  # type, machine, version, phoff, shoff, flags, phnum, shnum, shstrndx
    segment: str  # as in _Segment, though a 64-bit file has the flags second
    section: str  # name, type, address, offset, size, link
    dynamic: str  # tag, value
    symbol: str  # name, info, section
    symbol_flags: str  # name, info, other, section


_LAYOUTS = {
    1: _Layouts("16xHHI4xIII4xH2xHH", "III4xIIII", "II4xIIII12x", "iI", "I8xBxH", "I8xBBH"),
    2: _Layouts("16xHHI8xQQI4xH2xHH", "IIQQ8xQQQ", "II8xQQQI20x", "qQ", "IBxH16x", "IBBH16x"),
}


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int
    memory_size: int
    flags: int
    alignment: int


class _Strings:
    """A string table. Entries may share their bytes, so the text handed out is bounded as well."""

    def __init__(self, table: FileWindow) -> None:
        self._table = table
        # The table of a very large library stays in its file.
        self._data = table.head(table.size) if table.size <= limits.TABLE_BYTES else None
        self._budget = limits.TABLE_BYTES

    def __getitem__(self, offset: int) -> str:
        if offset >= self._table.size:
            raise MalformedError("a name lies outside its string table")
        if self._data is None:
            text = self._table.rest(offset).head(_MAX_NAME).partition(b"\0")[0]
        else:
            end = self._data.find(b"\0", offset, offset + _MAX_NAME)
            text = self._data[offset : end if end >= 0 else offset + _MAX_NAME]
        self._budget -= len(text)
        if self._budget < 0:
            raise MalformedError(f"its names are past the limit of {limits.TABLE_BYTES} bytes")
        return text.decode(errors="replace")


class Elf:
    def __init__(self, window: FileWindow) -> None:
        self.window = window
        magic, word_size, byte_order, self.abi_version = window.unpack("4sBB2xB", 0)
        if magic != MAGIC or word_size not in _LAYOUTS or byte_order not in (1, 2):
            raise MalformedError("its ELF header is damaged")
        self._layouts = _LAYOUTS[word_size]
        self._order = "<" if byte_order == 1 else ">"
        header = window.unpack(self._order + self._layouts.header, 0)
        self._type, self.machine, self.version, self._segments_at, self._sections_at, self.flags = header[:6]
        self._segment_count, self._section_count, self._names_index = header[6:]

    @cached_property
    def sections(self) -> list[Section]:
        """The sections that take room in the file."""
        if not self._sections_at:
            return []
        # With very many sections, the first one holds their count and the index of their names.
        *_, first_size, first_link = next(self._table(self._layouts.section, self._sections_at, 1))
        count = self._section_count or first_size
        names_index = first_link if self._names_index == 0xFFFF else self._names_index
        if count > limits.ENTRIES or names_index >= count:
            raise MalformedError("its section table is damaged")
        rows = list(self._table(self._layouts.section, self._sections_at, count))
        names = _Strings(self.window.part(*rows[names_index][3:5]))
        return [
            Section(names[name], offset, size, address)
            for name, kind, address, offset, size, _ in rows
            if kind not in (_SHT_NULL, _SHT_NOBITS)
        ]

    def contents(self, name: str) -> bytes:
        """Return a section's bytes, or none if there is no such section."""
        section = self._section(name)
        return section.read(0, section.size)

    def _section(self, name: str) -> FileWindow:
        section = next((section for section in self.sections if section.name == name), None)
        return self.window.part(section.offset, section.size) if section else FileWindow.of(b"")

    def check_complete(self) -> None:
        """Raise if the file ends before what a loader would map."""
        for segment in self._segments_of(_PT_LOAD):
            if segment.size:
                self.window.part(segment.offset, segment.size)

    def host(self) -> HostCode | None:
        """Describe a shared library or program. An object file has no such side."""
        if self._type not in (_ET_EXEC, _ET_DYN):
            return None
        self.check_complete()
        machine = _MACHINES.get(self.machine, f"ELF machine {self.machine}")
        machines = (machine + "le" if machine == "ppc64" and self._order == "<" else machine,)
        entries = self._dynamic_entries()
        if not entries:
            return HostCode(machines, is_program=self._type == _ET_EXEC)

        tags = dict(entries)
        strings = _Strings(self.window.part(self._offset_of(tags.get(_DT_STRTAB)), tags.get(_DT_STRSZ, 0)))
        search_path = tags.get(_DT_RUNPATH, tags.get(_DT_RPATH))
        needs = list(self._version_needs(tags[_DT_VERNEED], strings)) if _DT_VERNEED in tags else []
        versions: dict[str, tuple[str, ...]] = {}
        for library, version, _ in needs:
            versions[library] = (*versions.get(library, ()), version)
        imports, exports = self._symbols(strings, {index: version for _, version, index in needs})
        return HostCode(
            machines=machines,
            needed=tuple(strings[value] for tag, value in entries if tag == _DT_NEEDED),
            soname=strings[tags[_DT_SONAME]] if _DT_SONAME in tags else None,
            rpaths=() if search_path is None else tuple(filter(None, strings[search_path].split(":"))),
            versions=versions,
            imports=imports,
            exports=exports,
            passes_on_rpaths=_DT_RUNPATH not in tags,
            is_program=self._type == _ET_EXEC or bool(tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE),
            has_executable_stack=self._has_executable_stack(),
            page_size=self._page_size(),
            static_tls=self._static_tls(tags.get(_DT_FLAGS, 0)),
        )

    def exports(self) -> dict[str, bool]:
        """Return every symbol that it offers to others, with whether its definition is a strong one."""
        if self._dynamic_entries() and not self.sections:
            raise MalformedError("it has no section table")
        strings = _Strings(self._section(".dynstr"))
        return {
            strings[name]: info >> 4 == _STB_GLOBAL
            for name, info, section in self._rows(self._layouts.symbol, self.contents(".dynsym"))
            # The absolute ones are the names of symbol versions.
            if name and section not in (0, _SHN_ABS) and info >> 4 != _STB_LOCAL
        }

    def functions_marked(self, flag: int) -> set[str]:
        """Return the functions that it defines whose symbols have a processor's own flag in `st_other`."""
        strings = _Strings(self._section(".strtab"))
        return {
            strings[name]
            for name, info, other, section in self._rows(self._layouts.symbol_flags, self.contents(".symtab"))
            if section and info & 0xF == _STT_FUNC and other & flag
        }

    def _table(self, layout: str, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        row = struct.Struct(self._order + layout)
        return row.iter_unpack(self.window.read(offset, count * row.size))

    def _rows(self, layout: str, data: bytes) -> Iterator[tuple[int, ...]]:
        row = struct.Struct(self._order + layout)
        return row.iter_unpack(memoryview(data)[: len(data) - len(data) % row.size])

    @cached_property
    def _segments(self) -> list[_Segment]:
        rows = self._table(self._layouts.segment, self._segments_at, self._segment_count)
        if self._layouts is _LAYOUTS[1]:
            return [_Segment(*row) for row in rows]
        return [
            _Segment(kind, offset, address, size, memory_size, flags, alignment)
            for kind, flags, offset, address, size, memory_size, alignment in rows
        ]

    def _segments_of(self, kind: int) -> list[_Segment]:
        return [segment for segment in self._segments if segment.kind == kind]

    def _has_executable_stack(self) -> bool:
        """On x86, a file that says nothing of its stack gets an executable one."""
        stacks = self._segments_of(_PT_GNU_STACK)
        return bool(stacks[0].flags & _PF_X) if stacks else _MACHINES.get(self.machine) in ("x86_64", "i686")

    def _page_size(self) -> int:
        """A segment can be mapped if its address and its offset in the file lie at the same place in a page."""
        size = _LARGEST_PAGE
        for segment in self._segments_of(_PT_LOAD):
            while size > 1 and (segment.alignment % size or (segment.address - segment.offset) % size):
                size //= 2
        return size

    def _static_tls(self, flags: int) -> int:
        """Return the size of its thread-local variables, if it reaches any of them by the initial-exec model."""
        size = sum(segment.memory_size for segment in self._segments_of(_PT_TLS))
        # Linkers for Arm do not set the flag.
        may_be_static = flags & _DF_STATIC_TLS or _MACHINES.get(self.machine) == "aarch64"
        if not size or not may_be_static or self._layouts is _LAYOUTS[1]:
            return 0
        relocation = _THREAD_OFFSETS.get(self.machine)
        rows = self._rows("8xQ8x", self.contents(".rela.dyn"))
        symbols = {info >> 32 for (info,) in rows if info & 0xFFFFFFFF == relocation}
        if not symbols:
            return 0
        rows = self._rows(self._layouts.symbol, self.contents(".dynsym"))
        defined = {index for index, (_, _, section) in enumerate(rows) if section}
        # A variable that the library keeps to itself has no symbol.
        return size if 0 in symbols or symbols & defined else 0

    def _offset_of(self, address: int | None) -> int:
        for segment in self._segments_of(_PT_LOAD):
            if address is not None and segment.address <= address < segment.address + segment.size:
                return segment.offset + address - segment.address
        raise MalformedError("its dynamic section points outside the file")

    def _dynamic_entries(self) -> list[tuple[int, int]]:
        entries: list[tuple[int, int]] = []
        segments = self._segments_of(_PT_DYNAMIC)
        table = self.window.read(segments[0].offset, segments[0].size) if segments else b""
        for tag, value in self._rows(self._layouts.dynamic, table):
            if tag == _DT_NULL:
                break
            if len(entries) == _MAX_LINKS:
                raise MalformedError("its dynamic section has no end")
            entries.append((tag, value))
        return entries

    def _version_needs(self, address: int, strings: _Strings) -> Iterator[tuple[str, str, int]]:
        """Yield library, version, and the index by which symbols refer to that version."""
        offset, seen = self._offset_of(address), 0
        while True:
            count, library, first, next_library = self.window.unpack(self._order + "2xHIII", offset)
            seen += count + 1
            if seen > _MAX_LINKS:
                raise MalformedError("its symbol versions have no end")
            at = offset + first
            for _ in range(count):
                index, version, next_version = self.window.unpack(self._order + "6xHII", at)
                yield strings[library], strings[version], index
                at += next_version
            if not next_library:
                return
            offset += next_library

    def _symbols(self, strings: _Strings, versions: dict[int, str]) -> tuple[dict[str, str], frozenset[str]]:
        version_indexes = self._rows("H", self.contents(".gnu.version"))
        imports: dict[str, str] = {}
        exports: list[int] = []
        for name, info, section in self._rows(self._layouts.symbol, self.contents(".dynsym")):
            (index,) = next(version_indexes, (0,))
            if section and len(exports) <= _MAX_EXPORTS:
                exports.append(name)
            elif not section and name and info >> 4 != _STB_WEAK:
                imports[strings[name]] = versions.get(index & 0x7FFF, "")
                if len(imports) > limits.ENTRIES:
                    raise MalformedError(f"it imports more than {limits.ENTRIES} symbols")
        few = len(exports) <= _MAX_EXPORTS
        return imports, frozenset(strings[name] for name in exports if few)
