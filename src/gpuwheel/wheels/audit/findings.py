"""Defines the findings that checks report, and applies the user's waivers to them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal, get_args

from gpuwheel.wheels.config.waivers import FindingCode as FindingCode
from gpuwheel.wheels.config.waivers import FrameworkCode

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    """One problem or remark about a file, with a code by which users can waive it."""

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


def error_if(is_error: bool) -> Severity:
    """Return the severity `error` if a condition is true, and `warning` otherwise."""
    return "error" if is_error else "warning"


def finalise_findings(findings: Iterable[Finding], waivers: Sequence[str]) -> tuple[Finding, ...]:
    """Return the findings as a report lists them: without duplicates, waived ones as notes, and errors first."""
    settled = []
    for finding in dict.fromkeys(findings):
        if is_waived(waivers, finding.code, finding.binary, finding.gpu):
            settled.append(replace(finding, severity="note", waived=True))
        else:
            settled.append(finding)

    severities = get_args(Severity)
    return tuple(sorted(settled, key=lambda finding: severities.index(finding.severity)))


def matches_glob(name: str, glob: str) -> bool:
    """Return whether a name matches a user's glob. Case is ignored on every system, as Windows does for DLLs."""
    return fnmatchcase(name.lower(), glob.lower())


def is_waived(waivers: Sequence[str], code: str, binary: str | None, gpu: str | None) -> bool:
    """Return whether a waiver covers a finding.

    A waiver is `CODE` or `CODE:GLOB`. The glob may match the binary's path, its file name, or the GPU's name.
    """
    file_name = (binary or "").rpartition("/")[2]
    subjects = [subject for subject in (binary, file_name, gpu) if subject]
    for waiver in waivers:
        waived_code, _, glob = waiver.partition(":")
        if waived_code != code:
            continue
        if not glob or any(matches_glob(subject, glob) for subject in subjects):
            return True
    return False
