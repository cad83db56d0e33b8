"""Chooses few rows that together have every value, or every pair of values, that any allowed row has."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, combinations

Value = tuple[str, str]
"""An axis, and one of its values."""
Row = tuple[Value, ...]
Combination = tuple[Value, ...]


def varying_axes(rows: Iterable[Row]) -> list[str]:
    """Return the axes that have several values, largest first."""
    distinct_values = dict.fromkeys(chain.from_iterable(rows))
    sizes = Counter(axis for axis, _ in distinct_values)
    return [axis for axis, size in sizes.most_common() if size > 1]


def combinations_in(row: Row, axes: Sequence[str], strength: int) -> set[Combination]:
    """Return every combination of `strength` of a row's values on `axes`, or of all if it has fewer."""
    values = [value for value in row if value[0] in axes]
    return set(combinations(values, min(strength, len(values))))


def cover(allowed: Sequence[Row], strength: int, start: Sequence[Row] = ()) -> list[Row]:
    """Return the rows of `start`, and enough allowed rows to cover every combination of `strength` values.

    The combinations of the largest axes set the least number of rows, so each of those is given the row that adds
    the most. Ties go to the values used least so far, then to the earlier row: the result is always the same.
    """
    axes = varying_axes(allowed)
    covered_by = {row: combinations_in(row, axes, strength) for row in (*allowed, *start)}
    rows_with: dict[Combination, list[Row]] = {}
    for row in allowed:
        for combination in sorted(covered_by[row]):
            rows_with.setdefault(combination, []).append(row)

    chosen = list(start)
    missing = set(rows_with)
    for row in start:
        missing -= covered_by[row]
    value_uses = Counter(chain.from_iterable(start))

    def largest_axes_first(combination: Combination) -> int:
        return sum(axes.index(axis) for axis, _ in combination)

    def merit(row: Row) -> tuple[int, int]:
        return len(covered_by[row] & missing), -sum(map(value_uses.__getitem__, row))

    for combination in sorted(rows_with, key=largest_axes_first):
        if combination in missing:
            best = max(rows_with[combination], key=merit)
            chosen.append(best)
            missing -= covered_by[best]
            value_uses.update(best)

    return _without_redundant_rows(chosen, covered_by, keep_first=len(start))


def _without_redundant_rows(rows: Sequence[Row], covered_by: dict[Row, set[Combination]], keep_first: int) -> list[Row]:
    """Drop each row whose combinations are all in other rows too. The first `keep_first` rows always stay."""
    times_covered: Counter[Combination] = Counter()
    for row in rows:
        times_covered.update(covered_by[row])

    kept = list(rows)
    for row in rows[keep_first:]:
        if all(times_covered[combination] > 1 for combination in covered_by[row]):
            kept.remove(row)
            times_covered.subtract(covered_by[row])
    return kept
