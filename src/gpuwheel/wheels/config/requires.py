"""Parses the items of a test's or a check's `requires`, which are written as for pip."""

import re
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement

from gpuwheel.core.errors import InputError


@dataclass(frozen=True)
class OwnExtras:
    """`.[test,plot]`: extras of the wheel under test."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class DependencyGroup:
    """`--group test`: a dependency group of the package's pyproject.toml."""

    name: str


@dataclass(frozen=True)
class RequirementFile:
    """`-r tests/requirements.txt`, relative to the package's folder."""

    path: str


def parse_item(text: str) -> Requirement | OwnExtras | DependencyGroup | RequirementFile:
    """Parse one item of `requires`. Raises InputError if it has none of the supported forms."""
    text = text.strip()
    if extras := re.fullmatch(r"\.\[([\w., -]+)\]", text):
        return OwnExtras(tuple(re.findall(r"[\w.-]+", extras[1])))
    if group := re.fullmatch(r"--group[ =] *([\w.-]+)", text):
        return DependencyGroup(group[1])
    if file := re.fullmatch(r"(?:-r|--requirement[ =]) *(\S.*)", text):
        return RequirementFile(file[1])
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise InputError(
            f"{text!r} is not a requirement",
            remedy='Write it like "pytest>=8", ".[test]", "--group test" or "-r requirements.txt".',
        ) from error
