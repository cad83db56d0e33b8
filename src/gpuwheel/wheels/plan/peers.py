"""Tells each wheel which other platforms of its release use CUDA, so that all can state the same requirements."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuwheel.wheels.plan.cells import BuildCell


def with_cuda_peers(cells: Sequence[BuildCell]) -> Iterator[BuildCell]:
    """Yield the cells of one package with their `cuda_peers`."""
    releases: dict[tuple[str, str], list[BuildCell]] = {}
    for cell in cells:
        if cell.kind == "wheel":
            releases.setdefault((cell.variant, str(cell.framework)), []).append(cell)
    for cell in cells:
        release = releases[cell.variant, str(cell.framework)] if cell.kind == "wheel" else []
        if len({each.platform for each in release}) < 2:
            yield cell
        elif cell.parts:
            yield replace(cell, parts=tuple(_with_peers(part, release) for part in cell.parts))
        else:
            yield _with_peers(cell, release)


def _with_peers(cell: BuildCell, release: Sequence[BuildCell]) -> BuildCell:
    """A wheel of one toolkit answers for that toolkit. Any other answers for the fallback of variants, or for all."""
    wheels = [wheel for wheel in release if cell.cuda or wheel.has_ordinary_wheel or wheel.has_fallback]
    peers = {}
    for wheel in wheels:
        for peer in (wheel, *wheel.libraries, *wheel.parts):
            if peer.cuda and cell.cuda in (None, peer.cuda):
                peers[peer.platform, peer.cuda] = peer
    return replace(cell, cuda_peers=tuple(peers.values()))
