"""Reads how Windows DLLs and programs (PE files) link and load, using pefile."""

import io
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pefile

from gpuwheel.wheels.formats.access import FileWindow
from gpuwheel.wheels.formats.model import HostCode, MalformedError, Section

_MACHINES = {0x14C: "i686", 0x8664: "x86_64", 0xAA64: "aarch64"}
_MAX_ORDINALS = 2**16


def read_pe(window: FileWindow) -> tuple[HostCode, list[Section]]:
    """Read a PE file's machine, imports and exports, and list its sections."""
    with _mapped(window) as data:
        image = _parse(data, ["IMPORT", "EXPORT"], max_exports=5000)
        if len(image.sections) != image.FILE_HEADER.NumberOfSections:
            raise MalformedError("its section table is damaged or cut short")
        for section in image.sections:
            window.part(section.PointerToRawData, section.SizeOfRawData)  # Raises for a file that is cut short.
        base = image.OPTIONAL_HEADER.ImageBase
        return _host(image), [_section(section, base) for section in image.sections]


def pe_exports(window: FileWindow) -> dict[str, bool]:
    """Return every exported symbol, each marked as strong, since PE has no weak exports."""
    with _mapped(window) as data:
        image = _parse(data, ["EXPORT"], max_exports=_MAX_ORDINALS)
        return dict.fromkeys(_exported_names(image), True)


def _parse(data: bytes | mmap.mmap, directories: list[str], *, max_exports: int) -> Any:
    """Parse a PE file's headers and only the named data directories, and return pefile's object."""
    try:
        image = pefile.PE(data=data, fast_load=True, max_symbol_exports=max_exports)
        image.parse_data_directories([pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{name}"] for name in directories])
    except Exception as error:  # pefile meets damage with errors of many types.
        raise MalformedError(f"its PE headers are damaged ({error})") from error
    return image


def _exported_names(image: Any) -> list[str]:
    """Return the names in a parsed file's export table. Symbols that have only an ordinal are left out."""
    export_table = getattr(image, "DIRECTORY_ENTRY_EXPORT", None)
    if not export_table:
        return []
    return [_decode(symbol.name) for symbol in export_table.symbols if symbol.name]


def _host(image: Any) -> HostCode:
    """Convert what pefile has parsed to a HostCode."""
    needed = []
    imports = {}
    for library in getattr(image, "DIRECTORY_ENTRY_IMPORT", []):
        dll = _decode(library.dll)
        needed.append(dll)
        for symbol in library.imports:
            if symbol.name:
                imports[_decode(symbol.name)] = dll

    soname = None
    export_table = getattr(image, "DIRECTORY_ENTRY_EXPORT", None)
    if export_table and export_table.name:
        soname = _decode(export_table.name)

    machine = image.FILE_HEADER.Machine
    return HostCode(
        machines=(_MACHINES.get(machine, f"PE machine {machine:#x}"),),
        needed=tuple(needed),
        soname=soname,
        imports=imports,
        exports=frozenset(_exported_names(image)),
        is_program=not image.FILE_HEADER.IMAGE_FILE_DLL,
    )


def _section(section: Any, image_base: int) -> Section:
    """Convert one of pefile's sections to a Section, without the padding at its end."""
    name = _decode(section.Name.rstrip(b"\0"))
    size = min(section.SizeOfRawData, section.Misc_VirtualSize or section.SizeOfRawData)
    return Section(name, section.PointerToRawData, size, image_base + section.VirtualAddress)


def _decode(name: bytes) -> str:
    return name.decode(errors="replace")


@contextmanager
def _mapped(window: FileWindow) -> Iterator[bytes | mmap.mmap]:
    """Provide a window's whole file as one buffer, as pefile needs it. A file on disk is mapped and not read."""
    if isinstance(window.file, io.BytesIO):
        yield window.file.getvalue()
    else:
        with mmap.mmap(window.file.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
            yield mapping
