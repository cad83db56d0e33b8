"""Sends artifacts and logs as downloads, which a browser saves and never displays."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from starlette.responses import Response, StreamingResponse

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_CHUNK = 2**20


def file_download(path: Path, name: str) -> Response:
    """Return a response that streams one file. It states no length, since a log may grow while it is sent."""
    return _download(_chunks(path), name)


def zip_download(files: Mapping[str, Path], name: str) -> Response:
    """Return a response that streams a zip archive of `files`, which are keyed by their names in it."""
    return _download(_zipped(files), name)


def _download(chunks: Iterator[bytes], name: str) -> Response:
    """Return a streaming response with the headers that keep a browser from displaying it."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Security-Policy": "sandbox",
    }
    return StreamingResponse(chunks, media_type="application/octet-stream", headers=headers)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            yield chunk


class _SendBuffer(io.RawIOBase):
    """Holds what zipfile has written until it is sent."""

    def __init__(self) -> None:
        self.waiting = bytearray()

    def write(self, data: "ReadableBuffer") -> int:
        self.waiting += data
        return memoryview(data).nbytes

    def take(self) -> bytes:
        data, self.waiting = bytes(self.waiting), bytearray()
        return data


def _zipped(files: Mapping[str, Path]) -> Iterator[bytes]:
    """Yield a zip archive piece by piece, without ever holding all of it."""
    buffer = _SendBuffer()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, path in files.items():
            with archive.open(name, "w", force_zip64=path.stat().st_size > 2**30) as member:
                for chunk in _chunks(path):
                    member.write(chunk)
                    yield buffer.take()
    yield buffer.take()
