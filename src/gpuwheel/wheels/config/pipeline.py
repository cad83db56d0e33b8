"""The keys that shape the pipeline: the user's own checks and the workflow file."""

from gpuwheel.wheels.config.section import Positive, Section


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
