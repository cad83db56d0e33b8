"""The result of `publish`, for the terminal and for a job's summary."""

from collections.abc import Iterator

from gpuwheel.core import ci_output as ci
from gpuwheel.core.terminal import bold, one_line, show, show_error, show_table, status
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
    if report.files:
        headings, rows = _table(report)
        show_table(headings, [[name, size, *map(status, cells)] for name, size, *cells in rows])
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
    files = counted(len(report.files), "file")
    if report.conclusion == "success":
        return f"Published {files} as {report.tag}."
    if report.conclusion == "planned":
        return f"Would publish {files} as {report.tag}. No server was contacted: {report.reason}."
    if report.conclusion == "skipped":
        return f"Nothing was published: {report.reason}."
    statuses = {each for destination in report.destinations for each in destination.statuses.values()}
    if statuses & {"sent", "failed"}:
        return f"Publishing {report.tag} stopped part-way. With the same files, the same command resumes it."
    return f"No file was sent: {counted(len(report.problems), 'problem')}."


def _table(report: PublishReport) -> tuple[list[str], list[list[str]]]:
    def cells(name: str) -> Iterator[str]:
        for destination in report.destinations:
            state = destination.statuses.get(name, "-")
            yield "planned" if report.conclusion == "planned" and state == "not-sent" else state

    headings = ["file", "size", *(destination.kind for destination in report.destinations)]
    return headings, [[file.name, size_text(file.size), *cells(file.name)] for file in report.files]


def _destination_lines(report: PublishReport) -> Iterator[str]:
    for destination in report.destinations:
        state = "verified" if destination.is_verified else "not verified"
        yield f"To {_TITLES[destination.kind]} {destination.where}: {state}"


def _markdown(report: PublishReport) -> Iterator[str]:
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
