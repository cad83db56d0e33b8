"""The packages of a repository, and the order in which they build."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import InputError
from gpuwheel.core.source_tree import project_files
from gpuwheel.wheels.config.needs import DeclaredDependencies, order_by_needs, read_needs
from gpuwheel.wheels.config.pyproject import name_in as name_in
from gpuwheel.wheels.config.pyproject import normalised as normalised
from gpuwheel.wheels.config.pyproject import read_pyproject as read_pyproject
from gpuwheel.wheels.config.pyproject import value_at as value_at

_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".pyx", ".rs", ".f90"}
_NOT_SHIPPED = {"test", "tests", "docs", "examples", "benchmarks"}


@dataclass(frozen=True)
class Package:
    """A Python package of the repository, and which of the other packages it depends on."""

    label: str
    """The word that stands for the package in cell ids. It is empty where the project is the only package."""
    folder: Path
    name: str | None
    declares_stable_abi: bool
    build_needs: tuple[str, ...] = ()
    """The labels of the repository's other packages that its build may require."""
    declared_build_needs: tuple[str, ...] = ()
    """The labels of the packages that `[build-system]` lists, which the build certainly requires."""
    run_needs: tuple[str, ...] = ()
    """The labels of the packages that it, its extras or its tests may require."""

    def has_compiled_code(self) -> bool:
        """Say whether the package has compiled sources or a native build script, outside its tests and docs."""
        for path in project_files(self.folder):
            if path.parts[0] in _NOT_SHIPPED:
                continue
            if path.suffix in _COMPILED or path.name in ("CMakeLists.txt", "meson.build"):
                return True
        return False

    def id_of(self, kind: str, *axes: object) -> str:
        """Return the id of one of this package's cells, such as `wheel-core-linux-x86_64`."""
        return "-".join(str(part) for part in (kind, self.label, *axes) if part)


def read_packages(project: Path, folders: Sequence[str]) -> tuple[Package, ...]:
    """Return the packages, each after those that it needs."""
    if not folders:
        return (_package("", project, read_pyproject(project)),)
    found: dict[str, Package] = {}
    needs = {}
    for text in folders:
        folder = (project / text).resolve()
        document = read_pyproject(folder)
        package = _package(normalised(folder.name), folder, document)
        if not folder.is_relative_to(project) or package.name is None:
            raise InputError(
                f"{text!r} is not a package of this project",
                remedy="Name a folder below this one, whose pyproject.toml has a [project] name.",
            )
        if package.label in found:
            raise InputError(f"two packages have folders named {folder.name!r}", remedy="Rename one, or list it once.")
        found[package.label] = package
        needs[package.label] = read_needs(folder, document)
    return _with_needs(found, needs)


def _package(label: str, folder: Path, document: dict[str, Any]) -> Package:
    """Return the package that a parsed pyproject.toml describes, without its dependencies."""
    name = value_at(document, "project", "name")
    tools = value_at(document, "tool")
    stable = value_at(tools, "scikit-build", "wheel", "py-api") or value_at(tools, "meson-python", "limited-api")
    return Package(label, folder, str(name) if name else None, bool(stable))


def _with_needs(packages: Mapping[str, Package], needs: Mapping[str, DeclaredDependencies]) -> tuple[Package, ...]:
    """Return the packages in the order in which they build, each with the labels of those that it may need."""
    labels_by_name = {normalised(package.name or ""): label for label, package in packages.items()}

    def edges(names_of: Callable[[DeclaredDependencies], set[str]]) -> list[tuple[str, str]]:
        """Return a pair of labels for each dependency of one kind: the package, and the one that it needs."""
        pairs = []
        for label in packages:
            for name, other in labels_by_name.items():
                if other != label and name in names_of(needs[label]):
                    pairs.append((label, other))
        return pairs

    declared = edges(lambda dependencies: dependencies.to_build)
    _check_can_be_built(declared)
    to_build = declared + edges(lambda dependencies: dependencies.perhaps_to_build)

    to_run = edges(lambda dependencies: dependencies.to_run)
    to_run += edges(lambda dependencies: dependencies.perhaps_to_run)
    # Dependencies that a script computes may be any package that is listed earlier.
    for earlier, label in itertools.combinations(packages, 2):
        if needs[label].has_computed_dependencies:
            to_run.append((label, earlier))

    ordered = []
    for label in order_by_needs(list(packages), to_build + to_run):
        package = replace(
            packages[label],
            build_needs=_needed_by(label, to_build),
            declared_build_needs=_needed_by(label, declared),
            run_needs=_needed_by(label, to_run),
        )
        ordered.append(package)
    return tuple(ordered)


def _needed_by(label: str, edges: Sequence[tuple[str, str]]) -> tuple[str, ...]:
    """Return the labels that the edges from `label` lead to, without repeats."""
    return tuple(dict.fromkeys(needed for dependent, needed in edges if dependent == label))


def _check_can_be_built(edges: Sequence[tuple[str, str]]) -> None:
    """Refuse a cycle of build requirements. Packages may need each other only at run time."""
    graph: TopologicalSorter[str] = TopologicalSorter()
    for label, needed in edges:
        graph.add(label, needed)
    try:
        graph.prepare()
    except CycleError as error:
        raise InputError(
            f"these packages need each other to build: {' > '.join(error.args[1])}",
            remedy="Take one out of the other's [build-system] requirements.",
        ) from error
