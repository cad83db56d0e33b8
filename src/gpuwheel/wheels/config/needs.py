"""Finds which of a repository's packages one of them may require, without running any of its code."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from gpuwheel.wheels.config.pyproject import name_in, value_at

# A string in Python source that starts as a requirement does. An f-string may go on with a brace.
_QUOTED_NAME = re.compile(r"""["'] *([A-Za-z0-9][\w.-]*) *(?=["'\[<>=!~;({@])""")
_NAME_AT_LINE_START = re.compile(r"(?m)^(?:\w+ *= *)?\s*([A-Za-z0-9][\w.-]*) *(?=$|[\[<>=!~;(@#])")


@dataclass(frozen=True)
class DeclaredDependencies:
    """Names of projects, normalised."""

    to_build: set[str]
    to_run: set[str]
    perhaps_to_build: set[str]
    """Those that its build scripts name."""
    perhaps_to_run: set[str]
    """Those that its extras, its dependency groups or its build scripts name."""
    has_computed_dependencies: bool


def read_needs(folder: Path, document: Mapping[str, Any]) -> DeclaredDependencies:
    """`document` is the package's pyproject.toml."""
    setup = _python_source(folder / "setup.py")
    in_setup = set(map(name_in, _QUOTED_NAME.findall(setup)))
    in_backend = {name_in(name) for text in _backend_sources(folder, document) for name in _QUOTED_NAME.findall(text)}
    lists = [folder / "setup.cfg", *folder.glob("*requirements*.txt"), *folder.glob("requirements/*.txt")]
    in_lists = {name_in(name) for file in lists for name in _NAME_AT_LINE_START.findall(_text_of(file))}

    optional = set()
    for table in (value_at(document, "project", "optional-dependencies"), value_at(document, "dependency-groups")):
        for requirements in table.values() if isinstance(table, dict) else ():
            optional |= _names_in(requirements)
    return DeclaredDependencies(
        to_build=_names_in(value_at(document, "build-system", "requires")),
        to_run=_names_in(value_at(document, "project", "dependencies")),
        perhaps_to_build=in_backend | (in_setup if "setup_requires" in setup else set()),
        perhaps_to_run=optional | in_backend | in_setup | in_lists,
        has_computed_dependencies="dependencies" in _names_in(value_at(document, "project", "dynamic")),
    )


def order_by_needs(labels: Sequence[str], edges: Iterable[tuple[str, str]]) -> list[str]:
    """Return labels, each after those that it needs. An edge that would close a cycle with earlier ones is ignored.

    Each edge is a label and one that it needs.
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
    if not isinstance(requirements, list):
        return set()
    return {name_in(each) for each in requirements if isinstance(each, str)}


def _backend_sources(folder: Path, document: Mapping[str, Any]) -> Iterator[str]:
    """Yield the source of a build backend that lies in the package's own folder."""
    module = str(value_at(document, "build-system", "build-backend") or "").partition(":")[0].partition(".")[0]
    paths = value_at(document, "build-system", "backend-path")
    for path in paths if module and isinstance(paths, list) else ():
        root = folder / str(path)
        for file in (root / f"{module}.py", *sorted((root / module).glob("*.py"))):
            yield _python_source(file)


def _python_source(file: Path) -> str:
    return re.sub(r"(?m)^\s*#.*", "", _text_of(file))


def _text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""
