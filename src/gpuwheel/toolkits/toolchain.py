"""Makes a conda prefix behave like an ordinary compiler and CUDA installation that builds portable files."""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpuwheel import process, progress
from gpuwheel.errors import GpuwheelError
from gpuwheel.folders import replacing
from gpuwheel.toolkits.recipes import Recipe

LAYOUT = "1"
"""Part of every prefix's name. Change it whenever `adapt` changes."""

_TRIAL_PROGRAM = """
#include <string>
#ifdef __CUDACC__
__global__ void kernel(int* out) { *out = 1; }
void launch(int* out) { kernel<<<1, 1>>>(out); }
#endif
std::string describe(int number) { return std::to_string(number); }
"""


def adapt(recipe: Recipe, prefix: Path) -> None:
    triple = f"{recipe.platform.machine}-conda-linux-gnu"
    for tool in (prefix / "bin").glob(f"{triple}-*"):
        _link(prefix / "bin" / tool.name.removeprefix(f"{triple}-"), tool)

    for specs in (prefix / "lib" / "gcc" / triple).glob("*/specs"):
        # conda's gcc writes its own prefix into the RPATH of everything that it links.
        text = re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text(encoding="utf-8"))
        if recipe.static_libstdcxx:
            # Hidden, so that the copy neither replaces nor is replaced by the process's own libstdc++.
            text = text.replace("*link:\n", "*link:\n--exclude-libs=libstdc++.a ")
        with replacing(specs) as scratch:  # Never in place: it may be a hard link into the package cache.
            scratch.write_text(text, encoding="utf-8")

    if recipe.static_libstdcxx:
        # Without the development links, -lstdc++ finds only the archive, however a build system spells it.
        # The shared library is conda's newest, and would need a far newer manylinux than the sysroot.
        for link in [*prefix.glob("lib/**/libstdc++.so"), *prefix.glob(f"{triple}/lib*/libstdc++.so")]:
            link.unlink(missing_ok=True)
        for archive in prefix.glob("lib/gcc/*/*/libstdc++.a"):
            with replacing(archive) as lean:  # Its debug information would add megabytes to every library.
                process.run([prefix / "bin" / "strip", "--strip-debug", "-o", lean, archive], env={})

    if recipe.cuda:
        # Build scripts expect include/ and lib64/ beside nvcc's bin/, as NVIDIA's installer has them.
        target = prefix / "targets" / str(recipe.platform.cuda_target)
        _link(prefix / "lib64", target / "lib")
        for header in (target / "include").iterdir():
            _link(prefix / "include" / header.name, header)


def environment(recipe: Recipe, prefix: Path, base: Mapping[str, str]) -> dict[str, str]:
    """Return `base` with this toolchain as the only one that a build can find."""
    tools = prefix / "bin"
    others = [folder for folder in base.get("PATH", "").split(os.pathsep) if not _is_cuda_bin(folder)]
    env = {
        **base,
        "PATH": os.pathsep.join([str(tools), *others]),
        "CC": str(tools / "gcc"),
        "CXX": str(tools / "g++"),
        "CMAKE_PREFIX_PATH": str(prefix),
        "PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig"),
        "C_INCLUDE_PATH": str(prefix / "include"),
        "CPLUS_INCLUDE_PATH": str(prefix / "include"),
    }
    if recipe.cuda:
        env |= dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"), str(prefix))
        env["CUDACXX"] = str(tools / "nvcc")
        env["CUDAHOSTCXX"] = env["CXX"]
        env["LIBRARY_PATH"] = os.pathsep.join([str(prefix / "lib64"), str(prefix / "lib64" / "stubs")])
    return env


def prove(recipe: Recipe, prefix: Path) -> None:
    """Link a trivial library now, so that a broken toolchain does not show only after a long build."""
    env = environment(recipe, prefix, process.clean_environment())
    with progress.task(f"Trying {recipe.name}"), tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "trial.cpp").write_text(_TRIAL_PROGRAM)
        compiler = ["nvcc", "-x", "cu", "-Xcompiler"] if recipe.cuda else ["g++"]
        try:
            process.run([*compiler, "-fPIC", "-shared", "trial.cpp"], env=env, cwd=Path(scratch))
            banner = process.run(["nvcc", "--version"], env=env) if recipe.cuda else ""
        except process.CommandError as error:
            raise GpuwheelError(
                f"the {recipe.name} toolchain cannot link a trivial library",
                detail=error.detail,
                remedy="Try another toolchain.gcc or manylinux, or a GPUWHEEL_CACHE_DIR with a plain name.",
            ) from error
    if recipe.cuda and f"release {recipe.cuda}," not in banner:
        raise GpuwheelError(
            f"the packages for CUDA {recipe.cuda} hold another nvcc",
            detail=banner.strip(),
            remedy="Run `gpuwheel lock --upgrade`.",
        )


def _is_cuda_bin(folder: str) -> bool:
    """Recognise another toolkit's bin folder. /usr/bin has to stay, even with a distribution's nvcc in it."""
    return os.path.exists(f"{folder}/nvcc") and not os.path.exists(f"{folder}/sh")  # noqa: PTH110


def _link(link: Path, target: Path) -> None:
    if not os.path.lexists(link):
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(os.path.relpath(target, link.parent))
