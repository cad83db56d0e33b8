"""Reads the key `siblings`, which takes some of the repository's packages from elsewhere than this build."""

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
    versions: str


@dataclass(frozen=True)
class FromBranch:
    """The wheels of the last green run of the pipeline on a branch."""

    name: str

    @property
    def folder(self) -> Path:
        """Where they are looked for, below the folder of this build's wheels."""
        return Path("branches", self.name)


OutsideSiblings = Mapping[str, FromIndex | FromBranch]
"""By the normalised name of the package."""


def outside_siblings(written: Mapping[str, str]) -> OutsideSiblings:
    return {normalised(name): parse_origin(text) for name, text in written.items()}


def check_are_packages(names: Iterable[str], packages: Sequence[Package]) -> None:
    known = [normalised(package.name or "") for package in packages]
    for name in names:
        if normalised(name) not in known:
            remedy = suggest(name, known, otherwise="Write the [project] name of one of `packages`.")
            raise InputError(f"{name!r} is not a package of this repository", remedy=remedy)


def parse_origin(text: str) -> FromIndex | FromBranch:
    if text.startswith(_BRANCH):
        name = text.removeprefix(_BRANCH).strip()
        if not re.fullmatch(r"\w[\w.+-]*(/\w[\w.+-]*)*", name, re.ASCII):
            raise InputError(f"{name!r} is not the name of a branch", remedy='Write it like "branch:release/1.x".')
        return FromBranch(name)
    try:
        return FromIndex(str(SpecifierSet("" if text.strip() == "*" else text)))
    except InvalidSpecifier as error:
        raise InputError(
            f"{text!r} is neither a range of versions nor a branch", remedy='Write "==12.*", "*" or "branch:NAME".'
        ) from error
