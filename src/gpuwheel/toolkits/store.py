"""The environments on this machine. Every project shares them."""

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
    prefix: Path
    environment: LockedEnvironment


def library_version(environment: LockedEnvironment, library: CudaLibrary, cuda_major: int) -> str | None:
    """Return the version of one of NVIDIA's libraries, under whichever name its provider has for it."""
    names = (
        library.entry.conda,
        library.project(cuda_major),
        library.entry.conda.removesuffix("-dev").replace("-", "_"),
    )
    versions = {each.name: each.version for each in environment.packages}
    versions |= {each.name: each.version for each in environment.archives}
    return next((versions[name] for name in names if name in versions), None)


def obtain(recipe: Recipe, locked: LockedEnvironment | None = None) -> InstalledEnvironment:
    """Return an environment with the locked packages, installing it if this machine lacks it."""
    if reason := why_not_here(recipe.platform):
        raise UnavailableError(reason, remedy="Use a machine of that platform.")
    environment = locked or solve_once(recipe)
    prefix = cache_folder("toolkits") / f"{recipe.name}-{identity(recipe, environment)}"
    if not _receipt(prefix):
        with exclusive(prefix, f"installing {recipe.name}"):
            if not _receipt(prefix):
                _install(recipe, environment, prefix)
    mark_in_use(prefix / RECEIPT)
    return InstalledEnvironment(prefix, environment)


def find_installed(recipe: Recipe) -> InstalledEnvironment | None:
    """Return an environment of this machine that answers a recipe, whichever versions it has."""
    for installed in installed_environments():
        if installed.environment.answers(recipe):
            mark_in_use(installed.prefix / RECEIPT)
            return installed
    return None


def identity(recipe: Recipe, environment: LockedEnvironment) -> str:
    """Return a name that changes with anything in an environment. No lock can pin an installed toolkit."""
    parts = [layout.VERSION, str(recipe.static_libstdcxx), *(each.sha256 for each in environment.packages)]
    parts += [*(each.sha256 for each in environment.archives), *filter(None, [environment.image])]
    if environment.provider == "installed":
        from gpuwheel.toolkits.providers.local import installed_folder

        folder = installed_folder(recipe)
        parts += [str(folder), tree_state(folder)]
    return short_digest(*parts)


def installed_environments() -> list[InstalledEnvironment]:
    receipts = ((prefix, _receipt(prefix)) for prefix in sorted(cache_dir().glob("toolkits/*/")))
    return [InstalledEnvironment(prefix, environment) for prefix, environment in receipts if environment]


def solve_once(recipe: Recipe) -> LockedEnvironment:
    """Without a lock, keep this machine's first answer: builds stay alike, and need no network."""
    memo = cache_folder("solved") / f"{recipe.name}-{short_digest(recipe.platform.name, *recipe.specs)}.toml"
    if environment := _read_cached(memo):
        return environment
    from gpuwheel.toolkits import providers

    environment = providers.solve(recipe)
    if environment.provider != "image":  # A tag may move.
        write_lock(memo, Lock((environment,)))
    return environment


def _read_cached(path: Path) -> LockedEnvironment | None:
    try:
        lock = read_lock(path)
    except InputError:
        return None  # A doubtful cache entry is a miss.
    return lock.environments[0] if lock and lock.environments else None


def _receipt(prefix: Path) -> LockedEnvironment | None:
    return _read_cached(prefix / RECEIPT)


def _install(recipe: Recipe, environment: LockedEnvironment, prefix: Path) -> None:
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
