"""Makes a build's environment variables: a few of the caller's, and the architectures for every build system."""

import os
import shutil
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.git import ask_git
from gpuwheel.toolkits.hosts import host_of, this_host
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.build.bundling import wheel_target
from gpuwheel.wheels.build.cache.inputs import EPOCH
from gpuwheel.wheels.config.project import BuildSystem
from gpuwheel.wheels.config.schema import BuildSettings
from gpuwheel.wheels.plan.cells import BuildCell

_PERSONAL = ("USER", "LOGNAME", "USERDOMAIN", "LANG", "LC_*", "TZ", "XDG_*", "PYTHONUSERBASE")


def declared_variables(settings: BuildSettings) -> dict[str, str]:
    """Return the caller's variables that a build gets: SOURCE_DATE_EPOCH and those in `build.pass-env`."""
    return process.variables_matching(["SOURCE_DATE_EPOCH", *settings.pass_env])


def passed_flags(settings: BuildSettings) -> dict[str, str]:
    """Return those of the caller's declared variables that may also carry the architectures."""
    return {name: value for name, value in declared_variables(settings).items() if _is_flag_list(name)}


def base_variables(settings: BuildSettings, scratch: Path) -> dict[str, str]:
    """Return the environment that every build starts from, and create its home and temporary folders.

    It is the same for every user, except for the declared variables and those that give access to the network.
    """
    env = dict(process.clean_environment())
    for name in process.variables_matching(_PERSONAL):
        env.pop(name, None)
    env |= {"LC_ALL": "C.UTF-8", "TZ": "UTC", "SOURCE_DATE_EPOCH": str(EPOCH), "PYTHONHASHSEED": "0"}

    for names, folder in ((["HOME"], scratch / "home"), (["TMPDIR", "TEMP", "TMP"], scratch / "tmp")):
        folder.mkdir(exist_ok=True)
        env |= dict.fromkeys(names, str(folder))

    if folders := this_host().system_path():
        if git := shutil.which("git"):
            folders = [*folders, str(Path(git).parent)]
        env["PATH"] = os.pathsep.join(dict.fromkeys(folders))
    return env | {"GIT_CEILING_DIRECTORIES": str(scratch)} | declared_variables(settings)


def version_variables(cell: BuildCell) -> dict[str, str]:
    """Return the variable that has setuptools-scm date a version by its commit, and not by SOURCE_DATE_EPOCH.

    SOURCE_DATE_EPOCH itself cannot follow the commit: compilers read it, so each commit would lose the cached objects.
    """
    if "SOURCE_DATE_EPOCH" in declared_variables(cell.settings.build) | cell.settings.build.env:
        return {}
    seconds = ask_git(cell.package.folder, "log", "-1", "--no-show-signature", "--format=%ct")
    if not seconds:
        return {}
    committed = datetime.fromtimestamp(int(seconds), UTC)
    return {"SETUPTOOLS_SCM_PRETEND_METADATA": f"{{time = {committed.isoformat()}}}"}


def cell_placeholders(cell: BuildCell) -> dict[str, str]:
    """Return the placeholders that describe a cell, such as `{cuda}`. Each is also a GPUWHEEL_* variable."""
    values = {"backend": "cpu", "version": "", "cuda": str(cell.cuda or ""), "architectures": "", "capabilities": ""}
    if cell.code:
        toolkit = cell.code.toolkit
        values |= {"backend": toolkit.sdk, "version": toolkit.version}
        values |= VENDORS[toolkit.sdk].target_placeholders(list(cell.code.reasons))
    return values


def architecture_variables(cell: BuildCell, system: BuildSystem) -> dict[str, str]:
    """Return the variables that tell a build system which GPU architectures to compile for."""
    if not (cell.code and cell.code.reasons):
        return {}
    return VENDORS[cell.code.toolkit.sdk].target_variables(list(cell.code.reasons), system)


def platform_variables(cell: BuildCell, *, is_cross: bool) -> dict[str, str]:
    """Return the variables that tell a build which platform it is for."""
    return host_of(cell.platform).platform_variables(wheel_target(cell), cell.python, is_cross=is_cross)


def merge_user_variables(env: Mapping[str, str], from_user: Mapping[str, str]) -> dict[str, str]:
    """Return `env` with the user's variables set.

    Flags and search paths are appended to ours, which carry the toolchain and the architectures. Any other value
    replaces ours.
    """
    joined = dict(env)
    for name, value in from_user.items():
        if env.get(name) and _is_flag_list(name):
            joined[name] = f"{env[name]} {value}"
        elif env.get(name) and _is_search_path(name):
            joined[name] = env[name] + os.pathsep + value
        else:
            joined[name] = value
    return joined


def _is_flag_list(name: str) -> bool:
    """Return whether a variable is a list of flags that may carry the architectures."""
    return name == "CMAKE_ARGS" or any(name in vendor.flag_variables for vendor in VENDORS.values())


def _is_search_path(name: str) -> bool:
    """Return whether a variable is a search path. CUDA_PATH and its like name a single folder."""
    return name.endswith("PATH") and not any(name in vendor.root_variables for vendor in VENDORS.values())
