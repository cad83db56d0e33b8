"""Locks that keep concurrent gpuwheel processes out of each other's folders."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwheel.core import progress


@contextmanager
def exclusive(folder: Path, activity: str) -> Iterator[None]:
    """Keep other gpuwheel processes out of a folder. The system releases the lock if its holder dies."""
    import filelock

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.with_name(f"{folder.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        with progress.task(f"Waiting for another gpuwheel that is {activity}"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
