"""Reads how macOS libraries and programs (Mach-O files) link and load."""

import struct
from collections.abc import Iterator

from gpuwheel.gpus.cuda import Version
from gpuwheel.wheels.formats.access import FileWindow
from gpuwheel.wheels.formats.model import HostCode, MalformedError

# The names are those of Apple's headers: mach-o/fat.h, mach-o/loader.h and mach-o/nlist.h.
_FAT_MAGIC = 0xCAFEBABE
_FAT_MAGIC_64 = 0xCAFEBABF
_MH_MAGIC = 0xFEEDFACE
_MH_MAGIC_64 = 0xFEEDFACF
_LC_SEGMENT = 0x1
_LC_SYMTAB = 0x2
_LC_LOAD_DYLIB = 0xC
_LC_ID_DYLIB = 0xD
_LC_SEGMENT_64 = 0x19
_LC_VERSION_MIN_MACOSX = 0x24
_LC_BUILD_VERSION = 0x32
_LC_LOAD_WEAK_DYLIB = 0x80000018
_LC_RPATH = 0x8000001C
_LC_REEXPORT_DYLIB = 0x8000001F
_N_EXT = 0x1
_N_SECT = 0xE
_N_WEAK_DEF = 0x80

_MACHINES = {7: "i686", 0x01000007: "x86_64", 0x0100000C: "aarch64"}
_HEADER_SIZES = {_MH_MAGIC: 28, _MH_MAGIC_64: 32}
_SYMBOL_LAYOUTS = {_MH_MAGIC: "<IBxH4x", _MH_MAGIC_64: "<IBxH8x"}
_FAT_SLICES = {_FAT_MAGIC: (">8xII4x", 20), _FAT_MAGIC_64: (">8xQQ8x", 32)}
_SEGMENT_EXTENTS = {_LC_SEGMENT: ("<II", 32), _LC_SEGMENT_64: ("<QQ", 40)}
_VERSION_OFFSETS = {_LC_VERSION_MIN_MACOSX: 8, _LC_BUILD_VERSION: 12}
_LOADS = (_LC_LOAD_DYLIB, _LC_LOAD_WEAK_DYLIB, _LC_REEXPORT_DYLIB)
_MAX_COMMANDS = 10_000
_MAX_NAME = 4096


def read_macho(window: FileWindow) -> HostCode:
    """Read a Mach-O file's machines, libraries, search paths and oldest macOS, merged over all its architectures."""
    machines: list[str] = []
    names: dict[int, list[str]] = {kind: [] for kind in (*_LOADS, _LC_RPATH, _LC_ID_DYLIB)}
    versions: dict[str, Version] = {}
    for image in _slices(window):
        (processor,) = image.unpack("<I", 4)
        machine = _MACHINES.get(processor, f"Mach-O machine {processor:#x}")
        machines.append(machine)
        for kind, command in _commands(image):
            if kind in names:
                names[kind].append(_name_in(command))
            elif kind in _VERSION_OFFSETS:
                minor, major = command.unpack("<xBH", _VERSION_OFFSETS[kind])
                versions[machine] = (major, minor)
            elif kind in _SEGMENT_EXTENTS:
                offset, size = command.unpack(*_SEGMENT_EXTENTS[kind])
                image.part(offset, size)  # Raises for a file that is cut short.

    needed = []
    for kind in _LOADS:
        needed += names[kind]
    return HostCode(
        machines=tuple(machines),
        needed=tuple(dict.fromkeys(needed)),
        soname=next(iter(names[_LC_ID_DYLIB]), None),
        rpaths=tuple(dict.fromkeys(names[_LC_RPATH])),
        macos_versions=versions,
    )


def macho_exports(window: FileWindow) -> dict[str, bool]:
    """Return every exported symbol, with whether its definition is strong and not weak.

    Names are as C spells them, without the linker's leading underscore.
    """
    exports: dict[str, bool] = {}
    for image in _slices(window):
        for kind, command in _commands(image):
            if kind == _LC_SYMTAB:
                exports.update(_exports_in_symbol_table(image, command))
    return exports


def _exports_in_symbol_table(image: FileWindow, command: FileWindow) -> dict[str, bool]:
    """Return the exports in the table that an LC_SYMTAB command points to."""
    (magic,) = image.unpack("<I", 0)
    row = struct.Struct(_SYMBOL_LAYOUTS[magic])
    symbols_at, count, names_at, names_size = command.unpack("<IIII", 8)
    names = image.read(names_at, names_size)

    exports = {}
    for name_at, kind, description in row.iter_unpack(image.read(symbols_at, count * row.size)):
        if kind == _N_SECT | _N_EXT:
            name = names[name_at : name_at + _MAX_NAME].partition(b"\0")[0].decode(errors="replace")
            exports[name.removeprefix("_")] = not description & _N_WEAK_DEF
    return exports


def _name_in(command: FileWindow) -> str:
    """Return the library or the folder that a load command names."""
    (offset,) = command.unpack("<I", 8)
    return command.rest(offset).head(_MAX_NAME).partition(b"\0")[0].decode(errors="replace")


def _slices(window: FileWindow) -> list[FileWindow]:
    """Return a window on each architecture of a universal file, or the whole file if it has only one."""
    magic, count = window.unpack(">II", 0)
    if magic not in _FAT_SLICES:
        return [window]

    layout, row_size = _FAT_SLICES[magic]
    slices = []
    for index in range(count):
        offset, size = window.unpack(layout, 8 + index * row_size)
        slices.append(window.part(offset, size))
    return slices


def _commands(image: FileWindow) -> Iterator[tuple[int, FileWindow]]:
    """Yield the kind and the bytes of each load command of one architecture."""
    magic, count = image.unpack("<I12xI", 0)
    if magic not in _HEADER_SIZES or count > _MAX_COMMANDS:
        raise MalformedError("its Mach-O header is damaged")
    offset = _HEADER_SIZES[magic]
    for _ in range(count):
        kind, size = image.unpack("<II", offset)
        if size < 8:
            raise MalformedError("a Mach-O load command is damaged")
        yield kind, image.part(offset, size)
        offset += size
