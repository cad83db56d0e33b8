"""Serves a job's page and its raw log, and works out which part of the log the page shows."""

from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from gpuwheel.runner.insight import log_search, logs
from gpuwheel.runner.insight.error_lines import line_of_annotation, line_of_failure
from gpuwheel.runner.insight.steps import steps_by_line
from gpuwheel.runner.pages import downloads
from gpuwheel.runner.pages.handlers import VERDICTS, Handlers, find_job, query_number
from gpuwheel.runner.pages.log_markup import Line, coloured, folded
from gpuwheel.runner.store.records import JobRecord
from gpuwheel.runner.store.runs import Store

_LINES_BEFORE = 100


@dataclass(frozen=True)
class LogRequest:
    """The part of a log that an address asks for. The first of these fields that is given decides."""

    follow: int | None
    """The first line that an open page does not have yet."""
    first: int | None
    """The line to start at."""
    is_end: bool
    """Whether to show the end of the log."""
    line: int | None
    """A line to show and highlight."""
    annotation: int | None
    """The index of an annotation whose line to show."""
    text: str
    """A text to search for."""


class JobPages(Handlers):
    """The handlers for one job of a run."""

    def job(self, request: Request) -> Response:
        """Show a job with its steps, its tests and a part of its log."""
        run = self.find_run(request)
        job = find_job(run, request.path_params["job"])

        is_end = request.query_params.get("from") == "end"
        log_request = LogRequest(
            follow=query_number(request, "follow"),
            first=None if is_end else query_number(request, "from"),
            is_end=is_end,
            line=query_number(request, "line"),
            annotation=query_number(request, "annotation"),
            text=request.query_params.get("q", ""),
        )
        cases = sorted(self.store.cases_of(job), key=lambda case: VERDICTS.index(case.verdict))
        return self.render_page(request, "job", run, job=job, cases=cases, **log_values(self.store, job, log_request))

    def log(self, request: Request) -> Response:
        """Send a job's whole log as a download."""
        job = find_job(self.find_run(request), request.path_params["job"])
        if not (job.log and (self.store.root / job.log).is_file()):
            raise HTTPException(404, "This job has no log.")
        return downloads.file_download(self.store.root / job.log, f"{job.name}.log")


def log_values(store: Store, job: JobRecord, request: LogRequest) -> dict[str, Any]:
    """Return the template values for a job's log: the lines to show, and the results of a search.

    If no part is requested, the page shows the line of the job's failure, or else the end of the log.
    """
    log = store.root / (job.log or "none")
    first = request.follow or request.first
    wanted = request.line
    matches = None
    if request.text and not request.follow:
        matches = log_search.search(log, request.text, wanted or first)

    if not (first or wanted or request.is_end):
        if request.annotation is not None and request.annotation < len(job.annotations):
            wanted = line_of_annotation(job, request.annotation, log)
        elif matches and matches.total:
            wanted = matches.current
        else:
            wanted = line_of_failure(job, log)

    if wanted and not first:
        window = logs.read_around(log, wanted, _LINES_BEFORE)
    else:
        window = logs.read_window(log, first)
    outline = logs.read_outline(log)
    listed = matches.listed if matches else []
    return {
        "window": window,
        "folds": folded(window.lines, outline, job, wanted, request.text),
        "step_results": steps_by_line(outline, job),
        "page_size": max(len(window.lines), _LINES_BEFORE),
        "wanted": wanted,
        "text": request.text,
        "matches": matches,
        "matching_lines": [Line(number, coloured(line, request.text), "") for number, line in listed],
    }
