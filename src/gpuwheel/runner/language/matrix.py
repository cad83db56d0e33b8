"""Expands a matrix: the product first, then exclude, then include."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError
from gpuwheel.runner.language.expressions.values import compare, is_primitive, lookup, to_text


class Combination(NamedTuple):
    values: dict[str, Any]
    label: str
    """What GitHub adds to the job's name: the values of the axes, without those that an include added."""


def expand_matrix(matrix: Any) -> list[Combination]:
    axes, excludes, includes = _parts(matrix)
    product = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    kept = (row for row in product if row and not any(_matches(exclude, row) for exclude in excludes))
    # One cell too many is enough to refuse the matrix, however large it is.
    rows = list(itertools.islice(kept, limits.MATRIX_CELLS + 1))
    cells = [Combination(dict(row), _label(row)) for row in rows]
    for include in includes:
        if len(cells) > limits.MATRIX_CELLS:
            break
        on_axes = {key: value for key, value in include.items() if key in axes}
        fitting = [cell for cell, row in zip(cells, rows, strict=False) if _matches(on_axes, row)]
        for cell in fitting:
            cell.values.update({key: value for key, value in include.items() if key not in axes})
        if not fitting:
            cells.append(Combination(dict(include), _label(include)))
    if not cells:
        raise InputError("the matrix has no cells", remedy="GitHub needs one. Skip the job with `if` instead.")
    if len(cells) > limits.MATRIX_CELLS:
        raise InputError(
            f"the matrix has over {limits.MATRIX_CELLS} cells", remedy="GitHub takes no more. Split the job."
        )
    return cells


def _parts(matrix: Any) -> tuple[dict[str, list[Any]], list[dict[str, Any]], list[dict[str, Any]]]:
    if not isinstance(matrix, dict):
        raise InputError(
            f"the matrix is {to_text(matrix)!r}", remedy="It must be a mapping; fromJSON() makes one of text."
        )
    axes = {key: values for key, values in matrix.items() if key not in ("include", "exclude")}
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"the matrix axis {key!r} has no list of values", remedy="Give it at least one.")
    excludes, includes = matrix.get("exclude") or [], matrix.get("include") or []
    if not all(isinstance(rows, list) and all(isinstance(row, dict) for row in rows) for rows in (excludes, includes)):
        raise InputError("include and exclude must be lists of mappings", remedy="Correct the matrix.")
    # Keys ignore letter case, so an entry's `OS` means the axis `os`.
    spellings = {key.lower(): key for key in axes}
    excludes, includes = (
        [{spellings.get(key.lower(), key): value for key, value in row.items()} for row in rows]
        for rows in (excludes, includes)
    )
    for key in {key for exclude in excludes for key in exclude} - axes.keys():
        raise InputError(f"exclude names {key!r}, which is no axis of the matrix", remedy="Remove it.")
    if math.prod(map(len, axes.values())) > limits.MATRIX_PRODUCT:
        raise InputError(
            f"the matrix has over {limits.MATRIX_PRODUCT} cells", remedy=f"GitHub takes up to {limits.MATRIX_CELLS}."
        )
    return axes, excludes, includes


def _matches(pattern: Any, value: Any) -> bool:
    """A mapping matches one that has at least its entries."""
    if isinstance(pattern, dict):
        return isinstance(value, dict) and all(_matches(each, lookup(value, key)) for key, each in pattern.items())
    if isinstance(pattern, list):
        return isinstance(value, list) and len(pattern) <= len(value) and all(map(_matches, pattern, value))
    return compare("==", pattern, value)


def _label(row: dict[str, Any]) -> str:
    return ", ".join(filter(None, _leaves(row)))


def _leaves(value: Any) -> Iterator[str]:
    if is_primitive(value):
        yield to_text(value)
    else:
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
