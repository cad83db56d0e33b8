"""Finds the line of a job's log that an annotation is about."""

from pathlib import Path

from gpuwheel.runner.insight.causes import failed_step_of, first_error_of
from gpuwheel.runner.insight.log_search import find_line
from gpuwheel.runner.insight.logs import read_outline
from gpuwheel.runner.insight.steps import steps_by_line
from gpuwheel.runner.logs.last_lines import SPEAKS_OF_AN_ERROR
from gpuwheel.runner.store.records import JobRecord


def line_of_annotation(job: JobRecord, index: int, log: Path) -> int | None:
    """Return the number of the line that printed an annotation or, for an exit code, that explains it."""
    annotation = job.annotations[index]
    step = failed_step_of(job, index)
    if step and step.last_lines and SPEAKS_OF_AN_ERROR.search(step.last_lines[0]):
        headings = steps_by_line(read_outline(log), job)
        start = 0
        for heading_line, headed_step in headings.items():
            if headed_step is step:
                start = heading_line
                break
        if number := find_line(log, step.last_lines[0], after=start):
            return number

    # The same message may have been printed for earlier annotations, whose lines are to be skipped.
    text = annotation.message.partition("\n")[0][:200]
    repeats = 0
    for earlier in job.annotations[:index]:
        if earlier.level == annotation.level and earlier.message.startswith(text):
            repeats += 1

    # A problem matcher leaves the line as the program wrote it.
    return find_line(log, f"{annotation.level}: {text}", skip=repeats) or find_line(log, text)


def line_of_failure(job: JobRecord, log: Path) -> int | None:
    """Return the number of the line at which to open a job that failed."""
    index = first_error_of(job)
    if job.conclusion != "failure" or index is None:
        return None
    return line_of_annotation(job, index, log)
