"""What this machine has."""

import os
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.locations import cache_dir, cache_path_advice
from gpuwheel.core.platforms import Python, this_platform
from gpuwheel.core.resources import usable_cores, usable_memory
from gpuwheel.gpus.cuda import releases
from gpuwheel.gpus.detect import Hardware, detect_hardware
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.toolkits.store import installed_environments
from gpuwheel.toolkits.vendors import VENDORS

# One toolchain with its downloads.
_ROOM_FOR_A_TOOLCHAIN = 2 * 2**30


@dataclass(frozen=True)
class MachineReport:
    platform: str
    python: str
    libc: str
    cores: int
    memory: int
    cache_dir: Path
    free_disk: int
    hardware: Hardware
    newest_cuda_major: int | None
    """The newest that the driver runs."""
    toolkits: list[str]
    advice: list[str]


def examine() -> MachineReport:
    cache = cache_dir()
    existing = next(folder for folder in (cache, *cache.parents) if folder.exists())
    free_disk = shutil.disk_usage(existing).free
    hardware = detect_hardware()
    driver = hardware.driver or 0

    advice = list(filter(None, [cache_path_advice()]))
    if not this_host().runs_workflows:
        advice.append("gpuwheel is untested on this system, and runs no workflows on it.")
    if not hardware.devices:
        advice.append(f"GPU tests will be reported as not run: {hardware.absence}.")
    if not os.access(existing, os.W_OK):
        advice.append(f"{existing} is not writable. Set GPUWHEEL_CACHE_DIR.")
    if free_disk < _ROOM_FOR_A_TOOLCHAIN:
        advice.append("There is no room for another toolchain. Free some, or set GPUWHEEL_CACHE_DIR.")
    if not shutil.which("git"):
        advice.append("Without git, builds also see the files that .gitignore lists.")
    for vendor in VENDORS.values():
        if vendor.ambient_compiler and (compiler := shutil.which(vendor.ambient_compiler)):
            advice.append(f"Builds do not use {compiler}, which is on PATH.")
    return MachineReport(
        platform=this_platform().name,
        python=str(Python.running()),
        libc=" ".join(platform.libc_ver()).strip(),
        cores=usable_cores(),
        memory=usable_memory(),
        cache_dir=cache,
        free_disk=free_disk,
        hardware=hardware,
        newest_cuda_major=max((each.major for each in releases() if each.oldest_driver <= driver), default=None),
        toolkits=sorted({installed.environment.name for installed in installed_environments()}),
        advice=advice,
    )
