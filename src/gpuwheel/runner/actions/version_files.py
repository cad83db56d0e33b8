"""Reads the versions of Python and uv that a project's files ask for, as setup-python and setup-uv do."""

import re
import tomllib
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import InputError


def python_versions(file: Path) -> list[str]:
    """Return the versions, or ranges, of Python that a file names."""
    if file.suffix == ".toml":
        document = _read_toml(file)
        if "project" in document:
            wanted = _lookup(document, "project", "requires-python")
        else:
            wanted = _lookup(document, "tool", "poetry", "dependencies", "python")
    elif file.name == "Pipfile":
        requires = _lookup(_read_toml(file), "requires")
        wanted = _lookup(requires, "python_full_version") or _lookup(requires, "python_version")
    elif file.name.endswith(".tool-versions"):
        wanted = tool_version(file, "python")
    else:
        # pyenv-virtualenv adds /envs/NAME to a version.
        lines = [line.strip().partition("/")[0] for line in _read_text(file).splitlines()]
        return [line for line in lines if line and not line.startswith("#")]
    return [str(wanted)] if wanted else []


def uv_version(file: Path) -> str:
    """Return the version, or range, of uv that a file names. It is empty if the file is missing or names none."""
    if not file.is_file():
        return ""
    if file.name.endswith(".tool-versions"):
        return tool_version(file, "uv")
    if file.suffix == ".txt":
        return _uv_specifier(_read_text(file).splitlines())
    if file.name.endswith("uv.lock"):
        return _locked_uv_version(file)
    if required := uv_setting(file, "required-version"):
        return required
    if not file.name.endswith("pyproject.toml"):
        return ""
    document = _read_toml(file)
    requirements = _items(_lookup(document, "project", "dependencies"))
    for groups in (_lookup(document, "project", "optional-dependencies"), document.get("dependency-groups")):
        for group in _items(groups):
            requirements += _items(group)
    return _uv_specifier(requirements)


def _locked_uv_version(lock_file: Path) -> str:
    """Return the version of the package uv in a uv.lock, or "" if it has none."""
    for package in _items(_read_toml(lock_file).get("package")):
        if _lookup(package, "name") == "uv":
            return str(_lookup(package, "version"))
    return ""


def uv_setting(file: Path, name: str) -> str:
    """Return a setting from a uv.toml or a pyproject.toml, or an empty text."""
    if not file.is_file() or file.suffix != ".toml":
        return ""
    settings = _read_toml(file)
    if file.name.endswith("pyproject.toml"):
        settings = _lookup(settings, "tool", "uv")
    return str(_lookup(settings, name) or "")


def tool_version(file: Path, tool: str) -> str:
    """Return the one version that asdf's .tool-versions has for a tool, or an empty text."""
    match = re.search(rf"^[ \t]*{tool}[ \t]+v?([^\s#]+)[ \t]*(#.*)?$", _read_text(file), re.MULTILINE)
    return match[1] if match else ""


def _uv_specifier(requirements: list[Any]) -> str:
    """Return the version specifier of the first requirement on uv, such as ">=0.9", or ""."""
    for requirement in requirements:
        if match := re.match(r"\s*uv([=<>~!][^\s;]*)", str(requirement)):
            return match[1]
    return ""


def _read_text(file: Path) -> str:
    """Return a file's text, or raise an InputError that names the file."""
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        remedy = "Check it out first, and save it as UTF-8."
        raise InputError(f"cannot be read: {error}", where=file.name, remedy=remedy) from error


def _read_toml(file: Path) -> dict[str, Any]:
    """Parse a TOML file, or raise an InputError that names the file."""
    try:
        return tomllib.loads(_read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"is not TOML: {error}", where=file.name, remedy="Correct it.") from error


def _lookup(document: Any, *keys: str) -> Any:
    """Return the value under a chain of keys in nested tables, or None if there is none."""
    for key in keys:
        if not isinstance(document, dict):
            return None
        document = document.get(key)
    return document


def _items(value: Any) -> list[Any]:
    """Return the items of an array, or the values of a table."""
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list):
        return list(value)
    return []
