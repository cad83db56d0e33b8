"""Arranges a run's jobs in stages, and the matrix cells of each job in a grid."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from gpuwheel.runner.language.expressions.values import to_text
from gpuwheel.runner.store.records import JobRecord, RunRecord

Values = dict[str, str]
"""The matrix values of one cell as text, by their keys."""

# The most serious conclusion comes first. A group shows the first one that any of its cells has.
CONCLUSIONS_BY_SEVERITY = (
    "running",
    "queued",
    "failure",
    "interrupted",
    "cancelled",
    "not-run",
    "success",
    "planned",
    "skipped",
)
_MOST_COLUMNS = 12
_LONGEST_VALUE = 40
_NOT_AXES = ("name", "runner", "cells", "downloads")


@dataclass(frozen=True)
class Grid:
    """The cells of a job's matrix, laid out as a table."""

    row_axes: list[str]
    column_axis: str
    columns: list[str]
    rows: dict[tuple[str, ...], dict[str, list[tuple[JobRecord, str]]]]
    """The cells by row and then by column, each with a label made of its values on the remaining axes."""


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
        """The job's cells as a table, or None if it has only one."""
        if len(self.jobs) <= 1:
            return None
        return _grid(self.jobs)


def counts_of(jobs: Sequence[JobRecord]) -> dict[str, int]:
    """Return how many jobs have each conclusion, the most serious first."""
    counts: Counter[str] = Counter(job.conclusion for job in jobs)
    return {conclusion: counts[conclusion] for conclusion in CONCLUSIONS_BY_SEVERITY if counts[conclusion]}


def is_within(path: str, need: str) -> bool:
    """Check whether the job at `path` is the job `need`, or part of the workflow that `need` calls."""
    return path == need or path.startswith(f"{need}/")


def stages_of(run: RunRecord) -> list[list[JobGroup]]:
    """Return a run's jobs in stages, where each job comes one stage after the last of those that it needs."""
    groups: dict[str, JobGroup] = {}
    for job in run.jobs:
        groups.setdefault(job.path, JobGroup(job.path, job.needs, [])).jobs.append(job)
    reached = {path.partition("/")[0] for path in groups}
    for path, needs in run.graph.items():
        if path not in reached:
            groups[path] = JobGroup(path, needs, [])

    depths = _depths(groups)
    stage_count = max(depths.values(), default=-1) + 1
    stages: list[list[JobGroup]] = [[] for _ in range(stage_count)]
    for path in sorted(groups, key=natural_sort_key):
        stages[depths[path]].append(groups[path])
    return stages


def _depths(groups: Mapping[str, JobGroup]) -> dict[str, int]:
    """Return the length of the longest chain of needs that leads to each job, by the job's path."""
    # A need of `a` stands for `a` itself, and for `a/b` and every other job of the workflow that `a` calls.
    members: dict[str, list[str]] = {}
    for path in groups:
        parts = path.split("/")
        for length in range(1, len(parts) + 1):
            members.setdefault("/".join(parts[:length]), []).append(path)

    predecessors: dict[str, list[str]] = {}
    for path, group in groups.items():
        predecessors[path] = []
        for need in group.needs:
            predecessors[path] += members.get(need, [])

    depths: dict[str, int] = {}
    for path in TopologicalSorter(predecessors).static_order():
        depths[path] = 1 + max((depths[predecessor] for predecessor in predecessors[path]), default=-1)
    return depths


def values_of(job: JobRecord) -> Values:
    """Return a cell's matrix values. In a called workflow, the name of the call is one more value."""
    values = {}
    if job.callers:
        values["call"] = job.name.rpartition(" / ")[0]
    values.update(_flattened(job.matrix))
    return values


def values_on_axis(cells: Sequence[Values], axis: str) -> list[str]:
    """Return the value that each cell has for one key, with "" where it has none."""
    return [cell.get(axis, "") for cell in cells]


def _coordinates(cell: Values, axes: Sequence[str]) -> tuple[str, ...]:
    """Return the values that one cell has for some keys, with "" where it has none."""
    return tuple(cell.get(axis, "") for axis in axes)


def axes_of(cells: Sequence[Values]) -> list[str]:
    """Return the keys that tell cells apart. One that only follows from others, like an image's name, is left out."""
    columns: dict[str, list[str]] = {}
    for cell in cells:
        for key in cell:
            if key not in columns:
                columns[key] = values_on_axis(cells, key)

    def preference(key: str) -> tuple[bool, bool]:
        """Sort last the keys that make poor headings, and before them those that differ in every cell."""
        is_poor_heading = max(map(len, columns[key])) > _LONGEST_VALUE or key in _NOT_AXES
        is_unique = len(set(columns[key])) == len(cells)
        return is_poor_heading, is_unique

    axes: list[str] = []
    distinct_cells = 1
    for key in sorted(columns, key=preference):
        chosen_columns = [columns[axis] for axis in (*axes, key)]
        distinct_with_key = len(set(zip(*chosen_columns, strict=True)))
        if distinct_with_key > distinct_cells:
            axes.append(key)
            distinct_cells = distinct_with_key
    return axes


def natural_sort_key(text: str) -> list[tuple[int, str]]:
    """Return a sort key that compares runs of digits as numbers, so that 3.9 comes before 3.10."""
    key = []
    for part in re.findall(r"[0-9]{1,18}|[^0-9]+", text):
        if part.isdecimal():
            key.append((int(part), ""))
        else:
            key.append((-1, part))
    return key


def _grid(jobs: Sequence[JobRecord]) -> Grid:
    """Lay out the cells of one job as a table."""
    cells = [values_of(job) for job in jobs]
    axes = axes_of(cells)
    column_axis, row_axes = _choose_table_axes(cells, axes)
    label_axes = [axis for axis in axes if axis not in (column_axis, *row_axes)]

    def position(pair: tuple[JobRecord, Values]) -> list[list[tuple[int, str]]]:
        _, cell = pair
        return [natural_sort_key(value) for value in _coordinates(cell, [*row_axes, *label_axes])]

    columns = sorted(set(values_on_axis(cells, column_axis)), key=natural_sort_key)
    grid = Grid(row_axes, column_axis, columns, rows={})
    for job, cell in sorted(zip(jobs, cells, strict=True), key=position):
        row = grid.rows.setdefault(_coordinates(cell, row_axes), {})
        label = " ".join(value for value in _coordinates(cell, label_axes) if value)
        row.setdefault(cell.get(column_axis, ""), []).append((job, label))
    return grid


def _choose_table_axes(cells: Sequence[Values], axes: Sequence[str]) -> tuple[str, list[str]]:
    """Return the axis for a table's columns, or "" if none is small enough, and the axes for its rows.

    The columns get the largest axis that fits. The rows take further axes while the table stays at least half full.
    """
    sizes = {axis: len(set(values_on_axis(cells, axis))) for axis in axes}
    fitting_axes = [axis for axis in axes if sizes[axis] <= _MOST_COLUMNS]
    column_axis = max(fitting_axes, key=lambda axis: sizes[axis], default="")
    if not column_axis:
        return "", []

    row_axes: list[str] = []
    for axis in axes:
        if axis == column_axis:
            continue
        rows = {_coordinates(cell, [*row_axes, axis]) for cell in cells}
        if len(rows) * sizes[column_axis] <= 2 * len(cells):
            row_axes.append(axis)
    return column_axis, row_axes


def _flattened(matrix: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield a matrix's keys with their values as text. The keys of nested mappings are joined with dots."""
    for key, value in matrix.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, " ".join(map(to_text, value))
        else:
            yield prefix + key, to_text(value)
