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


def device_code(config: Config, toolkit: Toolkit, settings: Settings) -> DeviceCode:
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
    """Refuse a promise that these toolkits, each under its own settings, cannot keep between them."""
    for gpu in dict.fromkeys(gpu for code, _ in choices for gpu in (*code.gpus, *code.left_out)):
        serving = [(code, settings) for code, settings in choices if gpu in code.gpus]
        if not serving:
            raise _unserved(gpu, choices)
        versions = [code.toolkit.version for code, _ in serving]
        min_drivers = [settings.min_driver for _, settings in serving if settings.min_driver]
        vendor_of_gpu(gpu).check_driver(gpu, versions, min_drivers)
    for code, _ in choices:
        if not code.gpus:
            toolkit = code.toolkit
            raise InputError(
                f"{toolkit.title} serves none of the promised GPUs",
                remedy=f'Remove "{toolkit.version}" from `{toolkit.sdk}`, or promise a GPU that it compiles for.',
            )


def _promised_gpus(config: Config, settings: Settings) -> tuple[Gpu, ...]:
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


def _unserved(gpu: Gpu, choices: Sequence[Choice]) -> InputError:
    vendor = vendor_of_gpu(gpu)
    causes = "; ".join(dict.fromkeys(code.left_out[gpu] for code, _ in choices if gpu in code.left_out))
    versions = [code.toolkit.version for code, _ in choices if code.toolkit.sdk == vendor.sdk]
    has_list = any(settings.architectures is not None for _, settings in choices)
    remedy = vendor.remedy_for_unserved(gpu, versions, has_list=has_list)
    return InputError(f"no listed toolkit serves {gpu}: {causes}", remedy=remedy)
