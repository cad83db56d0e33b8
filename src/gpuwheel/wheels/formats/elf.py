"""Reads an ELF file's sections, and the tables that the dynamic loader uses.

This does not use pyelftools, which builds an object for every symbol and section, and so costs more than inflating the
file does. The tests check that the two give the same answers.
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

# These have the names and values of elf.h.
_ELFCLASS32 = 1
_ELFCLASS64 = 2
_ET_EXEC = 2
_ET_DYN = 3
_PT_LOAD = 1
_PT_DYNAMIC = 2
_PT_TLS = 7
_PT_GNU_STACK = 0x6474E551
_PF_X = 1
_SHT_NULL = 0
_SHT_NOBITS = 8
_SHN_UNDEF = 0
_SHN_ABS = 0xFFF1
_SHN_XINDEX = 0xFFFF
_STB_LOCAL = 0
_STB_GLOBAL = 1
_STB_WEAK = 2
_STT_FUNC = 2
_DT_NULL = 0
_DT_NEEDED = 1
_DT_STRTAB = 5
_DT_STRSZ = 10
_DT_SONAME = 14
_DT_RPATH = 15
_DT_RUNPATH = 29
_DT_FLAGS = 30
_DT_FLAGS_1 = 0x6FFFFFFB
_DT_VERNEED = 0x6FFFFFFE
_DF_STATIC_TLS = 0x10
_DF_1_PIE = 0x8000000
# The relocation that gives a variable's fixed distance from the thread pointer, by machine.
_THREAD_OFFSETS = {62: 18, 183: 1030}

_LARGEST_PAGE = 64 * 1024
_MAX_EXPORTS = 100_000
_MAX_LINKS = 10_000
_MAX_NAME = 4096


@dataclass(frozen=True)
class _Layouts:
    """The `struct` formats of the ELF tables for one word size. Both word sizes yield the same fields."""

    header: str  # type, machine, version, phoff, shoff, flags, phnum, shnum, shstrndx
    segment: str  # as in _Segment, though a 64-bit file has the flags second
    section: str  # name, type, address, offset, size, link
    dynamic: str  # tag, value
    symbol: str  # name, info, section
    symbol_flags: str  # name, info, other, section


_LAYOUTS = {
    _ELFCLASS32: _Layouts("16xHHI4xIII4xH2xHH", "III4xIIII", "II4xIIII12x", "iI", "I8xBxH", "I8xBBH"),
    _ELFCLASS64: _Layouts("16xHHI8xQQI4xH2xHH", "IIQQ8xQQQ", "II8xQQQI20x", "qQ", "IBxH16x", "IBBH16x"),
}


class _Segment(NamedTuple):
    """One row of the program header table."""

    kind: int
    offset: int
    address: int
    size: int
    memory_size: int
    flags: int
    alignment: int


class _VersionNeed(NamedTuple):
    """A symbol version that a binary needs from a library, such as GLIBC_2.28 from libc.so.6."""

    library: str
    version: str
    number: int
    """The index by which symbols refer to this version."""


class _Strings:
    """A string table, indexed by offset. Entries may overlap, so the total text that it returns is limited too."""

    def __init__(self, table: FileWindow) -> None:
        self._table = table
        # The table of a very large library stays in its file.
        self._data: bytes | None = None
        if table.size <= limits.TABLE_BYTES:
            self._data = table.head(table.size)
        self._budget = limits.TABLE_BYTES

    def __getitem__(self, offset: int) -> str:
        if offset >= self._table.size:
            raise MalformedError("a name lies outside its string table")

        if self._data is None:
            text = self._table.rest(offset).head(_MAX_NAME).partition(b"\0")[0]
        else:
            end = self._data.find(b"\0", offset, offset + _MAX_NAME)
            if end < 0:
                end = offset + _MAX_NAME
            text = self._data[offset:end]
        self._budget -= len(text)
        if self._budget < 0:
            raise MalformedError(f"its names are past the limit of {limits.TABLE_BYTES} bytes")
        return text.decode(errors="replace")


class Elf:
    """An ELF file of either word size and byte order. Its tables are read when they are first needed."""

    def __init__(self, window: FileWindow) -> None:
        self.window = window
        magic, word_size, byte_order, self.abi_version = window.unpack("4sBB2xB", 0)
        if magic != MAGIC or word_size not in _LAYOUTS or byte_order not in (1, 2):
            raise MalformedError("its ELF header is damaged")

        self._is_32_bit = word_size == _ELFCLASS32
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
        names_index = self._names_index
        if names_index == _SHN_XINDEX:
            names_index = first_link
        if count > limits.ENTRIES or names_index >= count:
            raise MalformedError("its section table is damaged")

        rows = list(self._table(self._layouts.section, self._sections_at, count))
        names_offset, names_size = rows[names_index][3:5]
        names = _Strings(self.window.part(names_offset, names_size))
        sections = []
        for name, kind, address, offset, size, _ in rows:
            if kind not in (_SHT_NULL, _SHT_NOBITS):
                sections.append(Section(names[name], offset, size, address))
        return sections

    def find_section(self, name: str) -> Section | None:
        """Return the first section with a name, or None."""
        for section in self.sections:
            if section.name == name:
                return section
        return None

    def contents(self, name: str) -> bytes:
        """Return a section's bytes, which are empty if there is no such section."""
        section = self._section(name)
        return section.read(0, section.size)

    def _section(self, name: str) -> FileWindow:
        """Return a window on a section, which is empty if there is no such section."""
        if section := self.find_section(name):
            return self.window.part(section.offset, section.size)
        return FileWindow.of(b"")

    def check_complete(self) -> None:
        """Raise MalformedError if the file ends before the segments that a loader would map."""
        for segment in self._segments_of(_PT_LOAD):
            if segment.size:
                self.window.part(segment.offset, segment.size)

    def host(self) -> HostCode | None:
        """Describe how a shared library or program links and loads. Return None for an object file."""
        if self._type not in (_ET_EXEC, _ET_DYN):
            return None
        self.check_complete()

        machine = _MACHINES.get(self.machine, f"ELF machine {self.machine}")
        if machine == "ppc64" and self._order == "<":
            machine = "ppc64le"
        entries = self._dynamic_entries()
        if not entries:
            return HostCode((machine,), is_program=self._type == _ET_EXEC)

        tags = dict(entries)
        strings = _Strings(self.window.part(self._offset_of(tags.get(_DT_STRTAB)), tags.get(_DT_STRSZ, 0)))
        versions_by_library: dict[str, tuple[str, ...]] = {}
        versions_by_index = {}
        if _DT_VERNEED in tags:
            for need in self._version_needs(tags[_DT_VERNEED], strings):
                versions_by_library[need.library] = (*versions_by_library.get(need.library, ()), need.version)
                versions_by_index[need.number] = need.version
        imports, exports = self._symbols(strings, versions_by_index)

        soname = None
        if _DT_SONAME in tags:
            soname = strings[tags[_DT_SONAME]]
        return HostCode(
            machines=(machine,),
            needed=tuple(strings[value] for tag, value in entries if tag == _DT_NEEDED),
            soname=soname,
            rpaths=_search_path(tags, strings),
            versions=versions_by_library,
            imports=imports,
            exports=exports,
            passes_on_rpaths=_DT_RUNPATH not in tags,
            is_program=self._type == _ET_EXEC or bool(tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE),
            has_executable_stack=self._has_executable_stack(),
            page_size=self._page_size(),
            static_tls=self._static_tls(tags.get(_DT_FLAGS, 0)),
        )

    def exports(self) -> dict[str, bool]:
        """Return every exported symbol, with whether its definition is strong and not weak."""
        if self._dynamic_entries() and not self.sections:
            raise MalformedError("it has no section table")

        strings = _Strings(self._section(".dynstr"))
        exports = {}
        for name, info, section in self._rows(self._layouts.symbol, self.contents(".dynsym")):
            binding = info >> 4
            # The absolute symbols are the names of symbol versions.
            if name and section != _SHN_UNDEF and section != _SHN_ABS and binding != _STB_LOCAL:
                exports[strings[name]] = binding == _STB_GLOBAL
        return exports

    def functions_marked(self, flag: int) -> set[str]:
        """Return the defined functions whose symbols have a processor-specific flag in `st_other`."""
        strings = _Strings(self._section(".strtab"))
        functions = set()
        for name, info, other, section in self._rows(self._layouts.symbol_flags, self.contents(".symtab")):
            if section and info & 0xF == _STT_FUNC and other & flag:
                functions.add(strings[name])
        return functions

    def _table(self, layout: str, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        """Unpack the `count` rows of a table at an offset of the file."""
        row = struct.Struct(self._order + layout)
        return row.iter_unpack(self.window.read(offset, count * row.size))

    def _rows(self, layout: str, data: bytes) -> Iterator[tuple[int, ...]]:
        """Unpack bytes as the rows of a table, ignoring an incomplete last row."""
        row = struct.Struct(self._order + layout)
        return row.iter_unpack(memoryview(data)[: len(data) - len(data) % row.size])

    @cached_property
    def _segments(self) -> list[_Segment]:
        """The rows of the program header table."""
        rows = self._table(self._layouts.segment, self._segments_at, self._segment_count)
        if self._is_32_bit:
            return [_Segment(*row) for row in rows]

        segments = []
        for kind, flags, offset, address, size, memory_size, alignment in rows:
            segments.append(_Segment(kind, offset, address, size, memory_size, flags, alignment))
        return segments

    def _segments_of(self, kind: int) -> list[_Segment]:
        return [segment for segment in self._segments if segment.kind == kind]

    def _has_executable_stack(self) -> bool:
        """Return whether the file asks for an executable stack. On x86, that is the default if it does not say."""
        if stacks := self._segments_of(_PT_GNU_STACK):
            return bool(stacks[0].flags & _PF_X)
        return _MACHINES.get(self.machine) in ("x86_64", "i686")

    def _page_size(self) -> int:
        """Return the largest page size, up to 64 KiB, with which all segments can be mapped.

        A segment can be mapped if its address and its offset in the file lie at the same place in a page.
        """
        size = _LARGEST_PAGE
        for segment in self._segments_of(_PT_LOAD):
            while size > 1 and (segment.alignment % size or (segment.address - segment.offset) % size):
                size //= 2
        return size

    def _static_tls(self, flags: int) -> int:
        """Return the size of the file's thread-local variables if any uses the initial-exec model, and otherwise 0."""
        size = sum(segment.memory_size for segment in self._segments_of(_PT_TLS))
        # Linkers for Arm do not set the flag.
        may_be_static = flags & _DF_STATIC_TLS or _MACHINES.get(self.machine) == "aarch64"
        if not size or not may_be_static or self._is_32_bit:
            return 0

        # A relocation's info has its symbol in the upper half, and its type in the lower one.
        relocation_type = _THREAD_OFFSETS.get(self.machine)
        relocations = self._rows("8xQ8x", self.contents(".rela.dyn"))
        relocated = {info >> 32 for (info,) in relocations if info & 0xFFFFFFFF == relocation_type}
        if not relocated:
            return 0

        symbols = self._rows(self._layouts.symbol, self.contents(".dynsym"))
        defined = {index for index, (_, _, section) in enumerate(symbols) if section}
        # A variable that is private to the library has no symbol, so its index is 0.
        if 0 in relocated or relocated & defined:
            return size
        return 0

    def _offset_of(self, address: int | None) -> int:
        """Return the offset in the file from which a virtual address is loaded."""
        for segment in self._segments_of(_PT_LOAD):
            if address is not None and segment.address <= address < segment.address + segment.size:
                return segment.offset + address - segment.address
        raise MalformedError("its dynamic section points outside the file")

    def _dynamic_entries(self) -> list[tuple[int, int]]:
        """Return the tag and the value of each entry of the dynamic section. A static program has none."""
        segments = self._segments_of(_PT_DYNAMIC)
        if not segments:
            return []

        table = self.window.read(segments[0].offset, segments[0].size)
        entries: list[tuple[int, int]] = []
        for tag, value in self._rows(self._layouts.dynamic, table):
            if tag == _DT_NULL:
                break
            if len(entries) == _MAX_LINKS:
                raise MalformedError("its dynamic section has no end")
            entries.append((tag, value))
        return entries

    def _version_needs(self, address: int, strings: _Strings) -> Iterator[_VersionNeed]:
        """Yield the symbol versions that the file needs, from a linked list of libraries and of their versions."""
        library_at = self._offset_of(address)
        seen = 0
        while True:
            count, library, first_version, next_library = self.window.unpack(self._order + "2xHIII", library_at)
            seen += count + 1
            if seen > _MAX_LINKS:
                raise MalformedError("its symbol versions have no end")

            version_at = library_at + first_version
            for _ in range(count):
                index, version, next_version = self.window.unpack(self._order + "6xHII", version_at)
                yield _VersionNeed(strings[library], strings[version], index)
                version_at += next_version

            if not next_library:
                return
            library_at += next_library

    def _symbols(self, strings: _Strings, versions: dict[int, str]) -> tuple[dict[str, str], frozenset[str]]:
        """Return the imported symbols with their versions, and the exported ones.

        Weak imports are left out, since the file loads without them. If there are very many exports, none is returned.
        """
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

        if len(exports) > _MAX_EXPORTS:
            return imports, frozenset()
        return imports, frozenset(strings[name] for name in exports)


def _search_path(tags: dict[int, int], strings: _Strings) -> tuple[str, ...]:
    """Return the folders of the RUNPATH, or of the RPATH if there is no RUNPATH, as the loader chooses."""
    offset = tags.get(_DT_RUNPATH, tags.get(_DT_RPATH))
    if offset is None:
        return ()
    return tuple(folder for folder in strings[offset].split(":") if folder)
