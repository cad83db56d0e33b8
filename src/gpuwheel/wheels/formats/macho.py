"""The host side of macOS libraries and programs."""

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
_FAT_SLICES = {_FAT_MAGIC: (">8xII4x", 20), _FAT_MAGIC_64: (">8xQQ8x", 32)}
_SEGMENT_EXTENTS = {_LC_SEGMENT: ("<II", 32), _LC_SEGMENT_64: ("<QQ", 40)}
_VERSION_OFFSETS = {_LC_VERSION_MIN_MACOSX: 8, _LC_BUILD_VERSION: 12}
_LOADS = (_LC_LOAD_DYLIB, _LC_LOAD_WEAK_DYLIB, _LC_REEXPORT_DYLIB)
_MAX_COMMANDS = 10_000


def read_macho(window: FileWindow) -> HostCode:
    machines: list[str] = []
    names: dict[int, list[str]] = {kind: [] for kind in (*_LOADS, _LC_RPATH, _LC_ID_DYLIB)}
    versions: dict[str, Version] = {}
    for image in _slices(window):
        (processor,) = image.unpack("<I", 4)
        machines.append(_MACHINES.get(processor, f"Mach-O machine {processor:#x}"))
        for kind, command in _commands(image):
            if kind in names:
                text = command.rest(command.unpack("<I", 8)[0]).head(4096)
                names[kind].append(text.partition(b"\0")[0].decode(errors="replace"))
            elif kind in _VERSION_OFFSETS:
                minor, major = command.unpack("<xBH", _VERSION_OFFSETS[kind])
                versions[machines[-1]] = (major, minor)
            elif kind in _SEGMENT_EXTENTS:
                image.part(*command.unpack(*_SEGMENT_EXTENTS[kind]))  # Raises for a file that is cut short.
    return HostCode(
        machines=tuple(machines),
        needed=tuple(dict.fromkeys(name for kind in _LOADS for name in names[kind])),
        soname=next(iter(names[_LC_ID_DYLIB]), None),
        rpaths=tuple(dict.fromkeys(names[_LC_RPATH])),
        macos_versions=versions,
    )


def macho_exports(window: FileWindow) -> dict[str, bool]:
    """Names are as C spells them, without the linker's leading underscore."""
    exports = {}
    for image in _slices(window):
        row = struct.Struct("<IBxH8x" if image.unpack("<I", 0) == (_MH_MAGIC_64,) else "<IBxH4x")
        for command in (command for kind, command in _commands(image) if kind == _LC_SYMTAB):
            symbols_at, count, names_at, names_size = command.unpack("<IIII", 8)
            names = image.read(names_at, names_size)
            for name, kind, description in row.iter_unpack(image.read(symbols_at, count * row.size)):
                if kind == _N_SECT | _N_EXT:
                    text = names[name : name + 4096].partition(b"\0")[0].decode(errors="replace")
                    exports[text.removeprefix("_")] = not description & _N_WEAK_DEF
    return exports


def _slices(window: FileWindow) -> list[FileWindow]:
    magic, count = window.unpack(">II", 0)
    if magic not in _FAT_SLICES:
        return [window]
    layout, size = _FAT_SLICES[magic]
    return [window.part(*window.unpack(layout, 8 + index * size)) for index in range(count)]


def _commands(image: FileWindow) -> Iterator[tuple[int, FileWindow]]:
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
