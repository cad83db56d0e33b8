"""Checks a folder against the plan: it must hold every wheel, audited, each package's sdist, and nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuwheel.core import progress
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.platforms import PLATFORMS
from gpuwheel.core.wording import some_of
from gpuwheel.gpus.models import Gpu
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.inspection import audit_file
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.packages import Package, normalised
from gpuwheel.wheels.plan.cells import BuildCell, Plan
from gpuwheel.wheels.plan.planner import make_plan
from gpuwheel.wheels.products import find_files
from gpuwheel.wheels.publish.files import ReleaseFile, read_sdist, read_wheel, sdist_project
from gpuwheel.wheels.publish.selection import for_packages
from gpuwheel.wheels.stamp import read_stamp


@dataclass
class FileSet:
    """The files of a release as they were found in a folder, and what is wrong with them."""

    plan: Plan
    """The plan for the packages that are released, and for the wheels that they need."""
    packages: Sequence[Package]
    """The packages that are released."""
    files: list[ReleaseFile] = field(default_factory=list)
    """The files in the order of upload: a package after those that it needs, and its sdist after its wheels."""
    wheels: dict[str, list[Path]] = field(default_factory=dict)
    """The files of each planned cell that has any, by id."""
    pypi_refusals: dict[str, list[Finding]] = field(default_factory=dict)
    """The findings for which PyPI would refuse each file, by name. They matter only if PyPI is a destination."""
    untested_gpus: Sequence[str] = ()
    """The promised GPUs for which the receipts show no test."""
    problems: list[GpuwheelError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def collect(config: Config, folder: Path, packages: Sequence[Package], *, needs_sdists: bool) -> FileSet:
    """Gather and check the files of some packages. Files of the repository's other packages are ignored."""
    if not folder.is_dir():
        raise InputError("there is no such folder", where=str(folder), remedy="Name the built files' with --from.")
    wheels = sorted(filter(Path.is_file, folder.glob("*.whl")))
    sdists = sorted(filter(Path.is_file, folder.glob("*.tar.gz")))

    full_plan = _plan_for(config, wheels)
    found = FileSet(for_packages(full_plan, packages), packages)
    _add_wheels(found, full_plan, wheels)

    others = []
    for package in config.packages:
        if package not in packages:
            others.append(normalised(package.name or ""))
    sdists = [path for path in sdists if sdist_project(path) not in others]
    if config.table.workflow.sdist:
        _add_sdists(found, sdists, are_needed=needs_sdists)
    else:
        found.notes += [f"{path.name} is left out, since workflow.sdist is false." for path in sdists]
    found.files.sort(key=lambda file: config.packages.index(file.package))
    return found


def _plan_for(config: Config, wheels: Sequence[Path]) -> Plan:
    """Make the plan, with the wheels' own platforms and Pythons where the configuration names none.

    Such a configuration would otherwise plan for this machine, and the wheels may come from another.
    """
    built = [stamp.coordinates for stamp in map(read_stamp, wheels) if stamp]
    built_platforms = [place.platform for place in built]
    platforms = [platform for platform in PLATFORMS.values() if platform in built_platforms]
    pythons = sorted({place.python for place in built if place.python})
    if platforms and not config.table.platforms:
        config = replace(config, platforms=tuple(platforms))
    if pythons and not config.table.python:
        config = replace(config, pythons=tuple(pythons))
    return make_plan(config)


def _add_wheels(found: FileSet, full_plan: Plan, wheels: Sequence[Path]) -> None:
    """Add the released packages' wheels to `found`, and report those that are missing, unexpected or incomplete."""
    try:
        paths = find_files(full_plan.wheels, wheels)
    except InputError as error:
        found.problems.append(error)
        return
    found.wheels = {cell.id: paths[cell.id] for cell in found.plan.wheels if cell.id in paths}

    released = [cell for cell in found.plan.wheels if cell.package in found.packages]
    missing = [cell.id for cell in released if cell.id not in paths]
    if missing:
        message = f"{len(missing)} of {len(released)} planned wheels missing: {some_of(missing, 20)}"
        remedy = "Part of a release is never published. Build the rest, or take it out of the plan with `skip`."
        found.problems.append(GpuwheelError(message, remedy=remedy))
    for path in wheels:
        if not any(path in files for files in paths.values()):
            found.problems.append(_unexpected_wheel_error(path))

    # One file, such as an abi3 wheel, can serve several cells.
    cells_by_path: dict[Path, list[BuildCell]] = {}
    for cell in released:
        for path in paths.get(cell.id, ()):
            cells_by_path.setdefault(path, []).append(cell)
    for path, cells in cells_by_path.items():
        builder = _cell_that_built(path, cells)
        _add_wheel(found, read_wheel(path, builder), builder)

    for cell in released:
        if cell.id in paths:
            files = [file for file in found.files if file.path in paths[cell.id]]
            found.problems += _check_variants(cell, files)


