"""The host side of Windows DLLs and programs, through pefile."""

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
    with _mapped(window) as data:
        image = _parse(data, ["IMPORT", "EXPORT"], most_exports=5000)
        if len(image.sections) != image.FILE_HEADER.NumberOfSections:
            raise MalformedError("its section table is damaged or cut short")
        for section in image.sections:
            window.part(section.PointerToRawData, section.SizeOfRawData)
        base = image.OPTIONAL_HEADER.ImageBase
        return _host(image), [_section(section, base) for section in image.sections]


def pe_exports(window: FileWindow) -> dict[str, bool]:
    with _mapped(window) as data:
        return dict.fromkeys(_exported_names(_parse(data, ["EXPORT"], most_exports=_MAX_ORDINALS)), True)


def _parse(data: bytes | mmap.mmap, directories: list[str], *, most_exports: int) -> Any:
    try:
        image = pefile.PE(data=data, fast_load=True, max_symbol_exports=most_exports)
        image.parse_data_directories([pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{name}"] for name in directories])
    except Exception as error:  # pefile meets damage with errors of many types.
        raise MalformedError(f"its PE headers are damaged ({error})") from error
    return image


def _exported_names(image: Any) -> list[str]:
    exported = getattr(image, "DIRECTORY_ENTRY_EXPORT", None)
    return [_text(symbol.name) for symbol in exported.symbols if symbol.name] if exported else []


def _host(image: Any) -> HostCode:
    libraries = getattr(image, "DIRECTORY_ENTRY_IMPORT", [])
    exported = getattr(image, "DIRECTORY_ENTRY_EXPORT", None)
    machine = image.FILE_HEADER.Machine
    return HostCode(
        machines=(_MACHINES.get(machine, f"PE machine {machine:#x}"),),
        needed=tuple(_text(library.dll) for library in libraries),
        soname=_text(exported.name) if exported and exported.name else None,
        imports={
            _text(each.name): _text(library.dll) for library in libraries for each in library.imports if each.name
        },
        exports=frozenset(_exported_names(image)),
        is_program=not image.FILE_HEADER.IMAGE_FILE_DLL,
    )


def _section(section: Any, image_base: int) -> Section:
    size = min(section.SizeOfRawData, section.Misc_VirtualSize or section.SizeOfRawData)
    return Section(
        _text(section.Name.rstrip(b"\0")), section.PointerToRawData, size, image_base + section.VirtualAddress
    )


def _text(name: bytes) -> str:
    return name.decode(errors="replace")


@contextmanager
def _mapped(window: FileWindow) -> Iterator[bytes | mmap.mmap]:
    if isinstance(window.file, io.BytesIO):
        yield window.file.getvalue()
    else:
        with mmap.mmap(window.file.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
            yield mapping
