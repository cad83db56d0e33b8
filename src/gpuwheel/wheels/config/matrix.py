"""Reads `[tool.gpuwheel.test-matrix]`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, get_args

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.core.platforms import Python, find_platform
from gpuwheel.toolkits.toolkit import SDKS, SdkName, Toolkit
from gpuwheel.wheels.config.decode import located
from gpuwheel.wheels.config.matrix_keys import DriverMode, MatrixSettings, SanitizerTool, Source
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import Framework

if TYPE_CHECKING:
    from gpuwheel.wheels.config.load import Config

_AXIS_KEYS = ("python", "cuda", "source", "gpu", "gpu-count", "driver-mode", "sanitizer")
_PLACEHOLDERS = ("project", "wheel", "junit", "extras")

Axes = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class MatrixTable:
    """`[tool.gpuwheel.test-matrix]`, checked, with every value in its canonical spelling."""

    select: str
    axes: Axes
    """The built-in axes for which the table lists values."""
    own_axes: Axes
    """The axes that the project defines in `test-matrix.axes`."""
    rows: list[dict[str, str]]
    exclude: list[dict[str, str]]

    @classmethod
    def read(cls, config: "Config") -> "MatrixTable":
        """Read the matrix, and raise InputError for every mistake that shows without planning the tests."""
        written = config.table.test_matrix
        if written.select == "rows" and not written.rows:
            where = config.where("test-matrix.select")
            raise InputError("there are no rows", where=where, remedy="List some in `rows`.")

        parser = _ValueParser(config)
        built_in = {}
        for axis in (*_AXIS_KEYS, *FRAMEWORKS):
            built_in[axis] = getattr(written, axis.replace("-", "_")) or ()
        return cls(
            select=_selection_method(written),
            axes=parser.parse_axes(built_in, prefix=""),
            own_axes=parser.parse_axes(written.axes, prefix="axes."),
            rows=parser.parse_rows(written.rows, "rows"),
            exclude=parser.parse_rows(written.exclude, "exclude"),
        )


class _ValueParser:
    """Checks the values of the matrix's axes, and gives each its canonical spelling."""

    def __init__(self, config: "Config") -> None:
        self._config = config
        self._parsers = _parsers_by_axis(config)

    def parse_axes(self, axes: Mapping[str, Sequence[object]], prefix: str) -> Axes:
        """Return the distinct values of each axis that has any. `prefix` starts the axis's key in error messages."""
        parsed = {}
        for axis, values in axes.items():
            if values:
                canonical = [self._parse(axis, value, prefix + axis) for value in values]
                parsed[axis] = tuple(dict.fromkeys(canonical))
        return parsed

    def parse_rows(self, rows: Sequence[Mapping[str, str]], key: str) -> list[dict[str, str]]:
        """Return the rows that are listed under `key`, with canonical values."""
        parsed = []
        for index, row in enumerate(rows):
            parsed.append({axis: self._parse(axis, value, f"{key}[{index}]") for axis, value in row.items()})
        return parsed

    def _parse(self, axis: str, value: object, key: str) -> str:
        """Return the canonical spelling of one value. An error names `key` as its location."""
        with located(self._config.where(f"test-matrix.{key}")):
            if axis not in self._parsers:
                remedy = suggest(axis, self._parsers, otherwise=f"The axes are {', '.join(self._parsers)}.")
                raise InputError(f"there is no axis {axis!r}", remedy=remedy)
            return str(self._parsers[axis](str(value)))


def _parsers_by_axis(config: "Config") -> dict[str, Callable[[str], object]]:
    """Return the function that parses each axis's values. Refuses a custom axis that is empty or misnamed."""
    parsers: dict[str, Callable[[str], object]] = {
        "platform": find_platform,
        "python": Python.parse,
        **{sdk: partial(_parse_toolkit_version, sdk) for sdk in SDKS},
        "source": partial(_parse_choice, get_args(Source)),
        "gpu": lambda name: config.gpu(name).name,
        "gpu-count": _parse_gpu_count,
        "driver-mode": partial(_parse_choice, get_args(DriverMode)),
    }
    for name, values in config.table.test_matrix.axes.items():
        where = config.where(f"test-matrix.axes.{name}")
        if not values:
            raise InputError("has no values", where=where, remedy="Change or remove it.")
        if name in parsers or name in _PLACEHOLDERS:
            raise InputError("is a name that gpuwheel uses itself", where=where, remedy="Change or remove it.")
        parsers[name] = _parse_custom_value

    # A table may have an axis of its own by one of these names, which then keeps its meaning.
    for name, framework in FRAMEWORKS.items():
        parsers.setdefault(name, partial(_parse_release, framework))
    parsers.setdefault("sanitizer", partial(_parse_choice, ("none", *get_args(SanitizerTool))))
    return parsers


def _selection_method(written: MatrixSettings) -> str:
    """Return the effective value of `select`. With `gpu = []`, only the listed rows can run."""
    if written.gpu == ():
        return "rows"
    if written.select:
        return written.select
    return "rows" if written.rows else "all"


def names_framework_releases(config: "Config") -> bool:
    """Say whether the table lists releases of a framework anywhere, so that tests may have one as an axis."""
    matrix = MatrixTable.read(config)
    in_rows: set[str] = set()
    for row in matrix.rows:
        in_rows |= row.keys() - matrix.own_axes.keys()
    for name in FRAMEWORKS:
        if config.table.versions(name) or name in matrix.axes or name in in_rows:
            return True
    return False


def _parse_toolkit_version(sdk: SdkName, text: str) -> str:
    return Toolkit.parse(sdk, text).version


def _parse_release(framework: Framework, text: str) -> str:
    framework.cuda_builds(text)  # This raises InputError for an unknown release.
    return text


def _parse_choice(choices: Sequence[str], text: str) -> str:
    if text.lower() not in choices:
        raise InputError(f"{text!r} is not one of {', '.join(choices)}", remedy="Choose one of those.")
    return text.lower()


def _parse_gpu_count(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,2}", text):
        raise InputError(f"{text!r} is not a number of GPUs", remedy="Write 1, 2, 4 or the like.")
    return int(text)


def _parse_custom_value(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+", text, re.ASCII):
        raise InputError(f"{text!r} cannot be part of a test's id", remedy="Use letters, digits, dots and hyphens.")
    return text
