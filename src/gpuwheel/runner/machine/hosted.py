"""Imitates the Python and the disk size of GitHub's hosted Linux runners, for --like-github."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import disk_usage
from gpuwheel.core.platforms import Python, this_platform
from gpuwheel.toolkits.pythons import interpreter_in
from gpuwheel.toolkits.recipes import python_recipe
from gpuwheel.toolkits.store import obtain

DISK_BYTES = 14 * 10**9
"""The disk space that GitHub promises a job."""
_PYTHON = Python(12)
_POLL_SECONDS = 5


def add_system_python(programs: Path) -> None:
    """Put links to the Python of ubuntu-24.04 into a folder of programs."""
    interpreter = interpreter_in(obtain(python_recipe(this_platform(), _PYTHON)))
    for name in ("python", "python3", f"python{_PYTHON}"):
        (programs / name).symlink_to(interpreter)


@contextmanager
def limited_disk(folder: Path, say: Callable[[str], None]) -> Iterator[None]:
    """Watch the size of a job's folder, and fail the job at its end if that was ever more than a runner has."""
    sizes = [0]
    has_ended = threading.Event()

    def watch() -> None:
        while not has_ended.wait(_POLL_SECONDS):
            with suppress(OSError):  # The job changes its files meanwhile.
                sizes.append(disk_usage(folder, set()))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        has_ended.set()
        watcher.join()

    peak = max(*sizes, disk_usage(folder, set()))
    usage = f"used {peak / 1e9:.1f} GB of disk, and GitHub's runners promise {DISK_BYTES / 1e9:.0f}"
    if peak > DISK_BYTES:
        raise GpuwheelError(f"the job {usage}", remedy="Split its work, or give it a larger runner.")
    say(f"The job {usage}.")
