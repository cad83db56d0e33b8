"""The built-in Jimver/cuda-toolkit, which uses gpuwheel's own toolchains."""

import json
import re
from pathlib import Path

from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import this_platform
from gpuwheel.gpus.cuda import find_release
from gpuwheel.gpus.libraries import library_of
from gpuwheel.runner.actions.call import ActionCall
from gpuwheel.toolkits import toolchain
from gpuwheel.toolkits.recipes import toolchain_recipe
from gpuwheel.toolkits.store import obtain
from gpuwheel.toolkits.toolkit import Toolkit

_USUAL_LIBRARIES = ("cublas", "cufft", "curand", "cusparse", "cusolver", "nvrtc")
_WITH_ALL_LIBRARIES = ("toolkit", "libraries", "libraries-dev")
# NVIDIA's packages of these are named libNAME, and the real action would ask for cuda-NAME.
_NOT_A_SUB_PACKAGE = re.compile(r"(?:lib)?((?:cublas|cufft|curand|cusolver|cusparse|npp|nvjpeg)(?:[-_]dev)?)")


def set_up(call: ActionCall) -> None:
    """Get the requested CUDA toolkit, and set the job's PATH and variables as the real action does."""
    version = re.fullmatch(r"([0-9]+)\.([0-9]+)\.[0-9]+", call.text("cuda"))
    if not version:
        raise InputError(f"cuda is {call.text('cuda')!r}", remedy="Give all three numbers, such as 12.8.1.")
    libraries = _libraries(call)
    _json_list(call, "linux-local-args")  # It has no effect here, but the real action fails if it is malformed.

    cuda = find_release(f"{version[1]}.{version[2]}")
    recipe = toolchain_recipe(this_platform(), Toolkit("cuda", str(cuda)), libraries=libraries)
    prefix = obtain(recipe).prefix
    env = toolchain.environment(recipe, prefix, {})
    root = Path(env["CUDA_PATH"])

    call.job.paths += dict.fromkeys([str(root / "bin"), str(prefix / "bin")])
    call.job.env |= {name: value for name, value in env.items() if name != "PATH"}
    variable = f"CUDA_PATH_V{version[1]}_{version[2]}"
    call.export(variable, root)
    call.export("CUDA_PATH_VX_Y", variable)
    library_path = str(root / "lib64")
    if inherited := call.env.get("LD_LIBRARY_PATH"):
        library_path += f":{inherited}"
    call.export("LD_LIBRARY_PATH", library_path)

    call.outputs |= {"cuda": call.text("cuda"), "CUDA_PATH": str(root)}
    call.say(f"CUDA {cuda} is in {root}")


def _libraries(call: ActionCall) -> list[str]:
    """Return the libraries that the real action would install beside the compiler."""
    packages, others = _json_list(call, "sub-packages"), _json_list(call, "non-cuda-sub-packages")
    if packages and call.text("method") == "local":
        raise InputError("on Linux, the method `local` takes no sub-packages", remedy="Set `method: network`.")
    for name in packages:
        if match := _NOT_A_SUB_PACKAGE.fullmatch(name):
            remedy = f"List lib{match[1].replace('_', '-')} under non-cuda-sub-packages."
            raise InputError(f"Linux has no package cuda-{name}", remedy=remedy)
        if "_" in name:
            remedy = "Names with underscores are those of the installer for Windows. Write a dash, or leave it out."
            raise InputError(f"Linux has no package cuda-{name}", remedy=remedy)

    stems = [re.sub(r"^lib|-dev$", "", name) for name in [*packages, *others]]
    if not packages or any(name in _WITH_ALL_LIBRARIES for name in packages):
        stems += _USUAL_LIBRARIES
    libraries = []
    for stem in stems:
        if library := library_of(f"lib{stem}.so"):
            libraries.append(library.name)
    return list(dict.fromkeys(libraries))


def _json_list(call: ActionCall, name: str) -> list[str]:
    """Return the items of an input that has to be a JSON array."""
    remedy = """Write a JSON array in quotes, such as '["nvcc"]' or '[]'."""
    try:
        items = json.loads(call.inputs.get(name, "[]"))
    except ValueError as error:
        raise InputError(f"{name} is not JSON: {error}", remedy=remedy) from error
    if not isinstance(items, list):
        raise InputError(f"{name} is not an array", remedy=remedy)
    return [str(item) for item in items]
