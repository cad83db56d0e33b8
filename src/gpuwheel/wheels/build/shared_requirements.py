"""Predicts the requirements on NVIDIA's wheels, which the wheels for all platforms of a release must state alike.

uv and Poetry read the metadata of one wheel and apply it to every platform. Each platform may be built on a machine of
its own, so what the others link has to be predicted from the build scripts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.libraries import CudaLibrary, find_library
from gpuwheel.toolkits.lockfile import LockedEnvironment
from gpuwheel.toolkits.recipes import Recipe
from gpuwheel.toolkits.store import solve_once
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.build.environments import Environments
from gpuwheel.wheels.build.suppliers import Supplier, floor_ceilings, nvidia_suppliers
from gpuwheel.wheels.config.project import dynamically_linked
from gpuwheel.wheels.plan.cells import BuildCell


def predict_suppliers(cell: BuildCell, environments: Environments) -> list[Supplier]:
    """Return NVIDIA's wheels that any platform of a cell's release needs, each with that platform."""
    suppliers = []
    for peer in cell.cuda_peers:
        assert peer.cuda is not None
        libraries = []
        for library in _linked_by(peer, environments):
            if library.exists_for(peer.platform.system):
                libraries.append(library)
        if not libraries:
            continue

        toolchain = _packages_of(environments.recipes_of(_local_counterpart(cell, peer))[0], environments)
        file_names = [f"lib{library.entry.stems[0]}.so" for library in libraries]
        ceilings = floor_ceilings(peer.cuda, file_names)
        for library in libraries:
            for supplier in nvidia_suppliers(library, peer.cuda.major, toolchain, ceilings):
                suppliers.append(replace(supplier, platforms=(peer.platform,)))
    return suppliers


def _local_counterpart(cell: BuildCell, peer: BuildCell) -> BuildCell:
    """Return the cell with `peer`'s CUDA version on `cell`'s platform, or else the first with that version.

    A library has the same version on every platform, and this platform's toolchain has been solved already.
    """
    same_cuda = [other for other in cell.cuda_peers if other.cuda == peer.cuda]
    for other in same_cuda:
        if other.platform == cell.platform:
            return other
    return same_cuda[0]


def check_prediction(cell: BuildCell, used: Sequence[Supplier], predicted: Sequence[Supplier]) -> Iterator[Finding]:
    """Report the differences between NVIDIA's wheels that the binaries link and those that were predicted."""
    linked = {supplier.project for supplier in used if supplier.cuda_major}
    expected = {supplier.project for supplier in predicted if cell.platform in supplier.platforms}

    remedy = "Name the CUDA libraries that the binaries link dynamically in wheel.cuda-libraries."
    if cell.cuda_peers and (unexpected := sorted(linked - expected)):
        message = f"needs {some_of(unexpected)}, which the release's wheels for other platforms may not require"
        yield Finding("requirements-differ", "warning", f"{message}, so uv and Poetry may leave it out", remedy=remedy)
    if needless := sorted(expected - linked):
        message = f"requires {some_of(needless)} like the release's other wheels, though nothing here links it"
        yield Finding("requirements-differ", "note", message, remedy=remedy)


def _packages_of(recipe: Recipe, environments: Environments) -> LockedEnvironment:
    """Return a toolchain's packages without installing it. The user's own toolkit has none, and may not be here."""
    if recipe.origin.path or recipe.origin.image:
        return LockedEnvironment(recipe.name, recipe.platform.name, recipe.specs, ())
    return environments.locked(recipe) or solve_once(recipe)


def _linked_by(cell: BuildCell, environments: Environments) -> list[CudaLibrary]:
    """Return the CUDA libraries with a wheel that a cell links dynamically: as the configuration says, or else its
    scripts.
    """
    names = cell.settings.wheel.cuda_libraries
    if names is None:
        facts = environments.facts_of(cell.package)
        in_table = dynamically_linked(repr((cell.settings.library, cell.settings.build)))
        installed = ("cudart", *environments.recipes_of(cell)[0].libraries)
        linked = {*facts.linked_libraries, *in_table}
        names = tuple(sorted(linked.intersection(installed)))
    return [library for library in map(find_library, names) if library.entry.wheel]
