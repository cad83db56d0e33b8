"""An API check's report, for the terminal and for GitHub Actions."""

from collections.abc import Iterator

from gpuwheel.core import ci_output as ci
from gpuwheel.core.terminal import Span, bold, one_line, show, status
from gpuwheel.core.wording import counted, some_of
from gpuwheel.wheels.api_check.report import ApiBreak, ApiReport, PackageReport

_MOST_NAMES = 8
# GitHub refuses a summary of more than 1 MiB.
_MOST_ROWS = 200
_REMEDY = "Restore what is broken. If a break is intended, add its name to api.accept, or give --accept."


def show_report(report: ApiReport, *, everything: bool) -> None:
    for package in report.packages:
        show(bold(package.name), ": ", one_line(_subject(package, report)))
        for each in package.breaks:
            label = Span("break   ", "red") if each.accepted_by is None else Span("accepted", "dim")
            show("  ", label, "  ", one_line(f"{each.name}: {each.message}"))
        for names, reason in _unseen(package, everything=everything):
            show("  ", Span("not seen", "yellow"), "  ", one_line(f"{names}: {reason}"))
    for glob in report.unused_accepts:
        show(status("warning"), ": ", one_line(_unused(glob)))
    show(status(report.conclusion), ": ", one_line(_verdict(report)))
    if report.conclusion == "failure":
        show("  ", _REMEDY)


def tell_ci(report: ApiReport) -> None:
    for package in report.packages:
        for each in package.unaccepted:
            ci.annotate("error", f"API break in {package.name}", f"{each.name}: {each.message}")
        if package.unseen:
            lines = (f"{names}: {reason}" for names, reason in _unseen(package, everything=False))
            ci.annotate("warning", f"API not seen in {package.name}", "\n".join(lines))
    for glob in report.unused_accepts:
        ci.annotate("warning", "API check", _unused(glob))
    if report.conclusion == "no-baseline":
        ci.annotate("notice", "API not checked", _verdict(report))
    ci.add_summary("\n".join(_summary(report)) + "\n")


def _summary(report: ApiReport) -> Iterator[str]:
    yield f"## API check: {report.conclusion}\n\n{ci.markdown_text(_verdict(report))}"
    for package in report.packages:
        yield f"\n### {ci.markdown_text(package.name)}\n\n{ci.markdown_text(_subject(package, report))}"
        breaks = sorted(package.breaks, key=lambda each: each.accepted_by is not None)
        rows = [(_label(each), each.name, each.message) for each in breaks]
        rows += [("not seen", names, reason) for names, reason in _unseen(package, everything=False)]
        if rows:
            yield from ci.markdown_table(("", "Name", "What"), rows[:_MOST_ROWS])
        if len(rows) > _MOST_ROWS:
            yield f"\nThe log has {len(rows) - _MOST_ROWS} more."
    for glob in report.unused_accepts:
        yield f"\nWarning: {ci.markdown_text(_unused(glob))}"
    if report.conclusion == "failure":
        yield f"\n{_REMEDY}"


def _label(found: ApiBreak) -> str:
    return "break" if found.accepted_by is None else "accepted"


def _subject(package: PackageReport, report: ApiReport) -> str:
    if package.baseline is None:
        return f"not in {report.baseline}, so there is nothing to compare"
    return f"{package.wheel or 'no wheel'} against {package.baseline}"


def _unseen(package: PackageReport, *, everything: bool) -> Iterator[tuple[str, str]]:
    by_reason: dict[str, list[str]] = {}
    for each in package.unseen:
        by_reason.setdefault(each.reason, []).append(each.name)
    for reason, names in by_reason.items():
        yield some_of(names, len(names) if everything else _MOST_NAMES), reason


def _unused(glob: str) -> str:
    return f"the accept entry {glob!r} matches nothing"


def _verdict(report: ApiReport) -> str:
    if report.conclusion == "no-baseline":
        return f"nothing was compared, since {report.reason or f'every package is new since {report.baseline}'}"
    broken = sum(len(package.unaccepted) for package in report.packages)
    accepted = sum(len(package.breaks) for package in report.packages) - broken
    unseen = sum(len(package.unseen) for package in report.packages)
    found = counted(broken, "break") if broken else "no unaccepted break" if accepted else "no break"
    parts = [f"{found} against {report.baseline}", accepted and f"{accepted} accepted", unseen and f"{unseen} not seen"]
    return ", ".join(part for part in parts if part)
