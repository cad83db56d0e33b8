"""Runs every check on one file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuwheel.gpus.models import Gpu, common_gpus
from gpuwheel.wheels.audit import package
from gpuwheel.wheels.audit.compare import compare
from gpuwheel.wheels.audit.coverage import Coverage
from gpuwheel.wheels.audit.data_files import check_data_files
from gpuwheel.wheels.audit.device_code import check_device_code
from gpuwheel.wheels.audit.findings import Finding, settle
from gpuwheel.wheels.audit.frameworks import check_frameworks, framework_uses
from gpuwheel.wheels.audit.kernels import check_kernels, list_kernels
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
from gpuwheel.wheels.audit.weighing import weigh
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
    """`known` are findings that only the build could make."""
    try:
        contents = read_contents(path)
    except (MalformedError, OSError) as error:
        remedy = "Nothing can be said of it. If it is damaged, download or build it again."
        return FileReport(str(path), (Finding("file-unreadable", "error", f"cannot be read: {error}", None, remedy),))

    coverage = Coverage(contents, options)
    roles = coverage.roles
    judged = options.gpus or tuple(gpu for gpu in common_gpus() if gpu.vendor in coverage.vendors)
    has_promise = bool(options.gpus or old)
    kernels = list_kernels(contents, coverage.binaries, is_asked=options.lists_kernels, has_promise=has_promise)
    findings = [
        *known,
        *check_device_code(contents, options, roles.compiler),
        *check_promise(coverage),
        *check_kernels(kernels, judged, is_promise=bool(options.gpus)),
        *check_linkage(contents),
        *check_loading(contents, roles, is_own_build=options.is_own_build),
        *package.check_members(contents),
        *_check_wheel(contents, roles, options, is_published=is_published),
        *(compare(old, contents, coverage, kernels) if old else ()),
    ]
    weighed = weigh(findings, contents, roles, options, is_published=is_published)
    tables = {table.binary.path: table for table in kernels if options.lists_kernels}
    counted = {binary.path for binary in coverage.binaries}
    groups = ([binary.path for binary in group if binary.vendors and not binary.is_loose] for group in coverage.groups)
    return FileReport(
        path=str(path),
        findings=settle(weighed, options.waivers),
        size=contents.size,
        binaries=tuple(
            BinaryReport(
                binary,
                verdicts={gpu.name: coverage.of_binary(binary, gpu) for gpu in judged},
                role=_role_to_show(binary, coverage, judged),
                is_counted=binary.path in counted,
                kernels=tables[binary.path].by_target if binary.path in tables else None,
            )
            for binary in contents.binaries
        ),
        judged=judged,
        is_promise=bool(options.gpus),
        driver=options.driver,
        verdicts={gpu.name: coverage.of_file(gpu) for gpu in judged},
        min_driver=coverage.lowest_driver(options.gpus),
        alternatives=tuple(tuple(paths) for paths in groups if len(paths) > 1),
        bytes_by_architecture=dict(package.packed_bytes_by_architecture(contents).most_common()),
        frameworks=framework_uses(contents),
    )


def _role_to_show(binary: Binary, coverage: Coverage, gpus: Sequence[Gpu]) -> Role | None:
    """Return a binary's role where it bears on a verdict. Finding that of each would mean reading all Python code."""
    if coverage.roles.is_accessory(binary):
        return coverage.roles.of(binary)
    for gpu in (gpu for gpu in gpus if gpu.vendor in binary.vendors):
        if not coverage.of_binary(binary, gpu).runs and coverage.of_file(gpu).status != "none":
            return coverage.roles.of(binary)
    return None


def _check_wheel(contents: Contents, roles: Roles, options: AuditOptions, *, is_published: bool) -> Iterator[Finding]:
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
        yield from () if is_published else check_pypi(contents, wheel, wheel.name)
