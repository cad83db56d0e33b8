"""This machine and its toolkits, for the terminal and as JSON."""

from collections.abc import Sequence
from typing import Any

from gpuwheel.core.terminal import show, show_table
from gpuwheel.gpus.cuda import releases
from gpuwheel.toolkits.doctor import MachineReport
from gpuwheel.toolkits.store import InstalledEnvironment


def machine_json(machine: MachineReport) -> dict[str, Any]:
    hardware = machine.hardware
    fields = {key: value for key, value in vars(machine).items() if key != "hardware"}
    return fields | {"gpus": [vars(device) for device in hardware.devices], "driver": hardware.driver_version}


def show_machine(machine: MachineReport) -> None:
    hardware = machine.hardware
    rows = [
        ["platform", f"{machine.platform} {machine.libc}"],
        ["python", machine.python],
        ["resources", f"{machine.cores} cores, {machine.memory / 2**30:.0f} GiB of memory"],
        ["cache", f"{machine.cache_dir}, {machine.free_disk / 2**30:.0f} GiB free"],
        ["toolkits", ", ".join(machine.toolkits) or "none yet; they are installed when first needed"],
        *(["gpu", f"{device.name} ({device.architecture})"] for device in hardware.devices),
        *([] if hardware.devices else [["gpu", "none"]]),
    ]
    if hardware.driver_version:
        reach = f", runs programs up to CUDA {machine.newest_cuda_major}.x" if machine.newest_cuda_major else ""
        rows.append(["driver", hardware.driver_version + reach])
    show_table(["", ""], rows)
    show("".join(f"\n{line}" for line in machine.advice))


def toolkit_json(installed: InstalledEnvironment) -> dict[str, Any]:
    packages = {package.name: package.version for package in installed.environment.packages}
    return {"name": installed.environment.name, "prefix": installed.prefix, "packages": packages}


def show_toolkits(toolkits: Sequence[InstalledEnvironment]) -> None:
    if toolkits:
        show_table(
            ["toolkit", "holds", "folder"],
            ([each.environment.name, _holds(each), str(each.prefix)] for each in toolkits),
        )
    else:
        show("No toolkit is installed yet.")
    show(f"\nCUDA versions that can be planned: {', '.join(map(str, releases()))}.")


def _holds(installed: InstalledEnvironment) -> str:
    labels = {"cuda-nvcc-impl": "nvcc", "gxx_impl": "gcc", "sysroot": "glibc", "python": "python"}
    versions = {package.name.partition("_linux")[0]: package.version for package in installed.environment.packages}
    libraries = [
        name.removeprefix("lib").removesuffix("-dev")
        for name in versions
        if name.startswith("libcu") and name.endswith("-dev")
    ]
    return ", ".join([*(f"{label} {versions[name]}" for name, label in labels.items() if name in versions), *libraries])
