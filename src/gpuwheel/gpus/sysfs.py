"""Finds GPUs in Linux's sysfs, which needs none of their vendors' libraries."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.models import Vendor, vendor_of_architecture

Found = tuple[str, str]
"""A GPU's name and its architecture."""


def amd_gpus(root: Path) -> Iterator[Found]:
    """Yield AMD's GPUs, in the order in which ROCm numbers them."""
    nodes = root.glob("class/kfd/kfd/topology/nodes/[0-9]*")
    for node in sorted(nodes, key=lambda path: int(path.name)):
        with suppress(OSError):  # A container is not allowed to read those that it was not given.
            properties = dict(line.partition(" ")[::2] for line in (node / "properties").read_text().splitlines())
            if version := int(properties.get("gfx_target_version", 0)):
                architecture = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
                yield f"AMD {architecture}", architecture


def pci_gpus(root: Path, vendor: Vendor) -> Iterator[Found]:
    """Yield the GPUs of a vendor whose PCI ids the catalogue lists."""
    entry = catalogue().vendors[vendor]
    for device in sorted(root.glob("class/drm/renderD*/device")):
        with suppress(OSError):
            if (device / "vendor").read_text().strip() != entry.pci_vendor:
                continue
            model = (device / "device").read_text().strip()
            for architecture, beginnings in catalogue().pci_devices.items():
                if model.startswith(beginnings) and vendor_of_architecture(architecture) == vendor:
                    yield f"{entry.title} GPU {model}", architecture
