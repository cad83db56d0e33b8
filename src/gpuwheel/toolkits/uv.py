"""Runs the uv that is installed with gpuwheel."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.locations import cache_dir
from gpuwheel.toolkits.pip_settings import indexes_from_pip

# These variables are about the user's own project and environments, so uv does not get them. gpuwheel's environments
# are in other folders, and hold only what was asked for.
_NOT_FOR_OUR_UV = ("UV_PROJECT", "UV_WORKING_DIR", "UV_VENV_SEED", "UV_REQUIRE_HASHES")


def uv_program() -> str:
    """Return the path of the uv that is installed with gpuwheel."""
    from uv import find_uv_bin

    return find_uv_bin()


def uv_environment() -> dict[str, str]:
    """Return the variables for running uv in a folder other than the user's."""
    env = {name: value for name, value in process.clean_environment().items() if name not in _NOT_FOR_OUR_UV}
    if env.get("UV_CONFIG_FILE"):
        env["UV_CONFIG_FILE"] = str(Path(env["UV_CONFIG_FILE"]).absolute())
    return env | {"UV_CACHE_DIR": str(uv_cache_dir())} | indexes_from_pip(env)


def uv_cache_dir() -> Path:
    """Return where uv keeps packages. Commands and the jobs of a run share one folder, so each is downloaded once."""
    return Path(os.environ.get("UV_CACHE_DIR") or cache_dir() / "uv").absolute()


def empty_own_cache() -> None:
    """Remove the packages that uv keeps in gpuwheel's cache, unless another uv is at work there."""
    env = uv_environment() | {"UV_CACHE_DIR": str(cache_dir() / "uv"), "UV_LOCK_TIMEOUT": "1"}
    process.capture([uv_program(), "cache", "clean"], env=env)


def ask_uv(arguments: Sequence[str], folder: Path | None = None) -> str:
    """Run uv in a folder, and return its output."""
    return process.capture([uv_program(), *arguments], env=uv_environment(), cwd=folder)
