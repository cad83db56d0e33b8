"""Reads the versions of Python and uv that a project's files ask for, as setup-python and setup-uv do."""

import re
import tomllib
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import InputError


def python_versions(file: Path) -> list[str]:
    """Return the versions, or ranges, of Python that a file names."""
    if file.suffix == ".toml":
        document = _document(file)
        if "project" in document:
            wanted = _at(document, "project", "requires-python")
        else:
            wanted = _at(document, "tool", "poetry", "dependencies", "python")
    elif file.name == "Pipfile":
        requires = _at(_document(file), "requires")
        wanted = _at(requires, "python_full_version") or _at(requires, "python_version")
    elif file.name.endswith(".tool-versions"):
        wanted = tool_version(file, "python")
    else:
        # pyenv-virtualenv adds /envs/NAME to a version.
        lines = [line.strip().partition("/")[0] for line in _text(file).splitlines()]
        return [line for line in lines if line and not line.startswith("#")]
    return [str(wanted)] if wanted else []


def uv_version(file: Path) -> str:
    """Return the version, or range, of uv that a file names. It is empty if the file is missing or names none."""
    if not file.is_file():
        return ""
    if file.name.endswith(".tool-versions"):
        return tool_version(file, "uv")
    if file.suffix == ".txt":
        return _uv_among(_text(file).splitlines())
    if file.name.endswith("uv.lock"):
        packages = _items(_document(file).get("package"))
        return next((str(_at(package, "version")) for package in packages if _at(package, "name") == "uv"), "")
    if required := uv_setting(file, "required-version"):
        return required
    if not file.name.endswith("pyproject.toml"):
        return ""
    document = _document(file)
    requirements = _items(_at(document, "project", "dependencies"))
    for groups in (_at(document, "project", "optional-dependencies"), document.get("dependency-groups")):
        for group in _items(groups):
            requirements += _items(group)
    return _uv_among(requirements)


def uv_setting(file: Path, name: str) -> str:
    """Return a setting from a uv.toml or a pyproject.toml, or an empty text."""
    if not file.is_file() or file.suffix != ".toml":
        return ""
    table = ("tool", "uv") if file.name.endswith("pyproject.toml") else ()
    return str(_at(_document(file), *table, name) or "")


def tool_version(file: Path, tool: str) -> str:
    """Return the one version that asdf's .tool-versions has for a tool, or an empty text."""
    match = re.search(rf"^[ \t]*{tool}[ \t]+v?([^\s#]+)[ \t]*(#.*)?$", _text(file), re.MULTILINE)
    return match[1] if match else ""


def _uv_among(requirements: list[Any]) -> str:
    for requirement in requirements:
        if match := re.match(r"\s*uv([=<>~!][^\s;]*)", str(requirement)):
            return match[1]
    return ""


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        remedy = "Check it out first, and save it as UTF-8."
        raise InputError(f"cannot be read: {error}", where=file.name, remedy=remedy) from error


def _document(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(file))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"is not TOML: {error}", where=file.name, remedy="Correct it.") from error


def _at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _items(value: Any) -> list[Any]:
    """Return the items of an array, or the values of a table."""
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list) else []
