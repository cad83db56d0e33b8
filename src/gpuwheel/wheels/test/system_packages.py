"""Gives a test the programs and libraries of conda-forge packages, as a user's system would have them."""

import os
from collections.abc import Mapping, Sequence

from gpuwheel.core.digests import short_digest
from gpuwheel.core.errors import UnavailableError
from gpuwheel.core.platforms import this_platform
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.toolkits.recipes import Recipe
from gpuwheel.toolkits.store import find_installed, obtain


def with_system_packages(env: Mapping[str, str], packages: Sequence[str], *, offline: bool) -> dict[str, str]:
    """Return variables in which the packages' programs and libraries come before the system's own."""
    if not packages:
        return dict(env)

    recipe = Recipe("tool", f"for-tests-{short_digest(*packages)}", this_platform(), tuple(packages))
    installed = find_installed(recipe)
    if installed is None and offline:
        raise UnavailableError(
            f"needs {', '.join(packages)} from conda-forge", remedy="Run the test once without --offline."
        )

    host = this_host()
    folder = host.software_folder((installed or obtain(recipe)).prefix)
    paths = {"PATH": folder / "bin"}
    if host.library_path_variable:
        paths[host.library_path_variable] = folder / "lib"

    changed = dict(env)
    for name, path in paths.items():
        changed[name] = str(path)
        if env.get(name):
            changed[name] += os.pathsep + env[name]
    return changed
