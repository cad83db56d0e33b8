"""The variables of a build: few of the caller's, and the cell's architectures in every build system's spelling."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.gpus.targets import Target
from gpuwheel.wheels.build.cache.inputs import EPOCH
from gpuwheel.wheels.config.project import BuildSystem
from gpuwheel.wheels.config.schema import BuildSettings
from gpuwheel.wheels.plan.cells import BuildCell

_PERSONAL = ("USER", "LOGNAME", "LANG", "LC_*", "TZ", "XDG_*", "PYTHONUSERBASE")
_FLAGS = ("CMAKE_ARGS", "CUFLAGS", "NVCC_APPEND_FLAGS")


def declared_variables(settings: BuildSettings) -> dict[str, str]:
    return process.variables_matching(["SOURCE_DATE_EPOCH", *settings.pass_env])


def passed_flags(settings: BuildSettings) -> dict[str, str]:
    """Return those of the caller's declared variables that may also carry the architectures."""
    return {name: value for name, value in declared_variables(settings).items() if name in _FLAGS}


def base_variables(settings: BuildSettings, scratch: Path) -> dict[str, str]:
    """What is not declared is the same for everyone, but for the way to the network."""
    personal = process.variables_matching(_PERSONAL)
    env = {name: value for name, value in process.clean_environment().items() if name not in personal}
    env |= {"LC_ALL": "C.UTF-8", "TZ": "UTC", "SOURCE_DATE_EPOCH": str(EPOCH), "PYTHONHASHSEED": "0"}
    for names, folder in ((["HOME"], scratch / "home"), (["TMPDIR", "TEMP", "TMP"], scratch / "tmp")):
        folder.mkdir(exist_ok=True)
        env |= dict.fromkeys(names, str(folder))
    if sys.platform != "win32":
        git = shutil.which("git")
        env["PATH"] = os.pathsep.join(dict.fromkeys(["/usr/bin", "/bin", *([str(Path(git).parent)] if git else [])]))
    return env | {"GIT_CEILING_DIRECTORIES": str(scratch)} | declared_variables(settings)


def description(cell: BuildCell) -> dict[str, str]:
    """Return the placeholders that are also variables."""
    code = cell.code
    targets = code.cuda_targets if code else ()
    return {
        "backend": code.toolkit.backend if code else "cpu",
        "version": code.toolkit.version if code else "",
        "cuda": str(cell.cuda or ""),
        "architectures": _for_cmake(targets) or ";".join(code.reasons if code else ()),
        "capabilities": ";".join(dict.fromkeys(target.number for target in targets)),
    }


def architecture_variables(cell: BuildCell, system: BuildSystem) -> dict[str, str]:
    if not (cell.code and cell.code.reasons):
        return {}
    if cell.code.toolkit.backend == "cuda":
        return _for_cuda(cell.code.cuda_targets, system)
    if cell.code.toolkit.backend == "oneapi":
        return {}
    names = ";".join(cell.code.reasons)
    env = dict.fromkeys(("PYTORCH_ROCM_ARCH", "GPU_TARGETS", "AMDGPU_TARGETS"), names)
    env["CMAKE_ARGS"] = f"-DCMAKE_HIP_ARCHITECTURES={names} -DGPU_TARGETS={names}"
    flags = " ".join(f"--offload-arch={name}" for name in cell.code.reasons)
    env["GPUWHEEL_GENCODE"] = flags
    if system in ("plain", "meson"):
        env["HIPCC_COMPILE_FLAGS_APPEND"] = flags
    return env


def platform_variables(cell: BuildCell, *, is_cross: bool) -> dict[str, str]:
    if cell.platform.system == "macos":
        return {"MACOSX_DEPLOYMENT_TARGET": cell.settings.macos, "ARCHFLAGS": f"-arch {cell.platform.machine}"}
    if not is_cross:
        return {}
    env = {"_PYTHON_HOST_PLATFORM": cell.platform.name}
    if cell.python:
        version = cell.python.abi_tag.removeprefix("cp")
        env["SETUPTOOLS_EXT_SUFFIX"] = f".cpython-{version}-{cell.platform.machine}-linux-gnu.so"
    return env


def with_users(env: Mapping[str, str], theirs: Mapping[str, str]) -> dict[str, str]:
    """A user's flags and folders add to ours, which carry the toolchain and the architectures."""
    joined = dict(env)
    for name, value in theirs.items():
        if env.get(name) and name in _FLAGS:
            joined[name] = f"{env[name]} {value}"
        elif env.get(name) and name.endswith("PATH") and name not in ("CUDA_PATH", "ROCM_PATH", "HIP_PATH"):
            joined[name] = env[name] + os.pathsep + value
        else:
            joined[name] = value
    return joined


def _for_cmake(targets: Sequence[Target]) -> str:
    return ";".join(f"{target.number}-{'real' if target.kind == 'sm' else 'virtual'}" for target in targets)


def _for_cuda(targets: Sequence[Target], system: BuildSystem) -> dict[str, str]:
    with_ptx = {target.dotted for target in targets if target.kind == "compute"}
    for_torch = (name + ("+PTX" if name in with_ptx else "") for name in dict.fromkeys(t.dotted for t in targets))
    gencode = " ".join(target.gencode() for target in targets)
    env = {
        "CUDAARCHS": _for_cmake(targets),
        # scikit-build passes this on. Projects that test the variable before enabling CUDA need it defined.
        "CMAKE_ARGS": f"-DCMAKE_CUDA_ARCHITECTURES={_for_cmake(targets)}",
        "TORCH_CUDA_ARCH_LIST": ";".join(for_torch),
        "FORCE_CUDA": "1",
        "GPUWHEEL_GENCODE": gencode,
    }
    # nvcc reads its own variable whoever calls it, so that is set only where there is no other way.
    own = {"meson": "CUFLAGS", "plain": "NVCC_APPEND_FLAGS"}.get(system)
    return env | ({own: gencode} if own else {})
