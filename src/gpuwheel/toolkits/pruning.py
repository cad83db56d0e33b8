"""Removes the toolkits that have not been used for the longest, and the downloads that only they needed."""

import time
from contextlib import suppress
from pathlib import Path

from gpuwheel.core.files import disk_usage, remove_tree
from gpuwheel.core.locations import cache_dir
from gpuwheel.core.locks import exclusive_if_free, is_in_use
from gpuwheel.toolkits.prefix import RECEIPT


def prune_toolkits(unused_seconds: float, most_bytes: int) -> None:
    """Remove the toolkits that are older than a time, or do not fit a size. One that is in use stays."""
    counted: set[tuple[int, int]] = set()  # Toolkits share their files through hard links.
    is_installing = False
    for prefix in sorted(cache_dir().glob("toolkits/*/"), key=_last_use, reverse=True):
        with exclusive_if_free(prefix) as is_free:
            is_installing |= not is_free
            most_bytes -= disk_usage(prefix, counted)
            is_wanted = most_bytes >= 0 and time.time() - _last_use(prefix) < unused_seconds
            if is_free and not is_wanted and not is_in_use(prefix / RECEIPT):
                _remove(prefix)
    if not is_installing:
        _remove_unused_packages()


def _last_use(prefix: Path) -> float:
    """Return when a toolkit was last asked for. One whose installation was cut short never was."""
    try:
        return (prefix / RECEIPT).stat().st_mtime
    except FileNotFoundError:
        return 0


def _remove(prefix: Path) -> None:
    with suppress(OSError):  # A sandbox shows toolkits read-only.
        (prefix / RECEIPT).unlink(missing_ok=True)  # From now on it counts as not installed.
        remove_tree(prefix)


def _remove_unused_packages() -> None:
    installed = {record.stem for record in cache_dir().glob("toolkits/*/conda-meta/*.json")}
    for package in cache_dir().glob("conda/packages/*/"):
        if package.is_dir() and package.name not in installed:
            remove_tree(package)
            package.with_name(f"{package.name}.lock").unlink(missing_ok=True)
