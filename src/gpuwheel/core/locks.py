"""Locks that keep concurrent gpuwheel processes out of each other's folders."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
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


@contextmanager
def exclusive_if_free(folder: Path) -> Iterator[bool]:
    """Lock a folder as `exclusive` does, but never wait. Yield whether the lock was obtained."""
    import filelock

    lock = filelock.FileLock(folder.with_name(f"{folder.name}.lock"))
    with suppress(filelock.Timeout, OSError):
        lock.acquire(blocking=False)
    try:
        yield lock.is_locked
    finally:
        lock.release()


@cache
def mark_in_use(file: Path) -> None:
    """Mark a file as in use until this process ends, and update its modification time.

    Several processes may mark one file. Pruning leaves a marked file's toolkit alone.
    """
    descriptor = os.open(file, os.O_RDONLY)  # On Windows, that alone keeps it from being deleted.
    with suppress(OSError):  # It may be read-only.
        if sys.platform != "win32":
            lock_open_file(descriptor, shared=True)
        os.utime(file)


def is_in_use(file: Path) -> bool:
    """Say whether a process has called `mark_in_use` for a file."""
    if sys.platform != "win32":
        import fcntl

        with suppress(FileNotFoundError), file.open("rb") as stream:
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                return True
    return False


class OwnerLock:
    """A locked file, which shows other processes that the owner of something is alive.

    A process id cannot show that, since it means another process, or none, in another container. Give the file a name
    that is never used again, and let others know the name only once it is locked.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        file.parent.mkdir(parents=True, exist_ok=True)
        self._descriptor = os.open(file, os.O_WRONLY | os.O_CREAT)
        lock_open_file(self._descriptor)

    def release(self) -> None:
        os.close(self._descriptor)
        with suppress(OSError):
            self.file.unlink()


def is_locked(file: Path) -> bool:
    """Say whether a process holds a file's lock. Where that cannot be found out, it counts as held."""
    try:
        with file.open("rb") as stream:
            # The lock is shared, so that two processes that only ask do not take each other for the owner.
            lock_open_file(stream.fileno(), shared=True)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def lock_open_file(descriptor: int, *, shared: bool = False) -> None:
    """Lock a file until its last descriptor is closed.

    An exclusive lock is waited for. A `shared` one is not: it raises OSError if the file is locked exclusively.

    This does without filelock because every run takes such locks, and that import would add a third to its start-up
    time.
    """
    if sys.platform == "win32":
        import msvcrt

        mode = msvcrt.LK_NBLCK if shared else msvcrt.LK_LOCK
        msvcrt.locking(descriptor, mode, 1)
    else:
        import fcntl

        if shared:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
