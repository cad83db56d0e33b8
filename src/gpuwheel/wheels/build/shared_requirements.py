"""The requirements on NVIDIA's wheels that all platforms of a release state alike.

uv and Poetry read the metadata of one wheel and apply it to every platform. Each platform may be built on a machine of
its own, so what the others link has to be foreseen, from the build scripts.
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


def foreseen_suppliers(cell: BuildCell, environments: Environments) -> list[Supplier]:
    """Return NVIDIA's wheels that any platform of a cell's release needs, each with that platform."""
    suppliers = []
    for peer in cell.cuda_peers:
        assert peer.cuda is not None
        # A library has the same version on every platform, and the toolchain of this one is at hand.
        alike = [each for each in cell.cuda_peers if each.cuda == peer.cuda]
        model = next((each for each in alike if each.platform == cell.platform), alike[0])
        libraries = [each for each in _linked_by(peer, environments) if each.exists_for(peer.platform.system)]
        if not libraries:
            continue
        toolchain = _packages_of(environments.recipes_of(model)[0], environments)
        ceilings = floor_ceilings(peer.cuda, [f"lib{each.entry.stems[0]}.so" for each in libraries])
        for library in libraries:
            found = nvidia_suppliers(library, peer.cuda.major, toolchain, ceilings)
            suppliers += [replace(supplier, platforms=(peer.platform,)) for supplier in found]
    return suppliers


def check_foreseen(cell: BuildCell, used: Sequence[Supplier], foreseen: Sequence[Supplier]) -> Iterator[Finding]:
    """Report where the wheel's binaries link other libraries of NVIDIA's than was foreseen."""
    linked = {each.project for each in used if each.cuda_major}
    expected = {each.project for each in foreseen if cell.platform in each.platforms}
    remedy = "Name the CUDA libraries that the binaries link dynamically in wheel.cuda-libraries."
    if cell.cuda_peers and (unforeseen := sorted(linked - expected)):
        message = f"needs {some_of(unforeseen)}, which the release's wheels for other platforms may not require"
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
    names = cell.settings.wheel.cuda_libraries
    if names is None:
        facts = environments.facts_of(cell.package)
        in_table = dynamically_linked(repr((cell.settings.library, cell.settings.build)))
        installed = ("cudart", *environments.recipes_of(cell)[0].libraries)
        names = tuple(name for name in sorted({*facts.linked_libraries, *in_table}) if name in installed)
    return [library for library in map(find_library, names) if library.entry.wheel]
