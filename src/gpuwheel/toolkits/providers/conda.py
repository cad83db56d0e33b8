"""Solves recipes against conda-forge and installs exact packages, through py-rattler."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import rattler
from rattler import exceptions

from gpuwheel.core import progress
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.locations import cache_dir, cache_folder
from gpuwheel.core.locks import exclusive
from gpuwheel.core.platforms import PLATFORMS
from gpuwheel.toolkits.hosts import host_of
from gpuwheel.toolkits.lockfile import CondaPackage, LockedEnvironment
from gpuwheel.toolkits.recipes import Recipe
from gpuwheel.toolkits.vendors import VENDORS

_NETWORK_REMEDY = "Check the network, or name a mirror of conda-forge in GPUWHEEL_CONDA_CHANNEL."


def solve(recipe: Recipe, specs: Sequence[str]) -> tuple[CondaPackage, ...]:
    """Return the exact packages that satisfy some specifications on the recipe's platform."""
    with _translating_errors():
        try:
            records = asyncio.run(_solve(recipe, specs))
            return tuple(sorted(map(_to_locked_package, records)))
        except exceptions.SolverError as error:
            raise GpuwheelError(
                f"conda-forge cannot supply {recipe.name} for {recipe.platform}: {' '.join(specs)}",
                detail="\n".join(str(error).splitlines()[:15]),
                remedy="Change the version or package that the solver names.",
            ) from error


def versions(recipe: Recipe) -> list[str]:
    """Return the versions, as major.minor, in which conda-forge has the compiler of the recipe's toolkit."""
    assert recipe.toolkit is not None
    package = VENDORS[recipe.toolkit.sdk].versioned_package(recipe.toolkit.version, recipe.platform)
    with _translating_errors():
        found = asyncio.run(_gateway().query([_channel()], _subdirs(recipe), [package], recursive=False))

    available = []
    for records in found:
        for record in records:
            numbers = str(record.version).split(".")
            available.append(".".join(numbers[:2]))
    return available


@contextmanager
def _translating_errors() -> Iterator[None]:
    """Turn rattler's errors about specifications and the network into gpuwheel's, with a remedy."""
    try:
        yield
    except exceptions.InvalidMatchSpecError as error:
        raise InputError(
            f"not a conda package specification: {error}",
            remedy='Write the items of toolchain.packages like "fftw" or "fftw=3.3".',
        ) from error
    except (exceptions.GatewayError, exceptions.FetchRepoDataError) as error:
        raise GpuwheelError("cannot reach conda-forge", detail=str(error), remedy=_NETWORK_REMEDY) from error


def install(environment: LockedEnvironment, prefix: Path) -> None:
    """Download the packages that are not cached yet, check each sha256, and link them all into `prefix`."""
    sizes = {package.name: package.size for package in environment.packages}
    package_cache = cache_folder("conda") / "packages"
    with (
        exclusive(package_cache, "installing or pruning packages"),
        progress.task(f"Installing {environment.name}", sum(sizes.values())) as advance,
    ):
        installation = rattler.install(
            [_to_rattler_record(package) for package in environment.packages],
            prefix,
            cache_dir=package_cache,
            config=_client_settings(),
            execute_link_scripts=False,  # Whatever the user's settings say: the lock decides what is in a prefix.
            reporter=_ByteCounter(sizes, advance),  # type: ignore[abstract]  # The other hooks do nothing.
            show_progress=False,
            platform=rattler.Subdir(PLATFORMS[environment.platform].conda_subdir),
        )
        try:
            asyncio.run(installation)
        except (exceptions.InstallerError, exceptions.IoError, exceptions.LinkError) as error:
            raise GpuwheelError(
                f"cannot install {environment.name}",
                detail=str(error),
                remedy=f"{_NETWORK_REMEDY} Check the free space in {cache_dir()}. "
                "If a locked package is gone or has another sha256, run `gpuwheel lock --upgrade`.",
            ) from error


class _ByteCounter(rattler.InstallerReporter):
    """Reports an installation's progress as the total of bytes downloaded. A cached package counts at once."""

    def __init__(self, sizes: dict[str, int], advance: progress.Advance) -> None:
        self._names = list(sizes)
        self._sizes = list(sizes.values())
        self._done = [0] * len(sizes)
        self._advance = advance

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return self._names.index(package_name)

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._done[download_idx] = progress
        self._advance(sum(self._done))

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        self.on_download_progress(cache_entry, self._sizes[cache_entry], None)


def _channel() -> rattler.Channel:
    """Return conda-forge, or the mirror of it that GPUWHEEL_CONDA_CHANNEL names."""
    try:
        return rattler.Channel(os.environ.get("GPUWHEEL_CONDA_CHANNEL") or "conda-forge")
    except exceptions.InvalidChannelError as error:
        raise InputError(
            str(error), where="GPUWHEEL_CONDA_CHANNEL", remedy="Give the URL of a mirror of conda-forge."
        ) from error


def _client_settings() -> rattler.Config:
    """Read the mirrors, proxies and credentials that all rattler tools share, and those for gpuwheel alone."""
    try:
        return rattler.Config.load_from_default_locations("gpuwheel")
    except exceptions.ConfigError as error:
        files = [str(file) for file, _ in rattler.Config.config_search_paths("gpuwheel") if file.exists()]
        raise InputError(
            "cannot be read",
            where=" or ".join(files),
            detail=str(error).partition("Caused by")[0].strip(),
            remedy="Correct it, or remove it.",
        ) from error


def _gateway() -> rattler.Gateway:
    return rattler.Gateway.from_config(_client_settings(), cache_dir=cache_folder("conda") / "index")


def _subdirs(recipe: Recipe) -> list[rattler.Subdir]:
    return [rattler.Subdir(recipe.platform.conda_subdir), rattler.Subdir("noarch")]


async def _solve(recipe: Recipe, specs: Sequence[str]) -> list[rattler.RepoDataRecord]:
    """Run rattler's solver with the host system's fixed virtual packages."""
    virtual_packages = []
    for name, version in host_of(recipe.platform).virtual_packages.items():
        virtual_packages.append(
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        )

    return await rattler.solve(
        [_channel()],
        specs,
        gateway=_gateway(),
        platforms=_subdirs(recipe),
        virtual_packages=virtual_packages,
    )


def _to_locked_package(record: rattler.RepoDataRecord) -> CondaPackage:
    """Convert a record from rattler's solver into an entry of the lock file."""
    if record.sha256 is None:
        raise GpuwheelError(f"the channel gives no sha256 for {record.file_name}", remedy=_NETWORK_REMEDY)
    return CondaPackage(
        name=record.name.normalized,
        version=str(record.version),
        build=str(record.build),
        subdir=record.subdir,
        size=record.size or 0,
        sha256=record.sha256.hex(),
        archive="conda" if record.file_name.endswith(".conda") else "tar.bz2",
    )


def _to_rattler_record(package: CondaPackage) -> rattler.RepoDataRecord:
    """Convert an entry of the lock file into a record for rattler's installer, with a URL on the current channel."""
    base = _channel().base_url
    record = rattler.PackageRecord(
        package.name,
        package.version,
        rattler.BuildString(package.build),
        0,
        package.subdir,
        sha256=bytes.fromhex(package.sha256),
        size=package.size,
    )
    return rattler.RepoDataRecord(record, package.file_name, f"{base}{package.subdir}/{package.file_name}", base)
