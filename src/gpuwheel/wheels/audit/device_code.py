"""Checks that device code is present and readable, and that it matches the CUDA version in the file's name.

These checks apply whether or not any GPUs are promised.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.cuda import dotted
from gpuwheel.gpus.libraries import cuda_major_of, is_driver, library_of
from gpuwheel.gpus.targets import amd_warp_width
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.audit.findings import Finding, error_if
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary

# A CUDA version in a name, such as cu12, cuda12x, cu128, cuda12.8 or cuda12_8.
_CLAIM = re.compile(r"(?<![a-z])cu(?:da)?[_-]?(1[0-4])(?:[._]?(\d)(?!\d))?(?!\d)")


class _CudaClaim(NamedTuple):
    """The CUDA version that a file is said to be built with. A name may give only the major version."""

    major: int
    minor: int | None = None

    def __str__(self) -> str:
        if self.minor is None:
            return str(self.major)
        return f"{self.major}.{self.minor}"


def is_gpu_project(name: str) -> bool:
    """Return whether a project's name suggests that it supplies GPU libraries."""
    spelling = name.lower().replace("_", "-")
    return any(vendor.project_hint and vendor.project_hint.search(spelling) for vendor in VENDORS.values())


def check_device_code(contents: Contents, options: AuditOptions, compiler: str | None) -> Iterator[Finding]:
    """Report device code that is unreadable, absent, or from another CUDA version than its name or its cell says.

    `compiler` is the evidence that the package compiles kernels at run time, if there is any.
    """
    wheel_claim = _claim_of_wheel(contents)
    for binary in contents.binaries:
        yield from _check_readable(binary)
        if binary.is_loose:
            continue

        if options.cuda:
            yield from _check_toolkit(binary, _CudaClaim(*options.cuda), "its cell")
        path_in_package = binary.path.partition("/")[2] or binary.path
        if path_claim := _claim_in(path_in_package):
            yield from _check_toolkit(binary, path_claim, "its path")
        elif wheel_claim and not options.cuda:
            yield from _check_toolkit(binary, wheel_claim, "the wheel's name")

    if compiler:
        message = f"compiles kernels at run time: {compiler}. Which GPUs those run on was not checked"
        yield Finding("run-time-compilation", "note", message)
    elif not any(binary.vendors or binary.problems for binary in contents.binaries):
        yield from _report_no_device_code(contents, options, is_claimed=wheel_claim is not None)
    yield from _check_warp_widths(contents)


def _claim_of_wheel(contents: Contents) -> _CudaClaim | None:
    """Return the CUDA version in a wheel's project name or local version, if there is one."""
    if contents.wheel is None or contents.wheel.name is None:
        return None

    name = contents.wheel.name
    local_version = name.version.partition("+")[2]
    claim = _claim_in(f"{name.project} {local_version}")
    if claim and claim.minor == 0 and not local_version:
        return _CudaClaim(claim.major)  # A project named -cuda120 is for all of CUDA 12.
    return claim


def _claim_in(name: str) -> _CudaClaim | None:
    """Return the last CUDA version that a name mentions, if it mentions any."""
    matches = _CLAIM.findall(name.lower())
    if not matches:
        return None
    major, minor = matches[-1]
    if minor:
        return _CudaClaim(int(major), int(minor))
    return _CudaClaim(int(major))


def _check_readable(binary: Binary) -> Iterator[Finding]:
    """Report a binary that is damaged, or that has device code of a kind that gpuwheel does not know."""
    for problem in binary.problems:
        remedy = "Nothing can be said of it. Download or build it again."
        yield Finding("binary-unreadable", "error", f"cannot be read: {problem}", binary.path, remedy)
    if binary.unknown_kinds:
        kinds = some_of(map(str, binary.unknown_kinds))
        message = f"holds device code of unknown kind {kinds}, which counts for no GPU"
        yield Finding("unknown-device-code", "warning", message, binary.path, "A newer gpuwheel may read it.")


