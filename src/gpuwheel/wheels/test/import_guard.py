"""Runs inside the environment under test, on any Python from 3.8: keeps a wheel's modules from coming from its sources.

A .pth file calls `install` in every Python process of that environment, so it holds however the sources get on the
path: by pytest's `pythonpath`, by a conftest.py or by the working directory.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False  # Importing typing would slow every process down.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec


class InstalledWheelFinder:
    """An import finder for the wheel's modules, which skips the folders of the project's sources."""

    def __init__(self, names: Sequence[str], source_folders: Sequence[str]) -> None:
        self._names = frozenset(names)
        self._source_folders = tuple(map(_with_separator, source_folders))
        self._environment = _with_separator(sys.prefix)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        """Find one of the wheel's modules outside the sources, or return None to let the usual finders try.

        Raises ModuleNotFoundError if only the sources have the module.
        """
        if name.partition(".")[0] not in self._names:
            return None

        folders = list(sys.path if path is None else path)
        allowed = [folder for folder in folders if not self._is_in_sources(folder)]
        if len(allowed) == len(folders):
            return None

        spec = PathFinder.find_spec(name, allowed)
        if spec is None and PathFinder.find_spec(name, folders):
            raise ModuleNotFoundError(f"No module named {name!r} in the wheel; only its sources have it", name=name)
        return spec

    def _is_in_sources(self, folder: str) -> bool:
        """Say whether a folder is among the sources. The test's environment is not, even if it lies inside them."""
        real = _with_separator(folder)
        return real.startswith(self._source_folders) and not real.startswith(self._environment)


def _with_separator(folder: str) -> str:
    """Return a folder's real path with a trailing separator, so that it is a prefix only of what is inside it."""
    return os.path.join(os.path.realpath(folder), "")


def install(names: Sequence[str], source_folders: Sequence[str]) -> None:
    """Keep this process from importing the top-level modules `names` from any of `source_folders`."""
    sys.meta_path.insert(0, InstalledWheelFinder(names, source_folders))
