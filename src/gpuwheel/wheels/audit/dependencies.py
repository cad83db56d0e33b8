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
    """The shared libraries that some dependencies install."""

    libraries: dict[str, list[str]] = field(default_factory=dict)
    """The paths below site-packages, by the file's name in lower case."""
    is_complete: bool = True
    """Whether every dependency could be resolved and read."""


def list_dependency_libraries(
    requirements: Sequence[Requirement], wheel: WheelMetadata, folder: Path
) -> DependencyContents:
    """List the libraries that some requirements install, directly or not. Wheels in `folder` count as published."""
    # A URL may lead to a source tree, which uv would have to build.
    texts = [str(requirement) for requirement in requirements if not requirement.url]
    is_complete = len(texts) == len(requirements)

    with progress.task("Looking into the dependencies"), ThreadPoolExecutor(_THREADS) as pool:
        urls = _resolve(texts, wheel, folder)
        if urls is None:
            # One of them is missing or has no wheel. The others can still be resolved one by one.
            is_complete = False
            urls = _resolve_separately(texts, wheel, folder, pool)
        listings = list(pool.map(_libraries_at, urls))

    libraries: dict[str, list[str]] = {}
    for listing in listings:
        if listing is None:
            is_complete = False
            continue
        for path in listing:
            libraries.setdefault(path.rpartition("/")[2].lower(), []).append(path)
    return DependencyContents(libraries, is_complete)


def _resolve_separately(
    texts: Sequence[str], wheel: WheelMetadata, folder: Path, pool: ThreadPoolExecutor
) -> list[str]:
    """Return the URLs of the wheels for those requirements that resolve alone, after resolving them together failed."""
    if len(texts) <= 1:
        return []
    urls: set[str] = set()
    for resolved in pool.map(lambda text: _resolve([text], wheel, folder), texts):
        urls.update(resolved or [])
    return list(urls)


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

        urls = []
        for package in tomllib.loads(answer).get("packages", ()):
            if package.get("wheels"):
                first = package["wheels"][0]
                urls.append(first.get("url") or Path(scratch, first["path"]).resolve().as_uri())
        return urls


def _python_for(wheel: WheelMetadata) -> str:
    """Return a Python version that can install the wheel: the newest that it is tagged for, or else a common one."""
    tagged_minors = []
    if wheel.name:
        for tag in wheel.name.tags:
            if tag.abi != "abi3" and re.fullmatch(r"cp3\d\d?", tag.interpreter):
                tagged_minors.append(int(tag.interpreter.removeprefix("cp3")))
    if tagged_minors:
        return f"3.{max(tagged_minors)}"

    for minor in _PYTHON_MINORS:
        if wheel.requires_python.contains(f"3.{minor}.99"):
            return f"3.{minor}"
    return f"3.{_PYTHON_MINORS[0]}"


def _platform_options(wheel: WheelMetadata) -> list[str]:
    """Return the options that make uv resolve for the wheel's platform.

    They name the newest manylinux, since a dependency may ask for a newer one than the wheel does.
    """
    tag = "any"
    if wheel.name:
        tag = wheel.name.platforms[0]
    machine = "x86_64"
    if tag.endswith(("aarch64", "arm64")):
        machine = "aarch64"

    if tag.startswith("win"):
        return ["--python-platform", f"{machine}-pc-windows-msvc"]
    return ["--python-platform", f"{machine}-manylinux_2_40"]


def _libraries_at(url: str) -> list[str] | None:
    """Return the paths of a wheel's shared libraries, or None if it cannot be read. Remote lists are cached."""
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
    """Return the installed paths of the shared libraries in a wheel, which is given as a path or a file object."""
    with zipfile.ZipFile(file) as archive:
        return [installed_path(name) for name in archive.namelist() if has_binary_name(name)]


class _RemoteFile(io.RawIOBase):
    """A file on a server, of which only the end is downloaded, as far back as it is read.

    That is enough for zipfile to list the members, since a zip's directory comes last.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._position = 0
        self._tail, self._size = self._fetch(_TAIL_BYTES)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """Move the position, without downloading anything."""
        if whence == io.SEEK_CUR:
            offset += self._position
        elif whence == io.SEEK_END:
            offset += self._size
        self._position = max(0, offset)
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        """Read from the current position, first downloading more of the end if the position lies before it."""
        from_end = self._size - self._position
        if from_end > len(self._tail):
            self._tail, _ = self._fetch(from_end)
        data = self._tail[len(self._tail) - from_end :]
        if size >= 0:
            data = data[:size]
        self._position += len(data)
        return data

    def _fetch(self, length: int) -> tuple[bytes, int]:
        """Download the last `length` bytes, and return them with the size of the whole file.

        A server that does not support ranges sends the whole file, which is accepted if it is small.
        """
        with web.opened(self._url, {"Range": f"bytes=-{length}"}) as response:
            sent = web.length_of(response)
            if sent is None or sent > limits.ZIP_DIRECTORY_BYTES:
                raise OSError("the server does not send parts of a file")

            data = b"".join(web.chunks_of(response))
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            if total.isdecimal():
                return data, int(total)
            return data, sent
