"""Decides which of this machine's GPUs each test runs on, or why it cannot run here."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.core.platforms import this_platform, why_not_here
from gpuwheel.gpus.detect import Device, Hardware
from gpuwheel.wheels.plan.cells import TestEnvironment
from gpuwheel.wheels.test.groups import ANY_GPU, Test


@dataclass(frozen=True)
class GpuAssignment:
    """The GPUs that a test is to run on, or the reason that it cannot run on this machine."""

    devices: tuple[Device, ...] = ()
    obstacle: str = ""
    """Why the test cannot run here."""


def schedule(tests: Sequence[Test], hardware: Hardware) -> list[tuple[Test, GpuAssignment]]:
    """Assign GPUs to the tests that share an installation, so that none of them repeats another.

    A device runs the command once for each toolkit, under the promised name that is closest to its own. If the command
    runs on a GPU, that covers the run on the CPU, which is left out.
    """
    scheduled = []
    for test in tests:
        assignment = assign_gpus(test.environment, hardware)
        if assignment.devices and test is not _closest_to(assignment.devices[0], _equivalent_tests(test, tests)):
            assignment = GpuAssignment(obstacle="no such GPU here")
        scheduled.append((test, assignment))

    if any(assignment.devices for _, assignment in scheduled):
        return [(test, assignment) for test, assignment in scheduled if test.environment.gpu]
    return scheduled


def assign_gpus(environment: TestEnvironment, hardware: Hardware) -> GpuAssignment:
    """Return the devices for one environment, or why it cannot run here. Any GPU of the right architecture will do."""
    gpu = environment.gpu
    if gpu is None:
        return GpuAssignment(obstacle=why_not_here(environment.platform))
    if gpu == ANY_GPU:
        return GpuAssignment(obstacle=hardware.absence)

    count, mode = environment.gpu_count, environment.driver_mode
    architecture = gpu.architecture.partition(":")[0]
    devices = [device for device in hardware.devices if device.architecture == architecture]
    in_mode = [device for device in devices if mode in (None, device.driver_mode)]
    needed_driver = environment.oldest_driver

    if environment.platform != this_platform():
        obstacle = f"needs a {environment.platform} machine"
    elif not devices and gpu.vendor == "nvidia" and hardware.absence:
        obstacle = hardware.absence
    elif not devices:
        obstacle = "no such GPU here"
    elif len(in_mode) < count and not in_mode:
        obstacle = f"needs the driver mode {mode}"
    elif len(in_mode) < count:
        obstacle = f"needs {count} such GPUs"
    elif gpu.vendor == "nvidia" and hardware.driver and hardware.driver < needed_driver:
        obstacle = f"needs driver {needed_driver}, and this machine has {hardware.driver}"
    else:
        return GpuAssignment(tuple(in_mode[:count]))
    return GpuAssignment(obstacle=obstacle)


def _equivalent_tests(test: Test, tests: Sequence[Test]) -> list[Test]:
    """Return the tests that would run the same toolkit's code on the same architecture as this one."""
    return [other for other in tests if _toolkit_and_architecture(other) == _toolkit_and_architecture(test)]


def _toolkit_and_architecture(test: Test) -> tuple[str | None, str | None]:
    """Return a test's toolkit and the architecture of its GPU, which is None on the CPU."""
    environment = test.environment
    if environment.gpu is None:
        return environment.toolkit, None
    return environment.toolkit, environment.gpu.architecture


def _closest_to(device: Device, tests: Sequence[Test]) -> Test:
    """Return the test whose GPU has the longest name that is part of the device's, or else the first."""
    model = device.name.lower().replace(" ", "")

    def matching_length(test: Test) -> int:
        """Return the length of the name of a test's GPU if the device's name contains it, and else 0."""
        gpu = test.environment.gpu
        if gpu and gpu.name in model:
            return len(gpu.name)
        return 0

    return max(tests, key=matching_length)
