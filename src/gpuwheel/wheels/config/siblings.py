"""Reads the key `siblings`, which takes some of the repository's packages from an index or another branch."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.wheels.config.packages import Package, normalised

_BRANCH = "branch:"


@dataclass(frozen=True)
class FromIndex:
    """A sibling package that is installed from the index, within a range of versions."""

    versions: str


@dataclass(frozen=True)
class FromBranch:
    """A sibling package that is taken from the last successful run of the pipeline on a branch."""

    name: str

    @property
    def folder(self) -> Path:
        """The folder of the branch's wheels, relative to the folder of this build's wheels."""
        return Path("branches", self.name)


OutsideSiblings = Mapping[str, FromIndex | FromBranch]
"""The origin of each sibling that does not come from this build, by its normalised name."""


def outside_siblings(written: Mapping[str, str]) -> OutsideSiblings:
    """Parse the table `siblings`."""
    return {normalised(name): parse_origin(text) for name, text in written.items()}


def check_are_packages(names: Iterable[str], packages: Sequence[Package]) -> None:
    """Refuse any name that is not that of one of the repository's packages."""
    known = [normalised(package.name or "") for package in packages]
    for name in names:
        if normalised(name) not in known:
            remedy = suggest(name, known, otherwise="Write the [project] name of one of `packages`.")
            raise InputError(f"{name!r} is not a package of this repository", remedy=remedy)


def parse_origin(text: str) -> FromIndex | FromBranch:
    """Parse a value of `siblings`: `branch:NAME`, a range of versions, or `*` for any version."""
    if text.startswith(_BRANCH):
        name = text.removeprefix(_BRANCH).strip()
        if not re.fullmatch(r"\w[\w.+-]*(/\w[\w.+-]*)*", name, re.ASCII):
            raise InputError(f"{name!r} is not the name of a branch", remedy='Write it like "branch:release/1.x".')
        return FromBranch(name)
    if text.strip() == "*":
        return FromIndex("")
    try:
        return FromIndex(str(SpecifierSet(text)))
    except InvalidSpecifier as error:
        raise InputError(
            f"{text!r} is neither a range of versions nor a branch", remedy='Write "==12.*", "*" or "branch:NAME".'
        ) from error
