"""The packages of a repository, and the order in which they build."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import InputError
from gpuwheel.core.source_tree import project_files
from gpuwheel.wheels.config.decode import read_toml

_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".pyx", ".rs", ".f90"}
_NOT_SHIPPED = {"test", "tests", "docs", "examples", "benchmarks"}


@dataclass(frozen=True)
class Package:
    label: str
    """Its part of cell ids. Empty where the project is the only package."""
    folder: Path
    name: str | None
    declares_stable_abi: bool
    build_needs: tuple[str, ...] = ()
    """The labels of the repository's other packages that its build requires."""
    run_needs: tuple[str, ...] = ()

    def has_compiled_code(self) -> bool:
        return any(
            path.suffix in _COMPILED or path.name in ("CMakeLists.txt", "meson.build")
            for path in project_files(self.folder)
            if path.parts[0] not in _NOT_SHIPPED
        )

    def id_of(self, kind: str, *axes: object) -> str:
        return "-".join(str(part) for part in (kind, self.label, *axes) if part)


def read_packages(project: Path, folders: Sequence[str]) -> tuple[Package, ...]:
    """Return the packages, each after those that it needs."""
    if not folders:
        return (_package("", project, read_pyproject(project)),)
    found: dict[str, Package] = {}
    documents = {}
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
        found[package.label], documents[package.label] = package, document

    labels = {normalised(package.name or ""): label for label, package in found.items()}
    for label, document in documents.items():
        found[label] = replace(
            found[label],
            build_needs=_among(value_at(document, "build-system", "requires"), labels, label),
            run_needs=_among(value_at(document, "project", "dependencies"), labels, label),
        )
    return tuple(found[label] for label in _in_order(found))


def normalised(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")


def name_in(requirement: str) -> str:
    return normalised(re.split(r"[^\w.-]", requirement.strip())[0])


def _package(label: str, folder: Path, document: dict[str, Any]) -> Package:
    name = value_at(document, "project", "name")
    tools = value_at(document, "tool")
    stable = value_at(tools, "scikit-build", "wheel", "py-api") or value_at(tools, "meson-python", "limited-api")
    return Package(label, folder, str(name) if name else None, bool(stable))


def read_pyproject(folder: Path) -> dict[str, Any]:
    return read_toml(folder / "pyproject.toml") if (folder / "pyproject.toml").is_file() else {}


def value_at(document: Any, *keys: str) -> Any:
    """Return what nested tables hold, or None if they have another shape."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _among(requirements: Iterable[object] | None, labels: Mapping[str, str], own: str) -> tuple[str, ...]:
    named = (labels.get(name_in(str(each)), own) for each in (requirements if isinstance(requirements, list) else ()))
    return tuple(dict.fromkeys(label for label in named if label != own))


def _in_order(packages: Mapping[str, Package]) -> list[str]:
    """Packages may need each other to run, but not to build."""
    try:
        graph = {label: each.build_needs + each.run_needs for label, each in packages.items()}
        return list(TopologicalSorter(graph).static_order())
    except CycleError:
        graph = {label: each.build_needs for label, each in packages.items()}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        raise InputError(
            f"these packages need each other to build: {' > '.join(error.args[1])}",
            remedy="Take one out of the other's [build-system] requirements.",
        ) from error
