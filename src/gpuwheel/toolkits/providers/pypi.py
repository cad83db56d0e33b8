"""CUDA from NVIDIA's wheels, which have had a whole compiler since 13.0."""

import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuwheel.core import process, progress
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.platforms import PLATFORMS, Platform
from gpuwheel.gpus.cuda import releases
from gpuwheel.gpus.libraries import find_library
from gpuwheel.toolkits.hosts import host_of
from gpuwheel.toolkits.lockfile import Archive
from gpuwheel.toolkits.providers.offer import ToolkitUnavailable
from gpuwheel.toolkits.recipes import Recipe
from gpuwheel.toolkits.uv import ask_uv

_FIRST_MAJOR = 13
_COMPILER = ("nvidia-cuda-nvcc", "nvidia-nvvm")


def solve(recipe: Recipe) -> tuple[Archive, ...] | ToolkitUnavailable:
    assert recipe.toolkit is not None
    known = [str(release) for release in releases() if release.major >= _FIRST_MAJOR]
    major = recipe.toolkit.numbers[0]
    if major < _FIRST_MAJOR:
        return ToolkitUnavailable(versions=known)
    libraries = [find_library(name) for name in recipe.libraries]
    extras = ["nvcc", "cccl", "cudart", *(each.name for each in libraries if not each.entry.always_suffixed)]
    wanted = [f"cuda-toolkit[{','.join(extras)}]=={recipe.toolkit.version}.*"]
    wanted += [each.project(major) for each in libraries if each.entry.always_suffixed]
    try:
        # The compiler is for this machine, and all that gets linked is for the target.
        found = {platform: list(_resolve(wanted, platform)) for platform in {recipe.platform, recipe.target}}
    except process.CommandError as error:
        return ToolkitUnavailable(" ".join(error.detail.split())[:300])
    compiler = [each for each in found[recipe.platform] if each.name in _COMPILER]
    return tuple(sorted([*compiler, *(each for each in found[recipe.target] if each.name not in _COMPILER)]))


def install(archives: Sequence[Archive], root: Path) -> None:
    """uv checks each sha256."""
    with progress.task("Installing NVIDIA's wheels"), tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        for platform in sorted({each.platform for each in archives}):
            pins = (
                f"{each.name}=={each.version} --hash=sha256:{each.sha256}"
                for each in archives
                if each.platform == platform
            )
            Path(scratch, "pins.txt").write_text("\n".join(pins))
            options = ["--no-deps", "--require-hashes", "--only-binary=:all:", "--target", platform, "-r", "pins.txt"]
            try:
                _uv(["install", *options], PLATFORMS[platform], Path(scratch))
            except process.CommandError as error:
                remedy = "Check the network. If a locked wheel is gone, run `gpuwheel lock --upgrade`."
                raise GpuwheelError("cannot install NVIDIA's wheels", detail=error.detail, remedy=remedy) from error
        for part in sorted(Path(scratch).glob("*/nvidia/*/")):
            shutil.copytree(part, root, dirs_exist_ok=True, copy_function=shutil.move)


def _resolve(requirements: Sequence[str], platform: Platform) -> Iterator[Archive]:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "wanted.txt").write_text("\n".join(requirements))
        options = ["--quiet", "--only-binary=:all:", "--format", "pylock.toml", "wanted.txt"]
        document = tomllib.loads(_uv(["compile", *options], platform, Path(scratch)))
    for package in document["packages"]:
        if not package["name"].startswith("nvidia-"):
            continue
        wheel = package["wheels"][0]
        file = wheel.get("name") or re.split("[/\\\\]", wheel.get("url") or wheel["path"])[-1]
        sha256 = wheel.get("hashes", {}).get("sha256")
        if not sha256:
            raise GpuwheelError(f"the index gives no sha256 for {file}", remedy="Have uv use an index that does.")
        yield Archive(package["name"], package["version"], platform.name, file, wheel.get("size", 0), sha256)


def _uv(arguments: Sequence[str], platform: Platform, folder: Path) -> str:
    for_platform = ["--python-platform", host_of(platform).uv_platform(platform)]
    return ask_uv(["pip", *arguments, "--python", sys.executable, *for_platform], folder)
