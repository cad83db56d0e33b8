"""Reads untrusted bytes within bounds, either forwards through a stream or at any offset of a file."""

import io
import struct
import sys
import tempfile
from collections.abc import Iterator
from typing import IO, Any, Protocol, cast

from isal import igzip_lib

from gpuwheel.core import limits
from gpuwheel.wheels.formats.model import MalformedError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK = 512 * 1024
"""The number of bytes to process at a time. It is small enough to stay in the processor's cache from inflating to
hashing to searching, and large enough to make up for what isal spends on starting each call."""

_DECOMPRESSION_ERRORS = (zstd.ZstdError, cast(type[Exception], igzip_lib.IsalError))

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Decompressor(Protocol):
    """The streaming interface that the zstd and deflate decompressors have in common."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int = ..., /) -> bytes: ...


def zstd_decompressor() -> Decompressor:
    return zstd.ZstdDecompressor()


def deflate_decompressor(*, zlib_header: bool) -> Decompressor:
    """Return a decompressor for deflate data, either with zlib's header or raw, as in a zip."""
    if zlib_header:
        return igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    return igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)


def scratch_file(size: int) -> IO[bytes]:
    """Return an empty temporary file for `size` bytes. A small one is kept in memory."""
    if size <= 4 * limits.MIB:
        return io.BytesIO()
    return tempfile.TemporaryFile()


class FileWindow:
    """A range of bytes in a file. Reading outside the range raises MalformedError, and is never a short read."""

    def __init__(self, file: IO[bytes], size: int, start: int = 0) -> None:
        self.file = file
        self.size = size
        self.start = start

    @classmethod
    def of(cls, data: bytes) -> "FileWindow":
        """Return a window on bytes that are in memory."""
        return cls(io.BytesIO(data), len(data))

    def part(self, offset: int, size: int) -> "FileWindow":
        """Return a window on a range inside this one, or raise MalformedError if the range does not fit."""
        if offset < 0 or size < 0 or offset + size > self.size:
            raise MalformedError(f"it is cut short or damaged: {size} bytes at {offset} lie past its end")
        return FileWindow(self.file, size, self.start + offset)

    def rest(self, offset: int) -> "FileWindow":
        """Return a window from an offset to the end of this one."""
        return self.part(offset, self.size - offset)

    def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes from an offset. More than the limit for one table is refused."""
        self.file.seek(self.part(offset, size).start)
        if size > limits.TABLE_BYTES:
            raise MalformedError(f"a table of {size} bytes is past the limit of {limits.TABLE_BYTES}")
        data = self.file.read(size)
        if len(data) < size:
            raise MalformedError("it is cut short")
        return data

    def head(self, size: int) -> bytes:
        """Return the first `size` bytes, or all of them if the window is smaller."""
        return self.read(0, min(size, self.size))

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        """Read the fields of a `struct` format at an offset."""
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def chunks(self, size: int = CHUNK) -> Iterator[bytes]:
        """Yield all of the window's bytes, `size` at a time."""
        for offset in range(0, self.size, size):
            yield self.read(offset, min(size, self.size - offset))

    def skip_zeros(self, offset: int) -> int:
        """Return the offset of the first non-zero byte from `offset` on, or the window's size if there is none."""
        for chunk in self.rest(offset).chunks(4096):
            content = chunk.lstrip(b"\0")
            offset += len(chunk) - len(content)
            if content:
                break
        return offset


class Inflation:
    """Decompresses the stream at the start of a window, a chunk at a time, up to a limit on its output."""

    def __init__(self, window: FileWindow, decompressor: Decompressor, limit: int) -> None:
        self._input = window.chunks(CHUNK // 2)
        self._decompressor = decompressor
        self._limit = limit
        self._fed = 0
        self.produced = 0

    @property
    def consumed(self) -> int:
        """The stream's compressed length, once it has been read to its end."""
        return self._fed - len(self._decompressor.unused_data)

    def __iter__(self) -> Iterator[bytes]:
        while not self._decompressor.eof:
            needs_input = self._decompressor.needs_input
            data = b""
            if needs_input:
                data = next(self._input, b"")
                self._fed += len(data)
            try:
                chunk = self._decompressor.decompress(data, CHUNK)
            except _DECOMPRESSION_ERRORS as error:
                raise MalformedError(f"its compressed data is damaged ({error})") from error
            if needs_input and not data and not chunk and not self._decompressor.eof:
                raise MalformedError("its compressed data is cut short")

            self.produced += len(chunk)
            if self.produced > self._limit:
                raise MalformedError(f"it unpacks to more than the {self._limit} bytes allowed")
            if chunk:
                yield chunk


class Cursor:
    """Moves forwards through a stream, and copies what it does not skip to the same offsets of a file.

    A zip member inflates only forwards, while its tables are scattered and its section list comes last.
    Skipping the device code, which is nearly all of a large library, leaves a small sparse file with the rest.
    """

    def __init__(self, chunks: Iterator[bytes], copy: IO[bytes]) -> None:
        self._chunks = chunks
        self._copy = copy
        self._buffer = b""
        self._position = 0
        self.offset = 0

    def peek(self, size: int, ahead: int = 0) -> bytes:
        """Return up to `size` bytes that start `ahead` bytes after the cursor, without moving it."""
        while self._buffered < ahead + size and self._fill():
            pass
        return self._buffer[self._position + ahead : self._position + ahead + size]

    def skip(self, size: int) -> None:
        """Move past `size` bytes without copying them."""
        while size > self._buffered:
            size -= self._advance(self._buffered)
            if not self._fill():
                raise MalformedError("it is cut short")
        self._advance(size)

    def keep(self, size: int) -> None:
        """Copy `size` bytes and move past them. They must be in the buffer already, as after a peek."""
        self._copy.seek(self.offset)
        self._copy.write(memoryview(self._buffer)[self._position : self._position + size])
        self._advance(size)

    def keep_until(self, magic: bytes) -> bool:
        """Copy up to the next occurrence of `magic`, or to the end of the stream. Return whether it was found."""
        while (found := self._buffer.find(magic, self._position)) < 0:
            # The last few bytes stay in the buffer, since the magic may straddle two chunks.
            self.keep(max(0, self._buffered - len(magic) + 1))
            if not self._fill():
                self.keep(self._buffered)
                return False
        self.keep(found - self._position)
        return True

    def finish(self) -> FileWindow:
        """Copy the rest of the stream, and return a window on the copy."""
        while self._buffered or self._fill():
            self.keep(self._buffered)

        # If the stream ended in skipped bytes, the copy has to be extended to its full length.
        if self._copy.seek(0, io.SEEK_END) < self.offset:
            self._copy.seek(self.offset - 1)
            self._copy.write(b"\0")
        self._copy.flush()
        return FileWindow(self._copy, self.offset)

    @property
    def _buffered(self) -> int:
        """The number of bytes in the buffer that the cursor has not passed yet."""
        return len(self._buffer) - self._position

    def _advance(self, size: int) -> int:
        """Move the cursor within the buffer, and return by how many bytes."""
        self._position += size
        self.offset += size
        return size

    def _fill(self) -> bool:
        """Append the next chunk to the buffer. Return False at the end of the stream."""
        chunk = next(self._chunks, b"")
        self._buffer = self._buffer[self._position :] + chunk
        self._position = 0
        return bool(chunk)
