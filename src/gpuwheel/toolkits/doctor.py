"""Examines this machine for `gpuwheel doctor`: its resources, its GPUs, and what may get in a build's way."""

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

# The disk space, in bytes, that one toolchain takes together with its downloads.
_ROOM_FOR_A_TOOLCHAIN = 2 * 2**30


@dataclass(frozen=True)
class MachineReport:
    """What `gpuwheel doctor` has found out about this machine."""

    platform: str
    python: str
    libc: str
    cores: int
    memory: int
    cache_dir: Path
    free_disk: int
    hardware: Hardware
    newest_cuda_major: int | None
    """The newest major version of CUDA that the driver runs."""
    toolkits: list[str]
    advice: list[str]


def examine() -> MachineReport:
    """Return a report on this machine, with advice on whatever would hinder a build or a test."""
    cache = cache_dir()
    existing_folder = _nearest_existing_folder(cache)
    free_disk = shutil.disk_usage(existing_folder).free
    hardware = detect_hardware()
    advice = _collect_advice(hardware, existing_folder, free_disk)

    driver = hardware.driver or 0
    supported_majors = [release.major for release in releases() if release.oldest_driver <= driver]
    return MachineReport(
        platform=this_platform().name,
        python=str(Python.running()),
        libc=" ".join(platform.libc_ver()).strip(),
        cores=usable_cores(),
        memory=usable_memory(),
        cache_dir=cache,
        free_disk=free_disk,
        hardware=hardware,
        newest_cuda_major=max(supported_majors, default=None),
        toolkits=sorted({installed.environment.name for installed in installed_environments()}),
        advice=advice,
    )


def _nearest_existing_folder(folder: Path) -> Path:
    """Return a folder if it exists, or else its nearest ancestor that does."""
    while not folder.exists() and folder != folder.parent:
        folder = folder.parent
    return folder


def _collect_advice(hardware: Hardware, cache: Path, free_disk: int) -> list[str]:
    """Return a sentence for each thing on this machine that the user should fix or know about."""
    advice = []
    if path_advice := cache_path_advice():
        advice.append(path_advice)
    if not this_host().runs_workflows:
        advice.append("gpuwheel is untested on this system, and runs no workflows on it.")
    if not hardware.devices:
        advice.append(f"GPU tests will be reported as not run: {hardware.absence}.")
    if not os.access(cache, os.W_OK):
        advice.append(f"{cache} is not writable. Set GPUWHEEL_CACHE_DIR.")
    if free_disk < _ROOM_FOR_A_TOOLCHAIN:
        advice.append("There is no room for another toolchain. Free some, or set GPUWHEEL_CACHE_DIR.")
    if not shutil.which("git"):
        advice.append("Without git, builds also see the files that .gitignore lists.")
    for vendor in VENDORS.values():
        if vendor.ambient_compiler and (compiler := shutil.which(vendor.ambient_compiler)):
            advice.append(f"Builds do not use {compiler}, which is on PATH.")
    return advice
