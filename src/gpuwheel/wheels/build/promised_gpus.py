"""Shows a build script the promised GPUs in place of those of the machine, which may have none."""

import json
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.core.process import prepend_path
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.toolkits.pythons import VirtualEnv
from gpuwheel.wheels.build import promised_gpus_hook
from gpuwheel.wheels.build.wrapper.settings import TRIAL_HEADER
from gpuwheel.wheels.plan.cells import BuildCell

_HOOK_MODULE = "_gpuwheel_promised_gpus"
# CMake learns the `native` architectures from a tiny program, and so do many projects' own checks.
# It reads them from a variable, four characters for each, so that the same program serves every set of GPUs.
_HEADER_FOR_TRIALS = """
#include <stdlib.h>
#include <string.h>
static inline const char* gpuwheel_capabilities() {
  const char* listed = getenv("GPUWHEEL_PROMISED_CAPABILITIES");
  return listed ? listed : "";
}
static inline cudaError_t gpuwheel_count(int* count) {
  *count = (int)strlen(gpuwheel_capabilities()) / 4;
  return cudaSuccess;
}
static inline cudaError_t gpuwheel_describe(struct cudaDeviceProp* properties, int device) {
  const int capability = atoi(gpuwheel_capabilities() + 4 * device);
  *properties = cudaDeviceProp();
  properties->major = capability / 10;
  properties->minor = capability % 10;
  return cudaSuccess;
}
#undef cudaGetDeviceProperties
#define cudaGetDeviceProperties gpuwheel_describe
#define cudaGetDeviceCount gpuwheel_count
"""


def show_promised_gpus(
    cell: BuildCell, env: Mapping[str, str], scratch: Path, venv: VirtualEnv | None
) -> dict[str, str]:
    """Return variables with which `nvidia-smi`, PyTorch and CMake report the cell's NVIDIA GPUs, oldest first.

    A script that looks only at the first one then chooses the settings that suit them all.
    """
    if not (cell.cuda and cell.code and cell.code.gpus and cell.settings.build.replace_architectures):
        return dict(env)

    gpus = sorted((gpu.capability, f"NVIDIA {gpu.name.upper()}") for gpu in cell.code.gpus)
    description = {"gpus": gpus, "cuda": str(cell.cuda), "driver": cell.cuda.oldest_driver}
    env = {**env, promised_gpus_hook.VARIABLE: json.dumps(description)}

    folder = scratch / "promised-gpus"
    folder.mkdir()
    hook_folder = venv.site_packages if venv else folder
    hook = shutil.copy(promised_gpus_hook.__file__, hook_folder / f"{_HOOK_MODULE}.py")
    if venv:
        (venv.site_packages / f"{_HOOK_MODULE}.pth").write_text(f"import {_HOOK_MODULE}\n", encoding="utf-8")
    if not this_host().runs_scripts:
        return env

    header = folder / "promised_gpus.cuh"
    header.write_text(_HEADER_FOR_TRIALS, encoding="utf-8")
    env["GPUWHEEL_PROMISED_CAPABILITIES"] = "".join(f"{number:4}" for number, _ in gpus)
    env[TRIAL_HEADER] = str(header)

    script = folder / "nvidia-smi"
    command = shlex.join([sys.executable, "-I", "-S", str(hook)])
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
    script.chmod(0o755)
    return prepend_path(env, folder)
