"""Bounded access to untrusted bytes: forwards through a stream, or at random in a file."""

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
"""Small enough to stay in the processor's cache from inflating to hashing to searching, and large enough
to make up for what isal spends on starting each call."""

_DAMAGE = (zstd.ZstdError, cast(type[Exception], igzip_lib.IsalError))

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Decompressor(Protocol):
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
    return igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB if zlib_header else igzip_lib.DECOMP_DEFLATE)


def scratch_file(size: int) -> IO[bytes]:
    """Return an empty file for `size` bytes, in memory when that is cheap."""
    return io.BytesIO() if size <= 4 * limits.MIB else tempfile.TemporaryFile()


class FileWindow:
    """A part of a file. Reading outside it is an error, never a short read."""

    def __init__(self, file: IO[bytes], size: int, start: int = 0) -> None:
        self.file = file
        self.size = size
        self.start = start

    @classmethod
    def of(cls, data: bytes) -> "FileWindow":
        return cls(io.BytesIO(data), len(data))

    def part(self, offset: int, size: int) -> "FileWindow":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise MalformedError(f"it is cut short or damaged: {size} bytes at {offset} lie past its end")
        return FileWindow(self.file, size, self.start + offset)

    def rest(self, offset: int) -> "FileWindow":
        return self.part(offset, self.size - offset)

    def read(self, offset: int, size: int) -> bytes:
        self.file.seek(self.part(offset, size).start)
        if size > limits.TABLE_BYTES:
            raise MalformedError(f"a table of {size} bytes is past the limit of {limits.TABLE_BYTES}")
        data = self.file.read(size)
        if len(data) < size:
            raise MalformedError("it is cut short")
        return data

    def head(self, size: int) -> bytes:
        return self.read(0, min(size, self.size))

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def chunks(self, size: int = CHUNK) -> Iterator[bytes]:
        for offset in range(0, self.size, size):
            yield self.read(offset, min(size, self.size - offset))

    def skip_zeros(self, offset: int) -> int:
        """Return the first offset from here on that is not padding, or the size."""
        for chunk in self.rest(offset).chunks(4096):
            content = chunk.lstrip(b"\0")
            offset += len(chunk) - len(content)
            if content:
                break
        return offset


class Inflation:
    """The decompressed bytes of one stream at the start of a window, a chunk at a time."""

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
            starved = self._decompressor.needs_input
            data = next(self._input, b"") if starved else b""
            self._fed += len(data)
            try:
                chunk = self._decompressor.decompress(data, CHUNK)
            except _DAMAGE as error:
                raise MalformedError(f"its compressed data is damaged ({error})") from error
            if starved and not data and not chunk and not self._decompressor.eof:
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
        self._at = 0
        self.offset = 0

    def peek(self, size: int, ahead: int = 0) -> bytes:
        while self._waiting < ahead + size and self._fill():
            pass
        return self._buffer[self._at + ahead : self._at + ahead + size]

    def skip(self, size: int) -> None:
        while size > self._waiting:
            size -= self._advance(self._waiting)
            if not self._fill():
                raise MalformedError("it is cut short")
        self._advance(size)

    def keep(self, size: int) -> None:
        """Copy bytes that have already been peeked at."""
        self._copy.seek(self.offset)
        self._copy.write(memoryview(self._buffer)[self._at : self._at + size])
        self._advance(size)

    def keep_until(self, magic: bytes) -> bool:
        """Copy up to the next `magic`, or to the end. Say whether it was found."""
        while (found := self._buffer.find(magic, self._at)) < 0:
            self.keep(max(0, self._waiting - len(magic) + 1))
            if not self._fill():
                self.keep(self._waiting)
                return False
        self.keep(found - self._at)
        return True

    def finish(self) -> FileWindow:
        """Copy the rest, and return the copy."""
        while self._waiting or self._fill():
            self.keep(self._waiting)
        if self._copy.seek(0, io.SEEK_END) < self.offset:
            self._copy.seek(self.offset - 1)
            self._copy.write(b"\0")
        self._copy.flush()
        return FileWindow(self._copy, self.offset)

    @property
    def _waiting(self) -> int:
        return len(self._buffer) - self._at

    def _advance(self, size: int) -> int:
        self._at += size
        self.offset += size
        return size

    def _fill(self) -> bool:
        chunk = next(self._chunks, b"")
        self._buffer = self._buffer[self._at :] + chunk
        self._at = 0
        return bool(chunk)
