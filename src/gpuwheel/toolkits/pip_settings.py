"""Gives uv the indexes that pip is set to use, where uv has no such settings of its own."""

import configparser
import os
import sys
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs

from gpuwheel.core.errors import InputError

# For each setting of pip: uv's variable for it, and the separator between that variable's values.
_VARIABLES = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_INDEX", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
}
_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_NO_CONFIG")
_UV_KEYS = {"index", "index-url", "extra-index-url", "find-links", "no-index"}


def indexes_from_pip(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make uv ask the same indexes as pip. There are none if uv has its own settings."""
    if _uv_has_index_settings(env):
        return {}

    variables = {}
    for key, text in _pip_settings(env).items():
        name, separator = _VARIABLES[key]
        values = text.split()
        if key != "trusted-host":
            # pip passes over a folder that is not there, and uv would stop.
            values = [value for value in values if _index_exists(value)]
        if values:
            variables[name] = separator.join(values)

    if "UV_INDEX" in variables:  # pip takes the best version of all indexes, and uv would stop at the first.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return {name: value for name, value in variables.items() if name not in env}


def _pip_settings(env: Mapping[str, str]) -> dict[str, str]:
    """Return pip's settings about indexes. Its environment variables take precedence over its files."""
    parser = configparser.RawConfigParser()
    try:
        parser.read(_pip_files(env), encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise InputError(
            f"pip's settings cannot be read: {error}", remedy="Correct that file, or set UV_DEFAULT_INDEX."
        ) from error

    from_files = {}
    for section in ("global", "install"):
        if parser.has_section(section):
            for key, value in parser[section].items():
                from_files[key.replace("_", "-")] = value

    settings = {}
    for key in _VARIABLES:
        variable = "PIP_" + key.upper().replace("-", "_")
        if env.get(variable):
            settings[key] = env[variable]
        elif key in from_files:
            settings[key] = from_files[key]
    return settings


def _pip_files(env: Mapping[str, str]) -> list[Path]:
    """Return pip's files in the order in which it reads them: the machine's, the user's, the environment's."""
    named_file = env.get("PIP_CONFIG_FILE")
    if named_file == os.devnull:
        return []

    site_path = platformdirs.site_config_dir("pip", appauthor=False, multipath=True)
    machine_folders = [*site_path.split(os.pathsep), "/etc"]
    user_folders = [
        str(Path.home() / ".pip"),
        str(Path.home() / ".config" / "pip"),
        platformdirs.user_config_dir("pip", appauthor=False, roaming=True),
    ]

    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    if named_file and Path(named_file).exists():  # pip then leaves the user's files out.
        files = [Path(folder, name) for folder in (*machine_folders, sys.prefix)]
        return [*files, Path(named_file)]
    return [Path(folder, name) for folder in (*machine_folders, *user_folders, sys.prefix)]


def uv_settings(env: Mapping[str, str]) -> list[dict[str, Any]]:
    """Return the contents of the user's and the machine's uv.toml, each with its [pip] table merged in."""
    found = []
    for file in _uv_files(env):
        with suppress(OSError, ValueError, TypeError):  # If it is there, uv will say what is wrong with it.
            settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            found.append(settings | settings.get("pip", {}))
    return found


def _uv_files(env: Mapping[str, str]) -> list[Path]:
    """Return the paths at which uv looks for its settings, apart from those of a project."""
    if named_file := env.get("UV_CONFIG_FILE"):
        return [Path(named_file)]
    user_folder = env.get("APPDATA") or env.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    machine_folder = env.get("PROGRAMDATA") or "/etc"
    return [Path(folder, "uv", "uv.toml") for folder in (user_folder, machine_folder, "/etc/xdg")]


def _uv_has_index_settings(env: Mapping[str, str]) -> bool:
    """Say whether uv's own variables or files already decide which indexes it uses."""
    for variable in _UV_VARIABLES:
        if env.get(variable):
            return True
    for settings in uv_settings(env):
        if _UV_KEYS.intersection(settings):
            return True
    return False


def _index_exists(location: str) -> bool:
    """Say whether an index is remote, or else is a folder that this machine has."""
    from urllib.request import url2pathname

    url = urlsplit(location)
    if url.scheme in ("http", "https"):
        return True
    if url.scheme == "file":
        location = url2pathname(url.path)
    path = Path(location)
    return path.is_absolute() and path.exists()
