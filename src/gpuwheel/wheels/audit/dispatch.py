"""Recognises a library that holds kernels for single architectures, and picks among them at run time.

cuBLAS is one. On every GPU, many of its containers do not fit, and it never launches their kernels there.
"""

from collections.abc import Sequence
from itertools import combinations

from gpuwheel.wheels.formats.model import AlikeContainers, Binary


def picks_by_architecture(binary: Binary) -> bool:
    """Say whether a library has containers for at least two sets of architectures that do not overlap.

    One source file that was compiled with other flags than the rest does not look like that.
    """
    if binary.is_nvidia_library:
        return True
    kinds = {_capabilities(each) for each in _kinds(binary) if not _is_specific(each)}
    has_disjoint_kinds = any(one.isdisjoint(other) for one, other in combinations(kinds, 2))
    return has_disjoint_kinds and len({_capabilities(each) for each in _kinds(binary)}) >= 3


def general_kinds(binary: Binary) -> Sequence[AlikeContainers]:
    """Return the containers that a library needs on every GPU: those that were compiled for its usual architectures.

    The usual list is the longest in NVIDIA's libraries. Others may have linked those statically, so there it is the
    list of three or more with the most code. There may be no list of several architectures.
    """
    wide = [each for each in _kinds(binary) if len(_capabilities(each)) > 1 and not _is_specific(each)]
    if not wide:
        return []
    enough = 100 if binary.is_nvidia_library else 3
    usual = _capabilities(max(wide, key=lambda each: (min(len(_capabilities(each)), enough), each.size)))
    return [each for each in wide if _capabilities(each) == usual]


def _kinds(binary: Binary) -> list[AlikeContainers]:
    return [each for each in binary.alike_containers if each.example.has_kernels and _capabilities(each)]


def _capabilities(kind: AlikeContainers) -> frozenset[int]:
    return frozenset(code.target.capability for code in kind.example.code if code.target.kind == "sm")


def _is_specific(kind: AlikeContainers) -> bool:
    return all(code.target.suffix for code in kind.example.code)
