"""Renders an audit as Markdown, and as GitHub Actions annotations."""

import re
from collections.abc import Iterator

from gpuwheel.core.ci_output import add_summary, annotate, leave_report, markdown_table, markdown_text
from gpuwheel.core.wording import size_text
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.report import AuditReport, FileReport
from gpuwheel.wheels.views.audit import tally
from gpuwheel.wheels.views.audit_grid import grid_rows, notes_below_grid

# GitHub drops a step's summary past 1 MiB.
_MAX_ROWS = 200
_LEVELS = {"error": "error", "warning": "warning"}


def audit_markdown(report: AuditReport) -> str:
    """Return an audit as a Markdown document, with a section for each file."""
    result = "passed" if report.ok else "failed"
    lines = [f"## GPU audit: {result}", "", tally(report) + "."]
    for file in report.files:
        lines += _file_section(file)
    return "\n".join(lines) + "\n"


def report_to_ci(report: AuditReport) -> None:
    """Write an audit as a job summary, as data for the run's page, and as annotations."""
    add_summary(audit_markdown(report))
    leave_report({"audits": [_run_page_data(file) for file in report.files]})
    for file in report.files:
        for finding in file.findings[:_MAX_ROWS]:
            if level := _LEVELS.get(finding.severity):
                annotate(level, f"gpuwheel {finding.code}", _annotation_text(file, finding))


def _annotation_text(file: FileReport, finding: Finding) -> str:
    """Return a finding as one line, with its file, its binary and its remedy."""
    parts = [f"{_file_name(file)}:"]
    if finding.binary:
        parts.append(finding.binary)
    parts.append(f"{finding.message}.")
    if finding.remedy:
        parts.append(finding.remedy)
    return " ".join(parts)


def _file_name(file: FileReport) -> str:
    """Return the last part of a file's path or URL."""
    return re.split(r"[/\\]", file.path)[-1]


def _run_page_data(file: FileReport) -> dict[str, object]:
    """Return what the run's page in `gpuwheel serve` shows of an audited file."""
    gpus = [gpu.name for gpu in file.judged]
    verdicts = {}
    for row in grid_rows(file)[:_MAX_ROWS]:
        verdicts[row.name] = dict(zip(gpus, row.statuses, strict=True))
    return {
        "name": _file_name(file),
        "size": file.size,
        "verdicts": verdicts,
        "bytes_by_architecture": file.bytes_by_architecture,
    }


def _file_section(file: FileReport) -> Iterator[str]:
    """Yield the Markdown lines for one file: its grid, the notes below that, and its findings."""
    yield from ("", f"### {markdown_text(file.path)} ({size_text(file.size)})")
    if rows := grid_rows(file):
        headings = ["Binary", *(gpu.name for gpu in file.judged), "Device code"]
        table = []
        for row in rows[:_MAX_ROWS]:
            table.append([row.name, *row.statuses, row.code])
        yield from markdown_table(headings, table)
    for sentence in notes_below_grid(file):
        yield from ("", markdown_text(sentence))

    if file.findings:
        findings = []
        for finding in file.findings[:_MAX_ROWS]:
            severity = "waived" if finding.waived else finding.severity
            findings.append([severity, finding.code, finding.binary or "", finding.message, finding.remedy])

        yield from markdown_table(["Severity", "Code", "Binary", "Finding", "Remedy"], findings)
    if len(file.findings) > _MAX_ROWS:
        yield from ("", f"And {len(file.findings) - _MAX_ROWS} more findings.")
