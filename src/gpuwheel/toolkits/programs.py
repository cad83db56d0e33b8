"""Single programs: uv, a container engine, and those from conda-forge, such as bubblewrap."""

import os
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.locations import cache_dir

RECEIPT = "gpuwheel-receipt.toml"
"""Written last. A prefix without it was interrupted, and is made again."""

# These are about the user's own project and environments. Ours have other folders, and hold only what was asked for.
_NOT_FOR_OUR_UV = ("UV_PROJECT", "UV_WORKING_DIR", "UV_VENV_SEED", "UV_REQUIRE_HASHES")
_UV_PATHS = ("UV_CACHE_DIR", "UV_CONFIG_FILE")


def conda_program(package: str, program: str, version: str = "") -> Path:
    """Any whole installation will do, and finding one takes neither the solver nor the catalogue."""
    for receipt in cache_dir().glob(f"toolkits/{package}{version}-*/{RECEIPT}"):
        if (found := receipt.with_name("bin") / program).exists():
            return found
    from gpuwheel.core.platforms import this_platform
    from gpuwheel.toolkits.recipes import tool_recipe
    from gpuwheel.toolkits.store import obtain

    return obtain(tool_recipe(this_platform(), package, version)).prefix / "bin" / program


def uv_program() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def uv_environment() -> dict[str, str]:
    """Return the variables for running uv in a folder other than the user's."""
    env = {name: value for name, value in process.clean_environment().items() if name not in _NOT_FOR_OUR_UV}
    return env | {name: str(Path(env[name]).absolute()) for name in _UV_PATHS if env.get(name)}


def ask_uv(arguments: Sequence[str], folder: Path | None = None) -> str:
    return process.capture([uv_program(), *arguments], env=uv_environment(), cwd=folder)


@cache
def container_engine() -> str | None:
    """Return the one that works here."""
    for program in filter(None, map(shutil.which, ("podman", "docker"))):
        try:
            process.capture([program, "info"], env=os.environ)
        except process.CommandError:
            continue
        return program
    return None
