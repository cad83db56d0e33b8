"""Keeps the compilers of all builds on a machine within its cores and memory. A slot is a locked file."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpuwheel.wheels.build.wrapper.settings import WrapperSettings

_PATIENCE_SECONDS = 2
_POLL_SECONDS = 0.03
_WAITING = "waiting for a compiler slot, since other builds on this machine hold them all; build.jobs sets their number"


class Slots:
    """The machine's slots, as one process and its threads see them."""

    def __init__(self, settings: WrapperSettings) -> None:
        self._settings = settings
        self._name = os.fsencode(settings.home)
        self._unheld: list[int] | None = None
        """The descriptors of the slots that this process does not hold."""
        self._asking = threading.Lock()

    @contextmanager
    def hold(self, count: int = 1) -> Iterator[None]:
        """Wait until some slots are free, and keep them for the block."""
        with self._asking:
            held = self._wait_for(count)
        try:
            yield
        finally:
            self._release(held)

    def _wait_for(self, count: int) -> list[int]:
        if self._unheld is None:
            files = (os.path.join(self._settings.slots, str(number)) for number in range(self._settings.jobs))
            self._unheld = [os.open(file, os.O_RDWR | os.O_CREAT, 0o666) for file in files]
        started = time.monotonic()
        while True:
            held: list[int] = []
            for slot in list(self._unheld):
                if len(held) < count and _try_lock(slot):
                    self._unheld.remove(slot)
                    held.append(slot)
            if len(held) == count:
                for slot in held:
                    os.ftruncate(slot, 0)
                    _write_at_start(slot, self._name)
                return held
            self._release(held)
            if time.monotonic() - started > _PATIENCE_SECONDS and self._are_all_of_other_builds():
                self._settings.tell_user("waiting", _WAITING)
                started = float("inf")
            time.sleep(_POLL_SECONDS)

    def _are_all_of_other_builds(self) -> bool:
        assert self._unheld is not None
        return len(self._unheld) == self._settings.jobs and self._name not in map(_read_from_start, self._unheld)

    def _release(self, held: list[int]) -> None:
        assert self._unheld is not None
        for slot in held:
            _try_lock(slot, release=True)
            self._unheld.append(slot)


def _write_at_start(slot: int, content: bytes) -> None:
    os.lseek(slot, 0, os.SEEK_SET)
    os.write(slot, content)


def _read_from_start(slot: int) -> bytes:
    os.lseek(slot, 0, os.SEEK_SET)
    return os.read(slot, 4096)


def _try_lock(slot: int, *, release: bool = False) -> bool:
    if sys.platform == "win32":
        raise OSError("compilers are not wrapped on Windows")
    import fcntl

    try:
        fcntl.flock(slot, fcntl.LOCK_UN if release else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
