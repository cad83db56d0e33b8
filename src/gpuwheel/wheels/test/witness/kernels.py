"""Lists the kernels that a wheel holds."""

from collections.abc import Sequence

from gpuwheel.gpus.cuda import parse_version
from gpuwheel.gpus.targets import Target
from gpuwheel.wheels.formats.contents import Contents, open_binaries
from gpuwheel.wheels.formats.kernels import loaded_code, read_kernels
from gpuwheel.wheels.formats.model import Binary, MalformedError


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
    usable = [binary for binary in binaries if loaded_code(binary, capability)]
    if not usable:
        usable, capability = binaries, None

    names: set[str] = set()
    for binary, window in open_binaries(contents, usable):
        try:
            for container, targets in loaded_code(binary, capability):
                names.update(*read_kernels(binary, window, container, targets).values())
        except MalformedError as error:
            raise MalformedError(
                f"its kernels cannot be listed: {error.message}", where=binary.path, remedy="Build the wheel again."
            ) from error
    return frozenset(names)


def _holds_own_kernels(binary: Binary) -> bool:
    """Say whether a binary has NVIDIA kernels of the wheel's own that a test could launch.

    NVIDIA's bundled libraries do not count, nor do files that only a linker can use, nor a compiler's PTX in strings.
    """
    can_be_loaded = binary.is_loose or (binary.host is not None and not binary.has_only_ptx_text)
    return can_be_loaded and "nvidia" in binary.vendors and not binary.is_nvidia_library


def _built_for(binaries: Sequence[Binary], major: int) -> list[Binary]:
    """Return the binaries without those for other major versions of CUDA, if there is a library for this one."""
    if not any(major in binary.cuda_majors and not binary.is_loose for binary in binaries):
        return list(binaries)

    kept = []
    for binary in binaries:
        if binary.is_loose or not binary.cuda_majors or major in binary.cuda_majors:
            kept.append(binary)
    return kept
