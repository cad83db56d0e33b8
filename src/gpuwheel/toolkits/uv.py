"""Runs the uv that is installed with gpuwheel."""

from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.toolkits.pip_settings import indexes_from_pip

# These are about the user's own project and environments. Ours have other folders, and hold only what was asked for.
_NOT_FOR_OUR_UV = ("UV_PROJECT", "UV_WORKING_DIR", "UV_VENV_SEED", "UV_REQUIRE_HASHES")
_UV_PATHS = ("UV_CACHE_DIR", "UV_CONFIG_FILE")


def uv_program() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def uv_environment() -> dict[str, str]:
    """Return the variables for running uv in a folder other than the user's."""
    env = {name: value for name, value in process.clean_environment().items() if name not in _NOT_FOR_OUR_UV}
    env |= {name: str(Path(env[name]).absolute()) for name in _UV_PATHS if env.get(name)}
    return env | indexes_from_pip(env)


def ask_uv(arguments: Sequence[str], folder: Path | None = None) -> str:
    return process.capture([uv_program(), *arguments], env=uv_environment(), cwd=folder)
