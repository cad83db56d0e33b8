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
from gpuwheel.wheels.config.matrix_keys import DriverMode, SanitizerTool, Source
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import Framework

if TYPE_CHECKING:
    from gpuwheel.wheels.config.load import Config

_PLACEHOLDERS = ("project", "wheel", "junit", "extras")

Axes = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class MatrixTable:
    """[tool.gpuwheel.test-matrix], with every value in its one spelling."""

    select: str
    axes: Axes
    own_axes: Axes
    rows: list[dict[str, str]]
    exclude: list[dict[str, str]]

    @classmethod
    def read(cls, config: "Config") -> "MatrixTable":
        """Read the matrix, and refuse every mistake that shows without planning the tests."""
        written = config.table.test_matrix
        if written.select == "rows" and not written.rows:
            where = config.where("test-matrix.select")
            raise InputError("there are no rows", where=where, remedy="List some in `rows`.")
        readers: dict[str, Callable[[str], object]] = {
            "platform": find_platform,
            "python": Python.parse,
            **{sdk: partial(_version_of, sdk) for sdk in SDKS},
            "source": partial(_one_of, get_args(Source)),
            "gpu": lambda name: config.gpu(name).name,
            "gpu-count": _count,
            "driver-mode": partial(_one_of, get_args(DriverMode)),
        }
        for name, values in written.axes.items():
            if name in (*readers, *_PLACEHOLDERS) or not values:
                problem = "is a name that gpuwheel uses itself" if values else "has no values"
                raise InputError(problem, where=config.where(f"test-matrix.axes.{name}"), remedy="Change or remove it.")
            readers[name] = _word
        # A table may have an axis of its own by one of these names, which then keeps its meaning.
        for name, framework in FRAMEWORKS.items():
            readers.setdefault(name, partial(_release_of, framework))
        readers.setdefault("sanitizer", partial(_one_of, ("none", *get_args(SanitizerTool))))

        def spelt(axis: str, value: object, key: str) -> str:
            with located(config.where(f"test-matrix.{key}")):
                if axis not in readers:
                    remedy = suggest(axis, readers, otherwise=f"The axes are {', '.join(readers)}.")
                    raise InputError(f"there is no axis {axis!r}", remedy=remedy)
                return str(readers[axis](str(value)))

        def rows(key: str, listed: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
            return [
                {axis: spelt(axis, value, f"{key}[{index}]") for axis, value in row.items()}
                for index, row in enumerate(listed)
            ]

        def axes(listed: Mapping[str, Sequence[object]], prefix: str) -> Axes:
            return {
                axis: tuple(dict.fromkeys(spelt(axis, value, prefix + axis) for value in values))
                for axis, values in listed.items()
                if values
            }

        usual = ("python", "cuda", "source", "gpu", "gpu-count", "driver-mode", "sanitizer", *FRAMEWORKS)
        return cls(
            select="rows" if written.gpu == () else written.select or ("rows" if written.rows else "all"),
            axes=axes({axis: getattr(written, axis.replace("-", "_")) or () for axis in usual}, ""),
            own_axes=axes(written.axes, "axes."),
            rows=rows("rows", written.rows),
            exclude=rows("exclude", written.exclude),
        )


def names_framework_releases(config: "Config") -> bool:
    """Say whether the table lists releases of a framework anywhere, so that tests may have one as an axis."""
    matrix = MatrixTable.read(config)
    in_rows = {axis for row in matrix.rows for axis in row if axis not in matrix.own_axes}
    return any(config.table.versions(name) or name in matrix.axes or name in in_rows for name in FRAMEWORKS)


def _version_of(sdk: SdkName, text: str) -> str:
    return Toolkit.parse(sdk, text).version


def _release_of(framework: Framework, text: str) -> str:
    framework.cuda_builds(text)
    return text


def _one_of(choices: Sequence[str], text: str) -> str:
    if text.lower() not in choices:
        raise InputError(f"{text!r} is not one of {', '.join(choices)}", remedy="Choose one of those.")
    return text.lower()


def _count(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,2}", text):
        raise InputError(f"{text!r} is not a number of GPUs", remedy="Write 1, 2, 4 or the like.")
    return int(text)


def _word(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+", text, re.ASCII):
        raise InputError(f"{text!r} cannot be part of a test's id", remedy="Use letters, digits, dots and hyphens.")
    return text
