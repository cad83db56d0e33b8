"""Decides which of this machine's GPUs each test runs on, or why it cannot run here."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.core.platforms import this_platform, why_not_here
from gpuwheel.gpus.detect import Device, Hardware
from gpuwheel.wheels.plan.cells import TestEnvironment
from gpuwheel.wheels.test.groups import ANY_GPU, Test


@dataclass(frozen=True)
class GpuAssignment:
    devices: tuple[Device, ...] = ()
    obstacle: str = ""
    """Why the test cannot run here."""


def schedule(tests: Sequence[Test], hardware: Hardware) -> list[tuple[Test, GpuAssignment]]:
    """Place the tests that share an installation, so that none repeats another.

    A device runs the command once for each toolkit, under the promised name that is closest to its own. If the command
    runs on a GPU, that covers the run on the CPU, which is left out.
    """
    placed = []
    for test in tests:
        placement = place(test.environment, hardware)
        if placement.devices and test is not _closest_to(placement.devices[0], _alike(test, tests)):
            placement = GpuAssignment(obstacle="no such GPU here")
        placed.append((test, placement))
    if any(placement.devices for _, placement in placed):
        return [(test, placement) for test, placement in placed if test.environment.gpu]
    return placed


def place(environment: TestEnvironment, hardware: Hardware) -> GpuAssignment:
    """Find the devices for one environment. A device stands for any GPU of its own architecture."""
    gpu, count, mode = environment.gpu, environment.gpu_count, environment.driver_mode
    if gpu is None:
        return GpuAssignment(obstacle=why_not_here(environment.platform))
    if gpu == ANY_GPU:
        return GpuAssignment(obstacle=hardware.absence)
    devices = [device for device in hardware.devices if device.architecture == gpu.architecture.partition(":")[0]]
    in_mode = [device for device in devices if mode in (None, device.driver_mode)]
    needed = environment.oldest_driver
    if environment.platform != this_platform():
        obstacle = f"needs a {environment.platform} machine"
    elif not devices:
        obstacle = (hardware.absence if gpu.vendor == "nvidia" else "") or "no such GPU here"
    elif len(in_mode) < count:
        obstacle = f"needs {count} such GPUs" if in_mode else f"needs the driver mode {mode}"
    elif gpu.vendor == "nvidia" and hardware.driver and hardware.driver < needed:
        obstacle = f"needs driver {needed}, and this machine has {hardware.driver}"
    else:
        return GpuAssignment(tuple(in_mode[:count]))
    return GpuAssignment(obstacle=obstacle)


def _alike(test: Test, tests: Sequence[Test]) -> list[Test]:
    """Return the tests that would run the same toolkit's code on the same architecture as this one."""

    def code_and_architecture(each: Test) -> tuple[str | None, str | None]:
        gpu = each.environment.gpu
        return each.environment.toolkit, gpu.architecture if gpu else None

    return [other for other in tests if code_and_architecture(other) == code_and_architecture(test)]


def _closest_to(device: Device, tests: Sequence[Test]) -> Test:
    """Return the test whose GPU has the longest name that is part of the device's, or else the first."""
    model = device.name.lower().replace(" ", "")

    def matching_length(test: Test) -> int:
        gpu = test.environment.gpu
        return len(gpu.name) if gpu and gpu.name in model else 0

    return max(tests, key=matching_length)
