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
    """Show each of the wrapper's messages once, soon after it is written, while the block runs."""
    shown: set[Path] = set()
    is_over = threading.Event()

    def show_new_notices() -> None:
        for file in sorted(set(notices_folder(scratch).glob("*.txt")) - shown):
            shown.add(file)
            progress.say(f"{cell_id}: {file.read_text(encoding='utf-8')}")

    def watch() -> None:
        while not is_over.wait(_POLL_SECONDS):
            show_new_notices()

    watcher = threading.Thread(target=copy_context().run, args=[watch], daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()
        show_new_notices()
