"""Reads a package's pyproject.toml, and the names of projects in it."""

import re
from pathlib import Path
from typing import Any

from gpuwheel.wheels.config.decode import read_toml


def read_pyproject(folder: Path) -> dict[str, Any]:
    return read_toml(folder / "pyproject.toml") if (folder / "pyproject.toml").is_file() else {}


def value_at(document: Any, *keys: str) -> Any:
    """Return what nested tables hold, or None if they have another shape."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def normalised(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")


def name_in(requirement: str) -> str:
    return normalised(re.split(r"[^\w.-]", requirement.strip())[0])
