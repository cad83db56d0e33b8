"""Which of a wheel's promised GPUs this machine can stand for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpuwheel.gpus.cuda import driver_for_cuda, parse_version
from gpuwheel.gpus.detect import Device, Hardware

Promise = Mapping[str, Mapping[str, int]]
"""For each toolkit, GPU names with their capabilities."""


@dataclass(frozen=True)
class GpuRun:
    toolkit: str | None
    gpu: str
    device: Device | None = None
    obstacle: str = ""
    """Why there is no device."""


def gpu_runs(promise: Promise, hardware: Hardware, *, promised_only: bool) -> Iterator[GpuRun]:
    """A device stands for one promised GPU of its own capability. Other devices get a run under their own name."""
    devices = {device.capability: device for device in reversed(hardware.devices)}
    for toolkit, gpus in promise.items():
        for name, capability in gpus.items():
            device = devices.get(capability)
            if device and name == _closest_name(device, [other for other in gpus if gpus[other] == capability]):
                yield _run(toolkit, name, device, hardware)
            else:
                yield GpuRun(toolkit, name, obstacle=hardware.absence or "no such GPU here")

    promised = {capability for gpus in promise.values() for capability in gpus.values()}
    for capability in sorted(devices.keys() - promised) if not promised_only else ():
        for each in promise or [None]:
            yield _run(each, f"sm_{capability}", devices[capability], hardware)
    if not promise and not devices:
        yield GpuRun(None, "gpu", obstacle=hardware.absence)


def _closest_name(device: Device, names: list[str]) -> str:
    spelt = device.name.lower().replace(" ", "")
    return max(names, key=lambda name: len(name) if name in spelt else 0)


def _run(toolkit: str | None, gpu: str, device: Device, hardware: Hardware) -> GpuRun:
    needed = driver_for_cuda(parse_version(toolkit.removeprefix("cuda"))[0]) if toolkit else 0
    if hardware.driver and hardware.driver < needed:
        return GpuRun(toolkit, gpu, obstacle=f"needs driver {needed}, and this machine has {hardware.driver}")
    return GpuRun(toolkit, gpu, device)
