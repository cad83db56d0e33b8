"""The keys of `[tool.gpuwheel.test-matrix]`."""

from typing import TYPE_CHECKING, Literal

import msgspec

from gpuwheel.wheels.config.section import ConfigSection, Positive
from gpuwheel.wheels.frameworks import FRAMEWORKS

Source = Literal["wheels", "local"]
DriverMode = Literal["tcc", "wddm", "mcdm"]
SanitizerTool = Literal["memcheck", "racecheck", "initcheck", "synccheck"]
Row = dict[str, str]


def _framework_axes() -> dict[str, str]:
    axes = {}
    for name, framework in FRAMEWORKS.items():
        axes[name] = f"Tests with these {framework.title} releases, also on the CPU. Default: the top-level `{name}`."
    return axes


FRAMEWORK_AXES = _framework_axes()
"""The test matrix's key for each registered framework, with its description for the manual."""

if TYPE_CHECKING:
    _WithFrameworks = ConfigSection
else:
    _WithFrameworks = msgspec.defstruct(
        "_WithFrameworks", [(name, tuple[str, ...], ()) for name in FRAMEWORK_AXES], bases=(ConfigSection,)
    )


class MatrixSettings(_WithFrameworks, frozen=True):
    """Configures [the test matrix](testing.md#the-test-matrix)."""

    select: Literal["all", "pairwise", "each", "rows"] | None = None
    """Chooses the combinations to test: `"all"`, enough to cover every pair of values (`"pairwise"`) or every value
    (`"each"`), or only `"rows"`.

    Default: `"rows"` if any, else `"all"`.
    """
    pull_request: tuple[str, ...] = ("all",)
    """Narrows pull requests' tests to `"pairwise"`, `"each"` or test id globs. `!GLOB` removes tests, including CPU
    tests.
    """
    push: tuple[str, ...] = ("all",)
    """Narrows branch pushes' tests, like `pull-request`. Tags, scheduled and manual runs test everything."""
    python: tuple[str, ...] = ()
    """Tests with these Python versions.

    Default: `python`.
    """
    cuda: tuple[str, ...] = ()
    """Tests with these CUDA runtimes.

    Default: the build's.
    """
    source: tuple[Source, ...] = ()
    """Takes CUDA libraries from `"wheels"` or a `"local"` toolkit.

    Default: `"wheels"`.
    """
    gpu: tuple[str, ...] | None = None
    """Tests on these GPUs. With `[]`, only `rows` run on GPUs.

    Default: `gpus`.
    """
    gpu_count: tuple[Positive, ...] = ()
    """Gives tests this many GPUs.

    Default: 1.
    """
    driver_mode: tuple[DriverMode, ...] = ()
    """Selects Windows driver modes: `"tcc"`, `"wddm"`, `"mcdm"`.

    Default: any.
    """
    sanitizer: tuple[Literal["none", "memcheck", "racecheck", "initcheck", "synccheck"], ...] = ()
    """Tests under these [compute-sanitizer](kernels.md#compute-sanitizer) tools. `"none"` defers to `test.sanitizer`.

    Default: `"none"`.
    """
    axes: dict[str, tuple[str, ...]] = {}
    """Adds axes, like `numpy = ["1.26", "2.3"]`."""
    exclude: tuple[Row, ...] = ()
    """Removes combinations, like `{ gpu = "t4", source = "local" }`."""
    rows: tuple[Row, ...] = ()
    """Always includes these combinations, which may also name `platform`, `torch`, `rocm` or `oneapi`. Omitted axes
    take their first runnable value.
    """
