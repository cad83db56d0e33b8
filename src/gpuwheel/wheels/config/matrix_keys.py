"""The keys of `[tool.gpuwheel.test-matrix]`."""

from typing import TYPE_CHECKING, Literal

import msgspec

from gpuwheel.wheels.config.section import ConfigSection, Positive
from gpuwheel.wheels.frameworks import FRAMEWORKS

Source = Literal["wheels", "local"]
DriverMode = Literal["tcc", "wddm", "mcdm"]
SanitizerTool = Literal["memcheck", "racecheck", "initcheck", "synccheck"]
Row = dict[str, str]


FRAMEWORK_AXES = {
    name: f"{framework.title} releases to test with, also on the CPU. Default: those of the key `{name}`, if any."
    for name, framework in FRAMEWORKS.items()
}
"""The key of each registered framework, with what it means."""

if TYPE_CHECKING:
    _WithFrameworks = ConfigSection
else:
    _WithFrameworks = msgspec.defstruct(
        "_WithFrameworks", [(name, tuple[str, ...], ()) for name in FRAMEWORK_AXES], bases=(ConfigSection,)
    )


class MatrixSettings(_WithFrameworks, frozen=True):
    """Which tests run on which GPUs. See [the test matrix](testing.md#the-test-matrix)."""

    select: Literal["all", "pairwise", "each", "rows"] | None = None
    """`"pairwise"`: few rows with every pair of values. `"each"`: every value once.

    Default: `"rows"` if there are any, else `"all"`.
    """
    pull_request: tuple[str, ...] = ("all",)
    """Which of those rows pull requests run: `"pairwise"`, `"each"`, or globs of test ids. A glob that starts with `!`
    takes tests out, those on the CPU too.
    """
    push: tuple[str, ...] = ("all",)
    """The same for pushes to a branch. Tags, scheduled runs and manual runs have every row."""
    python: tuple[str, ...] = ()
    """The Pythons to test with.

    Default: `python`.
    """
    cuda: tuple[str, ...] = ()
    """CUDA versions to run with.

    Default: that of the build.
    """
    source: tuple[Source, ...] = ()
    """Where the CUDA libraries come from: `"wheels"` or `"local"`.

    Default: `"wheels"`.
    """
    gpu: tuple[str, ...] | None = None
    """The GPUs to test on. With `[]`, only `rows` run on any.

    Default: `gpus`.
    """
    gpu_count: tuple[Positive, ...] = ()
    """How many of them a test gets.

    Default: 1.
    """
    driver_mode: tuple[DriverMode, ...] = ()
    """On Windows: `"tcc"`, `"wddm"` or `"mcdm"`.

    Default: any.
    """
    sanitizer: tuple[Literal["none", "memcheck", "racecheck", "initcheck", "synccheck"], ...] = ()
    """Tools of [compute-sanitizer](kernels.md#compute-sanitizer) to run under. `"none"` leaves it to `test.sanitizer`.

    Default: `"none"`.
    """
    axes: dict[str, tuple[str, ...]] = {}
    """Your own, as `numpy = ["1.26", "2.3"]`."""
    exclude: tuple[Row, ...] = ()
    """Combinations to leave out, as `{ gpu = "t4", source = "local" }`."""
    rows: tuple[Row, ...] = ()
    """Rows that must be there. They may name a `platform`, `torch`, `rocm` or `oneapi`; an axis left out gets its first
    value that can run.
    """
