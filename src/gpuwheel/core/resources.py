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
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    quotas = [text.split() for text in _cgroup_values(root, "cpu", "cpu.max")]
    old = (_cgroup_values(root, "cpu", name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    quotas += [list(pair) for pair in zip(*old, strict=False)]
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def usable_memory(root: Path = _ROOT) -> int:
    """In a container, the machine's own figure is far too large."""
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    limits = [*_cgroup_values(root, "memory", "memory.max"), *_cgroup_values(root, "memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, filter(str.isdigit, limits))])


def require_space(folder: Path, size: int, purpose: str) -> None:
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    if (free := shutil.disk_usage(existing).free) < size:
        raise GpuwheelError(
            f"{purpose} needs about {size / GIB:.1f} GiB, and only {free / GIB:.1f} are free",
            where=str(folder),
            remedy="Free some space, or set GPUWHEEL_CACHE_DIR to a folder on another disk.",
        )


def _cgroup_values(root: Path, controller: str, name: str) -> Iterator[str]:
    """Yield a setting of this process's control group and of those above it, in version 1 or 2."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = root / "sys/fs/cgroup" / controllers
            for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
                if (top / folder / name).is_file():
                    yield (top / folder / name).read_text().strip()
