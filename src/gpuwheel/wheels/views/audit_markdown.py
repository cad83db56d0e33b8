"""An audit as Markdown, and as GitHub Actions annotations."""

import re
from collections.abc import Iterator

from gpuwheel.core.ci_output import add_summary, annotate, leave_report, markdown_table, markdown_text
from gpuwheel.core.wording import size_text
from gpuwheel.wheels.audit.report import AuditReport, FileReport
from gpuwheel.wheels.views.audit import tally
from gpuwheel.wheels.views.audit_grid import grid_rows, sentences

# GitHub drops a step's summary past 1 MiB.
_MOST_FINDINGS = 200
_LEVELS = {"error": "error", "warning": "warning"}


def audit_markdown(report: AuditReport) -> str:
    lines = [f"## GPU audit: {'passed' if report.ok else 'failed'}", "", tally(report) + "."]
    for file in report.files:
        lines += _file_section(file)
    return "\n".join(lines) + "\n"


def tell_ci(report: AuditReport) -> None:
    add_summary(audit_markdown(report))
    leave_report({"audits": [_for_pages(file) for file in report.files]})
    for file in report.files:
        for finding in file.findings[:_MOST_FINDINGS]:
            if level := _LEVELS.get(finding.severity):
                name = re.split(r"[/\\]", file.path)[-1]
                parts = [f"{name}:", finding.binary, f"{finding.message}.", finding.remedy]
                annotate(level, f"gpuwheel {finding.code}", " ".join(filter(None, parts)))


def _for_pages(file: FileReport) -> dict[str, object]:
    gpus = [gpu.name for gpu in file.judged]
    verdicts = {row.name: dict(zip(gpus, row.statuses, strict=True)) for row in grid_rows(file)[:_MOST_FINDINGS]}
    name = re.split(r"[/\\]", file.path)[-1]
    return {"name": name, "size": file.size, "verdicts": verdicts, "bytes_by_architecture": file.bytes_by_architecture}


def _file_section(file: FileReport) -> Iterator[str]:
    yield from ("", f"### {markdown_text(file.path)} ({size_text(file.size)})")
    if rows := grid_rows(file):
        headings = ["Binary", *(gpu.name for gpu in file.judged), "Device code"]
        yield from markdown_table(headings, ([row.name, *row.statuses, row.code] for row in rows[:_MOST_FINDINGS]))
    for sentence in sentences(file):
        yield from ("", markdown_text(sentence))
    if file.findings:
        findings = (
            [
                "waived" if each.waived else each.severity,
                each.code,
                each.binary or "",
                each.message,
                each.remedy,
            ]
            for each in file.findings[:_MOST_FINDINGS]
        )
        yield from markdown_table(["Severity", "Code", "Binary", "Finding", "Remedy"], findings)
    if len(file.findings) > _MOST_FINDINGS:
        yield from ("", f"And {len(file.findings) - _MOST_FINDINGS} more findings.")
