"""Installs environments into gpuwheel's cache, and finds them there. Every project on the machine shares them."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.digests import short_digest, tree_state
from gpuwheel.core.errors import InputError, UnavailableError
from gpuwheel.core.files import make_empty
from gpuwheel.core.locations import cache_dir, cache_folder
from gpuwheel.core.locks import exclusive, mark_in_use
from gpuwheel.core.platforms import why_not_here
from gpuwheel.core.resources import require_space
from gpuwheel.gpus.libraries import CudaLibrary
from gpuwheel.toolkits import layout, toolchain
from gpuwheel.toolkits.lockfile import Lock, LockedEnvironment, read_lock, write_lock
from gpuwheel.toolkits.prefix import OWN_FOLDER, RECEIPT
from gpuwheel.toolkits.recipes import Recipe

# A package takes about four times its download once it is unpacked.
_ROOM_PER_BYTE = 5


@dataclass(frozen=True)
class InstalledEnvironment:
    """An environment in the cache: its folder, and the exact packages in it."""

    prefix: Path
    environment: LockedEnvironment


def library_version(environment: LockedEnvironment, library: CudaLibrary, cuda_major: int) -> str | None:
    """Return the version of one of NVIDIA's libraries, under whichever name its provider has for it."""
    names = (
        library.entry.conda,
        library.project(cuda_major),
        library.entry.conda.removesuffix("-dev").replace("-", "_"),
    )
    versions = {package.name: package.version for package in environment.packages}
    for archive in environment.archives:
        versions[archive.name] = archive.version

    for name in names:
        if name in versions:
            return versions[name]
    return None


def obtain(recipe: Recipe, locked: LockedEnvironment | None = None) -> InstalledEnvironment:
    """Return the environment for a recipe, and install it first if the cache does not have it.

    It has the packages of `locked` if that is given. Otherwise the recipe is solved.
    """
    if reason := why_not_here(recipe.platform):
        raise UnavailableError(reason, remedy="Use a machine of that platform.")
    environment = locked or solve_once(recipe)
    prefix = cache_folder("toolkits") / f"{recipe.name}-{identity(recipe, environment)}"
    if not _read_receipt(prefix):
        with exclusive(prefix, f"installing {recipe.name}"):
            if not _read_receipt(prefix):  # Another process may have installed it while this one waited.
                _install(recipe, environment, prefix)
    mark_in_use(prefix / RECEIPT)
    return InstalledEnvironment(prefix, environment)


def find_installed(recipe: Recipe) -> InstalledEnvironment | None:
    """Return an installed environment that was solved for a recipe, whichever versions it has."""
    for installed in installed_environments():
        if installed.environment.answers(recipe):
            mark_in_use(installed.prefix / RECEIPT)
            return installed
    return None


def identity(recipe: Recipe, environment: LockedEnvironment) -> str:
    """Return a digest that changes whenever anything in an environment does.

    No lock can pin a toolkit that the user has installed, so the state of its folder goes into the digest.
    """
    parts = [layout.VERSION, str(recipe.static_libstdcxx)]
    for package in environment.packages:
        parts.append(package.sha256)
    for archive in environment.archives:
        parts.append(archive.sha256)
    if environment.image:
        parts.append(environment.image)

    if environment.provider == "installed":
        from gpuwheel.toolkits.providers.local import installed_folder

        folder = installed_folder(recipe)
        parts += [str(folder), tree_state(folder)]
    return short_digest(*parts)


def installed_environments() -> list[InstalledEnvironment]:
    """Return every environment in the cache whose installation is complete."""
    installed = []
    for prefix in sorted(cache_dir().glob("toolkits/*/")):
        if environment := _read_receipt(prefix):
            installed.append(InstalledEnvironment(prefix, environment))
    return installed


def solve_once(recipe: Recipe) -> LockedEnvironment:
    """Solve a recipe, or return the solution that this machine has found for it before.

    Keeping the first solution makes builds without a lock stay alike, and need no network.
    """
    cached_solution = cache_folder("solved") / f"{recipe.name}-{short_digest(recipe.platform.name, *recipe.specs)}.toml"
    if environment := _read_cached(cached_solution):
        return environment
    from gpuwheel.toolkits import providers

    environment = providers.solve(recipe)
    if environment.provider != "image":  # An image's tag may move, so it is looked up each time.
        write_lock(cached_solution, Lock((environment,)))
    return environment


def _read_cached(path: Path) -> LockedEnvironment | None:
    """Return the environment in a lock file of the cache, or None if the file is missing or damaged."""
    try:
        lock = read_lock(path)
    except InputError:
        return None  # A doubtful cache entry is a miss.
    if lock is None or not lock.environments:
        return None
    return lock.environments[0]


def _read_receipt(prefix: Path) -> LockedEnvironment | None:
    return _read_cached(prefix / RECEIPT)


def _install(recipe: Recipe, environment: LockedEnvironment, prefix: Path) -> None:
    """Install an environment into `prefix`, try its compiler, and write the receipt last. A failure leaves nothing."""
    from gpuwheel.toolkits import providers

    require_space(prefix, environment.size * _ROOM_PER_BYTE, f"installing {recipe.name}")
    # A conda prefix holds its own path, so it cannot be built elsewhere and moved.
    make_empty(prefix)
    try:
        providers.install(recipe, environment, prefix, prefix / OWN_FOLDER)
        if recipe.kind == "toolchain":
            layout.adapt(recipe, prefix)
            toolchain.prove(recipe, prefix)
    except BaseException:
        shutil.rmtree(prefix, ignore_errors=True)
        raise
    write_lock(prefix / RECEIPT, Lock((environment,)))
