"""Runs every check on one file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuwheel.gpus.models import Gpu, common_gpus
from gpuwheel.wheels.audit import package
from gpuwheel.wheels.audit.compare import compare
from gpuwheel.wheels.audit.coverage import Coverage
from gpuwheel.wheels.audit.data_files import check_data_files
from gpuwheel.wheels.audit.device_code import check_device_code
from gpuwheel.wheels.audit.findings import Finding, finalise_findings
from gpuwheel.wheels.audit.frameworks import check_frameworks, framework_uses
from gpuwheel.wheels.audit.kernels import KernelTable, check_kernels, list_kernels
from gpuwheel.wheels.audit.linkage import check_linkage
from gpuwheel.wheels.audit.loading import check_loading
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.promise import check_promise
from gpuwheel.wheels.audit.pypi import check_pypi
from gpuwheel.wheels.audit.report import BinaryReport, FileReport
from gpuwheel.wheels.audit.roles import Role, Roles
from gpuwheel.wheels.audit.supply import AvailableLibraries
from gpuwheel.wheels.audit.tags import check_tags
from gpuwheel.wheels.audit.variants import check_variant
from gpuwheel.wheels.audit.weighing import assign_severities
from gpuwheel.wheels.formats.contents import Contents, read_contents
from gpuwheel.wheels.formats.model import Binary, MalformedError


def audit_file(
    path: Path,
    options: AuditOptions,
    *,
    old: Contents | None = None,
    is_published: bool = False,
    known: Sequence[Finding] = (),
) -> FileReport:
    """Audit one wheel, folder or binary, and return its verdicts and findings.

    `old` is an earlier release to compare it with. `is_published` says that it came from an index. `known` are
    findings that only the build could make, which join the others.
    """
    try:
        contents = read_contents(path)
    except (MalformedError, OSError) as error:
        remedy = "Nothing can be said of it. If it is damaged, download or build it again."
        unreadable = Finding("file-unreadable", "error", f"cannot be read: {error}", remedy=remedy)
        return FileReport(str(path), (unreadable,))

    coverage = Coverage(contents, options)
    roles = coverage.roles
    judged = options.gpus or tuple(gpu for gpu in common_gpus() if gpu.vendor in coverage.vendors)
    has_promise = bool(options.gpus or old)
    kernels = list_kernels(contents, coverage.binaries, is_requested=options.lists_kernels, has_promise=has_promise)

    findings = [
        *known,
        *check_device_code(contents, options, roles.compiler),
        *check_promise(coverage),
        *check_kernels(kernels, judged, is_promise=bool(options.gpus)),
        *check_linkage(contents),
        *check_loading(contents, roles, is_own_build=options.is_own_build),
        *package.check_members(contents),
        *_check_wheel(contents, roles, options, is_published=is_published),
    ]
    if old:
        findings += compare(old, contents, coverage, kernels)
    weighed = assign_severities(findings, contents, roles, options, is_published=is_published)

    return FileReport(
        path=str(path),
        findings=finalise_findings(weighed, options.waivers),
        size=contents.size,
        binaries=_binary_reports(contents, coverage, judged, kernels),
        judged=judged,
        is_promise=bool(options.gpus),
        driver=options.driver,
        verdicts={gpu.name: coverage.of_file(gpu) for gpu in judged},
        min_driver=coverage.lowest_driver(options.gpus),
        alternatives=_alternatives(coverage),
        bytes_by_architecture=dict(package.packed_bytes_by_architecture(contents).most_common()),
        frameworks=framework_uses(contents),
    )


def _binary_reports(
    contents: Contents, coverage: Coverage, gpus: Sequence[Gpu], tables: Sequence[KernelTable]
) -> tuple[BinaryReport, ...]:
    """Return a report for each binary, with its verdict on each GPU, and with its kernels if they were asked for."""
    counted = {binary.path for binary in coverage.binaries}
    kernels = {}
    if coverage.options.lists_kernels:
        kernels = {table.binary.path: table.by_target for table in tables}

    reports = []
    for binary in contents.binaries:
        report = BinaryReport(
            binary,
            verdicts={gpu.name: coverage.of_binary(binary, gpu) for gpu in gpus},
            role=_role_to_show(binary, coverage, gpus),
            is_counted=binary.path in counted,
            kernels=kernels.get(binary.path),
        )
        reports.append(report)
    return tuple(reports)


def _alternatives(coverage: Coverage) -> tuple[tuple[str, ...], ...]:
    """Return the paths in each group of two or more libraries with kernels, of which only one has to run."""
    groups = []
    for group in coverage.groups:
        paths = tuple(binary.path for binary in group if binary.vendors and not binary.is_loose)
        if len(paths) > 1:
            groups.append(paths)
    return tuple(groups)


def _role_to_show(binary: Binary, coverage: Coverage, gpus: Sequence[Gpu]) -> Role | None:
    """Return a binary's role if that affects a verdict, and otherwise None.

    Finding the role of every binary would mean reading all the package's Python code.
    """
    if coverage.roles.is_accessory(binary):
        return coverage.roles.of(binary)

    for gpu in gpus:
        if gpu.vendor not in binary.vendors:
            continue
        if not coverage.of_binary(binary, gpu).runs and coverage.of_file(gpu).status != "none":
            return coverage.roles.of(binary)
    return None


def _check_wheel(contents: Contents, roles: Roles, options: AuditOptions, *, is_published: bool) -> Iterator[Finding]:
    """Run the checks that need a wheel's metadata. For any other kind of file, report nothing."""
    wheel = contents.wheel
    if wheel is None:
        return

    yield from package.check_structure(contents.path, wheel)
    yield from package.check_record(contents, wheel)
    yield from check_variant(contents, wheel, options)
    yield from check_frameworks(contents, wheel)
    yield from AvailableLibraries(contents, wheel, roles, options).check()
    yield from check_data_files(contents, roles.code)
    if wheel.name:
        yield from check_tags(contents, wheel, wheel.name)
        yield from package.check_size(contents, wheel.name, options.max_size, is_published=is_published)
        if not is_published:
            yield from check_pypi(contents, wheel, wheel.name)
