"""Limits how many compilers all builds on a machine run at once. Each needs a slot, which is a locked file."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpuwheel.wheels.build.wrapper.settings import WrapperSettings

_NOTICE_AFTER_SECONDS = 2
_POLL_SECONDS = 0.03
_WAITING_NOTICE = (
    "waiting for a compiler slot, since other builds on this machine hold them all; build.jobs sets their number"
)


class Slots:
    """The machine's slots, as one process and its threads see them."""

    def __init__(self, settings: WrapperSettings) -> None:
        self._settings = settings
        self._build_name = os.fsencode(settings.home)
        self._available: list[int] | None = None
        """The descriptors of the slots that this process does not hold."""
        self._acquire_lock = threading.Lock()

    @contextmanager
    def acquire(self, count: int = 1) -> Iterator[None]:
        """Wait until `count` slots are free, and hold them for the duration of the block."""
        with self._acquire_lock:
            held = self._wait_for(count)
        try:
            yield
        finally:
            self._release(held)

    def _wait_for(self, count: int) -> list[int]:
        """Poll until `count` slots can be locked at once, and return their descriptors."""
        if self._available is None:
            self._available = self._open_slots()

        started = time.monotonic()
        while True:
            held = self._lock_up_to(count)
            if len(held) == count:
                for slot in held:  # The name lets a waiting process tell whose the slot is.
                    os.ftruncate(slot, 0)
                    _write_at_start(slot, self._build_name)
                return held

            self._release(held)
            if time.monotonic() - started > _NOTICE_AFTER_SECONDS and self._are_all_held_by_other_builds():
                self._settings.tell_user("waiting", _WAITING_NOTICE)
                started = float("inf")  # The user is told only once.
            time.sleep(_POLL_SECONDS)

    def _open_slots(self) -> list[int]:
        """Open the file of each slot, creating it if need be, and return the descriptors."""
        descriptors = []
        for number in range(self._settings.jobs):
            file = os.path.join(self._settings.slots, str(number))
            descriptors.append(os.open(file, os.O_RDWR | os.O_CREAT, 0o666))
        return descriptors

    def _lock_up_to(self, count: int) -> list[int]:
        """Lock at most `count` free slots without waiting, and return their descriptors."""
        assert self._available is not None
        held: list[int] = []
        for slot in list(self._available):
            if len(held) < count and _try_lock(slot):
                self._available.remove(slot)
                held.append(slot)
        return held

    def _are_all_held_by_other_builds(self) -> bool:
        """Return whether other builds hold every slot, going by the names in the slots' files."""
        assert self._available is not None
        if len(self._available) != self._settings.jobs:
            return False  # This process holds one itself.
        return self._build_name not in map(_read_from_start, self._available)

    def _release(self, held: list[int]) -> None:
        """Unlock slots, so that any process can take them."""
        assert self._available is not None
        for slot in held:
            _try_lock(slot, release=True)
            self._available.append(slot)


def _write_at_start(slot: int, content: bytes) -> None:
    os.lseek(slot, 0, os.SEEK_SET)
    os.write(slot, content)


def _read_from_start(slot: int) -> bytes:
    os.lseek(slot, 0, os.SEEK_SET)
    return os.read(slot, 4096)


def _try_lock(slot: int, *, release: bool = False) -> bool:
    """Lock a slot without waiting, or unlock it with `release`. Returns False if another process holds it."""
    if sys.platform == "win32":
        raise OSError("compilers are not wrapped on Windows")
    import fcntl

    if release:
        operation = fcntl.LOCK_UN
    else:
        operation = fcntl.LOCK_EX | fcntl.LOCK_NB
    try:
        fcntl.flock(slot, operation)
    except BlockingIOError:
        return False
    return True
