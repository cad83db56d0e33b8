"""Stores the build cache's entries in a local folder, and optionally in a shared folder or bucket too."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuwheel.core import progress
from gpuwheel.core.ci_event import TRUSTED, trust_scope
from gpuwheel.core.digests import file_digest
from gpuwheel.core.files import evict, replacing
from gpuwheel.core.locations import cache_folder
from gpuwheel.wheels.build.wrapper.sealed import read_sealed, seal, unseal, write_sealed
from gpuwheel.wheels.config.schema import CacheSettings
from gpuwheel.wheels.config.values import parse_size


class CacheStore:
    """The local and the shared storage of the build cache. It holds small sealed entries, and blobs named by digest.

    Both are divided into scopes. A pull request reads what others have built, and writes only into a scope that nobody
    else reads.
    """

    def __init__(self, settings: CacheSettings) -> None:
        self._root = build_cache_dir()
        self._url = os.environ.get("GPUWHEEL_SHARED_CACHE") or settings.shared
        self._limit = parse_size(settings.max_size)
        self._scopes = list(dict.fromkeys([trust_scope(), TRUSTED]))
        self.readable = [self._root / scope for scope in self._scopes]
        self.writable = self.readable[0]

    @property
    def is_shared(self) -> bool:
        return bool(self._url)

    def read_entries(self, name: str, *, shared: bool) -> list[bytes]:
        """Return a small entry's content from each readable scope that has it."""
        found = []
        if not shared:
            found = [read_sealed(str(folder), name) for folder in self.readable]
        elif self._url:
            for scope in self._scopes:
                with self._ignoring_errors():
                    found.append(unseal(name, self._shared.cat_file(f"{scope}/{name}")))
        return [content for content in found if content is not None]

    def read_own_entry(self, name: str, *, shared: bool) -> bytes | None:
        """Return a small entry's content from the scope that this build writes to, or None."""
        if not shared:
            return read_sealed(str(self.writable), name)
        with self._ignoring_errors():
            return unseal(name, self._shared.cat_file(f"{self._scopes[0]}/{name}"))
        return None

    def write_entry(self, name: str, content: bytes, *, shared: bool) -> None:
        """Write a small entry into this build's scope of the local or the shared cache."""
        if not shared:
            write_sealed(str(self.writable), name, content)
            return
        with self._ignoring_errors():
            self._shared.makedirs(f"{self._scopes[0]}/{name}".rpartition("/")[0], exist_ok=True)
            self._shared.pipe_file(f"{self._scopes[0]}/{name}", seal(name, content))

    def get_blob(self, digest: str) -> Path | None:
        """Return a blob as a local file whose digest has been verified. It is downloaded if need be."""
        for folder in self.readable:
            file = folder / "blobs" / digest
            if file.is_file() and file_digest(file) == digest:
                with self._ignoring_errors(quietly=True):
                    file.touch()
                return file
        if not self._url:
            return None

        file = self.writable / "blobs" / digest
        for scope in self._scopes:
            with self._ignoring_errors(), replacing(file) as scratch:
                self._shared.get_file(f"{scope}/blobs/{digest}", str(scratch))
            if file.is_file() and file_digest(file) == digest:
                return file
        return None

    def put_blob(self, source: Path) -> str:
        """Move a file into the cache as a blob, upload it if the cache is shared, and return its digest."""
        digest = file_digest(source)
        file = self.writable / "blobs" / digest
        with replacing(file) as scratch:
            shutil.move(source, scratch)
        if self._url:
            with self._ignoring_errors():
                self._shared.makedirs(f"{self._scopes[0]}/blobs", exist_ok=True)
                self._shared.put_file(str(file), f"{self._scopes[0]}/blobs/{digest}")
        return digest

    def trim(self) -> None:
        """Evict the least recently used entries of the local cache and of a shared folder, down to the size limit.

        A bucket is left to its own lifecycle rules.
        """
        folders = [self._root]
        if self._url:
            location = self._url.removeprefix("file://")
            if not re.match(r"\w\w+://", location):
                folders.append(Path(location).expanduser() / self._scopes[0])

        for folder in folders:
            with self._ignoring_errors(quietly=True):
                evict(_entries_below(folder), self._limit)
        for family in self._root.glob("*/objects/*"):
            with self._ignoring_errors(quietly=True):
                family.rmdir()  # This fails unless it is empty.

    @cached_property
    def _shared(self) -> Any:
        """The shared cache as an fsspec file system."""
        import fsspec
        from fsspec.implementations.dirfs import DirFileSystem

        system, path = fsspec.url_to_fs(self._url)
        return DirFileSystem(path, system)

    @contextmanager
    def _ignoring_errors(self, *, quietly: bool = False) -> Iterator[None]:
        """Turn any error in the block into a warning, since a build can go on without a cache.

        It catches every exception because each of fsspec's file systems has its own. A missing file gives no warning.
        """
        try:
            yield
        except FileNotFoundError:
            pass
        except Exception as error:
            if not quietly:
                progress.say(f"warning: the shared cache cannot be used: {error}")


def _entries_below(folder: Path) -> Iterator[Path]:
    """Yield the file of every entry and blob in a cache's folder."""
    for pattern in ("blobs/*", "cells/*", "objects/*/*"):
        yield from folder.glob(f"**/{pattern}")


def build_cache_dir() -> Path:
    """Return the folder of the local build cache."""
    if chosen := os.environ.get("GPUWHEEL_BUILD_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    return cache_folder("build-cache")
