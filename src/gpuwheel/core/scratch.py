"""Temporary folders in the cache, which the next gpuwheel removes if their owner was killed."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuwheel.core.files import remove_tree
from gpuwheel.core.locations import cache_folder
from gpuwheel.core.locks import OwnerLock, is_locked

_SECONDS_WITHOUT_A_LOCK = 7 * 86400


@contextmanager
def scratch_folder(kind: str = "scratch") -> Iterator[Path]:
    """Yield a new folder, which other processes leave alone for as long as this one lives.

    `kind` names the folder of the cache that it is in.
    """
    remove_abandoned(kind)
    folder = cache_folder(kind) / f"run-{os.urandom(6).hex()}"
    ownership = OwnerLock(_lock_of(folder))
    try:
        folder.mkdir(mode=0o700)
        yield folder
    finally:
        remove_tree(folder)
        ownership.release()


def remove_abandoned(kind: str) -> None:
    """Remove the folders of runs that were killed. Their scripts may hold secrets."""
    for folder in cache_folder(kind).iterdir():
        with suppress(OSError):  # Another process is removing it, or it is another user's.
            if folder.is_dir() and _is_abandoned(folder):
                remove_tree(folder)
                _lock_of(folder).unlink()


def _is_abandoned(folder: Path) -> bool:
    """Say whether the process that made a scratch folder has ended."""
    if _lock_of(folder).exists():
        return not is_locked(_lock_of(folder))
    # An older gpuwheel takes no lock, and may still be at work.
    return time.time() - folder.stat().st_mtime > _SECONDS_WITHOUT_A_LOCK


def _lock_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.lock")
