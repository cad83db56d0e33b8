"""Checks of device code that need no promise: is it readable, is it there, is it what the name says."""

import re
from collections.abc import Iterator

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.cuda import dotted
from gpuwheel.gpus.libraries import cuda_major_of, is_driver, library_of
from gpuwheel.gpus.targets import amd_warp_width
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary

# cu12, cuda12x, cu128, cuda12.8, cuda12_8
_CLAIM = re.compile(r"(?<![a-z])cu(?:da)?[_-]?(1[0-4])(?:[._]?(\d)(?!\d))?(?!\d)")

Claim = tuple[int, int | None]


def is_gpu_project(name: str) -> bool:
    """Say whether a project's name suggests that it supplies GPU libraries."""
    spelling = name.lower().replace("_", "-")
    return any(vendor.project_hint and vendor.project_hint.search(spelling) for vendor in VENDORS.values())


def check_device_code(contents: Contents, options: AuditOptions, compiler: str | None) -> Iterator[Finding]:
    """`compiler` is what shows that the package compiles kernels at run time, if anything does."""
    name = contents.wheel.name if contents.wheel else None
    wheel_claim = _claim(f"{name.project} {name.version.partition('+')[2]}") if name else None
    if name and wheel_claim and wheel_claim[1] == 0 and "+" not in name.version:
        wheel_claim = (wheel_claim[0], None)  # A project named -cuda120 is for all of CUDA 12.
    for binary in contents.binaries:
        yield from _check_readable(binary)
        if binary.is_loose:
            continue
        if options.cuda:
            yield from _check_toolkit(binary, options.cuda, "its cell")
        if own_claim := _claim(binary.path.partition("/")[2] or binary.path):
            yield from _check_toolkit(binary, own_claim, "its path")
        elif wheel_claim and not options.cuda:
            yield from _check_toolkit(binary, wheel_claim, "the wheel's name")
    if compiler:
        message = f"compiles kernels at run time: {compiler}. Which GPUs those run on was not checked"
        yield Finding("run-time-compilation", "note", message)
    elif not any(binary.vendors or binary.problems for binary in contents.binaries):
        yield from _explain_absence(contents, options, is_claimed=wheel_claim is not None)
    yield from _check_warp_widths(contents)


def _claim(name: str) -> Claim | None:
    matches = _CLAIM.findall(name.lower())
    return (int(matches[-1][0]), int(matches[-1][1]) if matches[-1][1] else None) if matches else None


def _check_readable(binary: Binary) -> Iterator[Finding]:
    for problem in binary.problems:
        remedy = "Nothing can be said of it. Download or build it again."
        yield Finding("binary-unreadable", "error", f"cannot be read: {problem}", binary.path, remedy)
    if binary.unknown_kinds:
        kinds = some_of(map(str, binary.unknown_kinds))
        message = f"holds device code of unknown kind {kinds}, which counts for no GPU"
        yield Finding("unknown-device-code", "warning", message, binary.path, "A newer gpuwheel may read it.")


def _check_toolkit(binary: Binary, claim: Claim, claimant: str) -> Iterator[Finding]:
    major, minor = claim
    claimed = f"{claimant} says CUDA {major}" + ("" if minor is None else f".{minor}")
    remedy = "Another toolkit was picked up. Rebuild with the one named, or correct the name."
    # NVIDIA's libraries mix the code of several releases.
    built_with = None if binary.is_nvidia_library else binary.cuda
    if foreign := [name for name in binary.needed if cuda_major_of(name) not in (None, major)]:
        message = f"needs {some_of(foreign)} of CUDA {cuda_major_of(foreign[0])}, but {claimed}"
        yield Finding("toolkit-mismatch", "error", message, binary.path, remedy)
    elif built_with and (built_with[0] != major or minor not in (None, built_with[1])):
        message = f"was compiled with CUDA {dotted(built_with)}, but {claimed}"
        yield Finding(
            "toolkit-mismatch", "warning" if built_with[0] == major else "error", message, binary.path, remedy
        )


def _explain_absence(contents: Contents, options: AuditOptions, *, is_claimed: bool) -> Iterator[Finding]:
    remedy = (
        "Some packages build for the CPU alone, without a word, when the build machine has no GPU. "
        "Look for a switch such as FORCE_CUDA=1. Waive this if the kernels are compiled at run time."
    )
    if options.cuda:  # It is a cell's, whose build has seen the promised GPUs and has had FORCE_CUDA=1.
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
    """Bindings and the parts of a split package are named for CUDA and rightly have no kernels of their own."""
    assert contents.wheel is not None
    assert contents.wheel.name is not None
    names = [name for each in contents.binaries for name in (each.name, *each.needed, *each.named_libraries)]
    # The runtime alone proves nothing: build scripts link it whether or not they compiled any kernel.
    libraries = {library.name for library in map(library_of, names) if library} - {"cudart"}
    return (
        contents.wheel.name.project.startswith("nvidia-")
        or bool(libraries)
        or any(name.lower().startswith(("libnv", "nv")) and "nvtoolsext" not in name.lower() for name in names)
        or any(map(is_driver, names))
        or any(is_gpu_project(requirement.name) for requirement in contents.wheel.requirements)
    )


def _check_warp_widths(contents: Contents) -> Iterator[Finding]:
    targets = {target for binary in contents.binaries for target in binary.amdgpu}
    wide = sorted(target for target in targets if amd_warp_width(target) == 64)
    narrow = sorted(target for target in targets if amd_warp_width(target) == 32)
    if wide and narrow:
        message = f"holds code for 64-lane ({some_of(wide, 2)}) and 32-lane ({some_of(narrow, 2)}) wavefronts"
        remedy = "No audit can show that the host code suits both. Run the GPU tests on one of each."
        yield Finding("warp-widths", "note", message, remedy=remedy)
