"""Lists the kernels that a wheel holds."""

import re
from collections.abc import Sequence

from gpuwheel.gpus.cuda import parse_version
from gpuwheel.gpus.targets import Target
from gpuwheel.wheels.formats import cubin, fatbin
from gpuwheel.wheels.formats.access import Window
from gpuwheel.wheels.formats.contents import Contents, open_binaries
from gpuwheel.wheels.formats.model import Binary, Container, MalformedError

# CUB puts this kernel into every source file that includes it, to ask which architecture was compiled for.
_CUB_PLACEHOLDER = re.compile(r"_ZN\w*3cub\w*11EmptyKernelIvEEvv")


def kernels_of(contents: Contents, architecture: str, cuda: str = "") -> frozenset[str]:
    """Return the mangled names of the wheel's own kernels, in the code that a GPU such as `sm_90` would load.

    If the wheel has no code for that GPU, return all of them. `cuda` is the version of the test's CUDA runtime, which
    chooses between the builds of a wheel that has one for each major version. Only NVIDIA's device code is read.
    """
    if not architecture.startswith("sm_"):
        return frozenset()
    binaries = [binary for binary in contents.binaries if _holds_own_kernels(binary)]
    if cuda:
        binaries = _built_for(binaries, parse_version(cuda)[0])

    capability: int | None = Target.parse(architecture).capability
    usable = [binary for binary in binaries if _loaded_code(binary, capability)]
    if not usable:
        usable, capability = binaries, None

    names: set[str] = set()
    for binary, window in open_binaries(contents, usable):
        try:
            for container, targets in _loaded_code(binary, capability):
                names |= _read_names(binary, window.part(container.offset, container.size), targets)
        except MalformedError as error:
            raise MalformedError(
                f"its kernels cannot be listed: {error.message}", where=binary.path, remedy="Build the wheel again."
            ) from error
    return frozenset(name for name in names if not _CUB_PLACEHOLDER.fullmatch(name))


def _holds_own_kernels(binary: Binary) -> bool:
    """Leave out NVIDIA's bundled libraries, and the archives and object files that only a linker can use."""
    can_be_loaded = binary.is_loose or binary.host is not None
    return can_be_loaded and "nvidia" in binary.vendors and not binary.is_nvidia_library


def _built_for(binaries: Sequence[Binary], major: int) -> list[Binary]:
    """Leave out the libraries of other major versions of CUDA, if there is one of this version."""
    if not any(major in binary.cuda_majors and not binary.is_loose for binary in binaries):
        return list(binaries)
    return [binary for binary in binaries if binary.is_loose or not binary.cuda_majors or major in binary.cuda_majors]


def _loaded_code(binary: Binary, capability: int | None) -> list[tuple[Container, set[Target]]]:
    """Return the containers that a GPU would load, each with the code that it would take. None stands for any GPU."""
    loaded = []
    for container in binary.containers:
        targets = _chosen_targets(container, capability)
        if container.has_kernels and targets:
            loaded.append((container, targets))
    # The inputs of a device link count only where its result does not fit, and the driver links them again.
    if any(container.role == "linked" for container, _ in loaded):
        return [(container, targets) for container, targets in loaded if container.role != "relocatable"]
    return loaded


def _chosen_targets(container: Container, capability: int | None) -> set[Target]:
    """Choose as the driver does: the newest machine code that runs on the GPU, or else the newest PTX."""
    targets = {code.target for code in container.code}
    if capability is None:
        return targets
    runnable = [target for target in targets if target.runs_on(capability)]
    if not runnable:
        return set()
    return {max(runnable, key=_preference)}


def _preference(target: Target) -> tuple[bool, int, int]:
    """Rank machine code above PTX, then newer code above older, then code for fewer GPUs above more general code."""
    return target.kind == "sm", target.capability, ("", "f", "a").index(target.suffix)


def _read_names(binary: Binary, container: Window, targets: set[Target]) -> set[str]:
    if binary.format == "cubin":
        return cubin.cubin_kernels(container)
    if binary.format == "ptx":
        return cubin.ptx_kernels(container)
    return fatbin.kernels_in(container, targets)
