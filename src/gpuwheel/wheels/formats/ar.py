"""Static archives. Intel's ahead-of-time images use the same format."""

from collections.abc import Iterator

from gpuwheel.core import limits
from gpuwheel.wheels.formats.access import FileWindow
from gpuwheel.wheels.formats.model import MalformedError

MAGIC = b"!<arch>\n"
_HEADER_SIZE = 60


def members(archive: FileWindow, *, whole: bool = True) -> Iterator[tuple[str, FileWindow]]:
    """Yield names and contents. Unless the window is `whole`, other data may follow the last member."""
    offset = len(MAGIC)
    for _ in range(limits.ENTRIES):
        if offset >= archive.size:
            return
        header = archive.rest(offset).head(_HEADER_SIZE)
        if header[58:] != b"`\n" or not header[48:58].strip().isdigit():
            if whole:
                raise MalformedError(f"the archive member at offset {offset} is damaged or cut short")
            return
        size = int(header[48:58])
        yield header[:16].decode(errors="replace").rstrip("/ "), archive.part(offset + _HEADER_SIZE, size)
        offset += _HEADER_SIZE + size + size % 2
    raise MalformedError(f"it has more than {limits.ENTRIES} members")
