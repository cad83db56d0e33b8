"""Finds the line of a job's log that an annotation is about."""

from pathlib import Path

from gpuwheel.runner.insight.causes import failed_step_of, first_error_of
from gpuwheel.runner.insight.log_search import find_line
from gpuwheel.runner.insight.logs import read_outline
from gpuwheel.runner.insight.steps import steps_by_line
from gpuwheel.runner.logs.last_lines import SPEAKS_OF_AN_ERROR
from gpuwheel.runner.store.records import JobRecord


def line_of_annotation(job: JobRecord, index: int, log: Path) -> int | None:
    """Return the number of the line that printed an annotation. For an exit code, that is the line that explains it."""
    annotation = job.annotations[index]
    step = failed_step_of(job, index)
    if step and step.last_lines and SPEAKS_OF_AN_ERROR.search(step.last_lines[0]):
        headings = steps_by_line(read_outline(log), job)
        start = next((number for number, each in headings.items() if each is step), 0)
        if number := find_line(log, step.last_lines[0], after=start):
            return number
    text = annotation.message.partition("\n")[0][:200]
    earlier = [each for each in job.annotations[:index] if each.level == annotation.level]
    repeats = sum(each.message.startswith(text) for each in earlier)
    # A problem matcher leaves the line as the program wrote it.
    return find_line(log, f"{annotation.level}: {text}", skip=repeats) or find_line(log, text)


def line_of_failure(job: JobRecord, log: Path) -> int | None:
    """Return the number of the line at which to open a job that failed."""
    index = first_error_of(job)
    if job.conclusion != "failure" or index is None:
        return None
    return line_of_annotation(job, index, log)
