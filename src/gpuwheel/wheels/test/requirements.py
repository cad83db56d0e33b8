"""Reads what a test or a check requires: packages, the wheel's extras, dependency groups and requirement files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.wheels.config.pyproject import read_pyproject
from gpuwheel.wheels.config.requires import DependencyGroup, OwnExtras, RequirementFile, parse_item
from gpuwheel.wheels.formats.wheels import parse_requirement

_NEEDS_THE_PROJECT = "Run this in the project's folder, since a wheel does not hold that file."


@dataclass
class TestRequirements:
    requirements: list[Requirement] = field(default_factory=list)
    own_extras: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    """Requirement files. uv reads them, with their options and the files that they include."""

    def all_requirements(self) -> list[Requirement]:
        """Return the requirements, with those that stand on lines of their own in the files."""
        lines = (line for file in self.files for line in file.read_text("utf-8-sig", errors="replace").splitlines())
        in_files = (parse_requirement(re.split(r"(^|\s)(#|--|\\)", line)[0].strip()) for line in lines)
        return [*self.requirements, *filter(None, in_files)]


def read_wanted(items: Sequence[str], folder: Path) -> TestRequirements:
    """Resolve the items of a `requires` key. `folder` is the package's."""
    wanted = TestRequirements()
    for item in map(parse_item, items):
        if isinstance(item, OwnExtras):
            wanted.own_extras += item.names
        elif isinstance(item, DependencyGroup):
            wanted.requirements += _group(item.name, folder)
        elif isinstance(item, RequirementFile):
            if not (folder / item.path).is_file():
                raise InputError("there is no such file of requirements", where=item.path, remedy=_NEEDS_THE_PROJECT)
            wanted.files.append((folder / item.path).resolve())
        else:
            wanted.requirements.append(item)
    return wanted


def _group(name: str, folder: Path) -> list[Requirement]:
    from dependency_groups import resolve

    groups = read_pyproject(folder).get("dependency-groups", {})
    try:
        return [Requirement(line) for line in resolve(groups, name)]
    except (LookupError, TypeError, ValueError) as error:
        otherwise = "Correct [dependency-groups] in pyproject.toml." if groups else _NEEDS_THE_PROJECT
        remedy = suggest(name, set(groups) - {name}, otherwise=otherwise)
        raise InputError(f"cannot read the dependency group {name!r}: {error}", remedy=remedy) from error
