"""Applies --job and --matrix, which select the part of a workflow that runs."""

from collections.abc import Sequence
from typing import Any

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.runner.language.expressions.values import lookup, to_text
from gpuwheel.runner.language.model import Workflow


def select_jobs(workflow: Workflow, wanted: Sequence[str]) -> set[str]:
    """Return the ids of the wanted jobs and of all that they need. If none is wanted, return every job."""
    for name in wanted:
        if name not in workflow.jobs:
            remedy = suggest(name, workflow.jobs, otherwise=f"The jobs are {', '.join(workflow.jobs)}.")
            raise InputError(f"there is no job {name!r}", where="--job", remedy=remedy)

    selected = set(wanted or workflow.jobs)
    for job_id, needs in reversed(workflow.needs.items()):
        if job_id in selected:
            selected.update(needs)
    return selected


class MatrixSelection:
    """Selects cells by the KEY=VALUE pairs of --matrix, and remembers what it saw, to report a pair that never fits."""

    def __init__(self, wanted: Sequence[tuple[str, str]]) -> None:
        self._wanted = wanted
        self._seen: set[tuple[str, str]] = set()
        """The values that the matrices have had for the wanted keys."""
        self._has_matched = False
        """Whether a cell that has one of the wanted keys has been selected."""

    def selects(self, values: dict[str, Any]) -> bool:
        """Say whether the cell with these matrix values is to run.

        Several values for one key are alternatives. A key that the cell does not have does not leave it out.
        """
        pairs = set()
        for key, _wanted_value in self._wanted:
            value = _value_at(values, key)
            if value is not None:
                pairs.add((key, to_text(value)))
        self._seen.update(pairs)

        is_selected = pairs.issubset(self._wanted)
        if is_selected and pairs:
            self._has_matched = True
        return is_selected

    def check(self) -> None:
        """Refuse a selection that does not fit the matrices that have been expanded."""
        for key, value in self._wanted:
            if (key, value) in self._seen:
                continue
            seen_values = ", ".join(sorted(seen for name, seen in self._seen if name == key))
            remedy = "See the cells with --dry-run."
            if seen_values:
                remedy = f"Its values are {seen_values}."
            raise InputError(f"no cell has {key}={value}", where="--matrix", remedy=remedy)

        if self._wanted and not self._has_matched:
            wanted = " and ".join(f"{key}={value}" for key, value in self._wanted)
            raise InputError(f"no cell has {wanted}", where="--matrix", remedy="See the cells with --dry-run.")


def _value_at(values: dict[str, Any], dotted_key: str) -> Any:
    """Return the value that a key such as `target.os` names, or None."""
    value: Any = values
    for part in dotted_key.split("."):
        if not isinstance(value, dict):
            return None
        value = lookup(value, part)
    return value
