"""Expands the table into build and test cells."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from msgspec import structs

from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Platform, this_platform
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.config.decode import located
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.packages import Package, name_in, normalised
from gpuwheel.wheels.config.schema import Settings
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease
from gpuwheel.wheels.plan.architectures import check_promise, device_code
from gpuwheel.wheels.plan.cells import Abi, BuildCell, Coordinates, DeviceCode, Plan
from gpuwheel.wheels.plan.peers import with_cuda_peers
from gpuwheel.wheels.plan.test_matrix import plan_tests


def make_plan(config: Config) -> Plan:
    if not config.toolkits:
        raise InputError(
            "names no toolkit", where=config.where("cuda"), remedy='Add one, such as cuda = ["12.8", "13.0"].'
        )
    builds: list[BuildCell] = []
    for package in config.packages:
        for cell in [_with_siblings(config, each, builds) for each in _cells_of(config, package, builds)]:
            builds += [*cell.parts, cell]
    if not builds:
        raise InputError("leaves nothing to build", where=config.where("skip"), remedy="Narrow its globs.")
    return Plan(config, tuple(builds), *plan_tests(config, [cell for cell in builds if cell.kind == "wheel"]))


def _cells_of(config: Config, package: Package, earlier: Sequence[BuildCell]) -> Iterator[BuildCell]:
    pure_id = package.id_of("wheel", Coordinates(None))
    settings = config.settings_for(pure_id)
    is_guessed = settings.wheel.abi == "auto" and package.label and not settings.library
    if settings.wheel.abi == "pure" or (is_guessed and not package.has_compiled_code()):
        if any(cell.abi != "pure" and cell.package.label in package.declared_build_needs for cell in earlier):
            raise InputError(
                f"{package.name} is built once for all platforms, but its build needs a compiled package",
                where=config.where("packages"),
                remedy=f'In an override for "*-{package.label}-*", set wheel.abi = "stable" and kernels = false.',
            )
        if not config.skips(pure_id):
            code = _run_time_code(config, settings)
            yield BuildCell(pure_id, "wheel", package, this_platform(), settings, "pure", run_time_code=code)
        return
    cells: list[BuildCell] = []
    for platform in config.platforms:
        is_library = config.settings_for(package.id_of("wheel", Coordinates(platform))).library
        cells += _with_fallbacks(list((_library_shape if is_library else _extension_shape)(config, package, platform)))
    yield from with_cuda_peers(cells)


def _with_fallbacks(cells: Sequence[BuildCell]) -> Iterator[BuildCell]:
    """Mark the cell of each Python whose wheel goes to machines that no variant fits.

    It is that of the framework's newest release, which an installer would take, and of the toolkit with the oldest
    driver.
    """

    def rank(cell: BuildCell) -> tuple[object, ...]:
        major, minor = parse_version(cell.framework.version) if cell.framework else (0, 0)
        return -major, -minor, cell.coordinates.toolkit_order

    for cell in cells:
        rivals = [each for each in cells if each.is_variant and each.python == cell.python]
        yield replace(cell, has_fallback=True) if cell.is_variant and cell is min(rivals, key=rank) else cell


def _run_time_code(config: Config, settings: Settings) -> tuple[DeviceCode, ...]:
    """Return what a pure package is promised to work with: each toolkit, with the GPUs that it supports."""
    if not settings.gpus:
        return ()
    without_kernels = structs.replace(settings, kernels=False)
    return tuple(device_code(config, toolkit, without_kernels) for toolkit in config.toolkits)


def _library_shape(config: Config, package: Package, platform: Platform) -> Iterator[BuildCell]:
    wheel_id = package.id_of("wheel", Coordinates(platform))
    if config.skips(wheel_id):
        return
    settings = config.settings_for(wheel_id)
    assert settings.library is not None
    toolkits = [*([None] if settings.library.cpu else []), *_toolkits_on(config, platform)]
    libraries = _cells(config, "library", package, Coordinates(platform), toolkits)
    if not libraries:
        raise InputError(
            f"the wheel for {platform} would hold no library",
            where=config.where("platforms"),
            remedy="Set library.cpu = true, or leave that platform out.",
        )
    yield from libraries
    yield BuildCell(wheel_id, "wheel", package, platform, settings, libraries=tuple(libraries))


def _extension_shape(config: Config, package: Package, platform: Platform) -> Iterator[BuildCell]:
    toolkits = _toolkits_on(config, platform) or [None]
    releases: Sequence[FrameworkRelease | None] = _releases(config) or [None]
    settings = config.settings_for(package.id_of("wheel", Coordinates(platform)))
    if settings.wheel.framework_abi == "stable" and _releases(config):
        releases = [None]
    for python, release in itertools.product(config.pythons, releases):
        place = Coordinates(platform, python, str(release) if release else None)
        usable = [toolkit for toolkit in toolkits if not release or _build_of(release, toolkit, platform)]
        if release and not usable and not config.skips(_cell_id("wheel", package, place, toolkits[0])):
            framework = release.framework
            raise InputError(
                f"{framework.title} {release.version} has no build for the major version of any toolkit in `cuda`",
                where=config.where(framework.name),
                remedy=f"Add one of {', '.join(framework.cuda_builds(release.version))} to `cuda`.",
            )
        cells = []
        for bare in _cells(config, "wheel", package, place, usable):
            build = _build_of(release, bare.code.toolkit if bare.code else None, platform) if release else None
            cell = replace(
                bare, python=python, framework=build, abi=_abi(bare), variant=_variant(config, bare, release)
            )
            cells.append(cell if release else _with_stable_framework(config, cell))
        merged_id = package.id_of("wheel", place)
        if not (cells and config.settings_for(merged_id).wheel.merge):
            yield from cells
        elif not config.skips(merged_id):
            yield _merged(config, merged_id, cells)


def _with_stable_framework(config: Config, cell: BuildCell) -> BuildCell:
    """Give a cell the oldest listed release that has a build for its toolkit. Later ones keep its stable ABI."""
    releases = sorted(_releases(config), key=lambda release: parse_version(release.version))
    if not releases:
        return cell
    toolkit = cell.code.toolkit if cell.code else None
    for release in releases:
        if build := _build_of(release, toolkit, cell.platform):
            return replace(cell, stable_framework=build)
    framework = releases[0].framework
    raise InputError(
        f"no listed release of {framework.title} has a build for {toolkit.title if toolkit else cell.platform}",
        where=config.where(framework.name),
        remedy=f"Add one that has, or skip {cell.id}.",
    )


def _merged(config: Config, cell_id: str, cells: Sequence[BuildCell]) -> BuildCell:
    """Return the cell that makes one wheel of the wheels of several toolkits, which become its parts."""
    settings = config.settings_for(cell_id)
    parts = []
    for cell in sorted(cells, key=lambda each: each.coordinates.toolkit_order):
        # A user installs the runtime of one major version, so none can be required of all.
        wheel = structs.replace(cell.settings.wheel, merge=settings.wheel.merge, cuda_dependencies="extras")
        parts.append(replace(cell, kind="part", settings=structs.replace(cell.settings, wheel=wheel), variant=""))
    for one, other in itertools.combinations(parts, 2):
        if one.part_name == other.part_name:
            raise InputError(
                f"{one.id} and {other.id} would both be {one.part_name} in one wheel",
                where=config.where("wheel.merge"),
                remedy="Name one toolkit of each major version, or skip the others for this package.",
            )
    merged = replace(parts[-1], id=cell_id, kind="wheel", settings=settings, code=None, parts=tuple(parts))
    return replace(merged, variant=_variant(config, merged, merged.framework))


def _releases(config: Config) -> list[FrameworkRelease]:
    """Return the releases of frameworks that the table asks to build against."""
    releases = []
    for name, framework in FRAMEWORKS.items():
        releases += [FrameworkRelease(framework, version) for version in config.table.versions(name)]
    return releases


def _build_of(release: FrameworkRelease, toolkit: Toolkit | None, platform: Platform) -> FrameworkRelease | None:
    """Return the release with the index that has its build for a toolkit, or None if there is no such build."""
    index = release.framework.index_for(release.version, toolkit, platform)
    return None if index is None else replace(release, index=index)


def _toolkits_on(config: Config, platform: Platform) -> list[Toolkit | None]:
    return [toolkit for toolkit in config.toolkits if toolkit.exists_for(platform)]


def _cells(
    config: Config,
    kind: Literal["library", "wheel"],
    package: Package,
    place: Coordinates,
    toolkits: Sequence[Toolkit | None],
) -> list[BuildCell]:
    """Make one cell for each toolkit. Together they must keep the promise."""
    assert place.platform is not None
    cells = []
    for toolkit in toolkits:
        cell_id = _cell_id(kind, package, place, toolkit)
        if not config.skips(cell_id):
            settings = config.settings_for(cell_id)
            code = device_code(config, toolkit, settings) if toolkit else None
            cells.append(BuildCell(cell_id, kind, package, place.platform, settings, code=code))
    with located(config.where("gpus")):
        check_promise([(cell.code, cell.settings) for cell in cells if cell.code])
    return cells


def _cell_id(kind: Literal["library", "wheel"], package: Package, place: Coordinates, toolkit: Toolkit | None) -> str:
    prefix = "lib" if kind == "library" else "wheel"
    return package.id_of(prefix, replace(place, toolkit=str(toolkit or "cpu")))


def _abi(cell: BuildCell) -> Abi:
    if cell.settings.wheel.abi == "auto":
        return "stable" if cell.package.declares_stable_abi else "python"
    return "stable" if cell.settings.wheel.abi == "stable" else "python"


def _variant(config: Config, cell: BuildCell, release: FrameworkRelease | None) -> str:
    mark = _toolkit_mark(config, cell)
    if (
        release is None
        or len(_releases(config)) == 1
        or (cell.settings.wheel.naming == "variant" and cell.shipped_code)
    ):
        return mark
    release_mark = str(release).replace(".", "")
    if cell.settings.wheel.naming == "local":
        return (mark or "+") + release_mark
    return f"{mark}-{release_mark}"


def _toolkit_mark(config: Config, cell: BuildCell) -> str:
    naming = cell.settings.wheel.naming
    if cell.code is None or naming == "plain" or (naming == "auto" and len(config.toolkits) == 1):
        return ""
    toolkit = cell.code.toolkit
    if naming == "variant":
        if toolkit.cuda is None:
            raise InputError(
                f"no installer can choose a variant for {toolkit.title}",
                where=config.where("wheel.naming"),
                remedy=f'In an override for "*-{toolkit.sdk}*", set wheel.naming = "suffix" or "local".',
            )
        return ""
    vendor = VENDORS[toolkit.sdk]
    (major, minor), stem = toolkit.numbers, vendor.abbreviation or vendor.sdk
    if naming == "local":
        return f"+{vendor.local_label(toolkit.version)}"
    sharing_major = [each for each in config.toolkits if (each.sdk, each.numbers[0]) == (toolkit.sdk, major)]
    return f"-{stem}{major}{minor}" if len(sharing_major) > 1 else f"-{stem}{major}"


def labels_to_build_with(config: Config, cell: BuildCell) -> list[str]:
    """Return the labels of the packages that a cell's build may install, directly or as a dependency of another."""
    in_table = set(map(name_in, cell.settings.build.requires))
    named = [package.label for package in config.packages if normalised(package.name or "") in in_table]
    return config.with_run_needs([*cell.package.build_needs, *named])


