"""Findings, their stable codes, and waivers. docs/audit.md describes each code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal, get_args

from gpuwheel.core.errors import InputError, suggest

Severity = Literal["error", "warning", "note"]

FindingCode = Literal[
    "file-unreadable",
    "binary-unreadable",
    "unknown-device-code",
    "gpu-unsupported",
    "gpu-partial",
    "gpu-jit-only",
    "driver-too-old",
    "no-device-code",
    "warp-widths",
    "toolkit-mismatch",
    "driver-bundled",
    "gpu-library-undeclared",
    "gpu-library-dlopen",
    "library-missing",
    "rpath-absolute",
    "rpath-stubs",
    "torch-unpinned",
    "torch-bundled",
    "source-missing",
    "tag-machine",
    "tag-glibc",
    "tag-libstdcxx",
    "tag-macos",
    "tag-python",
    "tag-wheel-file",
    "abi3-violation",
    "wheel-malformed",
    "unsafe-path",
    "record-mismatch",
    "size-limit",
    "pypi-refuses",
    "gpu-lost",
    "gpu-now-jit",
    "driver-raised",
    "glibc-raised",
    "size-growth",
]
CODES: tuple[str, ...] = get_args(FindingCode)


@dataclass(frozen=True)
class Finding:
    code: FindingCode
    severity: Severity
    message: str
    binary: str | None = None
    """The file inside the wheel or folder that it is about."""
    remedy: str = ""
    gpu: str | None = None
    waived: bool = False
    """A waived finding stays in the report, as a note."""


def check_waivers(waivers: Iterable[str]) -> None:
    for waiver in waivers:
        code = waiver.partition(":")[0]
        if code not in CODES:
            raise InputError(
                f"cannot waive {code!r}: no finding has that code",
                remedy=suggest(code, CODES, otherwise="Write CODE or CODE:GLOB, with a code from docs/audit.md."),
            )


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
