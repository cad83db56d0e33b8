"""What an API check found, and what it could not see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

Conclusion = Literal["success", "partial", "failure", "no-baseline"]


@dataclass(frozen=True)
class ApiBreak:
    kind: str
    name: str
    message: str
    aliases: tuple[str, ...] = ()
    """Other names under which users meet the same break."""
    accepted_by: str | None = None

    def matches(self, glob: str) -> bool:
        return any(fnmatchcase(name, glob) for name in (self.name, *self.aliases))

    def judged(self, accept: Sequence[str]) -> "ApiBreak":
        return replace(self, accepted_by=next(filter(self.matches, accept), None))


@dataclass(frozen=True, order=True)
class UncheckedName:
    name: str
    reason: str


Finding = ApiBreak | UncheckedName


@dataclass(frozen=True)
class PackageReport:
    name: str
    wheel: str | None
    """The file's name. None for a package that is gone."""
    baseline: str | None
    """The name of the baseline's wheel. None where there is nothing to compare with."""
    breaks: tuple[ApiBreak, ...] = ()
    unseen: tuple[UncheckedName, ...] = ()

    @property
    def unaccepted(self) -> list[ApiBreak]:
        return [each for each in self.breaks if each.accepted_by is None]

    @property
    def conclusion(self) -> Conclusion:
        if self.baseline is None:
            return "no-baseline"
        if self.unaccepted:
            return "failure"
        return "partial" if self.unseen else "success"

    def to_json(self) -> dict[str, Any]:
        findings = {"breaks": list(map(vars, self.breaks)), "unseen": list(map(vars, self.unseen))}
        return vars(self) | findings | {"conclusion": self.conclusion}


@dataclass(frozen=True)
class ApiReport:
    against: str
    """As it was asked for."""
    baseline: str | None
    """What that turned out to be, such as a tag."""
    commit: str | None = None
    reason: str = ""
    """Why there is no baseline."""
    packages: tuple[PackageReport, ...] = ()
    unused_accepts: tuple[str, ...] = ()

    @property
    def conclusion(self) -> Conclusion:
        reached = {package.conclusion for package in self.packages}
        worst_first: tuple[Conclusion, ...] = ("failure", "partial", "success")
        return next((each for each in worst_first if each in reached), "no-baseline")

    @property
    def exit_code(self) -> int:
        return 1 if self.conclusion == "failure" else 0

    def to_json(self) -> dict[str, Any]:
        return {"conclusion": self.conclusion, **vars(self), "packages": [each.to_json() for each in self.packages]}
