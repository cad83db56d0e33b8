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
    """What has to be installed for a test or a check, beside the wheel."""

    requirements: list[Requirement] = field(default_factory=list)
    own_extras: list[str] = field(default_factory=list)
    """The extras of the wheel under test."""
    files: list[Path] = field(default_factory=list)
    """Requirement files. uv reads them, with their options and the files that they include."""

    def all_requirements(self) -> list[Requirement]:
        """Return the requirements, with those that stand on lines of their own in the files."""
        requirements = list(self.requirements)
        for file in self.files:
            for line in file.read_text("utf-8-sig", errors="replace").splitlines():
                # Cut off a comment, an option such as --hash, or the backslash that continues the line.
                text = re.split(r"(^|\s)(#|--|\\)", line)[0].strip()
                if requirement := parse_requirement(text):
                    requirements.append(requirement)
        return requirements


def read_requirements(items: Sequence[str], folder: Path) -> TestRequirements:
    """Resolve the items of a `requires` key. Files and dependency groups are read from the package's `folder`."""
    wanted = TestRequirements()
    for item in map(parse_item, items):
        if isinstance(item, OwnExtras):
            wanted.own_extras += item.names
        elif isinstance(item, DependencyGroup):
            wanted.requirements += _read_dependency_group(item.name, folder)
        elif isinstance(item, RequirementFile):
            if not (folder / item.path).is_file():
                raise InputError("there is no such file of requirements", where=item.path, remedy=_NEEDS_THE_PROJECT)
            wanted.files.append((folder / item.path).resolve())
        else:
            wanted.requirements.append(item)
    return wanted


def _read_dependency_group(name: str, folder: Path) -> list[Requirement]:
    """Return the requirements of one of the [dependency-groups] in a folder's pyproject.toml."""
    from dependency_groups import resolve

    groups = read_pyproject(folder).get("dependency-groups", {})
    try:
        return [Requirement(line) for line in resolve(groups, name)]
    except (LookupError, TypeError, ValueError) as error:
        otherwise = _NEEDS_THE_PROJECT
        if groups:
            otherwise = "Correct [dependency-groups] in pyproject.toml."

        remedy = suggest(name, set(groups) - {name}, otherwise=otherwise)
        raise InputError(f"cannot read the dependency group {name!r}: {error}", remedy=remedy) from error
