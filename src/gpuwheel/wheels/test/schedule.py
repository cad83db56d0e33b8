"""Which of this machine's GPUs a test runs on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gpuwheel.core.platforms import this_platform, why_not_here
from gpuwheel.gpus.detect import Device, Hardware
from gpuwheel.gpus.models import Gpu, gpu_of_architecture
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.wheels.plan.cells import Environment

Promise = Mapping[str, Mapping[str, str]]
"""For each toolkit, GPU names with their architectures."""


@dataclass(frozen=True)
class TestRun:
    environment: Environment
    devices: tuple[Device, ...] = ()
    obstacle: str = ""
    """Why it cannot run here."""


def place(environment: Environment, hardware: Hardware) -> TestRun:
    """A device stands for any GPU of its own architecture."""
    gpu, count, mode = environment.gpu, environment.gpu_count, environment.driver_mode
    if gpu is None:
        return TestRun(environment, obstacle=why_not_here(environment.platform))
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
        return TestRun(environment, tuple(in_mode[:count]))
    return TestRun(environment, obstacle=obstacle)


def promised_runs(
    on_cpu: Environment, promise: Promise, hardware: Hardware, *, promised_only: bool
) -> Iterator[TestRun]:
    """Here a device stands for one promised GPU only. Other devices get a run under their architecture's name."""
    devices = {device.architecture: device for device in reversed(hardware.devices)}
    for toolkit, gpus in promise.items():
        for name, architecture in gpus.items():
            run = place(replace(on_cpu, toolkit=toolkit, gpu=_gpu(name, architecture)), hardware)
            alike = [other for other in gpus if gpus[other] == architecture]
            if run.devices and name != _closest_name(run.devices[0], alike):
                run = TestRun(run.environment, obstacle="no such GPU here")
            yield run

    promised = {architecture for gpus in promise.values() for architecture in gpus.values()}
    for architecture in sorted(devices.keys() - promised) if not promised_only else ():
        toolkits: list[str | None] = [
            each for each in promise if Toolkit.named(each).vendor == devices[architecture].vendor
        ]
        for each in toolkits if promise else [None]:
            yield place(replace(on_cpu, toolkit=each, gpu=_gpu(architecture, architecture)), hardware)
    if not promise and not devices:
        yield TestRun(replace(on_cpu, gpu=Gpu("gpu", "nvidia", "")), obstacle=hardware.absence)


def _gpu(name: str, architecture: str) -> Gpu:
    known = gpu_of_architecture(architecture)
    return Gpu(name, known.vendor if known else "nvidia", architecture)


def _closest_name(device: Device, names: list[str]) -> str:
    spelt = device.name.lower().replace(" ", "")
    return max(names, key=lambda name: len(name) if name in spelt else 0)
