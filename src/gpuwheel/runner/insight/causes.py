"""Groups a run's annotations and failed tests by what they have in common."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuwheel.runner.insight.grids import axes_of, natural_sort_key, values_of, values_on_axis
from gpuwheel.runner.store.records import Annotation, JobRecord, RunRecord, StepRecord

_LEVELS = ("error", "warning", "notice")
_GENERIC_ERROR = re.compile(r"Process completed with exit code \d+\.|The operation was canceled\.")
_EXIT_CODE = re.compile(r"Process completed with exit code \d+\.")
_ADDRESS_OR_DURATION = re.compile(r"0x[0-9a-f]+|\b\d+(\.\d+)? ?m?s\b")


@dataclass(frozen=True)
class Cause:
    """A group of annotations that say the same thing, with the jobs that they come from."""

    first: Annotation
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    annotations: list[Annotation] = field(default_factory=list)
    indexes: dict[str, int] = field(default_factory=dict)
    """The index of the cause among each job's annotations, by the job's key."""
    step: StepRecord | None = None
    """If the annotation is only an exit code, the step that failed in the first of the jobs."""

    @property
    def place(self) -> str:
        """The annotation's `file:line`, or as much of that as is known."""
        return f"{self.first.file}:{self.first.line or ''}".rstrip(":")

    @property
    def title(self) -> str:
        """The name of the step that failed, or else the annotation's title."""
        if self.step:
            return self.step.name
        return self.first.title

    @property
    def message(self) -> str:
        """The annotation's message, after the last lines of the step that failed if there is one."""
        if self.step:
            return "\n".join([*self.step.last_lines, self.first.message])
        return self.first.message


@dataclass(frozen=True)
class FailedTest:
    """One test, in all the cells that it failed in."""

    name: str
    message: str
    jobs: list[JobRecord]
    pattern: str
    """What the failing cells have in common, such as "fails only on cuda 12"."""


def causes_of(run: RunRecord) -> list[Cause]:
    """Group a run's annotations by what they say. Errors come first, and the commonest of those."""
    causes: dict[tuple[str, ...], Cause] = {}
    for annotation in run.annotations:
        causes.setdefault(_key_of(annotation, None, None), Cause(annotation)).annotations.append(annotation)
    for job in run.jobs:
        for index, annotation in enumerate(job.annotations):
            cause_index = _index_of_cause(job, index)
            first = job.annotations[cause_index]
            step = failed_step_of(job, cause_index)
            key = _key_of(first, job, step)
            if key not in causes:
                causes[key] = Cause(first, step=step)
            causes[key].annotations.append(annotation)
            causes[key].jobs[job.key] = job
            causes[key].indexes.setdefault(job.key, cause_index)
    return sorted(causes.values(), key=lambda cause: (_LEVELS.index(cause.first.level), -len(cause.jobs)))


def first_error_of(job: JobRecord) -> int | None:
    """Return the index of the annotation that best says why a job failed, or None if it has no error.

    An error with a message of its own is best, then the exit code of a step that failed, and then any error.
    """
    errors = [index for index, annotation in enumerate(job.annotations) if annotation.level == "error"]
    for index in errors:
        if not _GENERIC_ERROR.fullmatch(job.annotations[index].message):
            return index
    for index in errors:
        step = failed_step_of(job, index)
        if step is not None and step.conclusion == "failure":
            return index
    return errors[0] if errors else None


def failed_step_of(job: JobRecord, index: int) -> StepRecord | None:
    """Return the step whose exit code an annotation reports, or None if the annotation is about something else."""
    if not _EXIT_CODE.fullmatch(job.annotations[index].message):
        return None

    # The job's nth exit code belongs to the nth step that had one.
    earlier = 0
    for annotation in job.annotations[:index]:
        if _EXIT_CODE.fullmatch(annotation.message):
            earlier += 1

    # A step with continue-on-error counts as a success, but has an exit code too.
    steps = [step for step in job.steps if step.conclusion == "failure" or step.last_lines]
    if not steps:
        return None
    return steps[min(earlier, len(steps) - 1)]


def _index_of_cause(job: JobRecord, index: int) -> int:
    """Return the index of the annotation under which another is grouped.

    That is its own, except that an exit code or a cancellation is grouped under the job's first specific error.
    """
    if _GENERIC_ERROR.fullmatch(job.annotations[index].message):
        for other, annotation in enumerate(job.annotations):
            if annotation.level == "error" and not _GENERIC_ERROR.fullmatch(annotation.message):
                return other
    return index


def _key_of(annotation: Annotation, job: JobRecord | None, step: StepRecord | None) -> tuple[str, ...]:
    """Return what annotations of one cause have in common. For an exit code, its step's output counts too."""
    text = annotation.message
    if job:
        text = text.replace(job.name, "")
    text = _ADDRESS_OR_DURATION.sub("", text)
    key = (annotation.level, annotation.title, annotation.file, str(annotation.line), text)
    if job is None or not _EXIT_CODE.fullmatch(annotation.message):
        return key
    # Numbers differ between the cells of one failure: in versions, paths and times.
    output = ""
    if step:
        output = "\n".join(step.last_lines)
    return (*key, re.sub(r"\d+", "", output) or job.path)


def failures_of(run: RunRecord) -> list[FailedTest]:
    """Return each test that failed, the commonest first. `run` must come from `Store.with_all_failures`."""
    tested = [job for job in run.jobs if job.tests]
    failing: dict[str, list[JobRecord]] = {}
    messages: dict[str, str] = {}
    for job in run.jobs:
        if job.tests:
            for name, message in job.tests.failures.items():
                failing.setdefault(name, []).append(job)
                messages.setdefault(name, message)

    # Many tests fail in the same cells, so the pattern is worked out once for each set of cells.
    patterns: dict[tuple[str, ...], str] = {}
    failures = []
    for name, jobs in sorted(failing.items(), key=lambda item: (-len(item[1]), item[0])):
        keys = tuple(job.key for job in jobs)
        if keys not in patterns:
            paths = {job.path for job in jobs}
            passed = [job for job in tested if job.path in paths and job.key not in keys]
            patterns[keys] = pattern_of(jobs, passed)
        failures.append(FailedTest(name, messages[name], jobs, patterns[keys]))
    return failures


def pattern_of(failed: Sequence[JobRecord], passed: Sequence[JobRecord]) -> str:
    """Describe what sets the failing cells apart from the passing ones, by one matrix axis or two."""
    if not passed:
        return "fails everywhere" if len(failed) > 1 else "fails"
    failed_cells = [values_of(job) for job in failed]
    passed_cells = [values_of(job) for job in passed]

    common_values = {}
    for axis in axes_of([*failed_cells, *passed_cells]):
        values = set(values_on_axis(failed_cells, axis))
        if len(values) <= 3 and values.isdisjoint(values_on_axis(passed_cells, axis)):
            return f"fails only on {axis} {', '.join(sorted(values, key=natural_sort_key))}"
        if len(values) == 1:
            common_values[axis] = values.pop()

    for first, second in itertools.combinations(common_values, 2):
        passing_pairs = zip(values_on_axis(passed_cells, first), values_on_axis(passed_cells, second), strict=True)
        if (common_values[first], common_values[second]) not in passing_pairs:
            return f"fails only on {first} {common_values[first]} with {second} {common_values[second]}"
    return f"fails in {len(failed)} of {len(failed) + len(passed)} cells"
