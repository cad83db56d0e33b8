"""Reads the names of a binary's kernels, and chooses the code that a GPU would load."""

import re
from collections.abc import Collection

from gpuwheel.gpus.targets import Target
from gpuwheel.wheels.formats import cubin, fatbin
from gpuwheel.wheels.formats.access import FileWindow
from gpuwheel.wheels.formats.model import Binary, Container, Kernels

# CUB puts this kernel into every source file that includes it, to ask which architecture was compiled for.
_CUB_PLACEHOLDER = re.compile(r"_ZN\w*3cub\w*11EmptyKernelIvEEvv")


def read_kernels(
    binary: Binary, window: FileWindow, container: Container, targets: Collection[Target]
) -> dict[Target, Kernels]:
    """Return the kernels in one container of a binary, for each of the given targets."""
    part = window.part(container.offset, container.size)
    if binary.format == "cubin":
        found = {container.code[0].target: cubin.cubin_kernels(part)}
    elif binary.format == "ptx" or container.role == "text":
        found = {container.code[0].target: cubin.ptx_kernels(part)}
    else:
        found = fatbin.kernels_in(part, targets)
    return {target: _without_cub_placeholder(kernels) for target, kernels in found.items()}


def _without_cub_placeholder(kernels: Kernels) -> Kernels:
    return {name: has_body for name, has_body in kernels.items() if not _CUB_PLACEHOLDER.fullmatch(name)}


def loaded_code(binary: Binary, capability: int | None) -> list[tuple[Container, set[Target]]]:
    """Return the containers that a GPU would load, each with the targets that the driver would take from it.

    A `capability` of None stands for any GPU, and selects all targets.
    """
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
    """Return the target that the driver would choose: the newest machine code that runs, or else the newest PTX."""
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
