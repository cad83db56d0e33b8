"""Measures gpuwheel's cache folder, and keeps it within its limits of age and size."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.files import disk_usage, remove_tree
from gpuwheel.core.locations import cache_dir
from gpuwheel.core.locks import exclusive_if_free
from gpuwheel.core.scratch import remove_abandoned
from gpuwheel.toolkits.pruning import prune_toolkits
from gpuwheel.toolkits.uv import empty_own_cache
from gpuwheel.wheels.build.cache.store import build_cache_dir
from gpuwheel.wheels.build.folders import remove_old_builds
from gpuwheel.wheels.config.values import parse_size

USUAL_DAYS = 30
"""The number of days after which unused entries are removed automatically."""

_DAY = 86400
_FAILURE_DAYS = 7
_LIMIT_VARIABLE = "GPUWHEEL_MAX_DOWNLOADS"
_DEFAULT_LIMIT = "30 GiB"
_LOG_BYTES = 2**30
_LOGS = ("logs", "tests")
_DOWNLOADS = ("downloads", "file-lists", "actions", "scripts")
_PARTS = {
    "toolkits": ("Toolkits and Pythons", ("toolkits", "conda", "downloads", "solved")),
    "packages": ("Python packages", ("uv",)),
    "builds": ("Running and failed builds and tests", ("builds", "scratch")),
    "logs": ("Logs", _LOGS),
    "workflows": ("Actions, their caches, and running jobs", ("actions", "action-cache", "jobs", "fleet")),
    "pull-requests": ("What pull requests have cached", ("untrusted",)),
}


@dataclass(frozen=True)
class CachePart:
    """One kind of thing in the cache folder, with its size on disk."""

    name: str
    description: str
    bytes: int


def measure() -> list[CachePart]:
    """Return the size of each part of the cache. A file with several hard links counts once."""
    counted: set[tuple[int, int]] = set()
    parts = [CachePart("build-cache", "Wheels, objects and test results", disk_usage(build_cache_dir(), counted))]
    for name, (description, folders) in _PARTS.items():
        size = sum(disk_usage(cache_dir() / folder, counted) for folder in folders)
        parts.append(CachePart(name, description, size))
    parts.append(CachePart("other", "Baselines of the API check, and the rest", disk_usage(cache_dir(), counted)))
    return parts


def tidy() -> None:
    """Remove what killed runs have left. Once a day, and after a download, also applies the age and size limits."""
    with suppress(OSError, InputError):  # The work is done, and `gpuwheel cache prune` would show the fault.
        _remove_leftovers(USUAL_DAYS)

        marker = cache_dir() / "pruned"
        last_pruned = _mtime(marker)
        last_download = _mtime(cache_dir() / "toolkits")
        if last_pruned < max(time.time() - _DAY, last_download):
            _apply_limits(USUAL_DAYS)
            marker.touch()


def prune(days: float) -> None:
    """Remove whatever has not been used for some days, except what is in use now."""
    _remove_leftovers(days)
    _apply_limits(days)
    for file in build_cache_dir().rglob("*"):
        if file.is_file() and file.name != "CACHEDIR.TAG" and _mtime(file) <= time.time() - days * _DAY:
            file.unlink(missing_ok=True)


def _remove_leftovers(days: float) -> None:
    """Remove the folders of old failed builds, and the scratch and job folders of processes that were killed."""
    remove_old_builds(min(days, _FAILURE_DAYS) * _DAY)
    for kind in ("scratch", "jobs"):
        remove_abandoned(kind)


def _apply_limits(days: float) -> None:
    """Remove toolkits, logs and downloads that have not been used for `days`, or that exceed their size limit."""
    limit = _download_limit()
    prune_toolkits(days * _DAY, limit)

    # uv does not record when a package was last used.
    if days == 0 or disk_usage(cache_dir() / "uv", set()) > limit:
        with suppress(GpuwheelError):
            empty_own_cache()

    _remove_least_used(_entries_of(_LOGS), days, _LOG_BYTES)
    _remove_least_used(_entries_of([*_DOWNLOADS, "api-baselines"]), days, limit)


def _entries_of(folders: Iterable[str]) -> list[Path]:
    """Return what lies directly in some folders of the cache, except lock files and CACHEDIR.TAG."""
    entries = []
    for folder in folders:
        for entry in (cache_dir() / folder).glob("*"):
            if entry.suffix not in (".lock", ".TAG"):
                entries.append(entry)
    return entries


def _remove_least_used(entries: list[Path], days: float, max_bytes: int) -> None:
    """Remove the entries that are older than `days`, and the oldest of the rest until they fit in `max_bytes`.

    The newest entry is never removed for its size.
    """
    total_bytes = 0
    for position, entry in enumerate(sorted(entries, key=_mtime, reverse=True)):
        total_bytes += disk_usage(entry, set())
        is_over_limit = position > 0 and total_bytes > max_bytes
        if is_over_limit or _mtime(entry) <= time.time() - days * _DAY:
            _remove_unless_locked(entry)


def _remove_unless_locked(entry: Path) -> None:
    """Remove a file or a folder, unless another process is using it."""
    with exclusive_if_free(entry) as is_free:
        if not is_free:
            return
        if entry.is_dir():
            remove_tree(entry)
        else:
            entry.unlink(missing_ok=True)


def _download_limit() -> int:
    """Return how many bytes of downloads to keep, which the user may set in an environment variable."""
    try:
        return parse_size(os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_LIMIT)
    except InputError as error:
        raise InputError(error.message, where=_LIMIT_VARIABLE, remedy=error.remedy) from None


def _mtime(path: Path) -> float:
    """Return the modification time of a path, or 0 if it does not exist."""
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0
