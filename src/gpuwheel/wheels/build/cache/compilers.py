"""Puts the wrapper in front of a build's compilers."""

import json
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from gpuwheel.core.locations import cache_dir, cache_folder
from gpuwheel.core.process import prepend_path
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.wheels.build.cache.notices import notices_folder
from gpuwheel.wheels.build.cache.store import CacheStore
from gpuwheel.wheels.build.trace.accesses import PAUSE, REQUEST, as_prefixes
from gpuwheel.wheels.build.trace.session import module_command
from gpuwheel.wheels.build.wrapper.flags import GCC_NAMES, UNRESOLVED_HEADERS
from gpuwheel.wheels.build.wrapper.settings import INSIDE, TRIAL
from gpuwheel.wheels.plan.cells import BuildCell

_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc", "amdclang++", "hipcc", "icx", "icpx")
_VARIABLES = ("CC", "CXX", "CUDACXX", "HIPCXX")
# Build scripts take nvcc from below these, and so have to find the wrapper there.
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAHOME", "CUDA_TOOLKIT_ROOT_DIR")
# Build systems try the compiler on many tiny programs, in folders of random names.
_TRIALS = "*/CMakeScratch/*|*/CMakeTmp*|*/CompilerId*|*/meson-private/*"


def wrap_compilers(
    env: Mapping[str, str], cell: BuildCell, scratch: Path, prefix: Path, store: CacheStore | None, jobs: int
) -> dict[str, str]:
    """Write a script for each compiler that starts the wrapper, and return `env` changed to use the scripts.

    On Windows, which cannot run a script as a program, `env` is returned unchanged.
    """
    if not this_host().runs_scripts:
        return dict(env)

    home = scratch / "compilers"
    fake_toolkit = home / "toolchain"
    scripts = fake_toolkit / "bin"
    scripts.mkdir(parents=True)
    notices_folder(scratch).mkdir()
    (home / "stages").mkdir()

    settings = {
        "read": [],
        "write": "",
        "toolchain": prefix.name + env.get("GPUWHEEL_COMPILER", ""),
        "folders": as_prefixes([*toolchain_folders(prefix), home]),
        "cache": str(cache_dir()),
        "scratch": str(scratch),
        "temp": env["TMPDIR"],
        "slots": str(cache_folder("slots")),
        "jobs": jobs,
        "targets": [],
        "takes seed": bool(cell.cuda and cell.cuda.version >= (12, 9)),
        "replace": cell.settings.build.replace_architectures,
    }
    if store:
        settings["read"] = [str(folder) for folder in store.readable]
        settings["write"] = str(store.writable)
    if cell.code and cell.cuda:
        settings["targets"] = list(cell.code.reasons)
    (home / "settings.json").write_text(json.dumps(settings), encoding="utf-8")

    for name, program in _find_compilers(env).items():
        _write_script(scripts / name, program, home / "settings.json")

    wrapped = {name: str(scripts / Path(env[name]).name) for name in _VARIABLES if name in env}
    if toolkit := env.get("CUDA_HOME"):
        _complete_toolkit(fake_toolkit, Path(toolkit))
        wrapped |= dict.fromkeys(_TOOLKIT_VARIABLES, str(fake_toolkit))
    return prepend_path({**env, **wrapped}, scripts)


def _find_compilers(env: Mapping[str, str]) -> dict[str, str]:
    """Return the real compilers by file name: those on PATH, and those that variables such as CC name."""
    programs = {}
    for name in _COMPILERS:
        if found := shutil.which(name, path=env["PATH"]):
            programs[name] = found
    for variable in _VARIABLES:
        if variable in env:
            programs[Path(env[variable]).name] = env[variable]
    return programs


def _complete_toolkit(fake_toolkit: Path, toolkit: Path) -> None:
    """Link the rest of a toolkit into the folder of the scripts, so that this folder can be CUDA_HOME.

    Builds look for nvcc in CUDA_HOME, and for the rest of CUDA beside nvcc.
    """
    for part in [*toolkit.iterdir(), *(toolkit / "bin").iterdir()]:
        link = fake_toolkit / part.relative_to(toolkit)
        if not link.exists():
            link.symlink_to(part)


def toolchain_folders(prefix: Path) -> list[Path]:
    """Return the folders that a toolchain's identity covers. An installed toolkit lies outside the prefix."""
    return [prefix, *(part.resolve() for part in prefix.glob("toolkit/*") if part.is_symlink())]


def _write_script(path: Path, program: str, settings: Path) -> None:
    """Write the shell script that takes the place of the compiler `program`.

    The script runs the compiler directly when another compiler calls it or it is only asked a question. Otherwise it
    pauses the tracer and starts the wrapper.
    """
    wrapper = [*module_command("gpuwheel.wheels.build.wrapper.main"), str(settings), program]
    plain = f"export {INSIDE}=1; exec {shlex.quote(program)}"
    wrapped = f"test -e {REQUEST}{PAUSE}; exec {shlex.join(wrapper)}"

    in_trial = plain  # Most compilers answer a trial sooner than the wrapper would start.
    if path.name == "nvcc":
        in_trial = f"export {TRIAL}=1; {wrapped}"
    elif path.name in GCC_NAMES and sys.platform == "linux":
        in_trial = f"{plain} {UNRESOLVED_HEADERS}"

    path.write_text(
        f"""#!/bin/sh
case "${INSIDE} $PWD/ $*" in
  1*|*" --version"*|*" -print-"*) {plain} "$@";;
  {_TRIALS}) {in_trial} "$@";;
esac
{wrapped} "$@"
"""
    )
    path.chmod(0o755)
