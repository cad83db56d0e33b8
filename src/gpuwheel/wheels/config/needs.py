"""Finds which of a repository's packages one of them may require, without running any of its code."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from gpuwheel.wheels.config.build_files import text_of
from gpuwheel.wheels.config.pyproject import name_in, value_at

# A string in Python source that starts as a requirement does. An f-string may go on with a brace.
_QUOTED_NAME = re.compile(r"""["'] *([A-Za-z0-9][\w.-]*) *(?=["'\[<>=!~;({@])""")
_NAME_AT_LINE_START = re.compile(r"(?m)^(?:\w+ *= *)?\s*([A-Za-z0-9][\w.-]*) *(?=$|[\[<>=!~;(@#])")


@dataclass(frozen=True)
class DeclaredDependencies:
    """The normalised names of the projects that a package requires, or may require."""

    to_build: set[str]
    """The projects in `build-system.requires`."""
    to_run: set[str]
    """The projects in `project.dependencies`."""
    perhaps_to_build: set[str]
    """The projects that its build scripts mention."""
    perhaps_to_run: set[str]
    """The projects that its extras, its dependency groups or its build scripts mention."""
    has_computed_dependencies: bool
    """Whether `dependencies` is dynamic, so that only the build can tell what they are."""


def read_needs(folder: Path, document: Mapping[str, Any]) -> DeclaredDependencies:
    """Return the projects that the package in `folder` may require. `document` is its pyproject.toml."""
    setup = _python_source(folder / "setup.py")
    in_setup = set(map(name_in, _QUOTED_NAME.findall(setup)))

    in_backend: set[str] = set()
    for source in _backend_sources(folder, document):
        in_backend.update(map(name_in, _QUOTED_NAME.findall(source)))

    in_lists: set[str] = set()
    for file in (folder / "setup.cfg", *folder.glob("*requirements*.txt"), *folder.glob("requirements/*.txt")):
        in_lists.update(map(name_in, _NAME_AT_LINE_START.findall(text_of(file))))

    optional: set[str] = set()
    for table in (value_at(document, "project", "optional-dependencies"), value_at(document, "dependency-groups")):
        if isinstance(table, dict):
            for requirements in table.values():
                optional |= _names_in(requirements)

    perhaps_to_build = set(in_backend)
    if "setup_requires" in setup:
        perhaps_to_build |= in_setup

    return DeclaredDependencies(
        to_build=_names_in(value_at(document, "build-system", "requires")),
        to_run=_names_in(value_at(document, "project", "dependencies")),
        perhaps_to_build=perhaps_to_build,
        perhaps_to_run=optional | in_backend | in_setup | in_lists,
        has_computed_dependencies="dependencies" in _names_in(value_at(document, "project", "dynamic")),
    )


def order_by_needs(labels: Sequence[str], edges: Iterable[tuple[str, str]]) -> list[str]:
    """Sort labels so that each comes after those that it needs.

    Each edge is a label and one that it needs. An edge that would close a cycle with earlier ones is ignored.
    """
    graph: dict[str, list[str]] = {label: [] for label in labels}
    for label, needed in edges:
        graph[label].append(needed)
        try:
            TopologicalSorter(graph).prepare()
        except CycleError:
            graph[label].pop()
    return list(TopologicalSorter(graph).static_order())


def _names_in(requirements: object) -> set[str]:
    """Return the project names in a TOML list of requirements. Any other value has none."""
    if not isinstance(requirements, list):
        return set()
    return {name_in(item) for item in requirements if isinstance(item, str)}


def _backend_sources(folder: Path, document: Mapping[str, Any]) -> Iterator[str]:
    """Yield the source of a build backend that lies in the package's own folder."""
    module = str(value_at(document, "build-system", "build-backend") or "").partition(":")[0].partition(".")[0]
    paths = value_at(document, "build-system", "backend-path")
    if not module or not isinstance(paths, list):
        return
    for path in paths:
        root = folder / str(path)
        for file in (root / f"{module}.py", *sorted((root / module).glob("*.py"))):
            yield _python_source(file)


def _python_source(file: Path) -> str:
    """Return the text of a Python file without its comment lines."""
    return re.sub(r"(?m)^\s*#.*", "", text_of(file))
