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
    tree: WheelTree, cell: BuildCell, used: Sequence[Supplier], foreseen: Sequence[Supplier] = ()
) -> None:
    """Add a requirement on each supplier, in a form that leaves the choice of a framework's release to the user.

    Each release of a framework pins NVIDIA's wheels exactly. An installer meets a bound of ours that disagrees by going
    back to a release that pins other wheels, so beside a framework the bounds are only in the extras, such as `cu13`.
    `foreseen` are NVIDIA's wheels that the platforms of the release are expected to need.
    """
    suppliers = _with_oldest_floors([*(_on_platforms(each, cell) for each in used), *foreseen])
    of_nvidia = [supplier for supplier in suppliers if supplier.cuda_major]
    # These come first, since uv settles requirements in their order, and a framework must be settled before its pins.
    for supplier in suppliers:
        is_required = canonicalize_name(supplier.project) in (
            canonicalize_name(each.name) for each in _requirements(tree)
        )
        if cell.settings.wheel.framework_abi == "stable" and canonicalize_name(supplier.project) in FRAMEWORKS:
            tree.add_fields("METADATA", "Requires-Dist", [] if is_required else [supplier.project])
        elif supplier not in of_nvidia and (supplier.floor or not is_required):
            _check_agrees(supplier, _requirements(tree))
            tree.add_fields("METADATA", "Requires-Dist", [supplier.requirement()])

    named = {canonicalize_name(requirement.name) for requirement in _requirements(tree)}
    named |= {canonicalize_name(cell.built_against.name)} if cell.built_against else set()
    has_framework = any(framework.pins_cuda_wheels for name, framework in FRAMEWORKS.items() if name in named)
    wants_extras = cell.settings.wheel.cuda_dependencies == "extras"
    majors = {code.toolkit.cuda.major for code in cell.shipped_code if code.toolkit.cuda}
    majors |= {peer.cuda.major for peer in cell.cuda_peers if peer.cuda}
    if len(majors) > 1 and any(peer.kind == "part" for peer in cell.cuda_peers):
        wants_extras = True  # That is where merging puts them on the other platforms.
    for supplier in of_nvidia:
        if has_framework:
            _add_to_extra(tree, supplier, supplier.requirement(any_minor=True))
            if len(majors) == 1 and not wants_extras:
                tree.add_fields("METADATA", "Requires-Dist", [_line(supplier.project, supplier.markers())])
        elif wants_extras:
            _add_to_extra(tree, supplier, supplier.requirement())
        else:
            tree.add_fields("METADATA", "Requires-Dist", [_line(supplier.requirement(), supplier.markers())])


def declare_framework(tree: WheelTree, cell: BuildCell, release: FrameworkRelease, binaries: Sequence[Binary]) -> None:
    """Add the requirement on the framework that a wheel was built against, and say which build of it that is."""
    framework = release.framework
    requirement = framework.requirement_of_wheel(release.version)
    if cell.settings.wheel.framework_abi == "stable" and not framework.is_header_only:
        symbols = [symbol for binary in binaries if binary.host for symbol in binary.host.imports]
        if unstable := next(filter(framework.is_unstable_symbol, symbols), None):
            raise GpuwheelError(
                f"it uses {demangle([unstable])[0][:200]}, which is not in {framework.title}'s stable ABI",
                remedy="Use only the headers of that ABI, or remove wheel.framework-abi.",
            )
        requirement = f"{framework.name}>={framework.oldest_release_for(symbols, release.version)}"
    lines = tree.fields("METADATA", "Requires-Dist")
    if framework.name in lines:
        lines[lines.index(framework.name)] = requirement
    tree.set_fields("METADATA", "Requires-Dist", dict.fromkeys([*lines, requirement]))
    if cell.cuda and framework.pins_cuda_wheels and cell.kind == "wheel":
        # A requirement cannot name a build, since that is in the local part of the version.
        tree.add_fields("METADATA", "Requires-External", [f"{framework.name}-cuda (=={cell.cuda.major}.*)"])


def _on_platforms(supplier: Supplier, cell: BuildCell) -> Supplier:
    """In a release for several platforms, tie one of NVIDIA's wheels that this cell links to the cell's platform."""
    return replace(supplier, platforms=(cell.platform,)) if supplier.cuda_major and cell.cuda_peers else supplier


def _line(requirement: str, conditions: Sequence[str]) -> str:
    return f"{requirement}; {' and '.join(conditions)}" if conditions else requirement


def _with_oldest_floors(used: Sequence[Supplier]) -> list[Supplier]:
    """Return one supplier for each project and CUDA major version, sorted by project.

    Libraries built with 12.4 and with 12.8 share one runtime, and users of the older must be able to install.
    """
    oldest: dict[tuple[str, int], Supplier] = {}
    for supplier in used:
        key = (supplier.project, supplier.cuda_major or 0)
        earlier = oldest.get(key, supplier)
        floors = [each.floor for each in (supplier, earlier) if each.floor]
        platforms = sorted({*supplier.platforms, *earlier.platforms}, key=str)
        oldest[key] = replace(supplier, floor=min(floors, default=None), platforms=tuple(platforms))
    return [oldest[key] for key in sorted(oldest)]


def _add_to_extra(tree: WheelTree, supplier: Supplier, requirement: str) -> None:
    """Add a requirement to the extra of its CUDA major version, unless the project has put that supplier there."""
    extra = canonicalize_name(f"cu{supplier.cuda_major}")
    if extra not in map(canonicalize_name, tree.fields("METADATA", "Provides-Extra")):
        tree.add_fields("METADATA", "Provides-Extra", [extra])
    marker = f'extra == "{extra}"'
    listed = [canonicalize_name(each.name) for each in _requirements(tree) if marker in str(each.marker)]
    if supplier.project not in listed:
        tree.add_fields("METADATA", "Requires-Dist", [_line(requirement, [*supplier.markers(), marker])])


def _requirements(tree: WheelTree) -> list[Requirement]:
    return list(filter(None, map(parse_requirement, tree.fields("METADATA", "Requires-Dist"))))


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