def _with_siblings(config: Config, cell: BuildCell, earlier: Sequence[BuildCell]) -> BuildCell:
    """Give a cell the wheels of earlier packages that it may need, except those that the table takes from elsewhere."""
    package = cell.package
    if cell.kind == "library":
        return cell
    if cell.parts:
        parts = tuple(_with_siblings(config, part, earlier) for part in cell.parts)
        of_parts = {sibling.id: sibling for part in parts for sibling in part.siblings}
        return replace(cell, parts=parts, siblings=tuple(of_parts.values()))
    needed = config.with_run_needs([*labels_to_build_with(config, cell), *package.run_needs])
    siblings = []
    for other in config.packages:
        if other.label not in needed or normalised(other.name or "") in cell.outside_siblings:
            continue
        wheels = [each for each in earlier if each.kind == "wheel" and each.package == other]
        python = cell.python or config.pythons[0]
        fitting = [each for each in wheels if each.suits(cell.platform, python, cell.toolkit, cell.framework)]
        if other.label in package.declared_build_needs and not fitting:
            raise InputError(
                f"{cell.id} needs a wheel of {other.label} to build, and none is planned for it",
                where=config.where("skip"),
                remedy="Skip both, or neither, or take that package from elsewhere with `siblings`.",
            )
        # A pure wheel is built before all that are not, even if it needs them in order to run.
        siblings += [each for each in fitting[:1] if cell.abi != "pure" or each.abi == "pure"]
    return replace(cell, siblings=tuple(siblings))
