"""Reads a package's pyproject.toml, and the names of projects in it."""

import re
from pathlib import Path
from typing import Any

from gpuwheel.wheels.config.decode import read_toml


def read_pyproject(folder: Path) -> dict[str, Any]:
    """Parse the pyproject.toml in `folder`. A missing file counts as an empty one."""
    file = folder / "pyproject.toml"
    if not file.is_file():
        return {}
    return read_toml(file)


def value_at(document: Any, *keys: str) -> Any:
    """Return the value at a path of keys in nested tables, or None if there is none."""
    for key in keys:
        if not isinstance(document, dict):
            return None
        document = document.get(key)
    return document


def normalised(name: str) -> str:
    """Return a project's name in lower case, with one hyphen for each run of other characters."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")


def name_in(requirement: str) -> str:
    """Return the normalised name of the project that a requirement asks for."""
    return normalised(re.split(r"[^\w.-]", requirement.strip())[0])
