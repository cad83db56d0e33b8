"""The types of receipts. docs/receipts.md describes their fields, which users' programs may read."""

from typing import Literal

import msgspec

from gpuwheel.core.wording import counted
from gpuwheel.wheels.config.schema import TestSettings

FORMAT = 1


class CheckoutState(msgspec.Struct, frozen=True):
    """The state of the git checkout that a build or a test took its files from."""

    commit: str | None
    """The commit's id. None outside a checkout, and before its first commit."""
    clean: bool = True
    changed: tuple[str, ...] = ()
    """Some of the files that differ from the commit."""


class BuildReceipt(msgspec.Struct, frozen=True, tag="build", tag_field="receipt"):
    """The record that a cell built some files, and that they passed its audit."""

    format: int
    id: str
    files: dict[str, str]
    """The sha256 of each file, by its name."""
    source: CheckoutState
    reused: dict[str, CheckoutState | None] = {}
    """The cells that went into it from an earlier build, by id, with their source if they came with a receipt."""


class GpuInUse(msgspec.Struct, frozen=True):
    """The GPUs that a test ran on."""

    model: str
    architecture: str
    count: int
    driver: str | None
    """NVIDIA's driver version. None for the GPUs of other vendors."""


class Conditions(msgspec.Struct, frozen=True):
    """The exact wheel that a load check or a test tried, and the environment that it ran in."""

    sha256: str
    """The wheel's digest."""
    python: str | None = None
    """The Python's version. None if no Python of this machine could install the wheel."""
    companions: dict[str, str] = {}
    """The sha256 of each wheel of the repository's other packages that was installed with it, by file name."""
    installed: dict[str, str] = {}
    """The version of each package in the environment."""
    gpu: GpuInUse | None = None
    settings: TestSettings = TestSettings()
    is_custom: bool = False
    """Whether options on the command line changed the settings."""
    is_matrix_row: bool = False


class KernelReport(msgspec.Struct, frozen=True):
    """Which of a wheel's own kernels a GPU test launched."""

    observed: bool
    problem: str = ""
    """Why nothing was observed, or why some launches may have gone unseen."""
    total: int = 0
    launched_count: int = 0
    other_count: int = 0
    """How many other kernels launched: those of other packages, and those compiled at run time."""
    launched: tuple[str, ...] = ()
    not_launched: tuple[str, ...] = ()
    """Both lists hold demangled names."""

    def __str__(self) -> str:
        if not self.observed:
            return f"kernel launches were not observed: {self.problem}"
        if self.total:
            text = f"{self.launched_count} of {counted(self.total, 'kernel')} launched"
        else:
            text = f"the wheel holds no kernels, and {counted(self.other_count, 'other')} launched"
        if self.problem:
            text += f", as far as could be seen: {self.problem}"
        return text


class FilesRead(msgspec.Struct, frozen=True):
    """The files of the project that a test command read."""

    digest: str
    paths: tuple[str, ...] | None
    """Their paths from the project's folder. None if the command may have read anything."""


class ResultOrigin(msgspec.Struct, frozen=True):
    """The run in which a test really ran."""

    run: str
    commit: str | None
    scope: str
    """`trusted`, or the name of a pull request."""

    def __str__(self) -> str:
        text = "earlier"
        if self.run:
            text = f"in run {self.run}"
        if self.commit:
            text += f", for the commit {self.commit[:12]}"
        return text


class TestInputs(msgspec.Struct, frozen=True):
    """The inputs of a test other than its GPU, which a later run compares to tell if it can reuse the result."""

    set_up: str
    """A digest of the wheels, the settings, the resolved environment and gpuwheel itself."""
    files: FilesRead
    origin: ResultOrigin


class TestReceipt(msgspec.Struct, frozen=True, tag="test", tag_field="receipt"):
    """The record of how a load check or a test of one wheel ended."""

    format: int
    id: str
    kind: Literal["load", "cpu", "gpu"]
    wheel: str
    status: Literal["passed", "failed", "not-run"]
    reason: str
    conditions: Conditions
    source: CheckoutState | None
    """Where the tests came from. None on a machine without the project's checkout."""
    cases: dict[str, int] | None = None
    """How many tests passed, failed and were skipped, if the command left a report."""
    kernels: KernelReport | None = None
    inputs: TestInputs | None = None
    """What a later run needs in order to reuse the result. Only the pipeline records it."""

    is_reused: bool = False
    """Whether the test did not run for `source`, and this is the result of the run that `inputs` names."""


Receipt = BuildReceipt | TestReceipt
