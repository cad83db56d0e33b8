"""Gives each finding the severity and the remedy that fit the binary's role and the reader.

The checks report as if to somebody who builds the wheel and needs all of it. In somebody else's wheel, a finding stays
an error only if it breaks installing, importing or a promise.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.roles import Roles
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary

# These findings break nothing for users, so in somebody else's wheel they are warnings at most.
_UNTIDY = {"rpath-absolute", "tag-wheel-file"}
# These findings say that a binary needs something, which is normal for a part that the package can do without.
_NEEDS = {"library-missing", "gpu-library-undeclared", "gpu-library-dlopen", "torch-unpinned", "driver-too-old"}
# These say that a binary is broken, which deserves a warning even in such a part.
_FAULTS = {
    "library-unreachable",
    "gpu-library-version",
    "symbol-undefined",
    "executable-stack",
    "static-tls",
    "page-alignment",
    "cpu-instructions",
    "tag-glibc",
    "tag-libstdcxx",
    "tag-macos",
    "torch-abi",
    "toolkit-mismatch",
}
# The remedies of these are meant for whoever has the file, and not for its builder.
_REMEDIES_FOR_ANYONE = {"file-unreadable", "binary-unreadable", "unsafe-path", "dependencies-unchecked"}
_DESCRIPTIONS = {
    "optional": "is optional",
    "by-architecture": "is chosen by architecture",
    "link-input": "is input for a linker",
    "fixture": "is a test or an example",
    "tool": "is a bundled tool",
}
_FOR_MAINTAINERS = "Only a new release can mend this, so tell its maintainers."


def assign_severities(
    findings: Iterable[Finding], contents: Contents, roles: Roles, options: AuditOptions, *, is_published: bool
) -> Iterator[Finding]:
    """Yield each finding with its severity and its remedy adjusted to the binary's role and to the reader."""
    binaries = {binary.path: binary for binary in contents.binaries}
    for finding in findings:
        binary = binaries.get(finding.binary or "")
        if binary and (finding.code in _NEEDS or finding.code in _FAULTS):
            finding = _adjust_for_role(finding, binary, roles)
        if not options.is_own_build:
            finding = _adjust_for_users(finding, is_published=is_published)
        yield finding


def _adjust_for_role(finding: Finding, binary: Binary, roles: Roles) -> Finding:
    """Lower a finding about a binary that the package does not require, and name the binary's role in its message."""
    role = roles.of(binary)
    # A module for one architecture is required on its own GPU, though that GPU may never meet an old driver.
    if role == "required" or (role == "by-architecture" and finding.code != "driver-too-old"):
        return finding

    message = f"{_DESCRIPTIONS[role]}, and {finding.message}"
    if role == "optional" and finding.code in _FAULTS and not roles.is_declared_optional(binary):
        return replace(finding, severity="warning", message=message)
    return replace(finding, severity="note", message=message)


def _adjust_for_users(finding: Finding, *, is_published: bool) -> Finding:
    """Adjust a finding for a reader who may only install the wheel, and cannot rebuild it.

    A release from an index is audited by its users, who get only the workaround. A local file may also be audited by
    its builder, so there the remedy follows the workaround.
    """
    is_harmless = finding.code in _UNTIDY or (is_published and finding.code == "record-mismatch")
    if is_harmless and finding.severity == "error":
        finding = replace(finding, severity="warning")

    if is_published and finding.code not in _REMEDIES_FOR_ANYONE:
        remedy = finding.workaround
        if not remedy and finding.severity == "error":
            remedy = _FOR_MAINTAINERS
        return replace(finding, remedy=remedy)

    if finding.workaround and finding.remedy:
        return replace(finding, remedy=f"{finding.workaround} If you build it: {finding.remedy}")
    return finding
