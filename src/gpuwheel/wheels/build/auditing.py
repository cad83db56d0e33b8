"""Audits what a cell has made, and turns the report into the cell's result."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.wheels.audit.findings import Finding, finalise_findings
from gpuwheel.wheels.audit.inspection import audit_file
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.build.variants import make_variants
from gpuwheel.wheels.plan.cells import BuildCell
from gpuwheel.wheels.results import CellResult


def audit_cell(cell: BuildCell, path: Path, files: tuple[Path, ...], known: Sequence[Finding] = ()) -> CellResult:
    """Audit the wheel or folder at `path`, and return the cell's result. `known` are findings from its build."""
    options = AuditOptions.for_cell(cell)
    if cell.kind == "library":
        # Each library is checked against its own toolkit. Its RPATH is repaired when the wheel is made.
        options = replace(options, waivers=(*options.waivers, "rpath-absolute", "rpath-stubs"))
    if cell.is_variant and not cell.has_ordinary_wheel:
        # This wheel is not released, so the size limit applies only to its variants.
        options = replace(options, max_size=None, waivers=(*options.waivers, "size-limit"))

    report = audit_file(path, options, known=known)
    if report.errors:
        return CellResult(cell.id, "failed", "the audit found errors", files=files, audit=report)
    return CellResult(cell.id, "built", files=files, audit=report)


def split_into_variants(cell: BuildCell, whole: CellResult, folder: Path) -> CellResult:
    """Return a cell's result with its variants in place of its whole wheel. Each of them is audited too."""
    assert whole.audit is not None
    made = make_variants(cell, whole.files[0], folder)
    for file in made.files:
        report = audit_file(file, AuditOptions.for_file(cell, file))
        if report.errors:
            return replace(whole, status="failed", reason="the audit found errors", files=(file,), audit=report)
    findings = (*whole.audit.findings, *finalise_findings(made.findings, cell.settings.audit.waive))
    return replace(whole, files=made.files, audit=replace(whole.audit, findings=findings))