def _check_toolkit(binary: Binary, claim: _CudaClaim, claimant: str) -> Iterator[Finding]:
    """Report a binary that links, or was compiled with, another CUDA version than `claimant` says."""
    claimed = f"{claimant} says CUDA {claim}"
    remedy = "Another toolkit was picked up. Rebuild with the one named, or correct the name."
    mismatched = [name for name in binary.needed if cuda_major_of(name) not in (None, claim.major)]
    if mismatched:
        message = f"needs {some_of(mismatched)} of CUDA {cuda_major_of(mismatched[0])}, but {claimed}"
        yield Finding("toolkit-mismatch", "error", message, binary.path, remedy)
        return

    # NVIDIA's libraries mix the code of several releases.
    if binary.cuda is None or binary.is_nvidia_library:
        return
    major, minor = binary.cuda
    if major != claim.major or claim.minor not in (None, minor):
        message = f"was compiled with CUDA {dotted(binary.cuda)}, but {claimed}"
        yield Finding("toolkit-mismatch", error_if(major != claim.major), message, binary.path, remedy)


def _report_no_device_code(contents: Contents, options: AuditOptions, *, is_claimed: bool) -> Iterator[Finding]:
    """Report a file without kernels. That is an error if GPUs are promised, or if its name claims a CUDA version."""
    remedy = (
        "Some packages build for the CPU alone, without a word, when the build machine has no GPU. "
        "Look for a switch such as FORCE_CUDA=1. Waive this if the kernels are compiled at run time."
    )
    if options.cuda:  # gpuwheel built it, and has shown the build the promised GPUs and set FORCE_CUDA=1 already.
        remedy = (
            "If the package compiles its kernels at run time, or has none, set kernels = false. "
            "If its build has a switch for CUDA, turn that on in build.env or build.config-settings."
        )

    if options.gpus:
        message = f"holds no device code, but promises {some_of(gpu.name for gpu in options.gpus)}"
        yield Finding("no-device-code", "error", message, remedy=remedy)
    elif is_claimed and contents.binaries and not _reaches_gpu_through_others(contents):
        yield Finding("no-device-code", "error", "is named for CUDA, but holds no device code", remedy=remedy)
    else:
        yield Finding("no-device-code", "note", "holds no device code")


def _reaches_gpu_through_others(contents: Contents) -> bool:
    """Return whether a wheel uses the GPU through other libraries or packages.

    Bindings, and the parts of a split package, are named for CUDA and rightly have no kernels of their own.
    """
    assert contents.wheel is not None
    assert contents.wheel.name is not None
    if contents.wheel.name.project.startswith("nvidia-"):
        return True

    for binary in contents.binaries:
        if any(map(_is_gpu_library, (binary.name, *binary.needed, *binary.named_libraries))):
            return True
    return any(is_gpu_project(requirement.name) for requirement in contents.wheel.requirements)


def _is_gpu_library(name: str) -> bool:
    """Return whether a file name is that of NVIDIA's driver, or of an NVIDIA library that does work on a GPU."""
    library = library_of(name)
    # The runtime alone proves nothing: build scripts link it whether or not they compiled any kernel.
    if library and library.name != "cudart":
        return True
    if name.lower().startswith(("libnv", "nv")) and "nvtoolsext" not in name.lower():
        return True
    return is_driver(name)


def _check_warp_widths(contents: Contents) -> Iterator[Finding]:
    """Note a file that has AMD code for both 64-lane and 32-lane wavefronts."""
    targets: set[str] = set()
    for binary in contents.binaries:
        targets.update(binary.amdgpu)
    wide = sorted(target for target in targets if amd_warp_width(target) == 64)
    narrow = sorted(target for target in targets if amd_warp_width(target) == 32)
    if wide and narrow:
        message = f"holds code for 64-lane ({some_of(wide, 2)}) and 32-lane ({some_of(narrow, 2)}) wavefronts"
        remedy = "No audit can show that the host code suits both. Run the GPU tests on one of each."
        yield Finding("warp-widths", "note", message, remedy=remedy)
