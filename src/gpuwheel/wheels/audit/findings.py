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
    workaround: str = ""
    """What somebody can do who only installs the wheel."""


def settle(findings: Iterable[Finding], waivers: Sequence[str]) -> tuple[Finding, ...]:
    """Apply waivers, and put the gravest findings first."""
    settled = (
        replace(finding, severity="note", waived=True)
        if is_waived(waivers, finding.code, finding.binary, finding.gpu)
        else finding
        for finding in dict.fromkeys(findings)
    )
    return tuple(sorted(settled, key=lambda finding: get_args(Severity).index(finding.severity)))


def matches_glob(name: str, glob: str) -> bool:
    """Users' globs ignore letter case on every system, as Windows does with the names of DLLs."""
    return fnmatchcase(name.lower(), glob.lower())


def is_waived(waivers: Sequence[str], code: str, binary: str | None, gpu: str | None) -> bool:
    """Say whether a waiver covers a finding of some code about a binary and a GPU."""
    subjects = list(filter(None, [binary, (binary or "").rpartition("/")[2], gpu]))
    for waiver in waivers:
        waived_code, _, pattern = waiver.partition(":")
        if waived_code == code and (not pattern or any(matches_glob(each, pattern) for each in subjects)):
            return True
    return False
