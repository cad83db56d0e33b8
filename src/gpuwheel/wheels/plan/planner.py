"""Expands the configuration into build and test cells."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from msgspec import structs

from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Platform, this_platform
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.wheels.config.decode import located
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.packages import Package, name_in, normalised
from gpuwheel.wheels.config.schema import Settings
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease
from gpuwheel.wheels.plan.architectures import check_promise, device_code
from gpuwheel.wheels.plan.cells import Abi, BuildCell, Coordinates, DeviceCode, Plan
from gpuwheel.wheels.plan.naming import variant_mark
from gpuwheel.wheels.plan.peers import with_cuda_peers
from gpuwheel.wheels.plan.test_matrix import plan_tests


def make_plan(config: Config) -> Plan:
    """Return every build and test that the configuration asks for.

    Raises InputError if they cannot keep its promise.
    """
    if not config.toolkits:
        raise InputError(
            "names no toolkit", where=config.where("cuda"), remedy='Add one, such as cuda = ["12.8", "13.0"].'
        )

    builds: list[BuildCell] = []
    for package in config.packages:
        cells = [_with_siblings(config, cell, builds) for cell in _cells_of(config, package, builds)]
        for cell in cells:
            builds += [*cell.parts, cell]
    if not builds:
        raise InputError("leaves nothing to build", where=config.where("skip"), remedy="Narrow its globs.")

    wheels = [cell for cell in builds if cell.kind == "wheel"]
    tests, coverage = plan_tests(config, wheels)
    return Plan(config, tuple(builds), tests, coverage)


def _cells_of(config: Config, package: Package, earlier: Sequence[BuildCell]) -> Iterator[BuildCell]:
    """Yield the build cells of one package. `earlier` holds those of the packages that build before it."""
    pure_id = package.id_of("wheel", Coordinates(None))
    settings = config.settings_for(pure_id)
    may_be_pure = settings.wheel.abi == "auto" and package.label and not settings.library
    if settings.wheel.abi == "pure" or (may_be_pure and not package.has_compiled_code()):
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
        wheel_id = package.id_of("wheel", Coordinates(platform))
        if config.settings_for(wheel_id).library:
            on_platform = list(_library_shape(config, package, platform))
        else:
            on_platform = list(_extension_shape(config, package, platform))
        cells += _with_fallbacks(on_platform)
    yield from with_cuda_peers(cells)


def _with_fallbacks(cells: Sequence[BuildCell]) -> Iterator[BuildCell]:
    """Yield the cells, and mark the one for each Python whose wheel goes to machines that no variant fits.

    It is the cell of the framework's newest release, which an installer would take, and of the toolkit with the oldest
    driver.
    """

    def rank(cell: BuildCell) -> tuple[object, ...]:
        major, minor = 0, 0
        if cell.framework:
            major, minor = parse_version(cell.framework.version)
        return -major, -minor, cell.coordinates.toolkit_order

    for cell in cells:
        candidates = [other for other in cells if other.is_variant and other.python == cell.python]
        if cell.is_variant and cell is min(candidates, key=rank):
            yield replace(cell, has_fallback=True)
        else:
            yield cell


def _run_time_code(config: Config, settings: Settings) -> tuple[DeviceCode, ...]:
    """Return what a pure package is promised to work with: each toolkit, with the GPUs that it supports."""
    if not settings.gpus:
        return ()
    without_kernels = structs.replace(settings, kernels=False)
    return tuple(device_code(config, toolkit, without_kernels) for toolkit in config.toolkits)


def _library_shape(config: Config, package: Package, platform: Platform) -> Iterator[BuildCell]:
    """Yield a platform's cells in the library shape: a library for each toolkit, then the wheel that holds them."""
    wheel_id = package.id_of("wheel", Coordinates(platform))
    if config.skips(wheel_id):
        return
    settings = config.settings_for(wheel_id)
    assert settings.library is not None

    toolkits = _toolkits_on(config, platform)
    if settings.library.cpu:
        toolkits.insert(0, None)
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
    """Yield a platform's cells in the extension shape: a wheel for each Python, framework release and toolkit.

    With `wheel.merge`, the toolkits' wheels become the parts of one cell.
    """
    releases: Sequence[FrameworkRelease | None] = config.framework_releases()
    settings = config.settings_for(package.id_of("wheel", Coordinates(platform)))
    if not releases or settings.wheel.framework_abi == "stable":
        releases = [None]

    for python, release in itertools.product(config.pythons, releases):
        place = Coordinates(platform, python, str(release) if release else None)
        cells = _extension_wheels(config, package, place, release)
        merged_id = package.id_of("wheel", place)
        if not (cells and config.settings_for(merged_id).wheel.merge):
            yield from cells
        elif not config.skips(merged_id):
            yield _merged(config, merged_id, cells)


