"""Writes into a wheel's metadata the requirements on the wheels that supply its libraries."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.wheels.build.suppliers import Supplier
from gpuwheel.wheels.formats.demangling import demangle
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.formats.wheels import parse_requirement
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease
from gpuwheel.wheels.plan.cells import BuildCell


def declare_suppliers(
    tree: WheelTree, cell: BuildCell, used: Sequence[Supplier], predicted: Sequence[Supplier] = ()
) -> None:
    """Add a requirement on each supplier, in a form that leaves the choice of a framework's release to the user.

    `used` are the wheels that this one links, and `predicted` are NVIDIA's wheels that the platforms of the release are
    expected to need.
    """
    tied = [_tie_to_platform(supplier, cell) for supplier in used]
    suppliers = _with_oldest_floors([*tied, *predicted])
    # These come first, since uv resolves requirements in order, and a framework has to be resolved before its pins.
    _declare_other_suppliers(tree, cell, suppliers)
    _declare_nvidia_suppliers(tree, cell, [supplier for supplier in suppliers if supplier.cuda_major])


def _declare_other_suppliers(tree: WheelTree, cell: BuildCell, suppliers: Sequence[Supplier]) -> None:
    """Add a requirement on each supplier that is not one of NVIDIA's wheels, such as a framework."""
    for supplier in suppliers:
        project = canonicalize_name(supplier.project)
        is_required = project in _required_names(tree)
        if cell.settings.wheel.framework_abi == "stable" and project in FRAMEWORKS:
            missing = [] if is_required else [supplier.project]
            tree.add_fields("METADATA", "Requires-Dist", missing)
        elif not supplier.cuda_major and (supplier.floor or not is_required):
            _check_agrees(supplier, _requirements(tree))
            tree.add_fields("METADATA", "Requires-Dist", [supplier.requirement()])


def _declare_nvidia_suppliers(tree: WheelTree, cell: BuildCell, suppliers: Sequence[Supplier]) -> None:
    """Add the requirements on NVIDIA's wheels, either directly or under an extra such as `cu13`.

    Each release of a framework pins NVIDIA's wheels exactly. If a bound of ours disagrees, an installer goes back to a
    release that pins other wheels. So beside a framework, the bounds are only in the extras.
    """
    required = _required_names(tree)
    if cell.built_against:
        required.add(canonicalize_name(cell.built_against.name))
    has_framework = any(framework.pins_cuda_wheels for name, framework in FRAMEWORKS.items() if name in required)

    majors = {code.toolkit.cuda.major for code in cell.shipped_code if code.toolkit.cuda}
    majors |= {peer.cuda.major for peer in cell.cuda_peers if peer.cuda}
    wants_extras = cell.settings.wheel.cuda_dependencies == "extras"
    if len(majors) > 1 and any(peer.kind == "part" for peer in cell.cuda_peers):
        wants_extras = True  # That is where merging puts them on the other platforms.

    for supplier in suppliers:
        if has_framework:
            _add_to_extra(tree, supplier, supplier.requirement(any_minor=True))
            if len(majors) == 1 and not wants_extras:
                tree.add_fields("METADATA", "Requires-Dist", [_with_markers(supplier.project, supplier.markers())])
        elif wants_extras:
            _add_to_extra(tree, supplier, supplier.requirement())
        else:
            tree.add_fields("METADATA", "Requires-Dist", [_with_markers(supplier.requirement(), supplier.markers())])


def declare_framework(tree: WheelTree, cell: BuildCell, release: FrameworkRelease, binaries: Sequence[Binary]) -> None:
    """Add the requirement on the framework that a wheel was built against, and record which CUDA build that is."""
    framework = release.framework
    requirement = framework.requirement_of_wheel(release.version)
    if cell.settings.wheel.framework_abi == "stable" and not framework.is_header_only:
        requirement = _stable_abi_requirement(release, binaries)

    lines = tree.fields("METADATA", "Requires-Dist")
    if framework.name in lines:
        lines[lines.index(framework.name)] = requirement
    tree.set_fields("METADATA", "Requires-Dist", dict.fromkeys([*lines, requirement]))

    if cell.cuda and framework.pins_cuda_wheels and cell.kind == "wheel":
        # A requirement cannot name a build, since that is in the local part of the version.
        tree.add_fields("METADATA", "Requires-External", [f"{framework.name}-cuda (=={cell.cuda.major}.*)"])


