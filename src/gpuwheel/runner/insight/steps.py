"""Pairs the headings in a job's log with the records of its steps."""

from collections.abc import Sequence

from gpuwheel.runner.insight.logs import Marker
from gpuwheel.runner.store.records import JobRecord, StepRecord


def steps_by_line(outline: Sequence[Marker], job: JobRecord) -> dict[int, StepRecord]:
    """Return each step that ran, by the number of its heading's line.

    Names repeat, so the order decides. It is taken from the end, since a job whose node was lost has an earlier try at
    the start of its log.
    """
    steps = [step for step in job.steps if step.conclusion != "skipped"]
    paired = {}
    for marker in reversed(outline):
        if steps and marker.kind == "step" and marker.title.strip() == steps[-1].name.partition("\n")[0].strip():
            paired[marker.number] = steps.pop()
    return paired
