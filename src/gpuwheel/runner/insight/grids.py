"""A run's jobs in stages, and each job's cells as a grid."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from gpuwheel.runner.language.expressions.values import to_text
from gpuwheel.runner.store.records import JobRecord, RunRecord

Values = dict[str, str]

# From the gravest. A group shows the first that any of its cells has.
GRAVITY = ("running", "queued", "failure", "interrupted", "cancelled", "not-run", "success", "planned", "skipped")
_MOST_COLUMNS = 12
_LONGEST_VALUE = 40
_NOT_AXES = ("name", "runner", "cells", "downloads")


@dataclass(frozen=True)
class Grid:
    row_axes: list[str]
    column_axis: str
    columns: list[str]
    rows: dict[tuple[str, ...], dict[str, list[tuple[JobRecord, str]]]]
    """By the values of the row axes and then of the column axis: cells, each with the values that are left over."""


@dataclass(frozen=True)
class JobGroup:
    """One job of a workflow. It has no cells before the run reaches it."""

    path: str
    needs: tuple[str, ...]
    jobs: list[JobRecord]

    @property
    def counts(self) -> dict[str, int]:
        return counts_of(self.jobs)

    @property
    def grid(self) -> Grid | None:
        return _grid(self.jobs) if len(self.jobs) > 1 else None


def counts_of(jobs: Sequence[JobRecord]) -> dict[str, int]:
    counts: Counter[str] = Counter(job.conclusion for job in jobs)
    return {word: counts[word] for word in GRAVITY if counts[word]}


def is_within(path: str, need: str) -> bool:
    """A job that calls a workflow stands for all the jobs of that."""
    return path == need or path.startswith(f"{need}/")


def stages_of(run: RunRecord) -> list[list[JobGroup]]:
    """Each group comes one stage after the last of those that it needs."""
    groups: dict[str, JobGroup] = {}
    for job in run.jobs:
        groups.setdefault(job.path, JobGroup(job.path, job.needs, [])).jobs.append(job)
    reached = {path.partition("/")[0] for path in groups}
    groups |= {path: JobGroup(path, needs, []) for path, needs in run.graph.items() if path not in reached}

    members: dict[str, list[str]] = {}
    for path in groups:
        for length in range(path.count("/") + 1):
            members.setdefault("/".join(path.split("/")[: length + 1]), []).append(path)
    order = {path: [each for need in group.needs for each in members.get(need, ())] for path, group in groups.items()}
    depths: dict[str, int] = {}
    for path in TopologicalSorter(order).static_order():
        depths[path] = 1 + max((depths[each] for each in order[path]), default=-1)
    stages: list[list[JobGroup]] = [[] for _ in range(max(depths.values(), default=-1) + 1)]
    for path in sorted(groups, key=natural):
        stages[depths[path]].append(groups[path])
    return stages


def values_of(job: JobRecord) -> Values:
    """A called workflow's cells also differ by the call that they belong to."""
    return ({"call": job.name.rpartition(" / ")[0]} if job.callers else {}) | dict(_flattened(job.matrix))


def axes_of(cells: Sequence[Values]) -> list[str]:
    """Return the keys that tell cells apart. One that only follows from others, like an image's name, is left out."""
    keys = list(dict.fromkeys(key for values in cells for key in values))
    columns = {key: [values.get(key, "") for values in cells] for key in keys}

    def preference(key: str) -> tuple[bool, bool]:
        return max(map(len, columns[key])) > _LONGEST_VALUE or key in _NOT_AXES, len(set(columns[key])) == len(cells)

    axes: list[str] = []
    distinct = 1
    for key in sorted(keys, key=preference):
        now = len(set(zip(*(columns[each] for each in (*axes, key)), strict=True)))
        if now > distinct:
            axes.append(key)
            distinct = now
    return axes


def natural(text: str) -> list[tuple[int, str]]:
    """Put 3.9 before 3.10."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.findall(r"[0-9]{1,18}|[^0-9]+", text)]


def _grid(jobs: Sequence[JobRecord]) -> Grid:
    cells = [values_of(job) for job in jobs]
    axes = axes_of(cells)
    sizes = {axis: len({values.get(axis, "") for values in cells}) for axis in axes}
    column_axis = max((axis for axis in axes if sizes[axis] <= _MOST_COLUMNS), key=sizes.__getitem__, default="")
    # Rows take further axes for as long as the grid stays at least half full.
    row_axes: list[str] = []
    for axis in (each for each in axes if each != column_axis):
        rows = len({tuple(values.get(each, "") for each in (*row_axes, axis)) for values in cells})
        if column_axis and rows * sizes[column_axis] <= 2 * len(jobs):
            row_axes.append(axis)
    left_over = [axis for axis in axes if axis not in (column_axis, *row_axes)]

    grid = Grid(row_axes, column_axis, sorted({values.get(column_axis, "") for values in cells}, key=natural), {})
    pairs = sorted(
        zip(jobs, cells, strict=True),
        key=lambda pair: [natural(pair[1].get(each, "")) for each in (*row_axes, *left_over)],
    )
    for job, values in pairs:
        row = grid.rows.setdefault(tuple(values.get(axis, "") for axis in row_axes), {})
        label = " ".join(filter(None, (values.get(axis, "") for axis in left_over)))
        row.setdefault(values.get(column_axis, ""), []).append((job, label))
    return grid


def _flattened(matrix: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in matrix.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, " ".join(map(to_text, value)) if isinstance(value, list) else to_text(value)
