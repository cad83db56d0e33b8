"""The keys that shape the pipeline: its test matrix, the user's own checks, and the workflow file."""

from typing import Literal

from gpuwheel.wheels.config.section import Positive, Section

Source = Literal["wheels", "local"]
DriverMode = Literal["tcc", "wddm", "mcdm"]
SanitizerTool = Literal["memcheck", "racecheck", "initcheck", "synccheck"]
Row = dict[str, str]


class MatrixSettings(Section, frozen=True):
    """Which tests run on which GPUs. See [the test matrix](testing.md#the-test-matrix)."""

    select: Literal["all", "pairwise", "each", "rows"] | None = None
    """`"pairwise"`: few rows with every pair of values. `"each"`: every value once.

    Default: `"rows"` if there are any, else `"all"`.
    """
    pull_request: tuple[str, ...] = ("all",)
    """Which of those rows pull requests run: `"pairwise"`, `"each"`, or globs of test ids."""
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
    gpu: tuple[str, ...] = ()
    """The GPUs to test on.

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


class CheckSettings(Section, frozen=True):
    """A [check or a benchmark](pipeline.md#checks-and-benchmarks) of your own."""

    command: str
    """A shell command, with `{project}` and `{junit}`."""
    requires: tuple[str, ...] = ()
    """Python packages that it needs."""
    env: dict[str, str] = {}
    """Variables to set."""
    wheel: bool | None = None
    """Whether one wheel of each package is installed.

    Default: `true` for a benchmark only.
    """
    python: str | None = None
    """The Python to run it with.

    Default: the table's first.
    """
    gpu: str | None = None
    """The GPU that it needs."""
    container: str | None = None
    """An image to run in, without gpuwheel. Its own `python3 -m pip` installs `requires` and the wheel."""
    artifact: tuple[str, ...] = ()
    """Files or folders to keep."""


class WorkflowSettings(Section, frozen=True):
    """The generated [pipeline](pipeline.md)."""

    source: str | None = None
    """Where GitHub gets gpuwheel: `git+URL@COMMIT`, a wheel's URL with `#sha256=`, or `./PATH` in the repository.

    Default: the commit that gpuwheel was installed from, else the repository's variable `GPUWHEEL_SOURCE`, which a
    fork's pull request does not get.
    """
    branches: tuple[str, ...] = ("main", "master")
    """The branches whose pushes start a run."""
    docs: tuple[str, ...] = ("docs/*", "*.md", "*.rst")
    """Globs of the files that are only documentation. `*` also matches `/`."""
    sdist: bool = True
    """Whether source distributions are made, tried and published."""
    timeout_minutes: Positive = 120
    """For each job."""
    retention_days: Positive = 7
    """For artifacts."""
    forks_on_self_hosted: bool = False
    """Whether a fork's pull request may run on your own runners."""
