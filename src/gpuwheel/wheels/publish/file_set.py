"""Holds a folder against the plan: every wheel there and audited, an sdist for each package, and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuwheel.core import progress
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.platforms import PLATFORMS
from gpuwheel.core.wording import some_of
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
    plan: Plan
    """The packages that are released, and the wheels that they need."""
    packages: Sequence[Package]
    """Those that are released."""
    files: list[ReleaseFile] = field(default_factory=list)
    """In the order of upload: a package after those that it needs, and its sdist after its wheels."""
    wheels: dict[str, list[Path]] = field(default_factory=dict)
    """The files of each planned cell that has any, by id."""
    pypi_refusals: dict[str, list[Finding]] = field(default_factory=dict)
    """By file name. They matter only if PyPI is a destination."""
    untested_gpus: Sequence[str] = ()
    """The promised GPUs for which the receipts show no test."""
    problems: list[GpuwheelError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def collect(config: Config, folder: Path, packages: Sequence[Package], *, needs_sdists: bool) -> FileSet:
    """Gather the files of some packages. Those of the repository's other packages may be there, and are left out."""
    if not folder.is_dir():
        raise InputError("there is no such folder", where=str(folder), remedy="Name the built files' with --from.")
    wheels, sdists = (sorted(filter(Path.is_file, folder.glob(glob))) for glob in ("*.whl", "*.tar.gz"))
    whole = _plan_for(config, wheels)
    found = FileSet(for_packages(whole, packages), packages)
    _add_wheels(found, whole, wheels)
    others = [normalised(package.name or "") for package in config.packages if package not in packages]
    sdists = [path for path in sdists if sdist_project(path) not in others]
    if config.table.workflow.sdist:
        _add_sdists(found, sdists, are_needed=needs_sdists)
    else:
        found.notes += [f"{path.name} is left out, since workflow.sdist is false." for path in sdists]
    found.files.sort(key=lambda file: config.packages.index(file.package))
    return found


def _plan_for(config: Config, wheels: Sequence[Path]) -> Plan:
    """A table that names no Python or platform plans for this machine's, and the wheels may come from another."""
    built = [stamp.coordinates for stamp in map(read_stamp, wheels) if stamp]
    platforms = [each for each in PLATFORMS.values() if any(place.platform == each for place in built)]
    pythons = sorted({place.python for place in built if place.python})
    if platforms and not config.table.platforms:
        config = replace(config, platforms=tuple(platforms))
    if pythons and not config.table.python:
        config = replace(config, pythons=tuple(pythons))
    return make_plan(config)


def _add_wheels(found: FileSet, whole: Plan, wheels: Sequence[Path]) -> None:
    try:
        paths = find_files(whole.wheels, wheels)
    except InputError as twins:
        found.problems.append(twins)
        return
    found.wheels = {cell.id: paths[cell.id] for cell in found.plan.wheels if cell.id in paths}
    released = [cell for cell in found.plan.wheels if cell.package in found.packages]
    if missing := [cell.id for cell in released if cell.id not in paths]:
        found.problems.append(
            GpuwheelError(
                f"{len(missing)} of {len(released)} planned wheels missing: {some_of(missing, 20)}",
                remedy="Part of a release is never published. Build the rest, or take it out of the plan with `skip`.",
            )
        )
    for path in wheels:
        if not any(path in files for files in paths.values()):
            is_stamped = read_stamp(path) is not None
            cause = "is the wheel of no planned cell" if is_stamped else "is damaged, or gpuwheel did not build it"
            found.problems.append(GpuwheelError(cause, where=path.name, remedy="Remove it, or build it again."))

    served: dict[Path, list[BuildCell]] = {}
    for cell in released:
        for path in paths.get(cell.id, ()):
            served.setdefault(path, []).append(cell)
    for path, cells in served.items():
        stamp = read_stamp(path)
        maker = next((cell for cell in cells if stamp and cell.coordinates == stamp.coordinates), cells[0])
        _add_wheel(found, read_wheel(path, maker), maker)
    for cell in released:
        if cell.id in paths and (
            lack := _what_variants_lack(cell, [each for each in found.files if each.path in paths[cell.id]])
        ):
            found.problems.append(GpuwheelError(lack, where=cell.id, remedy="Build it again."))


def _what_variants_lack(cell: BuildCell, files: Sequence[ReleaseFile]) -> str:
    """Say how a cell's files fall short of what `wheel.naming` and its like ask for now, if they do."""
    has_variants = any(file.label for file in files)
    if has_variants and not cell.is_variant:
        return 'has variants, but wheel.naming is not "variant"'
    if cell.has_ordinary_wheel and all(file.label for file in files):
        return "has no ordinary wheel"
    if cell.is_variant and not has_variants:
        return "has no variant"
    served = {gpu for file in files for gpu in file.gpus}
    lacking = [gpu.name for gpu in cell.gpus if gpu.vendor == "nvidia" and gpu not in served]
    return f"has no variant for {some_of(lacking)}" if lacking else ""


def _add_wheel(found: FileSet, file: ReleaseFile, cell: BuildCell) -> None:
    options = AuditOptions.for_file(cell, file.path)
    with progress.task(f"Auditing {file.name}"):
        report = audit_file(file.path, options)
    found.files.append(replace(file, gpus=options.gpus, driver=report.min_driver))
    for finding in report.errors:
        where = f"{file.name}: {finding.binary}" if finding.binary else file.name
        found.problems.append(GpuwheelError(f"{finding.message} [{finding.code}]", where=where, remedy=finding.remedy))
    found.pypi_refusals[file.name] = [each for each in report.findings if each.code == "pypi-refuses"]
    if not _is_named_as_planned(file, cell):
        found.problems.append(
            GpuwheelError(f"is not named as {cell.id} would be now", where=file.name, remedy="Build it again.")
        )


def _is_named_as_planned(file: ReleaseFile, cell: BuildCell) -> bool:
    """A wheel from before a change of toolkits or of `wheel.naming` would go to the wrong project."""
    if cell.variant.startswith("+") and file.package_version == file.version:
        return False
    suffix = normalised(cell.variant) if cell.variant.startswith("-") else ""
    own = normalised(cell.package.name or file.project)
    return file.project == (own if own.endswith(suffix) else f"{own}-{suffix}")


def _add_sdists(found: FileSet, sdists: Sequence[Path], *, are_needed: bool) -> None:
    unclaimed = list(sdists)
    for package in dict.fromkeys(cell.package for cell in found.plan.wheels if cell.package in found.packages):
        own = [path for path in sdists if _is_sdist_of(path, package, found.files)]
        for path in own:
            unclaimed.remove(path)
            try:
                found.files.append(read_sdist(path, package))
            except GpuwheelError as problem:
                found.problems.append(problem)
        lack = f"{package.name or 'the package'} has no sdist"
        if not own and are_needed:
            remedy = "Make it with `gpuwheel build --sdist`, or set workflow.sdist = false."
            found.problems.append(GpuwheelError(lack, remedy=remedy))
        elif not own:
            found.notes.append(f"{lack}. To add one, run `gpuwheel build --sdist` and publish again.")
    for path in unclaimed:
        found.problems.append(GpuwheelError("is the sdist of no planned package", where=path.name, remedy="Remove it."))


def _is_sdist_of(path: Path, package: Package, files: Sequence[ReleaseFile]) -> bool:
    project = sdist_project(path)
    if package.name:
        return project == normalised(package.name)
    # Where only the backend knows the name, the wheels tell it.
    return any(project in (file.project, file.project.removesuffix(file.cell.variant)) for file in files if file.cell)
