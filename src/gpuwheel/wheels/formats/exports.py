"""Reads all the symbols that a shared library exports. An audit, by contrast, reads only those of small ones."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpuwheel.wheels.formats import elf
from gpuwheel.wheels.formats.access import CHUNK, FileWindow, scratch_file
from gpuwheel.wheels.formats.model import Format, MalformedError
from gpuwheel.wheels.formats.reader import format_of


@dataclass(frozen=True)
class Exports:
    """The symbols that one shared library exports."""

    format: Format
    symbols: dict[str, bool]
    """Each name, with whether its definition is a strong one. Templates and inline functions are weak."""


def read_exports(size: int, chunks: Iterable[bytes]) -> Exports:
    """Read the exports of an ELF, PE or Mach-O library, which is given as a stream of `size` bytes."""
    with scratch_file(size) as copy:
        copy.writelines(chunks)
        copy.flush()
        window = FileWindow(copy, size)
        kind = format_of("", window.head(CHUNK))
        if kind == "elf":
            return Exports("elf", elf.Elf(window).exports())
        if kind == "pe":
            from gpuwheel.wheels.formats.pe import pe_exports

            return Exports("pe", pe_exports(window))
        if kind == "macho":
            from gpuwheel.wheels.formats.macho import macho_exports

            return Exports("macho", macho_exports(window))
    raise MalformedError("it is no ELF, PE or Mach-O file")
