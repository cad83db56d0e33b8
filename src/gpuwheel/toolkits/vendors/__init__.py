"""The registry of GPU vendors. To add one, subclass `Vendor` in a module of its own and list it here."""

from gpuwheel.core.errors import InputError
from gpuwheel.gpus.models import Gpu
from gpuwheel.toolkits.vendors import cuda, oneapi, rocm
from gpuwheel.toolkits.vendors.base import Vendor

__all__ = ["VENDORS", "Vendor", "is_toolkit_library", "is_users_library", "vendor_of_gpu", "vendor_of_library"]

VENDORS: dict[str, Vendor] = {
    "cuda": cuda.Cuda(),
    "rocm": rocm.Rocm(),
    "oneapi": oneapi.OneApi(),
}
"""Each key is the vendor's `sdk`."""


def vendor_of_gpu(gpu: Gpu) -> Vendor:
    """Return the vendor whose toolkit compiles for a GPU. A user's catalogue may name a GPU that has none."""
    for vendor in VENDORS.values():
        if vendor.name == gpu.vendor:
            return vendor
    raise InputError(f"gpuwheel has no toolkit that compiles for {gpu}", remedy=f"Take {gpu.name} out of `gpus`.")


def vendor_of_library(file_name: str) -> Vendor | None:
    """Return the vendor whose toolkit or driver a shared library is part of."""
    for vendor in VENDORS.values():
        if vendor.owns_library(file_name):
            return vendor
    return None


def is_toolkit_library(file_name: str) -> bool:
    """Say whether a shared library is part of any vendor's toolkit or driver. Such a library is never bundled."""
    return vendor_of_library(file_name) is not None


def is_users_library(file_name: str) -> bool:
    """Say whether a shared library has to come from the user's own installation of a driver or a toolkit."""
    return any(vendor.is_driver(file_name) or vendor.is_installed_runtime(file_name) for vendor in VENDORS.values())
