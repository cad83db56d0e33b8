"""The report of an API check: the breaks that it found, and the names that it could not check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

Conclusion = Literal["success", "partial", "failure", "no-baseline"]


@dataclass(frozen=True)
class ApiBreak:
    """One change that breaks users of the earlier version."""

    kind: str
    name: str
    message: str
    aliases: tuple[str, ...] = ()
    """Other names under which users meet the same break."""
    accepted_by: str | None = None
    """The entry of api.accept or --accept that allows it, if any does."""

    def matches(self, glob: str) -> bool:
        return any(fnmatchcase(name, glob) for name in (self.name, *self.aliases))

    def with_acceptance(self, accept: Sequence[str]) -> "ApiBreak":
        """Return this break with `accepted_by` set to the first of the globs that matches it."""
        for glob in accept:
            if self.matches(glob):
                return replace(self, accepted_by=glob)
        return replace(self, accepted_by=None)


@dataclass(frozen=True, order=True)
class UncheckedName:
    """A name that could not be compared, and why."""

    name: str
    reason: str


Finding = ApiBreak | UncheckedName


@dataclass(frozen=True)
class PackageReport:
    """The result of comparing one package with its baseline."""

    name: str
    wheel: str | None
    """The name of the new wheel. None for a package that is gone."""
    baseline: str | None
    """The name of the baseline's wheel. None where there is nothing to compare with."""
    breaks: tuple[ApiBreak, ...] = ()
    unseen: tuple[UncheckedName, ...] = ()

    @property
    def unaccepted(self) -> list[ApiBreak]:
        return [api_break for api_break in self.breaks if api_break.accepted_by is None]

    @property
    def conclusion(self) -> Conclusion:
        """`failure` for a break that is not accepted, else `partial` if some name was not checked."""
        if self.baseline is None:
            return "no-baseline"
        if self.unaccepted:
            return "failure"
        if self.unseen:
            return "partial"
        return "success"

    def to_json(self) -> dict[str, Any]:
        findings = {"breaks": list(map(vars, self.breaks)), "unseen": list(map(vars, self.unseen))}
        return vars(self) | findings | {"conclusion": self.conclusion}


@dataclass(frozen=True)
class ApiReport:
    """The result of an API check of all the packages."""

    against: str
    """The baseline as it was asked for, such as `release`."""
    baseline: str | None
    """What that turned out to be, such as a tag."""
    commit: str | None = None
    reason: str = ""
    """Why there is no baseline."""
    packages: tuple[PackageReport, ...] = ()
    unused_accepts: tuple[str, ...] = ()

    @property
    def conclusion(self) -> Conclusion:
        """The worst conclusion of any package that has a baseline."""
        reached = {package.conclusion for package in self.packages}
        worst_first: tuple[Conclusion, ...] = ("failure", "partial", "success")
        for conclusion in worst_first:
            if conclusion in reached:
                return conclusion
        return "no-baseline"

    @property
    def exit_code(self) -> int:
        if self.conclusion == "failure":
            return 1
        return 0

    def to_json(self) -> dict[str, Any]:
        packages = [package.to_json() for package in self.packages]
        return {"conclusion": self.conclusion, **vars(self), "packages": packages}
