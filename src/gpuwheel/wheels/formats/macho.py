"""The host side of macOS libraries and programs.

macholib opens files by name and reads every section into memory, so only its structures are used.
"""

import struct
from collections.abc import Iterator

from macholib import mach_o

from gpuwheel.gpus.cuda import Version
from gpuwheel.wheels.formats.access import Window
from gpuwheel.wheels.formats.model import Host, MalformedError

_MACHINES = {7: "i686", 0x01000007: "x86_64", 0x0100000C: "aarch64"}
_HEADER_SIZES = {mach_o.MH_MAGIC: 28, mach_o.MH_MAGIC_64: 32}
_FAT_SLICES = {mach_o.FAT_MAGIC: (">8xII4x", 20), mach_o.FAT_MAGIC_64: (">8xQQ8x", 32)}
_SEGMENT_EXTENTS = {mach_o.LC_SEGMENT: ("<II", 32), mach_o.LC_SEGMENT_64: ("<QQ", 40)}
_VERSION_OFFSETS = {mach_o.LC_VERSION_MIN_MACOSX: 8, mach_o.LC_BUILD_VERSION: 12}
_LOADS = (mach_o.LC_LOAD_DYLIB, mach_o.LC_LOAD_WEAK_DYLIB, mach_o.LC_REEXPORT_DYLIB)
_MAX_COMMANDS = 10_000


def read_macho(window: Window) -> Host:
    machines: list[str] = []
    names: dict[int, list[str]] = {kind: [] for kind in (*_LOADS, mach_o.LC_RPATH, mach_o.LC_ID_DYLIB)}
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
    return Host(
        machines=tuple(machines),
        needed=tuple(dict.fromkeys(name for kind in _LOADS for name in names[kind])),
        soname=next(iter(names[mach_o.LC_ID_DYLIB]), None),
        rpaths=tuple(dict.fromkeys(names[mach_o.LC_RPATH])),
        macos_versions=versions,
    )


def macho_exports(window: Window) -> dict[str, bool]:
    """Names are as C spells them, without the linker's leading underscore."""
    exports = {}
    for image in _slices(window):
        row = struct.Struct("<IBxH8x" if image.unpack("<I", 0) == (mach_o.MH_MAGIC_64,) else "<IBxH4x")
        for command in (command for kind, command in _commands(image) if kind == mach_o.LC_SYMTAB):
            symbols_at, count, names_at, names_size = command.unpack("<IIII", 8)
            names = image.read(names_at, names_size)
            for name, kind, description in row.iter_unpack(image.read(symbols_at, count * row.size)):
                if kind == mach_o.N_SECT | mach_o.N_EXT:
                    text = names[name : name + 4096].partition(b"\0")[0].decode(errors="replace")
                    exports[text.removeprefix("_")] = not description & mach_o.N_WEAK_DEF
    return exports


def _slices(window: Window) -> list[Window]:
    magic, count = window.unpack(">II", 0)
    if magic not in _FAT_SLICES:
        return [window]
    layout, size = _FAT_SLICES[magic]
    return [window.part(*window.unpack(layout, 8 + index * size)) for index in range(count)]


def _commands(image: Window) -> Iterator[tuple[int, Window]]:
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
