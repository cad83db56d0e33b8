"""Activates a toolchain so that it is the only one that a build can find, and checks that it works."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.core import process, progress
from gpuwheel.core.errors import GpuwheelError, UnavailableError
from gpuwheel.toolkits import layout
from gpuwheel.toolkits.hosts import HOSTS, host_of
from gpuwheel.toolkits.prefix import CMAKE_FILE, Prefix
from gpuwheel.toolkits.recipes import Recipe
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.toolkits.vendors import VENDORS

_TRIAL_SOURCE = """
#include <string>
std::string describe(int number) { return std::to_string(number); }
"""


def environment(recipe: Recipe, path: Path, base: Mapping[str, str]) -> dict[str, str]:
    """Return `base` with the toolchain that is installed at `path` activated."""
    compiler = host_of(recipe.platform).compiler_variables(layout.describe(recipe, path))
    return _with_tools(recipe, path, {**base, **compiler})


def _with_tools(recipe: Recipe, path: Path, base: Mapping[str, str]) -> dict[str, str]:
    """Return `base` with all of a toolchain activated but the C++ compiler."""
    prefix = layout.describe(recipe, path)
    software = host_of(recipe.platform).software_folder(path)
    env = dict(base)
    env["PATH"] = _search_path([prefix.wrappers, software / "bin", prefix.toolkit_root / "bin"], env.get("PATH", ""))

    cmake_prefixes = list(dict.fromkeys([prefix.toolkit_root, software]))
    if prefix.is_cross:  # CMake would prefer its libraries, which are for this machine, to those of the compiler.
        cmake_prefixes.remove(software)
    env["CMAKE_PREFIX_PATH"] = os.pathsep.join(map(str, cmake_prefixes))
    if (path / CMAKE_FILE).exists():
        env["CMAKE_TOOLCHAIN_FILE"] = str(path / CMAKE_FILE)

    if recipe.vendor:
        env |= dict.fromkeys(recipe.vendor.root_variables, str(prefix.toolkit_root))
        env |= recipe.vendor.toolchain_variables(prefix, env)
    return env


def _search_path(toolchain_folders: list[Path], inherited_path: str) -> str:
    """Return a PATH that starts with the toolchain's folders, and has none of any other toolkit."""
    folders = [str(folder) for folder in dict.fromkeys(toolchain_folders) if folder.is_dir()]
    for folder in inherited_path.split(os.pathsep):
        if not _belongs_to_another_toolkit(folder):
            folders.append(folder)
    return os.pathsep.join(folders)


def runtime_environment(recipe: Recipe, path: Path, base: Mapping[str, str]) -> dict[str, str]:
    """Return the variables of `environment`, and those with which compiled code runs against the same libraries."""
    try:
        env = environment(recipe, path, base)
    except UnavailableError:  # A machine that only runs tests need not have the system's compiler.
        env = _with_tools(recipe, path, base)
    if recipe.vendor is None:
        return env
    prefix = layout.describe(recipe, path)
    if variable := host_of(recipe.platform).library_path_variable:
        folders = [str(prefix.toolkit_root / recipe.vendor.library_folder)]
        if inherited := env.get(variable):
            folders.append(inherited)
        env[variable] = os.pathsep.join(folders)
    return env | recipe.vendor.runtime_variables(prefix)


def prove(recipe: Recipe, path: Path) -> None:
    """Check that a toolchain has the expected version and can link a trivial library.

    Otherwise a broken or mislabelled toolchain would show only after a long build.
    """
    try:
        env = environment(recipe, path, process.clean_environment())
    except UnavailableError:
        return  # Its libraries can still serve tests. A build will say that the system's compiler is missing.
    prefix = layout.describe(recipe, path)
    if recipe.toolkit:
        _check_version(recipe.toolkit, prefix, env)
    if recipe.vendor:
        source = recipe.vendor.trial_source + _TRIAL_SOURCE
        command = recipe.vendor.trial_command(prefix, env)
    else:
        source = _TRIAL_SOURCE
        command = [env["CXX"], *host_of(recipe.platform).shared_library_flags]

    with progress.task(f"Trying {recipe.name}"), tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "trial.cpp").write_text(source)
        try:
            process.run([*command, "trial.cpp"], env=env, cwd=Path(scratch))
        except process.CommandError as error:
            raise GpuwheelError(
                f"the {recipe.name} toolchain cannot link a trivial library",
                detail=error.detail,
                remedy="Try another toolchain.gcc or manylinux, or a GPUWHEEL_CACHE_DIR with a plain name.",
            ) from error


def _check_version(toolkit: Toolkit, prefix: Prefix, env: Mapping[str, str]) -> None:
    """Raise an error if the installed toolkit reports another version than the one that was asked for."""
    found = VENDORS[toolkit.sdk].installed_version(prefix, env) or "unknown"
    if found != toolkit.version:
        raise GpuwheelError(
            f"{prefix.toolkit_source} holds version {found}, not {toolkit.title}",
            remedy=f"Correct `{toolkit.sdk}`, toolchain.path or toolchain.image, or run `gpuwheel lock --upgrade`.",
        )


def _belongs_to_another_toolkit(folder: str) -> bool:
    """Say whether a folder of PATH is the bin folder of a GPU toolkit.

    A folder with `sh` in it does not count, since /usr/bin has to stay even with a distribution's nvcc in it.
    """

    def contains(name: str) -> bool:
        return os.path.exists(f"{folder}/{name}")  # noqa: PTH110  # pathlib raises for a folder that cannot be read.

    compilers = set()
    for vendor in VENDORS.values():
        if vendor.ambient_compiler:
            for host in HOSTS.values():  # Under WSL, PATH has another system's folders too.
                compilers.add(host.program_name(vendor.ambient_compiler))
    return any(map(contains, compilers)) and not contains("sh")
