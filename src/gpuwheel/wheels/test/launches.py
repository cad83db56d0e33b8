"""Checks that a GPU test launched kernels, and reports which of the wheel's own it did."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.gpus.detect import Device
from gpuwheel.wheels.config.schema import TestSettings
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.receipts.records import KernelReport
from gpuwheel.wheels.test.witness import Witness, demangle, kernels_of, why_unavailable

_TO_TURN_OFF = "If these tests are not meant to launch any, set test.witness = false."


class LaunchCheck:
    """Observes one run of a test command on a GPU, if the settings and the machine allow that."""

    def __init__(self, settings: TestSettings, wheel: Contents, device: Device, cuda: str, folder: Path) -> None:
        self._settings = settings
        self._wheel = wheel
        self._device = device
        self._cuda = cuda
        self._obstacle = "the witness is turned off"
        """Why launches cannot be observed. Empty if they can."""
        if settings.witness:
            self._obstacle = why_unavailable(device.vendor)
        self._witness = Witness(folder)
        folder.mkdir()

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the command's variables, with those that observing needs."""
        if self._obstacle:
            return dict(env)
        return self._witness.environment(env)

    @cached_property
    def report(self) -> KernelReport:
        """Which kernels launched. It is read once, after the command has ended."""
        if self._obstacle:
            return KernelReport(observed=False, problem=self._obstacle)

        own = kernels_of(self._wheel, self._device.architecture, self._cuda)
        seen = self._witness.observed()
        return KernelReport(
            observed=True,
            problem=seen.problem,
            total=len(own),
            launched_count=len(own & seen.launched),
            other_count=len(seen.launched - own),
            launched=tuple(sorted(demangle(own & seen.launched))),
            not_launched=tuple(sorted(demangle(own - seen.launched))),
        )

    def find_failure(self) -> GpuwheelError | None:
        """Return an error if the command launched too few kernels to count as a GPU test, or else None."""
        report, percent = self.report, self._settings.min_kernel_percent
        if percent and self._settings.witness and (not report.observed or _percent_launched(report) < percent):
            return GpuwheelError(
                f"{report}, and test.min-kernel-percent asks for {percent}%",
                remedy="Test more of the kernels, or ask for less on this GPU in an override.",
            )

        if report.problem:
            return None  # A launch may have gone unseen. The report says so.
        if report.total and not report.launched_count:
            return GpuwheelError(
                f"the command passed, but {report}, so it is not a GPU test",
                remedy=f"See whether the tests skipped, or took a path for the CPU. {_TO_TURN_OFF}",
            )
        if not (report.total or report.other_count):
            return GpuwheelError(
                "the command passed, but no kernel was launched, so it is not a GPU test",
                remedy=f"See whether the tests skipped, or took a path for the CPU. {_TO_TURN_OFF}",
            )
        return None


def _percent_launched(report: KernelReport) -> float:
    """Return the percentage of the wheel's kernels that launched, which is 100 for a wheel without any."""
    if not report.total:
        return 100
    return 100 * report.launched_count / report.total
