"""Runs inside a build, on any Python from 3.8: answers questions about GPUs with the promised ones.

Imported as Python starts, it changes `torch.cuda` once that is loaded. Run as a program, it stands in for `nvidia-smi`.
"""
# ruff: noqa: T201

from __future__ import annotations

import os
import sys

VARIABLE = "GPUWHEEL_PROMISED_GPUS"

TYPE_CHECKING = False  # Importing `typing` would slow the start of every Python in a build.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def _description() -> dict[str, Any]:
    """Return the promised GPUs, the CUDA version and the driver version that gpuwheel put in the environment."""
    import json

    description: dict[str, Any] = json.loads(os.environ[VARIABLE])
    return description


def _patch_torch_cuda(cuda: ModuleType) -> None:
    """Replace the device queries of `torch.cuda` with functions that report the promised GPUs."""
    from types import SimpleNamespace

    gpus = []
    for capability, name in _description()["gpus"]:
        gpus.append(SimpleNamespace(name=name, major=capability // 10, minor=capability % 10))

    def properties(device: object = None) -> SimpleNamespace:
        if isinstance(device, int):
            return gpus[device]
        return gpus[0]

    vars(cuda).update(
        is_available=lambda: True,
        device_count=lambda: len(gpus),
        current_device=lambda: 0,
        get_device_properties=properties,
        get_device_name=lambda device=None: properties(device).name,
        get_device_capability=lambda device=None: (properties(device).major, properties(device).minor),
    )


class _TorchFinder:
    """A finder for `sys.meta_path` that patches `torch.cuda` once PyTorch has been imported.

    PyTorch's own start-up still sees the machine as it is.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Return the spec of `torch` with a loader that patches it afterwards, and None for other modules."""
        if name != "torch":
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name)
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_patch(module: ModuleType) -> None:
            load(module)
            if hasattr(module, "cuda"):
                _patch_torch_cuda(module.cuda)

        spec.loader.exec_module = load_and_patch  # type: ignore[method-assign]
        return spec


def _act_as_nvidia_smi(arguments: list[str]) -> None:
    """Print what `nvidia-smi` would for the promised GPUs. It knows the plain call, -L, -i and --query-gpu."""
    import argparse

    parser = argparse.ArgumentParser(prog="nvidia-smi")
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-i", "--id", type=int)
    parser.add_argument("--query-gpu")
    parser.add_argument("--format", default="")
    options, _ = parser.parse_known_args(arguments)

    description = _description()
    driver = f"{description['driver']}.0"
    gpus = []
    for index, gpu in enumerate(description["gpus"]):
        if options.id is None or options.id == index:
            gpus.append((index, gpu))

    if not options.query_gpu:
        if not options.list_gpus:
            print(f"NVIDIA-SMI {driver}   Driver Version: {driver}   CUDA Version: {description['cuda']}")
        for index, (_, name) in gpus:
            print(f"GPU {index}: {name}")
        return

    fields = [field.strip() for field in options.query_gpu.split(",")]
    if "noheader" not in options.format:
        print(", ".join(fields))
    for index, (number, name) in gpus:
        known = {"index": index, "count": len(gpus), "name": name, "gpu_name": name, "driver_version": driver}
        known["compute_cap"] = f"{number // 10}.{number % 10}"
        print(", ".join(str(known.get(field, "[N/A]")) for field in fields))


if __name__ == "__main__":
    _act_as_nvidia_smi(sys.argv[1:])
elif VARIABLE in os.environ and not __package__:
    sys.meta_path.insert(0, _TorchFinder())
