"""Manages the folders in which cells are built. That of a failed cell is kept for a while, for debugging."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import remove_tree
from gpuwheel.core.locations import cache_dir, cache_folder
from gpuwheel.core.locks import exclusive, exclusive_if_free
from gpuwheel.wheels.build.cache.project_key import project_key
from gpuwheel.wheels.build.trace.session import end_earlier_sessions
from gpuwheel.wheels.plan.cells import BuildCell

_FAILED = "failed"
_FAILURES_KEPT = 3


def folder_of(cell: BuildCell) -> Path:
    """Return the folder in which a cell is built.

    It is the same wherever the project is and for every Python, so that the object files are the same too.
    """
    return cache_folder("builds") / project_key(cell.package) / cell.id_without_python


@contextmanager
def building_in(folder: Path, cell: BuildCell) -> Iterator[None]:
    """Lock a cell's folder for the block, and remove it afterwards unless the build has failed."""
    with exclusive(folder, f"building {cell.id}"):
        try:
            yield
        except GpuwheelError:
            if folder.is_dir():
                (folder / _FAILED).touch()
            raise
        remove_tree(folder)


def remove_old_builds(unused_seconds: float) -> None:
    """Remove the folders of builds that were killed, and of all but the latest that failed."""
    folders = [folder for folder in cache_dir().glob("builds/*/*/") if folder.is_dir()]
    folders.sort(key=_time_of_failure, reverse=True)
    for position, folder in enumerate(folders):
        with exclusive_if_free(folder) as is_free:
            is_kept = position < _FAILURES_KEPT and time.time() - _time_of_failure(folder) < unused_seconds
            if is_free and not is_kept:
                end_earlier_sessions(folder)
                remove_tree(folder)


def _time_of_failure(folder: Path) -> float:
    """Return when the build in a folder failed, or 0 if it is not marked as failed."""
    try:
        return (folder / _FAILED).stat().st_mtime
    except FileNotFoundError:
        return 0
