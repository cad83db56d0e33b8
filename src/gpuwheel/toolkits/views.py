"""Shows this machine and its toolkits, in the terminal and as JSON."""

from collections.abc import Sequence
from typing import Any

from gpuwheel.core.terminal import show, show_table
from gpuwheel.gpus.cuda import releases
from gpuwheel.toolkits.doctor import MachineReport
from gpuwheel.toolkits.store import InstalledEnvironment


def machine_json(machine: MachineReport) -> dict[str, Any]:
    """Return the report as `gpuwheel doctor --json` prints it."""
    fields = dict(vars(machine))
    del fields["hardware"]
    fields["gpus"] = [vars(device) for device in machine.hardware.devices]
    fields["driver"] = machine.hardware.driver_version
    return fields


def show_machine(machine: MachineReport) -> None:
    """Print the report as a table, followed by its advice."""
    hardware = machine.hardware
    rows = [
        ["platform", f"{machine.platform} {machine.libc}"],
        ["python", machine.python],
        ["resources", f"{machine.cores} cores, {machine.memory / 2**30:.0f} GiB of memory"],
        ["cache", f"{machine.cache_dir}, {machine.free_disk / 2**30:.0f} GiB free"],
        ["toolkits", ", ".join(machine.toolkits) or "none yet; they are installed when first needed"],
    ]
    for device in hardware.devices:
        rows.append(["gpu", f"{device.name} ({device.architecture})"])
    if not hardware.devices:
        rows.append(["gpu", "none"])
    if hardware.driver_version:
        driver = hardware.driver_version
        if machine.newest_cuda_major:
            driver += f", runs programs up to CUDA {machine.newest_cuda_major}.x"
        rows.append(["driver", driver])

    show_table(["", ""], rows)
    show("".join(f"\n{line}" for line in machine.advice))


def toolkit_json(installed: InstalledEnvironment) -> dict[str, Any]:
    packages = {package.name: package.version for package in installed.environment.packages}
    return {"name": installed.environment.name, "prefix": installed.prefix, "packages": packages}


def show_toolkits(toolkits: Sequence[InstalledEnvironment]) -> None:
    """Print the installed toolkits, and the CUDA versions that gpuwheel knows."""
    if toolkits:
        rows = []
        for installed in toolkits:
            rows.append([installed.environment.name, _summarise_contents(installed), str(installed.prefix)])
        show_table(["toolkit", "holds", "folder"], rows)
    else:
        show("No toolkit is installed yet.")
    show(f"\nCUDA versions that can be planned: {', '.join(map(str, releases()))}.")


def _summarise_contents(installed: InstalledEnvironment) -> str:
    """Return the main contents of an environment in one line, such as `nvcc 12.8.93, gcc 13.4.0, cublas`."""
    versions = {}
    for package in installed.environment.packages:
        name_without_platform = package.name.partition("_linux")[0]
        versions[name_without_platform] = package.version

    contents = []
    labels = {"cuda-nvcc-impl": "nvcc", "gxx_impl": "gcc", "sysroot": "glibc", "python": "python"}
    for name, label in labels.items():
        if name in versions:
            contents.append(f"{label} {versions[name]}")
    for name in versions:
        if name.startswith("libcu") and name.endswith("-dev"):
            contents.append(name.removeprefix("lib").removesuffix("-dev"))
    return ", ".join(contents)
