"""Which GPUs and driver this machine has."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.models import Vendor, vendor_of_architecture
from gpuwheel.gpus.sysfs import amd_gpus, pci_gpus


@dataclass(frozen=True)
class Device:
    name: str
    architecture: str
    uuid: str
    """What its vendor's runtime knows it by."""
    driver_mode: str | None = None
    """On Windows: wddm, tcc or mcdm."""

    @property
    def vendor(self) -> Vendor:
        return vendor_of_architecture(self.architecture) or "unknown"


@dataclass(frozen=True)
class Hardware:
    devices: tuple[Device, ...] = ()
    driver_version: str | None = None
    absence: str = ""
    """Why there are none of NVIDIA's."""

    @property
    def driver(self) -> int | None:
        """The driver's branch, if its version is of the usual form."""
        match = re.match(r"([1-9]\d{2,3})\.", self.driver_version or "")
        return int(match[1]) if match else None


def detect_hardware(sysfs: Path = Path("/sys")) -> Hardware:
    from gpuwheel.gpus import nvml

    vendors = catalogue().vendors
    nvidia = nvml.survey(os.environ.get(vendors["nvidia"].visible_devices))
    devices = [Device(card.name, card.architecture, card.cuda_id, card.driver_mode) for card in nvidia.cards]
    for vendor, entry in vendors.items():
        found = amd_gpus(sysfs) if vendor == "amd" else pci_gpus(sysfs, vendor)
        numbered = [Device(name, architecture, str(index)) for index, (name, architecture) in enumerate(found)]
        devices += _visible(numbered, entry.visible_devices)
    return Hardware(tuple(devices), nvidia.driver_version, nvidia.absence)


def only_these(devices: Sequence[Device]) -> dict[str, str]:
    """Return the variables that hide all other GPUs."""
    env = {}
    for vendor, entry in catalogue().vendors.items():
        env[entry.visible_devices] = ",".join(device.uuid for device in devices if device.vendor == vendor)
    if env.get("ROCR_VISIBLE_DEVICES"):
        env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(len(devices))))  # HIP obeys this one too.
    if not env.get("ZE_AFFINITY_MASK"):
        env["ONEAPI_DEVICE_SELECTOR"] = "*:cpu"
    return env


def driver_search_path() -> dict[str, str]:
    """Return what is needed of LD_LIBRARY_PATH: some machines find the driver, or Python's library, only there."""
    folders = [Path(each) for each in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if each]
    kept = [str(each) for each in folders if any(each.glob("libcuda.so.1")) or any(each.glob("libpython3*"))]
    return {"LD_LIBRARY_PATH": os.pathsep.join(kept)} if kept else {}


def _visible(devices: list[Device], variable: str) -> list[Device]:
    """Apply a list of numbers that only the vendor's runtime obeys. Intel's `0.1` is a part of GPU 0."""
    setting = os.environ.get(variable)
    if setting is None:
        return devices
    numbers = {word.strip().partition(".")[0] for word in setting.split(",")}
    return [device for device in devices if device.uuid in numbers]
