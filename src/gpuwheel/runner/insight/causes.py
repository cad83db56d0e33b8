"""Annotations and failed tests, grouped by what they have in common."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuwheel.runner.insight.grids import axes_of, natural, values_of
from gpuwheel.runner.store.records import Annotation, JobRecord, RunRecord, StepRecord

_LEVELS = ("error", "warning", "notice")
_CONSEQUENCE = re.compile(r"Process completed with exit code \d+\.|The operation was canceled\.")
_EXIT_CODE = re.compile(r"Process completed with exit code \d+\.")
_PARTICULARS = re.compile(r"0x[0-9a-f]+|\b\d+(\.\d+)? ?m?s\b")


@dataclass(frozen=True)
class Cause:
    first: Annotation
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    annotations: list[Annotation] = field(default_factory=list)
    indexes: dict[str, int] = field(default_factory=dict)
    """Which of each job's annotations it is, by the job's key."""
    step: StepRecord | None = None
    """If the annotation is only an exit code, the step that failed in the first of the jobs."""

    @property
    def place(self) -> str:
        return f"{self.first.file}:{self.first.line or ''}".rstrip(":")

    @property
    def title(self) -> str:
        return self.step.name if self.step else self.first.title

    @property
    def message(self) -> str:
        return "\n".join([*(self.step.last_lines if self.step else ()), self.first.message])


@dataclass(frozen=True)
class FailedTest:
    """One test, in all the cells that it failed in."""

    name: str
    message: str
    jobs: list[JobRecord]
    pattern: str


def causes_of(run: RunRecord) -> list[Cause]:
    """Group a run's annotations by what they say. Errors come first, and the commonest of those."""
    causes: dict[tuple[str, ...], Cause] = {}
    for annotation in run.annotations:
        causes.setdefault(_key_of(annotation, None, None), Cause(annotation)).annotations.append(annotation)
    for job in run.jobs:
        for index, annotation in enumerate(job.annotations):
            counted_as = _index_of_cause(job, index)
            first, step = job.annotations[counted_as], failed_step_of(job, counted_as)
            key = _key_of(first, job, step)
            if key not in causes:
                causes[key] = Cause(first, step=step)
            causes[key].annotations.append(annotation)
            causes[key].jobs[job.key] = job
            causes[key].indexes.setdefault(job.key, counted_as)
    return sorted(causes.values(), key=lambda cause: (_LEVELS.index(cause.first.level), -len(cause.jobs)))


def first_error_of(job: JobRecord) -> int | None:
    """Return the index of the annotation that best says why a job failed."""
    errors = [index for index, each in enumerate(job.annotations) if each.level == "error"]
    explained = [index for index in errors if not _CONSEQUENCE.fullmatch(job.annotations[index].message)]
    of_failed_steps = [index for index in errors if _has_failed(failed_step_of(job, index))]
    return next(iter([*explained, *of_failed_steps, *errors]), None)


def failed_step_of(job: JobRecord, index: int) -> StepRecord | None:
    """Return the step that an annotation is the exit code of, if it is one."""
    if not _EXIT_CODE.fullmatch(job.annotations[index].message):
        return None
    earlier = sum(bool(_EXIT_CODE.fullmatch(each.message)) for each in job.annotations[:index])
    # A step with continue-on-error counts as a success, but has an exit code too.
    steps = [step for step in job.steps if step.conclusion == "failure" or step.last_lines]
    return steps[min(earlier, len(steps) - 1)] if steps else None


def _has_failed(step: StepRecord | None) -> bool:
    return step is not None and step.conclusion == "failure"


def _index_of_cause(job: JobRecord, index: int) -> int:
    """Return the annotation that another counts as. An exit code only follows from its job's first real error."""
    if _CONSEQUENCE.fullmatch(job.annotations[index].message):
        for other, annotation in enumerate(job.annotations):
            if annotation.level == "error" and not _CONSEQUENCE.fullmatch(annotation.message):
                return other
    return index


def _key_of(annotation: Annotation, job: JobRecord | None, step: StepRecord | None) -> tuple[str, ...]:
    """Return what annotations of one cause have in common. For an exit code, its step's output counts too."""
    text = annotation.message.replace(job.name, "") if job else annotation.message
    key = (annotation.level, annotation.title, annotation.file, str(annotation.line), _PARTICULARS.sub("", text))
    if job is None or not _EXIT_CODE.fullmatch(annotation.message):
        return key
    # Numbers differ between the cells of one failure: in versions, paths and times.
    output = "\n".join(step.last_lines) if step else ""
    return (*key, re.sub(r"\d+", "", output) or job.path)


def failures_of(run: RunRecord) -> list[FailedTest]:
    """Return each test that failed, the commonest first. `run` must come from `Store.with_all_failures`."""
    tested = [job for job in run.jobs if job.tests]
    failing: dict[str, list[JobRecord]] = {}
    for job in tested:
        for name in job.tests.failures if job.tests else ():
            failing.setdefault(name, []).append(job)
    patterns: dict[tuple[str, ...], str] = {}
    failures = []
    for name, jobs in sorted(failing.items(), key=lambda item: (-len(item[1]), item[0])):
        keys, paths = tuple(job.key for job in jobs), {job.path for job in jobs}
        if keys not in patterns:
            patterns[keys] = pattern_of(jobs, [job for job in tested if job.path in paths and job.key not in keys])
        failures.append(FailedTest(name, jobs[0].tests.failures[name] if jobs[0].tests else "", jobs, patterns[keys]))
    return failures


def pattern_of(failed: Sequence[JobRecord], passed: Sequence[JobRecord]) -> str:
    """Say what the failing cells have that the others lack, by one axis or two."""
    if not passed:
        return "fails everywhere" if len(failed) > 1 else "fails"
    bad, good = [values_of(job) for job in failed], [values_of(job) for job in passed]
    axes = axes_of([*bad, *good])
    for axis in axes:
        values = {each.get(axis, "") for each in bad}
        if len(values) <= 3 and values.isdisjoint(each.get(axis, "") for each in good):
            return f"fails only on {axis} {', '.join(sorted(values, key=natural))}"
    shared = [(axis, bad[0].get(axis, "")) for axis in axes if len({each.get(axis, "") for each in bad}) == 1]
    for pair in itertools.combinations(shared, 2):
        if not any(all(each.get(axis, "") == value for axis, value in pair) for each in good):
            return "fails only on " + " with ".join(f"{axis} {value}" for axis, value in pair)
    return f"fails in {len(failed)} of {len(failed) + len(passed)} cells"
