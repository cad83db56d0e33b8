"""Prints an audit in the terminal."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from gpuwheel.core.terminal import bold, one_line, short_path, show, show_table, status
from gpuwheel.core.wording import counted, size_text
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.report import AuditReport, FileReport
from gpuwheel.wheels.views.audit_grid import Row, grid_rows, notes_below_grid

# How many findings of one code are spelt out. JSON has them all.
_MAX_PER_CODE = 6


def show_audit(report: AuditReport) -> None:
    """Print the verdicts, device code and findings of each audited file, then the totals."""
    for file in report.files:
        _show_heading(file)
        show_grid(file)
        if rows := grid_rows(file):
            show()
            with_code = [[row.name, row.code] for row in rows if row.code]
            show_table(["binary", "device code"], with_code)
        if file.alternatives:
            show(f"Alternatives, of which one has to run: {_describe_alternatives(file)}.")
        _show_kernels(file)
        show_findings(file.findings)
        show()

    conclusion = "success" if report.ok else "failure"
    show(status(conclusion), ": ", tally(report))


def _show_heading(file: FileReport) -> None:
    """Print a file's path or URL, with its size if that is known."""
    name = file.path
    if "://" not in name:
        name = short_path(name)
    size = ""
    if file.size:
        size = f"  {size_text(file.size)}"
    show(bold(name), size)


def show_grid(file: FileReport) -> None:
    """Print the verdict of each binary on each GPU. Each vendor gets a table of its own, so that it fits."""
    rows = grid_rows(file)
    for vendor in dict.fromkeys(gpu.vendor for gpu in file.judged):
        _show_vendor_table(file, rows, vendor)
    for sentence in notes_below_grid(file):
        show(one_line(sentence))


def _show_vendor_table(file: FileReport, rows: list[Row], vendor: str) -> None:
    """Print the columns of the grid for one vendor's GPUs, without the rows that are empty in them."""
    columns = [index for index, gpu in enumerate(file.judged) if gpu.vendor == vendor]
    shown = []
    for row in rows:
        statuses = [row.statuses[index] for index in columns]
        if any(statuses):
            shown.append(Row(row.name, row.code, statuses))
    if len(shown) == 2 and not shown[1].code:
        shown.pop()  # The row "as a whole" would repeat that of the only binary.

    if shown:
        show()
        gpu_names = [file.judged[index].name for index in columns]
        show_table(["", *gpu_names], ([row.name, *map(status, row.statuses)] for row in shown))


def _show_kernels(file: FileReport) -> None:
    """Print a table of each binary's kernels, with their state for each target, if they were listed."""
    for binary in file.binaries:
        if states := binary.kernel_states:
            show()
            targets = list(next(iter(states.values())))
            rows = []
            for kernel, by_target in states.items():
                rows.append([*by_target.values(), one_line(kernel)])
            show_table([*targets, f"kernels of {binary.binary.name}"], rows)


def show_findings(findings: Iterable[Finding]) -> None:
    """Print findings grouped by severity and code. Each remedy is printed only once."""
    by_code: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        by_code.setdefault((finding.severity, finding.code), []).append(finding)
    if by_code:
        show()

    remedies_shown = set()
    for (severity, code), of_code in by_code.items():
        groups = _group_alike(of_code)
        for finding, *others in groups[:_MAX_PER_CODE]:
            label = f" [{code}] "
            if finding.waived:
                label = f" [{code}, waived] "
            show(status(severity), label, one_line(_subject(finding, len(others)) + finding.message))
            if finding.remedy and not finding.waived and finding.remedy not in remedies_shown:
                remedies_shown.add(finding.remedy)
                show("  ", one_line(finding.remedy))
        if rest := sum(map(len, groups[_MAX_PER_CODE:])):
            show(status(severity), f" [{code}] and {rest} more; --json lists them all")


def _group_alike(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group the findings that differ only in their binary, as when every module has the same search path."""
    groups: dict[Finding, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(replace(finding, binary=None), []).append(finding)
    return list(groups.values())


def _subject(finding: Finding, others: int) -> str:
    """Return the words before a finding's message, which name its binary and count the `others` that share it."""
    if others:
        return f"{finding.binary}, like {counted(others, 'other file')}, "
    if finding.binary and finding.binary not in finding.message:
        return f"{finding.binary} "
    return ""


def tally(report: AuditReport) -> str:
    """Return an audit's totals, such as "1 error and 2 warnings in 3 files"."""
    counts: Counter[str] = Counter()
    for file in report.files:
        for finding in file.findings:
            counts[finding.severity] += 1
    errors = counted(counts["error"], "error")
    warnings = counted(counts["warning"], "warning")
    return f"{errors} and {warnings} in {counted(len(report.files), 'file')}"


def _describe_alternatives(file: FileReport) -> str:
    """Name each group of alternative binaries by its first file and the number of the others."""
    groups = []
    for paths in file.alternatives:
        first_name = paths[0].rpartition("/")[2]
        groups.append(one_line(f"{first_name} and {len(paths) - 1} more"))
    return "; ".join(groups)
