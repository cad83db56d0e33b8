"""Detects this machine's GPUs and driver."""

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
    """A GPU of this machine."""

    name: str
    architecture: str
    uuid: str
    """The id by which its vendor's runtime knows it: a UUID for NVIDIA, and a number for the others."""
    driver_mode: str | None = None
    """On Windows: wddm, tcc or mcdm."""

    @property
    def vendor(self) -> Vendor:
        return vendor_of_architecture(self.architecture) or "unknown"


@dataclass(frozen=True)
class Hardware:
    """This machine's visible GPUs, and the version of its NVIDIA driver."""

    devices: tuple[Device, ...] = ()
    driver_version: str | None = None
    absence: str = ""
    """The reason why no NVIDIA GPU was found, if none was."""

    @property
    def driver(self) -> int | None:
        """The driver's branch, if its version is of the usual form."""
        match = re.match(r"([1-9]\d{2,3})\.", self.driver_version or "")
        return int(match[1]) if match else None


def detect_hardware(sysfs: Path = Path("/sys")) -> Hardware:
    """Find the GPUs of all vendors, without those that variables such as CUDA_VISIBLE_DEVICES hide."""
    from gpuwheel.gpus import nvml

    vendors = catalogue().vendors
    nvidia = nvml.survey(os.environ.get(vendors["nvidia"].visible_devices))
    devices = [Device(card.name, card.architecture, card.cuda_id, card.driver_mode) for card in nvidia.cards]
    for vendor, entry in vendors.items():
        found = amd_gpus(sysfs) if vendor == "amd" else pci_gpus(sysfs, vendor)
        numbered = [Device(name, architecture, str(index)) for index, (name, architecture) in enumerate(found)]
        devices += _visible(numbered, entry.visible_devices)
    return Hardware(tuple(devices), nvidia.driver_version, nvidia.absence)


def gpu_visibility_variables(devices: Sequence[Device]) -> dict[str, str]:
    """Return the environment variables under which a process sees these GPUs and no others."""
    env = {}
    for vendor, entry in catalogue().vendors.items():
        env[entry.visible_devices] = ",".join(device.uuid for device in devices if device.vendor == vendor)
    if env.get("ROCR_VISIBLE_DEVICES"):
        env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(len(devices))))  # HIP obeys this one too.
    if not env.get("ZE_AFFINITY_MASK"):
        env["ONEAPI_DEVICE_SELECTOR"] = "*:cpu"
    return env


def driver_search_path() -> dict[str, str]:
    """Return LD_LIBRARY_PATH, cut down to the folders that hold NVIDIA's driver or Python's own library.

    Some machines find those nowhere else. If there is no such folder, the result is empty.
    """
    kept = []
    for name in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        folder = Path(name)
        if name and (any(folder.glob("libcuda.so.1")) or any(folder.glob("libpython3*"))):
            kept.append(str(folder))
    if not kept:
        return {}
    return {"LD_LIBRARY_PATH": os.pathsep.join(kept)}


def _visible(devices: list[Device], variable: str) -> list[Device]:
    """Keep the GPUs whose numbers are in a variable such as ROCR_VISIBLE_DEVICES, or all of them if it is unset.

    Intel's `0.1` names a part of GPU 0.
    """
    setting = os.environ.get(variable)
    if setting is None:
        return devices
    numbers = {word.strip().partition(".")[0] for word in setting.split(",")}
    return [device for device in devices if device.uuid in numbers]
