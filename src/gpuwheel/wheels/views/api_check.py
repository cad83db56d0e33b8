"""Renders the report of an API check, for the terminal and for GitHub Actions."""

from collections.abc import Iterator

from gpuwheel.core import ci_output as ci
from gpuwheel.core.terminal import Span, bold, one_line, show, status
from gpuwheel.core.wording import counted, some_of
from gpuwheel.wheels.api_check.report import ApiReport, PackageReport

_MAX_NAMES = 8
# GitHub refuses a summary of more than 1 MiB.
_MAX_ROWS = 200
_REMEDY = "Restore what is broken. If a break is intended, add its name to api.accept, or give --accept."


def show_report(report: ApiReport, *, everything: bool) -> None:
    """Print each package's breaks and unchecked names, then the verdict. `everything` lists names in full."""
    for package in report.packages:
        show(bold(package.name), ": ", one_line(_what_was_compared(package, report)))
        for api_break in package.breaks:
            if api_break.accepted_by is None:
                label = Span("break   ", "red")
            else:
                label = Span("accepted", "dim")
            show("  ", label, "  ", one_line(f"{api_break.name}: {api_break.message}"))
        for names, reason in _unseen_by_reason(package, everything=everything):
            show("  ", Span("not seen", "yellow"), "  ", one_line(f"{names}: {reason}"))
    for glob in report.unused_accepts:
        show(status("warning"), ": ", one_line(_unused_accept_warning(glob)))

    show(status(report.conclusion), ": ", one_line(_verdict(report)))
    if report.conclusion == "failure":
        show("  ", _REMEDY)


def report_to_ci(report: ApiReport) -> None:
    """Write the report as GitHub Actions annotations and as a job summary."""
    for package in report.packages:
        for api_break in package.unaccepted:
            ci.annotate("error", f"API break in {package.name}", f"{api_break.name}: {api_break.message}")
        if package.unseen:
            lines = (f"{names}: {reason}" for names, reason in _unseen_by_reason(package, everything=False))
            ci.annotate("warning", f"API not seen in {package.name}", "\n".join(lines))
    for glob in report.unused_accepts:
        ci.annotate("warning", "API check", _unused_accept_warning(glob))
    if report.conclusion == "no-baseline":
        ci.annotate("notice", "API not checked", _verdict(report))

    ci.add_summary("\n".join(_summary(report)) + "\n")


def _summary(report: ApiReport) -> Iterator[str]:
    """Yield the Markdown of the job summary, with a table for each package."""
    yield f"## API check: {report.conclusion}\n\n{ci.markdown_text(_verdict(report))}"
    for package in report.packages:
        yield f"\n### {ci.markdown_text(package.name)}\n\n{ci.markdown_text(_what_was_compared(package, report))}"
        rows = _summary_rows(package)
        if rows:
            yield from ci.markdown_table(("", "Name", "What"), rows[:_MAX_ROWS])
        if len(rows) > _MAX_ROWS:
            yield f"\nThe log has {len(rows) - _MAX_ROWS} more."

    for glob in report.unused_accepts:
        yield f"\nWarning: {ci.markdown_text(_unused_accept_warning(glob))}"
    if report.conclusion == "failure":
        yield f"\n{_REMEDY}"


def _summary_rows(package: PackageReport) -> list[list[str]]:
    """Return the rows of a package's table: its breaks, then its accepted breaks, then its unchecked names."""
    rows = []
    for api_break in package.unaccepted:
        rows.append(["break", api_break.name, api_break.message])
    for api_break in package.breaks:
        if api_break.accepted_by is not None:
            rows.append(["accepted", api_break.name, api_break.message])
    for names, reason in _unseen_by_reason(package, everything=False):
        rows.append(["not seen", names, reason])
    return rows


def _what_was_compared(package: PackageReport, report: ApiReport) -> str:
    """Return a phrase that names a package's two wheels, or say that it has no baseline."""
    if package.baseline is None:
        return f"not in {report.baseline}, so there is nothing to compare"
    return f"{package.wheel or 'no wheel'} against {package.baseline}"


def _unseen_by_reason(package: PackageReport, *, everything: bool) -> Iterator[tuple[str, str]]:
    """Group the names that could not be checked by their reason, and yield each list of names with its reason."""
    by_reason: dict[str, list[str]] = {}
    for unchecked in package.unseen:
        by_reason.setdefault(unchecked.reason, []).append(unchecked.name)

    for reason, names in by_reason.items():
        limit = len(names) if everything else _MAX_NAMES
        yield some_of(names, limit), reason


def _unused_accept_warning(glob: str) -> str:
    return f"the accept entry {glob!r} matches nothing"


def _verdict(report: ApiReport) -> str:
    """Return the line that sums up the check, such as "2 breaks against v1.0, 1 accepted"."""
    if report.conclusion == "no-baseline":
        reason = report.reason or f"every package is new since {report.baseline}"
        return f"nothing was compared, since {reason}"

    broken = accepted = unseen = 0
    for package in report.packages:
        broken += len(package.unaccepted)
        accepted += len(package.breaks) - len(package.unaccepted)
        unseen += len(package.unseen)

    if broken:
        verdict = counted(broken, "break")
    elif accepted:
        verdict = "no unaccepted break"
    else:
        verdict = "no break"
    verdict += f" against {report.baseline}"
    if accepted:
        verdict += f", {accepted} accepted"
    if unseen:
        verdict += f", {unseen} not seen"
    return verdict
