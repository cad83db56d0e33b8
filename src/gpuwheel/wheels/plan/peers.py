"""Tells each wheel which other platforms of its release use CUDA, so that all can state the same requirements."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuwheel.wheels.plan.cells import BuildCell


def with_cuda_peers(cells: Sequence[BuildCell]) -> Iterator[BuildCell]:
    """Yield the cells of one package, with `cuda_peers` set where a wheel is built for several platforms."""
    releases: dict[tuple[str, str], list[BuildCell]] = {}
    for cell in cells:
        if cell.kind == "wheel":
            releases.setdefault((cell.variant, str(cell.framework)), []).append(cell)

    for cell in cells:
        if cell.kind != "wheel":
            yield cell
            continue
        release = releases[cell.variant, str(cell.framework)]
        platforms = {wheel.platform for wheel in release}
        if len(platforms) < 2:
            yield cell
        elif cell.parts:
            yield replace(cell, parts=tuple(_with_peers(part, release) for part in cell.parts))
        else:
            yield _with_peers(cell, release)


def _with_peers(cell: BuildCell, release: Sequence[BuildCell]) -> BuildCell:
    """Return a cell with `cuda_peers` taken from `release`, the wheels that share its name and version.

    A cell of one CUDA toolkit gets the peers that use that toolkit. Any other cell gets the peers of every toolkit, or
    only those of the fallback if the wheels are variants.
    """
    wheels = [wheel for wheel in release if cell.cuda or wheel.has_ordinary_wheel or wheel.has_fallback]
    peers = {}
    for wheel in wheels:
        for peer in (wheel, *wheel.libraries, *wheel.parts):
            if peer.cuda and cell.cuda in (None, peer.cuda):
                peers[peer.platform, peer.cuda] = peer
    return replace(cell, cuda_peers=tuple(peers.values()))
