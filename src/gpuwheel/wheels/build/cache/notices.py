"""Carries messages from the compiler wrapper to the user. A build system would bury what the wrapper prints."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from pathlib import Path

from gpuwheel.core import progress

_POLL_SECONDS = 0.5


def notices_folder(scratch: Path) -> Path:
    """Return the folder in which the wrapper leaves one file for each kind of message."""
    return scratch / "compilers" / "notices"


@contextmanager
def relaying_notices(scratch: Path, cell_id: str) -> Iterator[None]:
    """Within this, say each of the wrapper's messages once, soon after it is written."""
    said: set[Path] = set()
    is_over = threading.Event()

    def say_new_ones() -> None:
        for file in sorted(set(notices_folder(scratch).glob("*.txt")) - said):
            said.add(file)
            progress.say(f"{cell_id}: {file.read_text(encoding='utf-8')}")

    def watch() -> None:
        while not is_over.wait(_POLL_SECONDS):
            say_new_ones()

    watcher = threading.Thread(target=copy_context().run, args=[watch], daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()
        say_new_ones()
