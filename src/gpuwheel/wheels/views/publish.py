"""Renders the result of `publish`, for the terminal and for a job's summary."""

from collections.abc import Iterator

from gpuwheel.core import ci_output as ci
from gpuwheel.core.terminal import Span, bold, one_line, show, show_error, show_table, status
from gpuwheel.core.wording import counted, size_text
from gpuwheel.wheels.publish.release_notes import code_block
from gpuwheel.wheels.publish.report import PublishReport

_TITLES = {
    "trial-index": "the trial index",
    "index": "the index",
    "github": "the GitHub release",
    "rolling": "the rolling pre-release",
    "static-index": "the static index",
}


def show_publication(report: PublishReport) -> None:
    """Print which files went where, with any notes and problems, and write the same as a job summary."""
    if report.files:
        headings, rows = _table(report)
        coloured_rows: list[list[str | Span]] = []
        for name, size, *states in rows:
            coloured_rows.append([name, size, *map(status, states)])
        show_table(headings, coloured_rows)
    for line in _destination_lines(report):
        show(line)

    for note in report.notes:
        show(status("note"), ": ", note)
    if report.untested_gpus:
        show(status("note"), f": built for, but not tested on: {', '.join(report.untested_gpus)}")
    for problem in report.problems:
        show_error(problem)
        ci.annotate("error", "gpuwheel publish", str(problem))
    for line in report.commands:
        show("  ", line)

    show(bold(_headline(report)))
    ci.add_summary("\n".join(_markdown(report)) + "\n")


def _headline(report: PublishReport) -> str:
    """Return the sentence that says whether the release was published."""
    files = counted(len(report.files), "file")
    if report.conclusion == "success":
        return f"Published {files} as {report.tag}."
    if report.conclusion == "planned":
        return f"Would publish {files} as {report.tag}. No server was contacted: {report.reason}."
    if report.conclusion == "skipped":
        return f"Nothing was published: {report.reason}."

    for destination in report.destinations:
        if not {"sent", "failed"}.isdisjoint(destination.statuses.values()):
            return f"Publishing {report.tag} stopped part-way. With the same files, the same command resumes it."
    return f"No file was sent: {counted(len(report.problems), 'problem')}."


def _table(report: PublishReport) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows of the table that gives each file's status at each destination."""
    headings = ["file", "size", *(destination.kind for destination in report.destinations)]
    rows = []
    for file in report.files:
        row = [file.name, size_text(file.size)]
        for destination in report.destinations:
            state: str = destination.statuses.get(file.name, "-")
            if report.conclusion == "planned" and state == "not-sent":
                state = "planned"
            row.append(state)
        rows.append(row)
    return headings, rows


def _destination_lines(report: PublishReport) -> Iterator[str]:
    """Yield a line for each destination that says where it is, and whether the upload was verified."""
    for destination in report.destinations:
        state = "verified" if destination.is_verified else "not verified"
        yield f"To {_TITLES[destination.kind]} {destination.where}: {state}"


def _markdown(report: PublishReport) -> Iterator[str]:
    """Yield the Markdown lines of the job summary."""
    yield from ("## gpuwheel publish", "", ci.markdown_text(_headline(report)))
    if report.files:
        yield from ci.markdown_table(*_table(report))
    yield ""
    for line in (*_destination_lines(report), *report.notes):
        yield f"- {ci.markdown_text(line)}"
    for problem in report.problems:
        yield f"- **Error:** {ci.markdown_text(' '.join(str(problem).splitlines()))}"
    if report.commands:
        yield from code_block([one_line(line) for line in report.commands])
