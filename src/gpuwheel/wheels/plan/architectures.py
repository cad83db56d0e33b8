"""Chooses what each toolkit compiles, and checks that the toolkits together keep the promise."""

from collections.abc import Sequence

from gpuwheel.core.errors import InputError
from gpuwheel.gpus.models import Gpu
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.toolkits.vendors import VENDORS, Vendor, vendor_of_gpu
from gpuwheel.toolkits.vendors.base import TargetRequest
from gpuwheel.wheels.config.decode import located
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.schema import Settings
from gpuwheel.wheels.plan.cells import DeviceCode

Choice = tuple[DeviceCode, Settings]
"""A toolkit's device code, and the settings of the cell that builds it."""


def device_code(config: Config, toolkit: Toolkit, settings: Settings) -> DeviceCode:
    """Choose the architectures that a toolkit compiles, and find which promised GPUs they serve."""
    vendor = VENDORS[toolkit.sdk]
    gpus = tuple(gpu for gpu in _promised_gpus(config, settings) if gpu.vendor == vendor.name)
    gcc, newest_gcc = settings.toolchain.gcc, vendor.newest_gcc(toolkit.version)
    if gcc and newest_gcc and int(gcc.partition(".")[0]) > newest_gcc:
        raise InputError(
            f"{toolkit.title} does not support gcc {gcc}",
            where=config.where("toolchain.gcc"),
            remedy=f"Ask for gcc {newest_gcc} or older, or remove the key to have one chosen.",
        )

    if not settings.kernels:
        return DeviceCode(toolkit, {}, gpus)
    request = TargetRequest(toolkit.version, gpus, _listed_targets(vendor, settings), settings.ptx, settings.min_driver)
    with located(config.where("architectures")):
        choice = vendor.choose_targets(request)
    served = tuple(gpu for gpu in gpus if gpu not in choice.left_out)
    return DeviceCode(toolkit, choice.reasons, served, choice.driver, choice.left_out)


def check_promise(choices: Sequence[Choice]) -> None:
    """Check that some toolkit serves each promised GPU on the promised driver, and that each toolkit serves a GPU."""
    promised: list[Gpu] = []
    for code, _ in choices:
        promised += [*code.gpus, *code.left_out]

    for gpu in dict.fromkeys(promised):
        versions = []
        min_drivers = []
        for code, settings in choices:
            if gpu in code.gpus:
                versions.append(code.toolkit.version)
                if settings.min_driver:
                    min_drivers.append(settings.min_driver)
        if not versions:
            raise _unserved_error(gpu, choices)
        vendor_of_gpu(gpu).check_driver(gpu, versions, min_drivers)

    for code, _ in choices:
        if not code.gpus:
            toolkit = code.toolkit
            raise InputError(
                f"{toolkit.title} serves none of the promised GPUs",
                remedy=f'Remove "{toolkit.version}" from `{toolkit.sdk}`, or promise a GPU that it compiles for.',
            )


def _promised_gpus(config: Config, settings: Settings) -> tuple[Gpu, ...]:
    """Return the GPUs that `settings` promises. Refuses an empty list, and a GPU whose vendor has no toolkit."""
    gpus = config.gpus(settings)
    if not gpus:
        raise InputError(
            "promises no GPU",
            where=config.where("gpus"),
            remedy='Name those that the package must run on, such as gpus = ["t4", "a100", "h100"].',
        )
    with located(config.where("gpus")):
        for gpu in gpus:
            vendor = vendor_of_gpu(gpu)
            if all(toolkit.sdk != vendor.sdk for toolkit in config.toolkits):
                raise InputError(
                    f"no listed toolkit serves {gpu}: that takes {vendor.title}",
                    remedy=f"Add a version to `{vendor.sdk}`, or take {gpu.name} out of `gpus`.",
                )
    return gpus


def _listed_targets(vendor: Vendor, settings: Settings) -> tuple[str, ...] | None:
    """Return a vendor's items of `architectures`. A list that is only for other vendors counts as no list."""
    if not settings.architectures:
        return settings.architectures
    return tuple(filter(vendor.is_target, settings.architectures)) or None


def _unserved_error(gpu: Gpu, choices: Sequence[Choice]) -> InputError:
    """Return the error for a promised GPU that no toolkit serves, with each toolkit's reason."""
    vendor = vendor_of_gpu(gpu)
    reasons = []
    versions = []
    for code, _ in choices:
        if gpu in code.left_out:
            reasons.append(code.left_out[gpu])
        if code.toolkit.sdk == vendor.sdk:
            versions.append(code.toolkit.version)

    causes = "; ".join(dict.fromkeys(reasons))
    has_list = any(settings.architectures is not None for _, settings in choices)
    remedy = vendor.remedy_for_unserved(gpu, versions, has_list=has_list)
    return InputError(f"no listed toolkit serves {gpu}: {causes}", remedy=remedy)
