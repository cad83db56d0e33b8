"""Lends a load check the stubs of NVIDIA's driver, which define its functions and do nothing."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuwheel.core.files import make_empty
from gpuwheel.core.platforms import this_platform
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.toolkits.recipes import Recipe
from gpuwheel.toolkits.store import find_installed, obtain

# The conda-forge package with the stub of each of the driver's libraries. The newest has every older function too.
_PACKAGES = {"libcuda.so.1": "cuda-driver-dev_{subdir}", "libnvidia-ml.so.1": "cuda-nvml-dev"}


def with_driver_stubs(
    env: Mapping[str, str], lacking: Sequence[str], folder: Path, *, offline: bool
) -> dict[str, str] | None:
    """Return variables with which the driver's libraries are found as stubs. None if no stub would help."""
    platform, variable = this_platform(), this_host().library_path_variable
    if not variable or _PACKAGES.keys().isdisjoint(lacking):
        return None
    packages = tuple(package.format(subdir=platform.conda_subdir) for package in _PACKAGES.values())
    recipe = Recipe("tool", "driver-stubs", platform, packages)
    installed = find_installed(recipe)
    if installed is None and offline:
        return None
    prefix = (installed or obtain(recipe)).prefix
    make_empty(folder)
    for name in _PACKAGES:
        (folder / name).symlink_to(next(prefix.glob(f"targets/*/lib/stubs/{name.removesuffix('.1')}")))
    return {**env, variable: os.pathsep.join(filter(None, [env.get(variable), str(folder)]))}
