"""Gives a load check stubs of NVIDIA's driver libraries, which define their functions and do nothing."""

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
    env: Mapping[str, str], missing: Sequence[str], folder: Path, *, offline: bool
) -> dict[str, str] | None:
    """Return `env` with stubs of the driver's libraries on the library path, linked from `folder`.

    Returns None if none of the `missing` libraries has a stub, or if the stubs would have to be fetched offline.
    """
    platform, variable = this_platform(), this_host().library_path_variable
    if not variable or _PACKAGES.keys().isdisjoint(missing):
        return None

    packages = tuple(package.format(subdir=platform.conda_subdir) for package in _PACKAGES.values())
    recipe = Recipe("tool", "driver-stubs", platform, packages)
    installed = find_installed(recipe)
    if installed is None and offline:
        return None
    prefix = (installed or obtain(recipe)).prefix

    make_empty(folder)
    for name in _PACKAGES:
        stub = next(prefix.glob(f"targets/*/lib/stubs/{name.removesuffix('.1')}"))
        (folder / name).symlink_to(stub)

    library_path = str(folder)
    if env.get(variable):
        library_path = env[variable] + os.pathsep + library_path
    return {**env, variable: library_path}
