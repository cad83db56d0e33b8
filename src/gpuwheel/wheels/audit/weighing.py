"""Gives each finding the severity and the remedy that fit the binary's role and the reader.

The checks report as if to somebody who builds the wheel and needs all of it. An error in somebody else's wheel is only
what breaks installing, importing or a promise.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.roles import Roles
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary

_UNTIDY = {"rpath-absolute", "tag-wheel-file"}
# A part that the package can do without may well need what the package does not.
_NEEDS = {"library-missing", "gpu-library-undeclared", "gpu-library-dlopen", "torch-unpinned", "driver-too-old"}
_FAULTS = {
    *("library-unreachable", "gpu-library-version", "symbol-undefined", "executable-stack", "static-tls"),
    *("page-alignment", "cpu-instructions", "tag-glibc", "tag-libstdcxx", "tag-macos", "torch-abi", "toolkit-mismatch"),
}
_DESCRIPTIONS = {
    "optional": "is optional",
    "by-architecture": "is chosen by architecture",
    "link-input": "is input for a linker",
    "fixture": "is a test or an example",
    "tool": "is a bundled tool",
}
_FOR_MAINTAINERS = "Only a new release can mend this, so tell its maintainers."


def weigh(
    findings: Iterable[Finding], contents: Contents, roles: Roles, options: AuditOptions, *, is_published: bool
) -> Iterator[Finding]:
    binaries = {binary.path: binary for binary in contents.binaries}
    for found in findings:
        binary = binaries.get(found.binary or "")
        finding = _for_role(found, binary, roles) if binary and found.code in _NEEDS | _FAULTS else found
        yield finding if options.is_own_build else _for_any_reader(finding, is_published=is_published)


def _for_role(finding: Finding, binary: Binary, roles: Roles) -> Finding:
    role = roles.of(binary)
    # A module for one architecture is all that its GPU has, though that GPU may never meet an old driver.
    if role == "required" or (role == "by-architecture" and finding.code != "driver-too-old"):
        return finding
    is_warning = role == "optional" and finding.code in _FAULTS and not roles.is_declared_optional(binary)
    message = f"{_DESCRIPTIONS[role]}, and {finding.message}"
    return replace(finding, severity="warning" if is_warning else "note", message=message)


def _for_any_reader(finding: Finding, *, is_published: bool) -> Finding:
    """A release from an index is read by its users. A file may be read by them, or by whoever built it."""
    is_harmless = finding.code in _UNTIDY or (is_published and finding.code == "record-mismatch")
    if is_harmless and finding.severity == "error":
        finding = replace(finding, severity="warning")
    if is_published and finding.code not in (
        "file-unreadable",
        "binary-unreadable",
        "unsafe-path",
        "dependencies-unchecked",
    ):
        return replace(finding, remedy=finding.workaround or (_FOR_MAINTAINERS if finding.severity == "error" else ""))
    if finding.workaround and finding.remedy:
        return replace(finding, remedy=f"{finding.workaround} If you build it: {finding.remedy}")
    return finding
