"""Finds out which shared libraries a wheel's dependencies install.

uv resolves the dependencies, and only the list of members is read from each of their wheels. Nothing is built or run.
"""

import io
import re
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import Requirement

from gpuwheel.core import limits, process, progress, web
from gpuwheel.core.digests import short_digest
from gpuwheel.core.files import replacing
from gpuwheel.core.locations import cache_folder
from gpuwheel.toolkits.uv import uv_environment, uv_program
from gpuwheel.wheels.formats.reader import has_binary_name
from gpuwheel.wheels.formats.wheels import WheelMetadata, installed_path

_THREADS = 8
_TAIL_BYTES = 256 * 1024
_PYTHON_MINORS = (12, 13, 11, 14, 10, 15, 9, 8)


@dataclass
class DependencyContents:
    """What some dependencies install."""

    libraries: dict[str, list[str]] = field(default_factory=dict)
    """The paths below site-packages, by the file's name in lower case."""
    is_complete: bool = True
    """Whether every dependency could be looked into."""


def look_into(requirements: Sequence[Requirement], wheel: WheelMetadata, folder: Path) -> DependencyContents:
    """List the libraries of some requirements and of theirs in turn. Wheels in `folder` count as published."""
    brought = DependencyContents()
    # A URL may lead to a source tree, which uv would have to build.
    texts = [str(each) for each in requirements if not each.url]
    with progress.task("Looking into the dependencies"), ThreadPoolExecutor(_THREADS) as pool:
        together = _resolve(texts, wheel, folder)
        if together is None:  # One of them is missing or has no wheel. The others can still be looked into.
            singly = pool.map(lambda text: _resolve([text], wheel, folder) or [], texts if len(texts) > 1 else [])
            together = list({url for urls in singly for url in urls})
            brought.is_complete = False
        listings = list(pool.map(_libraries_at, together))
    for listing in listings:
        for path in listing or ():
            brought.libraries.setdefault(path.rpartition("/")[2].lower(), []).append(path)
    brought.is_complete &= len(texts) == len(requirements) and None not in listings
    return brought


def _resolve(texts: Sequence[str], wheel: WheelMetadata, folder: Path) -> list[str] | None:
    """Return the URL of each wheel that some requirements lead to, or None if uv finds no set of wheels."""
    command = [uv_program(), "pip", "compile", "wanted.in", "--quiet", "--format", "pylock.toml"]
    command += ["--only-binary", ":all:", "--find-links", folder.resolve().as_uri(), "--python", sys.executable]
    command += ["--python-version", _python_for(wheel), *_platform_options(wheel)]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "wanted.in").write_text("\n".join(texts), encoding="utf-8")
        try:
            answer = process.capture(command, env=uv_environment() | {"UV_HTTP_RETRIES": "1"}, cwd=Path(scratch))
        except process.CommandError:
            return None
        wheels = [
            package["wheels"][0] for package in tomllib.loads(answer).get("packages", ()) if package.get("wheels")
        ]
        return [each.get("url") or Path(scratch, each["path"]).resolve().as_uri() for each in wheels]


def _python_for(wheel: WheelMetadata) -> str:
    """Choose a Python that installs the wheel."""
    tags = wheel.name.tags if wheel.name else frozenset()
    fixed = {
        int(tag.interpreter[3:]) for tag in tags if tag.abi != "abi3" and re.fullmatch(r"cp3\d\d?", tag.interpreter)
    }
    minors = [minor for minor in _PYTHON_MINORS if wheel.requires_python.contains(f"3.{minor}.99")]
    return f"3.{max(fixed) if fixed else next(iter(minors), _PYTHON_MINORS[0])}"


def _platform_options(wheel: WheelMetadata) -> list[str]:
    """Name the newest system of the wheel's kind, since a dependency may ask for a newer one than the wheel does."""
    tag = wheel.name.platforms[0] if wheel.name else "any"
    machine = "aarch64" if tag.endswith(("aarch64", "arm64")) else "x86_64"
    return ["--python-platform", f"{machine}-pc-windows-msvc" if tag.startswith("win") else f"{machine}-manylinux_2_40"]


def _libraries_at(url: str) -> list[str] | None:
    """Return the paths of a wheel's shared libraries, or None if it cannot be read. Those of an index are cached."""
    parts = urlsplit(url)
    if parts.path.endswith("-any.whl"):
        return []
    try:
        if parts.scheme == "file":
            return _libraries_in(Path(url2pathname(parts.path)))
        cached = cache_folder("file-lists") / short_digest(url)
        if not cached.exists():
            libraries = _libraries_in(_RemoteFile(url))
            with replacing(cached) as scratch:
                scratch.write_text("\n".join(libraries), encoding="utf-8")
        return cached.read_text(encoding="utf-8").splitlines()
    except (web.WebError, zipfile.BadZipFile, OSError):
        return None


def _libraries_in(file: Any) -> list[str]:
    with zipfile.ZipFile(file) as archive:
        return [installed_path(name) for name in archive.namelist() if has_binary_name(name)]


class _RemoteFile(io.RawIOBase):
    """The end of a file on a server, which grows towards the start as far as it is read."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._position = 0
        self._tail, self._size = self._fetch(_TAIL_BYTES)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        from_end = self._size - self._position
        if from_end > len(self._tail):
            self._tail, _ = self._fetch(from_end)
        data = self._tail[len(self._tail) - from_end :]
        data = data if size < 0 else data[:size]
        self._position += len(data)
        return data

    def _fetch(self, length: int) -> tuple[bytes, int]:
        """Return the last bytes and the whole size. A server that knows no ranges sends it all, if it is small."""
        with web.opened(self._url, {"Range": f"bytes=-{length}"}) as response:
            sent = web.length_of(response)
            if sent is None or sent > limits.ZIP_DIRECTORY_BYTES:
                raise OSError("the server does not send parts of a file")
            whole = response.headers.get("Content-Range", "").rpartition("/")[2]
            return b"".join(web.chunks_of(response)), int(whole) if whole.isdecimal() else sent
