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

# pip's setting, with uv's variable for it and what separates several values there.
_VARIABLES = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_INDEX", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
}
_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_NO_CONFIG")
_UV_KEYS = {"index", "index-url", "extra-index-url", "find-links", "no-index"}


def indexes_from_pip(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make uv ask the same indexes as pip."""
    if any(map(env.get, _UV_VARIABLES)) or any(map(_names_an_index, uv_settings(env))):
        return {}
    variables = {}
    for key, text in _pip_settings(env).items():
        name, separator = _VARIABLES[key]
        # pip passes over a folder that is not there, and uv would stop.
        if values := [value for value in text.split() if key == "trusted-host" or _exists(value)]:
            variables[name] = separator.join(values)
    if "UV_INDEX" in variables:  # pip takes the best version of all indexes, and uv would stop at the first.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return {name: value for name, value in variables.items() if name not in env}


def _pip_settings(env: Mapping[str, str]) -> dict[str, str]:
    parser = configparser.RawConfigParser()
    try:
        parser.read(_pip_files(env), encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise InputError(
            f"pip's settings cannot be read: {error}", remedy="Correct that file, or set UV_DEFAULT_INDEX."
        ) from error
    sections = [parser[name] for name in ("global", "install") if parser.has_section(name)]
    settings = {key.replace("_", "-"): value for section in sections for key, value in section.items()}
    settings |= {key: value for key in _VARIABLES if (value := env.get(f"PIP_{key.upper().replace('-', '_')}"))}
    return {key: settings[key] for key in _VARIABLES if key in settings}


def _pip_files(env: Mapping[str, str]) -> list[Path]:
    """Return pip's files in the order in which it reads them: the machine's, the user's, the environment's."""
    own = env.get("PIP_CONFIG_FILE")
    if own == os.devnull:
        return []
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    of_machine = [*platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep), "/etc"]
    of_user = [str(Path.home() / ".pip"), str(Path.home() / ".config" / "pip")]
    of_user.append(platformdirs.user_config_dir("pip", appauthor=False, roaming=True))
    if own and Path(own).exists():
        return [*(Path(folder, name) for folder in (*of_machine, sys.prefix)), Path(own)]
    return [Path(folder, name) for folder in (*of_machine, *of_user, sys.prefix)]


def uv_settings(env: Mapping[str, str]) -> list[dict[str, Any]]:
    """Return the contents of the user's and the machine's uv.toml, each with its [pip] table merged in."""
    of_user = env.get("APPDATA") or env.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    files = [Path(folder, "uv", "uv.toml") for folder in (of_user, env.get("PROGRAMDATA") or "/etc", "/etc/xdg")]
    found = []
    for file in [Path(env["UV_CONFIG_FILE"])] if env.get("UV_CONFIG_FILE") else files:
        with suppress(OSError, ValueError, TypeError):  # If it is there, uv will say what is wrong with it.
            settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            found.append(settings | settings.get("pip", {}))
    return found


def _names_an_index(settings: Mapping[str, Any]) -> bool:
    return not _UV_KEYS.isdisjoint(settings)


def _exists(location: str) -> bool:
    """Say whether an index is remote, or else is a folder that this machine has."""
    from urllib.request import url2pathname

    url = urlsplit(location)
    if url.scheme in ("http", "https"):
        return True
    path = Path(url2pathname(url.path) if url.scheme == "file" else location)
    return path.is_absolute() and path.exists()
