"""The cores, memory and disk that this process may use."""

import math
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError

GIB = 2**30
_ROOT = Path("/")


def usable_cores(root: Path = _ROOT) -> int:
    """Return the number of cores that this process may use, given its CPU affinity and any cgroup quota."""
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    quotas = [text.split() for text in _cgroup_values(root, "cpu", "cpu.max")]
    # Version 1 of cgroups keeps the quota and its period in two files.
    old_quotas = _cgroup_values(root, "cpu", "cpu.cfs_quota_us")
    old_periods = _cgroup_values(root, "cpu", "cpu.cfs_period_us")
    for quota, period in zip(old_quotas, old_periods, strict=False):
        quotas.append([quota, period])

    for quota, period in quotas:
        if quota.isdigit():  # No limit is written as "max" or -1.
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def usable_memory(root: Path = _ROOT) -> int:
    """Return the bytes of memory that this process may use. In a container, its cgroup limit counts."""
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for name in ("memory.max", "memory.limit_in_bytes"):
        for limit in _cgroup_values(root, "memory", name):
            if limit.isdigit():
                memory = min(memory, int(limit))
    return memory


def require_space(folder: Path, size: int, purpose: str) -> None:
    """Raise an error that names the purpose if a folder's disk has less than `size` bytes free."""
    existing = folder
    while not existing.exists():
        existing = existing.parent
    free = shutil.disk_usage(existing).free
    if free < size:
        raise GpuwheelError(
            f"{purpose} needs about {size / GIB:.1f} GiB, and only {free / GIB:.1f} are free",
            where=str(folder),
            remedy="Free some space, or set GPUWHEEL_CACHE_DIR to a folder on another disk.",
        )


def _cgroup_values(root: Path, controller: str, name: str) -> Iterator[str]:
    """Yield a setting of this process's control group and of those above it, in version 1 or 2."""
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, group_name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(group_name.lstrip("/"))
        for folder in (group, *group.parents):
            setting = root / "sys/fs/cgroup" / controllers / folder / name
            if setting.is_file():
                yield setting.read_text().strip()