def _unexpected_wheel_error(path: Path) -> GpuwheelError:
    """Return the error for a wheel that belongs to no cell of the plan."""
    if read_stamp(path) is None:
        message = "is damaged, or gpuwheel did not build it"
    else:
        message = "is the wheel of no planned cell"
    return GpuwheelError(message, where=path.name, remedy="Remove it, or build it again.")


def _cell_that_built(path: Path, cells: Sequence[BuildCell]) -> BuildCell:
    """Return the cell that a wheel's stamp names, or else the first of the cells that the wheel serves."""
    stamp = read_stamp(path)
    for cell in cells:
        if stamp and cell.coordinates == stamp.coordinates:
            return cell
    return cells[0]


def _check_variants(cell: BuildCell, files: Sequence[ReleaseFile]) -> Iterator[GpuwheelError]:
    """Yield a problem if a cell's files are not the variants and the ordinary wheel that the configuration asks for
    now.
    """
    has_variants = any(file.label for file in files)
    served: set[Gpu] = set()
    for file in files:
        served.update(file.gpus)
    unserved = [gpu.name for gpu in cell.gpus if gpu.vendor == "nvidia" and gpu not in served]

    if has_variants and not cell.is_variant:
        message = 'has variants, but wheel.naming is not "variant"'
    elif cell.has_ordinary_wheel and all(file.label for file in files):
        message = "has no ordinary wheel"
    elif cell.is_variant and not has_variants:
        message = "has no variant"
    elif unserved:
        message = f"has no variant for {some_of(unserved)}"
    else:
        return
    yield GpuwheelError(message, where=cell.id, remedy="Build it again.")


def _add_wheel(found: FileSet, file: ReleaseFile, cell: BuildCell) -> None:
    """Audit a wheel and add it to `found`, with a problem for each error and for a name that is out of date."""
    options = AuditOptions.for_file(cell, file.path)
    with progress.task(f"Auditing {file.name}"):
        report = audit_file(file.path, options)
    found.files.append(replace(file, gpus=options.gpus, driver=report.min_driver))

    for finding in report.errors:
        where = file.name
        if finding.binary:
            where += f": {finding.binary}"
        found.problems.append(GpuwheelError(f"{finding.message} [{finding.code}]", where=where, remedy=finding.remedy))
    found.pypi_refusals[file.name] = [finding for finding in report.findings if finding.code == "pypi-refuses"]
    if not _is_named_as_planned(file, cell):
        found.problems.append(
            GpuwheelError(f"is not named as {cell.id} would be now", where=file.name, remedy="Build it again.")
        )


def _is_named_as_planned(file: ReleaseFile, cell: BuildCell) -> bool:
    """Say whether a wheel has the name suffix or the local version that the plan gives its cell.

    A wheel from before a change of toolkits or of `wheel.naming` would go to the wrong project.
    """
    if cell.variant.startswith("+") and file.package_version == file.version:
        return False
    expected = normalised(cell.package.name or file.project)
    if cell.variant.startswith("-"):
        suffix = normalised(cell.variant)
        if not expected.endswith(suffix):
            expected += f"-{suffix}"
    return file.project == expected


def _add_sdists(found: FileSet, sdists: Sequence[Path], *, are_needed: bool) -> None:
    """Add each released package's sdist to `found`, and report those that are missing, damaged or unexpected."""
    unclaimed = list(sdists)
    for package in dict.fromkeys(cell.package for cell in found.plan.wheels):
        if package not in found.packages:
            continue
        own_sdists = [path for path in sdists if _is_sdist_of(path, package, found.files)]
        for path in own_sdists:
            unclaimed.remove(path)
            try:
                found.files.append(read_sdist(path, package))
            except GpuwheelError as problem:
                found.problems.append(problem)
        message = f"{package.name or 'the package'} has no sdist"
        if not own_sdists and are_needed:
            remedy = "Make it with `gpuwheel build --sdist`, or set workflow.sdist = false."
            found.problems.append(GpuwheelError(message, remedy=remedy))
        elif not own_sdists:
            found.notes.append(f"{message}. To add one, run `gpuwheel build --sdist` and publish again.")
    for path in unclaimed:
        found.problems.append(GpuwheelError("is the sdist of no planned package", where=path.name, remedy="Remove it."))


def _is_sdist_of(path: Path, package: Package, files: Sequence[ReleaseFile]) -> bool:
    """Say whether an sdist's name is that of a package."""
    project = sdist_project(path)
    if package.name:
        return project == normalised(package.name)
    # Where only the backend knows the name, the wheels tell it.
    for file in files:
        if file.cell and project in (file.project, file.project.removesuffix(file.cell.variant)):
            return True
    return False
