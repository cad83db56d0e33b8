"""Annotations and failed tests, grouped by what they have in common."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpuwheel.runner.insight.grids import axes_of, natural, values_of
from gpuwheel.runner.store.records import Annotation, JobRecord, RunRecord

_LEVELS = ("error", "warning", "notice")
_CONSEQUENCE = re.compile(r"Process completed with exit code \d+\.|The operation was canceled\.")
_PARTICULARS = re.compile(r"0x[0-9a-f]+|\b\d+(\.\d+)? ?m?s\b")


@dataclass(frozen=True)
class Cause:
    first: Annotation
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    annotations: list[Annotation] = field(default_factory=list)

    @property
    def place(self) -> str:
        return f"{self.first.file}:{self.first.line or ''}".rstrip(":")


@dataclass(frozen=True)
class Failure:
    """One test, in all the cells that it failed in."""

    name: str
    message: str
    jobs: list[JobRecord]
    pattern: str


def causes_of(run: RunRecord) -> list[Cause]:
    """Errors come first, and the commonest of those."""
    causes: dict[tuple[str, ...], Cause] = {}
    for job, annotation, counted_as in _annotations(run):
        text = counted_as.message.replace(job.name, "") if job else counted_as.message
        key = (counted_as.level, counted_as.title, counted_as.file, str(counted_as.line), _PARTICULARS.sub("", text))
        cause = causes.setdefault(key, Cause(counted_as))
        cause.annotations.append(annotation)
        cause.jobs.update({job.key: job} if job else {})
    return sorted(causes.values(), key=lambda cause: (_LEVELS.index(cause.first.level), -len(cause.jobs)))


def failures_of(run: RunRecord) -> list[Failure]:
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
        failures.append(Failure(name, jobs[0].tests.failures[name] if jobs[0].tests else "", jobs, patterns[keys]))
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


def _annotations(run: RunRecord) -> Iterator[tuple[JobRecord | None, Annotation, Annotation]]:
    """Yield each with the one that it counts as: a step's exit code only follows from its job's first error."""
    for annotation in run.annotations:
        yield None, annotation, annotation
    for job in run.jobs:
        errors = [
            each for each in job.annotations if each.level == "error" and not _CONSEQUENCE.fullmatch(each.message)
        ]
        for annotation in job.annotations:
            yield job, annotation, errors[0] if errors and _CONSEQUENCE.fullmatch(annotation.message) else annotation
