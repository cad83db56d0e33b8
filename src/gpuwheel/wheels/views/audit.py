"""An audit in the terminal."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from gpuwheel.core.terminal import bold, one_line, short_path, show, show_table, status
from gpuwheel.core.wording import counted, size_text
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.report import AuditReport, FileReport
from gpuwheel.wheels.views.audit_grid import Row, grid_rows, sentences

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
        _show_kernels(file)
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
    for sentence in sentences(file):
        show(one_line(sentence))


def _show_kernels(file: FileReport) -> None:
    for binary in file.binaries:
        if states := binary.kernel_states:
            show()
            targets = list(next(iter(states.values())))
            rows = ([*by_target.values(), one_line(name)] for name, by_target in states.items())
            show_table([*targets, f"kernels of {binary.binary.name}"], rows)


def show_findings(findings: Iterable[Finding]) -> None:
    by_code: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        by_code.setdefault((finding.severity, finding.code), []).append(finding)
    if by_code:
        show()
    remedies_shown = set()
    for (severity, code), of_code in by_code.items():
        groups = _alike(of_code)
        for finding, *others in groups[:_MOST_OF_A_CODE]:
            label = f" [{code}{', waived' if finding.waived else ''}] "
            show(status(severity), label, one_line(_subject(finding, len(others)) + finding.message))
            if finding.remedy and not finding.waived and finding.remedy not in remedies_shown:
                remedies_shown.add(finding.remedy)
                show("  ", one_line(finding.remedy))
        if rest := sum(map(len, groups[_MOST_OF_A_CODE:])):
            show(status(severity), f" [{code}] and {rest} more; --json lists them all")


def _alike(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group the findings that differ only in their binary, as when every module has the same search path."""
    groups: dict[Finding, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(replace(finding, binary=None), []).append(finding)
    return list(groups.values())


def _subject(finding: Finding, others: int) -> str:
    if others:
        return f"{finding.binary}, like {counted(others, 'other file')}, "
    return f"{finding.binary} " if finding.binary and finding.binary not in finding.message else ""


def tally(report: AuditReport) -> str:
    counts = Counter(finding.severity for file in report.files for finding in file.findings)
    errors, warnings = counted(counts["error"], "error"), counted(counts["warning"], "warning")
    return f"{errors} and {warnings} in {counted(len(report.files), 'file')}"


def _groups(file: FileReport) -> str:
    return "; ".join(
        one_line(f"{paths[0].rpartition('/')[2]} and {len(paths) - 1} more") for paths in file.alternatives
    )
