"""Checks that an extension ties itself to the PyTorch whose C++ symbols it uses."""

import re
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from gpuwheel.gpus.libraries import is_torch
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.wheels import WheelMetadata

# Mangled names in the namespaces at, c10 and torch, for GCC and for MSVC. The stable ABI is plain C.
_CPP_SYMBOL = re.compile(r"_Z(?:T[VIS])?NK?(?:2at|3c10|5torch)\d|\?.*@(?:at|c10|torch)@@")


def check_torch(contents: Contents, wheel: WheelMetadata) -> Iterator[Finding]:
    if wheel.name and wheel.name.project == "torch":
        return
    if copies := [binary for binary in contents.binaries if is_torch(binary.name)]:
        message = "is a copy of a PyTorch library, which would be loaded beside the user's own"
        remedy = "Exclude PyTorch's libraries from the repair, and depend on torch."
        yield Finding("torch-bundled", "warning", message, copies[0].path, remedy)
        return

    pins = [
        each.specifier
        for each in wheel.requirements
        if each.name.lower() == "torch" and "extra" not in str(each.marker)
    ]
    if any(map(_allows_one_release, pins)):
        return
    stated = f"requires torch{pins[0]}" if pins else "does not require torch"
    for binary in contents.binaries:
        if symbol := next(filter(_CPP_SYMBOL.match, binary.host.imports if binary.host else ()), None):
            yield Finding(
                "torch-unpinned",
                "error",
                f"uses PyTorch's C++ symbols, such as {symbol[:60]}, but the wheel {stated}; "
                'with another release, the import fails with "undefined symbol"',
                binary.path,
                "Require the release that it was built against, as in torch==2.9.*, or use only the stable ABI.",
            )


def _allows_one_release(specifier: SpecifierSet) -> bool:
    """Try the versions that the specifier names, and their neighbours."""
    named = [match for each in specifier if (match := re.match(r"(\d{1,4})(?:\.(\d{1,4}))?", each.version))]
    series = {(int(match[1]), int(match[2] or 0) + step) for match in named for step in (-2, -1, 0, 1, 2)}
    candidates = [f"{major}.{minor}.{patch}" for major, minor in series if minor >= 0 for patch in (0, 99)]
    candidates += ["0.1", "9999"]  # An open end.
    candidates += [each.version.removesuffix(".*") for each in specifier if each.operator != "==="]
    allowed = {tuple(version.split(".")[:2]) for version in specifier.filter(candidates, prereleases=True)}
    return len(allowed) == 1 or any(each.operator == "===" for each in specifier)
