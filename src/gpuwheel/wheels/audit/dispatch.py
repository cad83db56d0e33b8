"""Recognises a library that holds kernels for single architectures, and picks among them at run time.

cuBLAS is one. On every GPU, many of its containers do not fit, and it never launches their kernels there.
"""

from collections.abc import Sequence
from itertools import combinations

from gpuwheel.wheels.formats.model import AlikeContainers, Binary


def picks_by_architecture(binary: Binary) -> bool:
    """Return whether a library seems to choose among its kernels by the GPU's architecture.

    That takes containers for at least three different sets of architectures, two of which do not overlap. One source
    file that was compiled with other flags than the rest does not look like that.
    """
    if binary.is_nvidia_library:
        return True

    groups = _groups_with_machine_code(binary)
    all_sets = {_capabilities(group) for group in groups}
    general_sets = {_capabilities(group) for group in groups if not _is_specific(group)}
    has_disjoint_sets = any(one.isdisjoint(other) for one, other in combinations(general_sets, 2))
    return has_disjoint_sets and len(all_sets) >= 3


def general_containers(binary: Binary) -> Sequence[AlikeContainers]:
    """Return the containers that a library needs on every GPU: those that were compiled for its usual architectures.

    In NVIDIA's libraries, the usual list of architectures is the longest one. Other libraries may have linked those
    statically, so there it is the list of three or more with the most code. The result is empty if no container is
    for several architectures.
    """
    candidates = []
    for group in _groups_with_machine_code(binary):
        if len(_capabilities(group)) > 1 and not _is_specific(group):
            candidates.append(group)
    if not candidates:
        return []

    long_enough = 100 if binary.is_nvidia_library else 3
    most_usual = max(candidates, key=lambda group: (min(len(_capabilities(group)), long_enough), group.size))
    usual_capabilities = _capabilities(most_usual)
    return [group for group in candidates if _capabilities(group) == usual_capabilities]


def _groups_with_machine_code(binary: Binary) -> list[AlikeContainers]:
    return [group for group in binary.alike_containers if group.example.has_kernels and _capabilities(group)]


def _capabilities(group: AlikeContainers) -> frozenset[int]:
    """Return the compute capabilities that a group of containers has machine code for."""
    return frozenset(image.target.capability for image in group.example.code if image.target.kind == "sm")


def _is_specific(group: AlikeContainers) -> bool:
    """Return whether a group of containers has only `a` and `f` targets, such as `sm_90a`."""
    return all(image.target.suffix for image in group.example.code)
