"""Runs every check on one file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuwheel.gpus.models import common_gpus
from gpuwheel.wheels.audit import package
from gpuwheel.wheels.audit.compare import compare
from gpuwheel.wheels.audit.coverage import Coverage, check_promise
from gpuwheel.wheels.audit.device_code import check_device_code
from gpuwheel.wheels.audit.findings import Finding, settle
from gpuwheel.wheels.audit.frameworks import check_frameworks
from gpuwheel.wheels.audit.linkage import check_linkage
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.pypi import check_pypi
from gpuwheel.wheels.audit.report import BinaryReport, FileReport
from gpuwheel.wheels.audit.tags import check_tags
from gpuwheel.wheels.formats.contents import Contents, read_contents
from gpuwheel.wheels.formats.model import MalformedError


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

    coverage = Coverage(contents.binaries, options.alternatives, options.driver)
    findings = [
        *known,
        *check_device_code(contents, options),
        *check_promise(coverage, options.gpus, options.native),
        *check_linkage(contents, options.system_libraries),
        *package.check_members(contents),
        *_check_wheel(contents, options, is_published=is_published),
        *(compare(old, contents, options) if old else ()),
    ]
    vendors = {vendor for binary in contents.binaries for vendor in binary.vendors}
    judged = options.gpus or tuple(gpu for gpu in common_gpus() if gpu.vendor in vendors)
    groups = ([binary.path for binary in group if binary.vendors and not binary.is_loose] for group in coverage.groups)
    return FileReport(
        path=str(path),
        findings=settle(findings, options.waivers),
        size=contents.size,
        binaries=tuple(
            BinaryReport(binary, {gpu.name: coverage.of_binary(binary, gpu) for gpu in judged})
            for binary in contents.binaries
        ),
        judged=judged,
        is_promise=bool(options.gpus),
        driver=options.driver,
        verdicts={gpu.name: coverage.of_file(gpu) for gpu in judged},
        min_driver=coverage.lowest_driver(options.gpus),
        alternatives=tuple(tuple(paths) for paths in groups if len(paths) > 1),
        bytes_by_architecture=dict(package.packed_bytes_by_architecture(contents).most_common()),
    )


def _check_wheel(contents: Contents, options: AuditOptions, *, is_published: bool) -> Iterator[Finding]:
    wheel = contents.wheel
    if wheel is None:
        return
    yield from package.check_structure(contents.path, wheel)
    yield from package.check_record(contents, wheel)
    yield from check_frameworks(contents, wheel)
    if wheel.name:
        yield from check_tags(contents, wheel, wheel.name)
        yield from package.check_size(contents, wheel.name, options.max_size, is_published=is_published)
        yield from check_pypi(contents, wheel, wheel.name)
