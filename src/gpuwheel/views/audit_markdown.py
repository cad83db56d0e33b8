"""An audit as Markdown, and as GitHub Actions annotations."""

import re
from collections.abc import Iterable, Iterator

from gpuwheel.stages.audit.findings import size_text
from gpuwheel.stages.audit.report import AuditReport, FileReport
from gpuwheel.views.audit import tally
from gpuwheel.views.audit_grid import driver_sentence, grid_rows
from gpuwheel.views.terminal import one_line

# GitHub drops a step's summary past 1 MiB.
_MOST_FINDINGS = 200
_LEVELS = {"error": "error", "warning": "warning"}


def audit_markdown(report: AuditReport) -> str:
    lines = [f"## GPU audit: {'passed' if report.ok else 'failed'}", "", tally(report) + "."]
    for file in report.files:
        lines += _file_section(file)
    return "\n".join(lines) + "\n"


def annotations(report: AuditReport) -> Iterator[str]:
    for file in report.files:
        for finding in file.findings[:_MOST_FINDINGS]:
            if level := _LEVELS.get(finding.severity):
                name = re.split(r"[/\\]", file.path)[-1]
                parts = [f"{name}:", finding.binary, f"{finding.message}.", finding.remedy]
                message = one_line(" ".join(filter(None, parts))).replace("%", "%25")
                yield f"::{level} title=gpuwheel {finding.code}::{message}"


def _file_section(file: FileReport) -> Iterator[str]:
    yield from ("", f"### {_text(file.path)} ({size_text(file.size)})")
    if rows := grid_rows(file):
        headings = ["Binary", *(gpu.name for gpu in file.judged), "Device code"]
        yield from _table(headings, ([row.name, *row.statuses, row.code] for row in rows[:_MOST_FINDINGS]))
    if sentence := driver_sentence(file):
        yield from ("", _text(sentence))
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
        yield from _table(["Severity", "Code", "Binary", "Finding", "Remedy"], findings)
    if len(file.findings) > _MOST_FINDINGS:
        yield from ("", f"And {len(file.findings) - _MOST_FINDINGS} more findings.")


def _table(headings: list[str], rows: Iterable[list[str]]) -> Iterator[str]:
    yield ""
    yield "| " + " | ".join(map(_text, headings)) + " |"
    yield "|" + "---|" * len(headings)
    for row in rows:
        yield "| " + " | ".join(map(_text, row)) + " |"


def _text(text: str) -> str:
    """Escape what could start markup. An underscore inside a word cannot."""
    return re.sub(r"[\\`*\[\]<>|&~$@!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))
