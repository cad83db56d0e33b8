"""Works out which part of a job's log its page shows."""

from dataclasses import dataclass
from typing import Any

from gpuwheel.runner.insight import log_search, logs
from gpuwheel.runner.insight.error_lines import line_of_annotation, line_of_failure
from gpuwheel.runner.insight.steps import steps_by_line
from gpuwheel.runner.pages.log_markup import Line, coloured, folded
from gpuwheel.runner.store.records import JobRecord
from gpuwheel.runner.store.runs import Store

_LINES_BEFORE = 100


@dataclass(frozen=True)
class LogRequest:
    """What an address asks of a log. The first of these that is given decides."""

    follow: int | None
    """The first line that an open page lacks."""
    first: int | None
    is_end: bool
    line: int | None
    annotation: int | None
    text: str


def log_values(store: Store, job: JobRecord, asked: LogRequest) -> dict[str, Any]:
    """Return the lines to show, and the results of a search. Unasked, that is a failure's line or else the end."""
    log = store.root / (job.log or "none")
    first, wanted, matches = asked.follow or asked.first, asked.line, None
    if asked.text and not asked.follow:
        matches = log_search.search(log, asked.text, wanted or first)
    if not (first or wanted or asked.is_end):
        if asked.annotation is not None and asked.annotation < len(job.annotations):
            wanted = line_of_annotation(job, asked.annotation, log)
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
        "folds": folded(window.lines, outline, job, wanted, asked.text),
        "step_results": steps_by_line(outline, job),
        "page_size": max(len(window.lines), _LINES_BEFORE),
        "wanted": wanted,
        "text": asked.text,
        "matches": matches,
        "matching_lines": [Line(number, coloured(line, asked.text), "") for number, line in listed],
    }