def _stable_abi_requirement(release: FrameworkRelease, binaries: Sequence[Binary]) -> str:
    """Return a requirement on the oldest release of a framework that has every symbol which the binaries import.

    Raises an error if one of those symbols is not in the framework's stable ABI.
    """
    framework = release.framework
    symbols: list[str] = []
    for binary in binaries:
        if binary.host:
            symbols += binary.host.imports

    for symbol in symbols:
        if framework.is_unstable_symbol(symbol):
            raise GpuwheelError(
                f"it uses {demangle([symbol])[0][:200]}, which is not in {framework.title}'s stable ABI",
                remedy="Use only the headers of that ABI, or remove wheel.framework-abi.",
            )
    return f"{framework.name}>={framework.oldest_release_for(symbols, release.version)}"


def _tie_to_platform(supplier: Supplier, cell: BuildCell) -> Supplier:
    """Return a supplier limited to the cell's platform, if it is NVIDIA's and the release has several platforms."""
    if supplier.cuda_major and cell.cuda_peers:
        return replace(supplier, platforms=(cell.platform,))
    return supplier


def _with_markers(requirement: str, conditions: Sequence[str]) -> str:
    """Return a Requires-Dist line that applies only where all the environment markers in `conditions` are true."""
    if not conditions:
        return requirement
    return f"{requirement}; {' and '.join(conditions)}"


def _with_oldest_floors(used: Sequence[Supplier]) -> list[Supplier]:
    """Return one supplier for each project and CUDA major version, sorted by project.

    Libraries built with 12.4 and with 12.8 share one runtime, and users of the older must be able to install.
    """
    oldest: dict[tuple[str, int], Supplier] = {}
    for supplier in used:
        key = (supplier.project, supplier.cuda_major or 0)
        earlier = oldest.get(key, supplier)
        floors = [floor for floor in (supplier.floor, earlier.floor) if floor]
        platforms = sorted({*supplier.platforms, *earlier.platforms}, key=str)
        oldest[key] = replace(supplier, floor=min(floors, default=None), platforms=tuple(platforms))
    return [oldest[key] for key in sorted(oldest)]


def _add_to_extra(tree: WheelTree, supplier: Supplier, requirement: str) -> None:
    """Add a requirement to the extra of its CUDA major version, unless the project has put that supplier there."""
    extra = canonicalize_name(f"cu{supplier.cuda_major}")
    if extra not in map(canonicalize_name, tree.fields("METADATA", "Provides-Extra")):
        tree.add_fields("METADATA", "Provides-Extra", [extra])

    marker = f'extra == "{extra}"'
    for declared in _requirements(tree):
        if marker in str(declared.marker) and canonicalize_name(declared.name) == supplier.project:
            return
    tree.add_fields("METADATA", "Requires-Dist", [_with_markers(requirement, [*supplier.markers(), marker])])


def _requirements(tree: WheelTree) -> list[Requirement]:
    """Return the wheel's requirements, without any that cannot be parsed."""
    requirements = []
    for line in tree.fields("METADATA", "Requires-Dist"):
        if requirement := parse_requirement(line):
            requirements.append(requirement)
    return requirements


def _required_names(tree: WheelTree) -> set[str]:
    """Return the canonical names of the projects that the wheel requires."""
    return {canonicalize_name(requirement.name) for requirement in _requirements(tree)}


def _check_agrees(supplier: Supplier, declared: Sequence[Requirement]) -> None:
    """Refuse a requirement of the project's own that excludes the version that was linked."""
    if not supplier.floor:
        return
    for requirement in declared:
        is_same = canonicalize_name(requirement.name) == canonicalize_name(supplier.project) and not requirement.marker
        if is_same and not requirement.specifier.contains(supplier.floor, prereleases=True):
            raise GpuwheelError(
                f"it was built against {supplier.project} {supplier.floor}, but requires {requirement}",
                remedy=f'Put "{requirement}" into build.requires.',
            )
