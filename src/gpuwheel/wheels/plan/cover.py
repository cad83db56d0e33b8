"""Chooses few rows that together have every value, or every pair of values, that any allowed row has."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations

Value = tuple[str, str]
"""An axis, and one of its values."""
Row = tuple[Value, ...]
Combination = tuple[Value, ...]


def varying_axes(rows: Iterable[Row]) -> list[str]:
    """Return the axes that have several values, largest first."""
    sizes = Counter(axis for axis, _ in dict.fromkeys(value for row in rows for value in row))
    return [axis for axis, size in sizes.most_common() if size > 1]


def combinations_in(row: Row, axes: Sequence[str], strength: int) -> set[Combination]:
    values = [value for value in row if value[0] in axes]
    return set(combinations(values, min(strength, len(values))))


def cover(allowed: Sequence[Row], strength: int, start: Sequence[Row] = ()) -> list[Row]:
    """Return `start`, and more rows until every combination of `strength` values is in one.

    The combinations of the largest axes set the least number of rows, so each of those is given the row that adds
    the most. Ties go to the values used least so far, then to the earlier row: the result is always the same.
    """
    axes = varying_axes(allowed)
    held = {row: combinations_in(row, axes, strength) for row in (*allowed, *start)}
    holders: dict[Combination, list[Row]] = {}
    for row in allowed:
        for combination in sorted(held[row]):
            holders.setdefault(combination, []).append(row)

    chosen = list(start)
    missing = set(holders).difference(*(held[row] for row in start))
    uses = Counter(value for row in start for value in row)
    for combination in sorted(holders, key=lambda each: sum(axes.index(axis) for axis, _ in each)):
        if combination in missing:
            best = max(
                holders[combination], key=lambda row: (len(held[row] & missing), -sum(map(uses.__getitem__, row)))
            )
            chosen.append(best)
            missing -= held[best]
            uses.update(best)

    times_held = Counter(combination for row in chosen for combination in held[row])
    for row in chosen[len(start) :]:
        if all(times_held[combination] > 1 for combination in held[row]):
            chosen.remove(row)
            times_held.subtract(held[row])
    return chosen
