"""The variables that make a toolchain the only one that a build can find, and the proof that it works."""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.core import process, progress
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.toolkits import layout
from gpuwheel.toolkits.recipes import Recipe
from gpuwheel.toolkits.system_compilers import system_compiler

_TRIAL_PROGRAM = """
#include <string>
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
#if defined(__CUDACC__) || defined(__HIP__)
__global__ void kernel(int* out) { *out = 1; }
void launch(int* out) { kernel<<<1, 1>>>(out); }
#endif
std::string describe(int number) { return std::to_string(number); }
"""


def environment(recipe: Recipe, prefix: Path, base: Mapping[str, str]) -> dict[str, str]:
    system, root = recipe.platform.system, layout.toolkit_root(recipe, prefix)
    home = prefix / "Library" if system == "windows" else prefix
    env = dict(base) if system == "linux" else system_compiler(recipe.platform, base)
    ours = [prefix / layout.WRAPPERS, home / "bin", root / "bin"]
    others = [folder for folder in env.get("PATH", "").split(os.pathsep) if not _is_cuda_bin(folder)]
    env["PATH"] = os.pathsep.join([*dict.fromkeys(str(folder) for folder in ours if folder.is_dir()), *others])
    env["CMAKE_PREFIX_PATH"] = os.pathsep.join(dict.fromkeys(map(str, [root, home])))
    if system == "linux":
        env |= {"CC": str(prefix / "bin" / "gcc"), "CXX": str(prefix / "bin" / "g++")}
    if system != "windows" and not recipe.cross_target:
        env["PKG_CONFIG_PATH"] = str(prefix / "lib" / "pkgconfig")
    if system == "linux":
        folders = [*([root] if recipe.toolkit else []), *([] if recipe.cross_target else [prefix])]
        headers = os.pathsep.join(dict.fromkeys(str(folder / "include") for folder in folders))
        env |= dict.fromkeys(("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH") if headers else (), headers)
    if (prefix / layout.CMAKE_FILE).exists():
        env["CMAKE_TOOLCHAIN_FILE"] = str(prefix / layout.CMAKE_FILE)
    return env | _toolkit_variables(recipe, prefix, root, env["CXX"])


def _toolkit_variables(recipe: Recipe, prefix: Path, root: Path, host_compiler: str) -> dict[str, str]:
    backend, is_linux = recipe.toolkit.backend if recipe.toolkit else None, recipe.platform.system == "linux"
    wrappers = prefix / layout.WRAPPERS
    if backend == "cuda":
        env = dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"), str(root))
        env["CUDACXX"] = str(root / "bin" / ("nvcc" if is_linux else "nvcc.exe"))
        libraries = os.pathsep.join([str(root / "lib64"), str(root / "lib64" / "stubs")])
        return env | ({"CUDAHOSTCXX": host_compiler, "LIBRARY_PATH": libraries} if is_linux else {})
    if backend == "rocm":
        env = dict.fromkeys(("ROCM_PATH", "ROCM_HOME", "HIP_PATH"), str(root))
        return env | {"HIPCXX": str(wrappers / "amdclang++"), "HIP_PLATFORM": "amd", "LIBRARY_PATH": str(root / "lib")}
    if backend == "oneapi":
        compilers = (str(wrappers / "icx"), str(wrappers / "icpx")) if is_linux else ("icx", "icx")
        return {"CC": compilers[0], "CXX": compilers[1], "CMPLR_ROOT": str(root)}
    return {}


def runtime_environment(recipe: Recipe, prefix: Path, base: Mapping[str, str]) -> dict[str, str]:
    """As `environment`, and so that what was compiled also runs, against the same libraries."""
    env, root = environment(recipe, prefix, base), layout.toolkit_root(recipe, prefix)
    if recipe.toolkit and recipe.platform.system == "linux":
        folder = root / ("lib64" if recipe.toolkit.cuda else "lib")
        env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(folder), env.get("LD_LIBRARY_PATH")]))
        if recipe.toolkit.backend == "oneapi":
            env["OCL_ICD_FILENAMES"] = os.pathsep.join(map(str, sorted(folder.glob("**/libintelocl.so"))))
    return env


def prove(recipe: Recipe, prefix: Path) -> None:
    """Link a trivial library now, so that a broken or mislabelled toolchain does not show only after a long build."""
    env, toolkit = environment(recipe, prefix, process.clean_environment()), recipe.toolkit
    if toolkit and (found := _version(recipe, prefix, env)) != toolkit.version:
        raise GpuwheelError(
            f"{recipe.origin.path or recipe.origin.image or 'the download'} holds version {found}, not {toolkit.title}",
            remedy=f"Correct `{toolkit.backend}`, toolchain.path or toolchain.image, or run `gpuwheel lock --upgrade`.",
        )
    with progress.task(f"Trying {recipe.name}"), tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "trial.cpp").write_text(_TRIAL_PROGRAM)
        try:
            process.run([*_trial_command(recipe, env), "trial.cpp"], env=env, cwd=Path(scratch))
        except process.CommandError as error:
            raise GpuwheelError(
                f"the {recipe.name} toolchain cannot link a trivial library",
                detail=error.detail,
                remedy="Try another toolchain.gcc or manylinux, or a GPUWHEEL_CACHE_DIR with a plain name.",
            ) from error


def _trial_command(recipe: Recipe, env: Mapping[str, str]) -> list[str]:
    backend, is_windows = recipe.toolkit.backend if recipe.toolkit else None, recipe.platform.system == "windows"
    if backend == "cuda":
        return [env["CUDACXX"], "-x", "cu", "-shared", *([] if is_windows else ["-Xcompiler", "-fPIC"])]
    compiler = [env["HIPCXX"], "-x", "hip", "--offload-arch=gfx90a"] if backend == "rocm" else [env["CXX"]]
    return [*compiler, *(["/LD", "/EHsc"] if is_windows else ["-fPIC", "-shared"])]


def _version(recipe: Recipe, prefix: Path, env: Mapping[str, str]) -> str:
    """Ask the toolkit itself."""
    assert recipe.toolkit is not None
    if recipe.toolkit.backend == "rocm":
        header = layout.toolkit_root(recipe, prefix) / "include" / "hip" / "hip_version.h"
        text = header.read_text(encoding="utf-8") if header.is_file() else ""
        return ".".join(re.findall(r"define HIP_VERSION_M(?:AJ|IN)OR (\d+)", text)) or "unknown"
    banner = process.run([env["CUDACXX" if recipe.toolkit.cuda else "CXX"], "--version"], env=env)
    found = re.search(r"(?:release|Compiler) (\d+\.\d+)", banner)
    return found[1] if found else "unknown"


def _is_cuda_bin(folder: str) -> bool:
    """Recognise another toolkit's bin folder. /usr/bin has to stay, even with a distribution's nvcc in it."""
    has_nvcc = any(os.path.exists(f"{folder}/{name}") for name in ("nvcc", "nvcc.exe"))  # noqa: PTH110
    return has_nvcc and not os.path.exists(f"{folder}/sh")  # noqa: PTH110
