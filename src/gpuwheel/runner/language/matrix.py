"""Expands a matrix: the product first, then exclude, then include."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError
from gpuwheel.runner.language.expressions.values import children_of, compare, is_primitive, lookup, to_text


class Combination(NamedTuple):
    """The values of one cell of a matrix."""

    values: dict[str, Any]
    label: str
    """What GitHub adds to the job's name: the values of the axes, without those that an include added."""


class _Matrix(NamedTuple):
    """A matrix that has been checked."""

    axes: dict[str, list[Any]]
    excludes: list[dict[str, Any]]
    includes: list[dict[str, Any]]


def expand_matrix(value: Any) -> list[Combination]:
    """Return the cells of a `strategy.matrix` whose expressions have been rendered, in GitHub's order."""
    matrix = _parse_matrix(value)
    rows = _product_without_excludes(matrix)
    cells = [Combination(dict(row), _label(row)) for row in rows]

    for include in matrix.includes:
        if len(cells) > limits.MATRIX_CELLS:
            break
        axis_values = {key: value for key, value in include.items() if key in matrix.axes}
        extra_values = {key: value for key, value in include.items() if key not in matrix.axes}
        # An include extends only cells of the product, and not those that earlier includes added.
        matching = [cell for cell, row in zip(cells, rows, strict=False) if _matches(axis_values, row)]
        for cell in matching:
            cell.values.update(extra_values)
        if not matching:
            cells.append(Combination(dict(include), _label(include)))

    if not cells:
        raise InputError("the matrix has no cells", remedy="GitHub needs one. Skip the job with `if` instead.")
    if len(cells) > limits.MATRIX_CELLS:
        raise InputError(
            f"the matrix has over {limits.MATRIX_CELLS} cells", remedy="GitHub takes no more. Split the job."
        )
    return cells


def _product_without_excludes(matrix: _Matrix) -> list[dict[str, Any]]:
    """Return the combinations of the axes that no exclude matches."""
    rows = []
    for values in itertools.product(*matrix.axes.values()):
        row = dict(zip(matrix.axes, values, strict=True))
        if row and not any(_matches(exclude, row) for exclude in matrix.excludes):
            rows.append(row)
            if len(rows) > limits.MATRIX_CELLS:
                break  # One cell too many is enough to refuse the matrix, however large it is.
    return rows


def _parse_matrix(matrix: Any) -> _Matrix:
    """Split a matrix into its axes, excludes and includes, and check them."""
    if not isinstance(matrix, dict):
        raise InputError(
            f"the matrix is {to_text(matrix)!r}", remedy="It must be a mapping; fromJSON() makes one of text."
        )

    axes = {key: values for key, values in matrix.items() if key not in ("include", "exclude")}
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"the matrix axis {key!r} has no list of values", remedy="Give it at least one.")

    excludes = _parse_entries(matrix.get("exclude") or [], axes)
    includes = _parse_entries(matrix.get("include") or [], axes)
    for exclude in excludes:
        for key in exclude:
            if key not in axes:
                raise InputError(f"exclude names {key!r}, which is no axis of the matrix", remedy="Remove it.")

    if math.prod(map(len, axes.values())) > limits.MATRIX_PRODUCT:
        raise InputError(
            f"the matrix has over {limits.MATRIX_PRODUCT} cells", remedy=f"GitHub takes up to {limits.MATRIX_CELLS}."
        )
    return _Matrix(axes, excludes, includes)


def _parse_entries(entries: Any, axes: Iterable[str]) -> list[dict[str, Any]]:
    """Check an `include` or `exclude`, and spell its keys as the axes are spelt: `OS` means the axis `os`."""
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError("include and exclude must be lists of mappings", remedy="Correct the matrix.")

    spellings = {axis.lower(): axis for axis in axes}
    parsed = []
    for entry in entries:
        parsed.append({spellings.get(key.lower(), key): value for key, value in entry.items()})
    return parsed


def _matches(pattern: Any, value: Any) -> bool:
    """Say whether a value matches an include or exclude. A mapping or a list may have more than the pattern does."""
    if isinstance(pattern, dict):
        if not isinstance(value, dict):
            return False
        return all(_matches(expected, lookup(value, key)) for key, expected in pattern.items())
    if isinstance(pattern, list):
        if not isinstance(value, list) or len(value) < len(pattern):
            return False
        return all(map(_matches, pattern, value))
    return compare("==", pattern, value)


def _label(row: dict[str, Any]) -> str:
    return ", ".join(text for text in _scalars_in(row) if text)


def _scalars_in(value: Any) -> Iterator[str]:
    """Yield the text of each scalar in a value, however deeply it is nested."""
    if is_primitive(value):
        yield to_text(value)
        return
    for child in children_of(value):
        yield from _scalars_in(child)
