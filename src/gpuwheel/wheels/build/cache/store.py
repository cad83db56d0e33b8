"""Where entries are kept: a local folder, and perhaps a shared folder or bucket behind it."""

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
    """A pull request reads what others have built, and writes only into a scope that nobody else reads."""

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

    def notes(self, name: str, *, shared: bool) -> list[bytes]:
        """Return each scope's version of a small entry."""
        found = [] if shared else [read_sealed(str(folder), name) for folder in self.readable]
        for scope in self._scopes if shared and self._url else ():
            with self._tolerating_faults():
                found.append(unseal(name, self._shared.cat_file(f"{scope}/{name}")))
        return [each for each in found if each is not None]

    def own_note(self, name: str, *, shared: bool) -> bytes | None:
        if not shared:
            return read_sealed(str(self.writable), name)
        with self._tolerating_faults():
            return unseal(name, self._shared.cat_file(f"{self._scopes[0]}/{name}"))
        return None

    def put_note(self, name: str, content: bytes, *, shared: bool) -> None:
        if not shared:
            write_sealed(str(self.writable), name, content)
            return
        with self._tolerating_faults():
            self._shared.makedirs(f"{self._scopes[0]}/{name}".rpartition("/")[0], exist_ok=True)
            self._shared.pipe_file(f"{self._scopes[0]}/{name}", seal(name, content))

    def blob(self, digest: str) -> Path | None:
        """Return a local file that has been verified against its name."""
        for file in (folder / "blobs" / digest for folder in self.readable):
            if file.is_file() and file_digest(file) == digest:
                with self._tolerating_faults(quietly=True):
                    file.touch()
                return file
        file = self.writable / "blobs" / digest
        for scope in self._scopes if self._url else ():
            with self._tolerating_faults(), replacing(file) as scratch:
                self._shared.get_file(f"{scope}/blobs/{digest}", str(scratch))
            if file.is_file() and file_digest(file) == digest:
                return file
        return None

    def put_blob(self, made: Path) -> str:
        digest = file_digest(made)
        file = self.writable / "blobs" / digest
        with replacing(file) as scratch:
            shutil.move(made, scratch)
        if self._url:
            with self._tolerating_faults():
                self._shared.makedirs(f"{self._scopes[0]}/blobs", exist_ok=True)
                self._shared.put_file(str(file), f"{self._scopes[0]}/blobs/{digest}")
        return digest

    def trim(self) -> None:
        """A bucket is left to its own lifecycle rules."""
        is_folder = self._url and not re.match(r"\w\w+://", self._url.removeprefix("file://"))
        shared = [Path(str(self._url).removeprefix("file://")).expanduser() / self._scopes[0]] if is_folder else []
        for folder in (self._root, *shared):
            entries = (file for kind in ("blobs/*", "cells/*", "objects/*/*") for file in folder.glob(f"**/{kind}"))
            with self._tolerating_faults(quietly=True):
                evict(entries, self._limit)
        for family in self._root.glob("*/objects/*"):
            with self._tolerating_faults(quietly=True):
                family.rmdir()  # Only an empty one goes.

    @cached_property
    def _shared(self) -> Any:
        import fsspec
        from fsspec.implementations.dirfs import DirFileSystem

        system, path = fsspec.url_to_fs(self._url)
        return DirFileSystem(path, system)

    @contextmanager
    def _tolerating_faults(self, *, quietly: bool = False) -> Iterator[None]:
        """A build goes on without a cache. Each of fsspec's back ends has exceptions of its own."""
        try:
            yield
        except FileNotFoundError:
            pass
        except Exception as error:
            if not quietly:
                progress.say(f"warning: the shared cache cannot be used: {error}")


def build_cache_dir() -> Path:
    chosen = os.environ.get("GPUWHEEL_BUILD_CACHE_DIR")
    return Path(chosen).expanduser().resolve() if chosen else cache_folder("build-cache")
