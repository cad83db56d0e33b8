"""Reads static archives (`.a`). Intel's ahead-of-time images use the same format."""

from collections.abc import Iterator

from gpuwheel.core import limits
from gpuwheel.wheels.formats.access import FileWindow
from gpuwheel.wheels.formats.model import MalformedError

MAGIC = b"!<arch>\n"
_HEADER_SIZE = 60


def members(archive: FileWindow, *, whole: bool = True) -> Iterator[tuple[str, FileWindow]]:
    """Yield the name and the contents of each member of an archive.

    With `whole`, the archive has to fill the window. Otherwise, other data may follow its last member.
    """
    offset = len(MAGIC)
    for _ in range(limits.ENTRIES):
        if offset >= archive.size:
            return

        header = archive.rest(offset).head(_HEADER_SIZE)
        size_field = header[48:58]
        if header[58:] != b"`\n" or not size_field.strip().isdigit():
            if whole:
                raise MalformedError(f"the archive member at offset {offset} is damaged or cut short")
            return

        name = header[:16].decode(errors="replace").rstrip("/ ")
        size = int(size_field)
        yield name, archive.part(offset + _HEADER_SIZE, size)
        offset += _HEADER_SIZE + size + size % 2  # Members start at even offsets.
    raise MalformedError(f"it has more than {limits.ENTRIES} members")
