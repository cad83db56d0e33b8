"""What gpuwheel keeps in its cache folder: how large each part is, and how it is kept within bounds."""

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
"""What has not been used for this long is removed without being asked."""

_DAY = 86400
_FAILURE_DAYS = 7
_LIMIT_VARIABLE, _USUAL_LIMIT = "GPUWHEEL_MAX_DOWNLOADS", "30 GiB"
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
    name: str
    description: str
    bytes: int


def measure() -> list[CachePart]:
    """Return the size of each part of the cache. A file with several names counts once."""
    counted: set[tuple[int, int]] = set()
    parts = [CachePart("build-cache", "Wheels, objects and test results", disk_usage(build_cache_dir(), counted))]
    for name, (description, folders) in _PARTS.items():
        parts.append(CachePart(name, description, sum(disk_usage(cache_dir() / folder, counted) for folder in folders)))
    return [*parts, CachePart("other", "Baselines of the API check, and the rest", disk_usage(cache_dir(), counted))]


def tidy() -> None:
    """Remove what killed runs have left. Once a day, and after a download, also apply the limits of age and size."""
    with suppress(OSError, InputError):  # The work is done, and `gpuwheel cache prune` would show the fault.
        _remove_leftovers(USUAL_DAYS)
        mark, toolkits = cache_dir() / "pruned", cache_dir() / "toolkits"
        if _modified(mark) < max(time.time() - _DAY, _modified(toolkits)):
            _apply_limits(USUAL_DAYS)
            mark.touch()


def prune(days: float) -> None:
    """Remove whatever has not been used for some days, except what is in use now."""
    _remove_leftovers(days)
    _apply_limits(days)
    for file in build_cache_dir().rglob("*"):
        if file.is_file() and file.name != "CACHEDIR.TAG" and _modified(file) <= time.time() - days * _DAY:
            file.unlink(missing_ok=True)


def _remove_leftovers(days: float) -> None:
    remove_old_builds(min(days, _FAILURE_DAYS) * _DAY)
    for kind in ("scratch", "jobs"):
        remove_abandoned(kind)


def _apply_limits(days: float) -> None:
    limit = _download_limit()
    prune_toolkits(days * _DAY, limit)
    # uv does not record when a package was last used.
    if days == 0 or disk_usage(cache_dir() / "uv", set()) > limit:
        with suppress(GpuwheelError):
            empty_own_cache()
    _remove_least_used(_entries_of(_LOGS), days, _LOG_BYTES)
    _remove_least_used(_entries_of([*_DOWNLOADS, "api-baselines"]), days, limit)


def _entries_of(folders: Iterable[str]) -> list[Path]:
    entries = (entry for folder in folders for entry in (cache_dir() / folder).glob("*"))
    return [entry for entry in entries if entry.suffix not in (".lock", ".TAG")]


def _remove_least_used(entries: list[Path], days: float, most_bytes: int) -> None:
    for position, entry in enumerate(sorted(entries, key=_modified, reverse=True)):
        most_bytes -= disk_usage(entry, set())
        if (most_bytes < 0 < position) or _modified(entry) <= time.time() - days * _DAY:
            with exclusive_if_free(entry) as is_free:
                if is_free and entry.is_dir():
                    remove_tree(entry)
                elif is_free:
                    entry.unlink(missing_ok=True)


def _download_limit() -> int:
    try:
        return parse_size(os.environ.get(_LIMIT_VARIABLE) or _USUAL_LIMIT)
    except InputError as error:
        raise InputError(error.message, where=_LIMIT_VARIABLE, remedy=error.remedy) from None


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0