def _extension_wheels(
    config: Config, package: Package, place: Coordinates, release: FrameworkRelease | None
) -> list[BuildCell]:
    """Return the cells for one Python and framework release: a wheel for each toolkit that the release supports."""
    platform = place.platform
    assert platform is not None
    toolkits = _toolkits_on(config, platform) or [None]

    usable = toolkits
    if release:
        usable = [toolkit for toolkit in toolkits if _build_of(release, toolkit, platform)]
        if not usable and not config.skips(_cell_id("wheel", package, place, toolkits[0])):
            framework = release.framework
            raise InputError(
                f"{framework.title} {release.version} has no build for the major version of any toolkit in `cuda`",
                where=config.where(framework.name),
                remedy=f"Add one of {', '.join(framework.cuda_builds(release.version))} to `cuda`.",
            )

    wheels = []
    for cell in _cells(config, "wheel", package, place, usable):
        wheel = replace(cell, python=place.python, abi=_abi(cell), variant=variant_mark(config, cell, release))
        if release:
            wheels.append(replace(wheel, framework=_build_of(release, _toolkit_of(cell), platform)))
        else:
            wheels.append(_with_stable_framework(config, wheel))
    return wheels


def _toolkit_of(cell: BuildCell) -> Toolkit | None:
    return cell.code.toolkit if cell.code else None


def _with_stable_framework(config: Config, cell: BuildCell) -> BuildCell:
    """Return a cell with the oldest listed framework release that has a build for its toolkit.

    Later releases keep that release's stable ABI, so the wheel works with them too.
    """
    releases = sorted(config.framework_releases(), key=lambda release: parse_version(release.version))
    if not releases:
        return cell
    toolkit = _toolkit_of(cell)
    for release in releases:
        if build := _build_of(release, toolkit, cell.platform):
            return replace(cell, stable_framework=build)

    framework = releases[0].framework
    target = toolkit.title if toolkit else cell.platform
    raise InputError(
        f"no listed release of {framework.title} has a build for {target}",
        where=config.where(framework.name),
        remedy=f"Add one that has, or skip {cell.id}.",
    )


def _merged(config: Config, cell_id: str, cells: Sequence[BuildCell]) -> BuildCell:
    """Return the cell that makes one wheel of the wheels of several toolkits, which become its parts."""
    settings = config.settings_for(cell_id)
    parts = []
    for cell in sorted(cells, key=lambda part: part.coordinates.toolkit_order):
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
    return replace(merged, variant=variant_mark(config, merged, merged.framework))


def _build_of(release: FrameworkRelease, toolkit: Toolkit | None, platform: Platform) -> FrameworkRelease | None:
    """Return the release with the index that has its build for a toolkit, or None if there is no such build."""
    index = release.framework.index_for(release.version, toolkit, platform)
    if index is None:
        return None
    return replace(release, index=index)


def _toolkits_on(config: Config, platform: Platform) -> list[Toolkit | None]:
    return [toolkit for toolkit in config.toolkits if toolkit.exists_for(platform)]


def _cells(
    config: Config,
    kind: Literal["library", "wheel"],
    package: Package,
    place: Coordinates,
    toolkits: Sequence[Toolkit | None],
) -> list[BuildCell]:
    """Return a cell for each toolkit that is not skipped, and check that together they keep the promise."""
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
    """Say whether a compiled wheel serves every Python (`stable`) or only the one that builds it (`python`)."""
    setting = cell.settings.wheel.abi
    if setting == "stable" or (setting == "auto" and cell.package.declares_stable_abi):
        return "stable"
    return "python"


def labels_to_build_with(config: Config, cell: BuildCell) -> list[str]:
    """Return the labels of the packages that a cell's build may install, directly or as a dependency of another."""
    in_table = set(map(name_in, cell.settings.build.requires))
    named = []
    for package in config.packages:
        if normalised(package.name or "") in in_table:
            named.append(package.label)
    return config.with_run_needs([*cell.package.build_needs, *named])


def _with_siblings(config: Config, cell: BuildCell, earlier: Sequence[BuildCell]) -> BuildCell:
    """Return a cell with `siblings` set to the wheels of earlier packages that it may need.

    Packages that the configuration takes from an index or from another branch are left out.
    """
    if cell.kind == "library":
        return cell
    if cell.parts:
        parts = tuple(_with_siblings(config, part, earlier) for part in cell.parts)
        siblings_by_id = {}
        for part in parts:
            for sibling in part.siblings:
                siblings_by_id[sibling.id] = sibling
        return replace(cell, parts=parts, siblings=tuple(siblings_by_id.values()))

    needed = config.with_run_needs([*labels_to_build_with(config, cell), *cell.package.run_needs])
    python = cell.python or config.pythons[0]
    siblings = []
    for other in config.packages:
        if other.label not in needed or normalised(other.name or "") in cell.outside_siblings:
            continue
        wheels = [build for build in earlier if build.kind == "wheel" and build.package == other]
        fitting = [wheel for wheel in wheels if wheel.suits(cell.platform, python, cell.toolkit, cell.framework)]
        if other.label in cell.package.declared_build_needs and not fitting:
            raise InputError(
                f"{cell.id} needs a wheel of {other.label} to build, and none is planned for it",
                where=config.where("skip"),
                remedy="Skip both, or neither, or take that package from elsewhere with `siblings`.",
            )
        # A pure wheel is built before all that are not, even if it needs them in order to run.
        if fitting and (cell.abi != "pure" or fitting[0].abi == "pure"):
            siblings.append(fitting[0])
    return replace(cell, siblings=tuple(siblings))
