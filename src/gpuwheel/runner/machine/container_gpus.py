"""Gives a container a job's GPUs, on podman or docker, with no need for NVIDIA's container toolkit."""

import os
import platform
import shutil
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.gpus.detect import Device, gpu_visibility_variables
from gpuwheel.runner.machine.isolation import device_nodes

_DRIVER_LIBRARIES = ("libcuda.so*", "libcudadebugger.so*", "libnvidia-*.so*", "libnvcuvid.so*", "libnvoptix.so*")
# Where the loader looks by itself: in Debian's family, and in Red Hat's.
_SYSTEM_FOLDERS = (f"/usr/lib/{platform.machine()}-linux-gnu", "/usr/lib64")


def gpu_options(devices: Sequence[Device]) -> list[str]:
    """Return the options of `docker run` that bring in the GPUs, and NVIDIA's driver if they need it."""
    if not devices:
        return []

    options = []
    for node in device_nodes(devices):
        if node.is_char_device() or any(node.iterdir()):
            options.append(f"--device={node}")
    options += [f"--env={name}={value}" for name, value in gpu_visibility_variables(devices).items()]
    if any(device.vendor == "nvidia" for device in devices):
        # Where the toolkit is the engine's default runtime, this keeps it from mounting the driver a second time.
        options.append("--env=NVIDIA_VISIBLE_DEVICES=void")
        for library in _driver_libraries():
            for folder in _SYSTEM_FOLDERS:
                options.append(f"--volume={library}:{folder}/{library.name}:ro")
        if program := shutil.which("nvidia-smi"):
            options.append(f"--volume={program}:/usr/bin/nvidia-smi:ro")
    return options


def _driver_libraries() -> list[Path]:
    """Return the libraries of NVIDIA's driver, which must be of the same version as the host's kernel module."""
    library_path = [entry for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
    for folder in map(Path, [*library_path, *_SYSTEM_FOLDERS, "/usr/lib", "/usr/local/nvidia/lib64"]):
        # The toolkit's stubs and its compatibility libraries have a libcuda too, but nothing for nvidia-smi.
        if (folder / "libcuda.so.1").exists() and (folder / "libnvidia-ml.so.1").exists():
            libraries = []
            for pattern in _DRIVER_LIBRARIES:
                libraries += [file for file in folder.glob(pattern) if file.is_file()]
            return sorted(libraries)
    return []
