"""Findings, and how waivers apply to them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal, get_args

from gpuwheel.wheels.config.waivers import FindingCode as FindingCode
from gpuwheel.wheels.config.waivers import FrameworkCode

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    code: FindingCode | FrameworkCode
    severity: Severity
    message: str
    binary: str | None = None
    """The file inside the wheel or folder that it is about."""
    remedy: str = ""
    gpu: str | None = None
    waived: bool = False
    """A waived finding stays in the report, as a note."""


def settle(findings: Iterable[Finding], waivers: Sequence[str]) -> tuple[Finding, ...]:
    """Apply waivers, and put the gravest findings first."""
    settled = (
        replace(finding, severity="note", waived=True) if any(_covers(each, finding) for each in waivers) else finding
        for finding in dict.fromkeys(findings)
    )
    return tuple(sorted(settled, key=lambda finding: get_args(Severity).index(finding.severity)))


def matches_glob(name: str, glob: str) -> bool:
    """Users' globs ignore letter case on every system, as Windows does with the names of DLLs."""
    return fnmatchcase(name.lower(), glob.lower())


def _covers(waiver: str, finding: Finding) -> bool:
    code, _, pattern = waiver.partition(":")
    subjects = [finding.binary, (finding.binary or "").rpartition("/")[2], finding.gpu]
    return code == finding.code and (not pattern or any(each and matches_glob(each, pattern) for each in subjects))
