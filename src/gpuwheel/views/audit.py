"""An audit in the terminal."""

from collections import Counter
from collections.abc import Iterable

from gpuwheel.stages.audit.findings import Finding, size_text
from gpuwheel.stages.audit.report import AuditReport, FileReport
from gpuwheel.views.audit_grid import Row, driver_sentence, grid_rows
from gpuwheel.views.terminal import bold, counted, one_line, short_path, show, show_table, status

# How many findings of one code are spelt out. JSON has them all.
_MOST_OF_A_CODE = 6


def show_audit(report: AuditReport) -> None:
    for file in report.files:
        show(
            bold(short_path(file.path) if "://" not in file.path else file.path),
            f"  {size_text(file.size)}" if file.size else "",
        )
        rows = grid_rows(file)
        show_grid(file)
        if rows:
            show()
            show_table(["binary", "device code"], ([row.name, row.code] for row in rows if row.code))
        if file.alternatives:
            show(f"Alternatives, of which one has to run: {_groups(file)}.")
        show_findings(file.findings)
        show()
    show(status("success" if report.ok else "failure"), ": ", tally(report))


def show_grid(file: FileReport) -> None:
    """One table for each vendor, so that it fits a terminal."""
    rows = grid_rows(file)
    for vendor in dict.fromkeys(gpu.vendor for gpu in file.judged):
        columns = [index for index, gpu in enumerate(file.judged) if gpu.vendor == vendor]
        shown = [Row(row.name, row.code, [row.statuses[index] for index in columns]) for row in rows]
        shown = [row for row in shown if any(row.statuses)]
        if len(shown) == 2 and not shown[1].code:
            shown.pop()  # The whole is this one binary.
        if shown:
            show()
            headings = ["", *(file.judged[index].name for index in columns)]
            show_table(headings, ([row.name, *map(status, row.statuses)] for row in shown))
    if sentence := driver_sentence(file):
        show(sentence)


def show_findings(findings: Iterable[Finding]) -> None:
    seen: Counter[tuple[str, str]] = Counter()
    remedies = set()
    for finding in findings:
        if not seen:
            show()
        seen[finding.code, finding.severity] += 1
        if seen[finding.code, finding.severity] > _MOST_OF_A_CODE:
            continue
        subject = f"{finding.binary} " if finding.binary and finding.binary not in finding.message else ""
        code = f" [{finding.code}{', waived' if finding.waived else ''}] "
        show(status(finding.severity), code, one_line(subject + finding.message))
        if finding.remedy and not finding.waived and finding.remedy not in remedies:
            remedies.add(finding.remedy)
            show("  ", one_line(finding.remedy))
    for (code, severity), count in seen.items():
        if count > _MOST_OF_A_CODE:
            show(status(severity), f" [{code}] and {count - _MOST_OF_A_CODE} more; --json lists them all")


def tally(report: AuditReport) -> str:
    counts = Counter(finding.severity for file in report.files for finding in file.findings)
    errors, warnings = counted(counts["error"], "error"), counted(counts["warning"], "warning")
    return f"{errors} and {warnings} in {counted(len(report.files), 'file')}"


def _groups(file: FileReport) -> str:
    return "; ".join(
        one_line(f"{paths[0].rpartition('/')[2]} and {len(paths) - 1} more") for paths in file.alternatives
    )
