"""Removes the least recently used toolkits, and the downloads that only they needed."""

import time
from contextlib import suppress
from pathlib import Path

from gpuwheel.core.files import disk_usage, remove_tree
from gpuwheel.core.locations import cache_dir
from gpuwheel.core.locks import exclusive_if_free, is_in_use
from gpuwheel.toolkits.prefix import RECEIPT


def prune_toolkits(unused_seconds: float, most_bytes: int) -> None:
    """Remove the toolkits that were not used for `unused_seconds`, and the oldest ones beyond `most_bytes` in all.

    A toolkit that is in use, or is being installed, stays.
    """
    counted: set[tuple[int, int]] = set()  # Toolkits share their files through hard links.
    bytes_left = most_bytes
    for prefix in sorted(cache_dir().glob("toolkits/*/"), key=_last_use, reverse=True):
        with exclusive_if_free(prefix) as is_free:
            bytes_left -= disk_usage(prefix, counted)
            is_wanted = bytes_left >= 0 and time.time() - _last_use(prefix) < unused_seconds
            if is_free and not is_wanted and not is_in_use(prefix / RECEIPT):
                _remove(prefix)

    packages = cache_dir() / "conda/packages"
    with exclusive_if_free(packages) as is_free:  # An installation holds this lock until it has listed its packages.
        if is_free:
            _remove_unused_packages(packages)


def _last_use(prefix: Path) -> float:
    """Return the time at which a toolkit was last used, or 0 if its installation was interrupted."""
    try:
        return (prefix / RECEIPT).stat().st_mtime
    except FileNotFoundError:
        return 0


def _remove(prefix: Path) -> None:
    with suppress(OSError):  # A sandbox shows toolkits read-only.
        (prefix / RECEIPT).unlink(missing_ok=True)  # From now on it counts as not installed.
        remove_tree(prefix)


def _remove_unused_packages(packages: Path) -> None:
    """Remove from conda's package cache every package that no installed toolkit has."""
    installed = {record.stem for record in cache_dir().glob("toolkits/*/conda-meta/*.json")}
    for package in packages.glob("*/"):
        if package.is_dir() and package.name not in installed:
            remove_tree(package)
            package.with_name(f"{package.name}.lock").unlink(missing_ok=True)
