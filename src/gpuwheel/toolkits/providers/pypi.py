"""Gets CUDA from NVIDIA's wheels, which have had a whole compiler since 13.0."""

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
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.toolkits.uv import ask_uv

_FIRST_MAJOR = 13
_COMPILER = ("nvidia-cuda-nvcc", "nvidia-nvvm")


def solve(recipe: Recipe) -> tuple[Archive, ...] | ToolkitUnavailable:
    """Return the wheels that make up a recipe's CUDA, or why the package index cannot supply it."""
    assert recipe.toolkit is not None
    if recipe.toolkit.numbers[0] < _FIRST_MAJOR:
        return ToolkitUnavailable(versions=[str(release) for release in releases() if release.major >= _FIRST_MAJOR])

    requirements = _requirements_for(recipe.toolkit, recipe.libraries)
    wheels = {}
    try:
        for platform in {recipe.platform, recipe.target}:
            wheels[platform] = list(_resolve(requirements, platform))
    except process.CommandError as error:
        return ToolkitUnavailable(" ".join(error.detail.split())[:300])

    # The compiler is for this machine, and all that gets linked is for the target.
    compiler = [wheel for wheel in wheels[recipe.platform] if wheel.name in _COMPILER]
    libraries = [wheel for wheel in wheels[recipe.target] if wheel.name not in _COMPILER]
    return tuple(sorted(compiler + libraries))


def _requirements_for(toolkit: Toolkit, library_names: Sequence[str]) -> list[str]:
    """Return the requirements for a toolkit: `cuda-toolkit` with extras, and the libraries that it has no extra for."""
    extras = ["nvcc", "cccl", "cudart"]
    separate_projects = []
    for name in library_names:
        library = find_library(name)
        if library.entry.always_suffixed:
            separate_projects.append(library.project(toolkit.numbers[0]))
        else:
            extras.append(library.name)
    return [f"cuda-toolkit[{','.join(extras)}]=={toolkit.version}.*", *separate_projects]


def install(archives: Sequence[Archive], root: Path) -> None:
    """Install the wheels with uv, which checks each sha256, and merge their contents into `root`."""
    pins_by_platform: dict[str, list[str]] = {}
    for archive in archives:
        pin = f"{archive.name}=={archive.version} --hash=sha256:{archive.sha256}"
        pins_by_platform.setdefault(archive.platform, []).append(pin)

    with progress.task("Installing NVIDIA's wheels"), tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        for platform, pins in sorted(pins_by_platform.items()):
            Path(scratch, "pins.txt").write_text("\n".join(pins))
            options = ["--no-deps", "--require-hashes", "--only-binary=:all:", "--target", platform, "-r", "pins.txt"]
            try:
                _run_uv_pip(["install", *options], PLATFORMS[platform], Path(scratch))
            except process.CommandError as error:
                remedy = "Check the network. If a locked wheel is gone, run `gpuwheel lock --upgrade`."
                raise GpuwheelError("cannot install NVIDIA's wheels", detail=error.detail, remedy=remedy) from error
        for part in sorted(Path(scratch).glob("*/nvidia/*/")):
            shutil.copytree(part, root, dirs_exist_ok=True, copy_function=shutil.move)


def _resolve(requirements: Sequence[str], platform: Platform) -> Iterator[Archive]:
    """Resolve requirements for a platform with uv, and yield NVIDIA's wheels among the result."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "wanted.txt").write_text("\n".join(requirements))
        options = ["--quiet", "--only-binary=:all:", "--format", "pylock.toml", "wanted.txt"]
        document = tomllib.loads(_run_uv_pip(["compile", *options], platform, Path(scratch)))
    for package in document["packages"]:
        if not package["name"].startswith("nvidia-"):
            continue
        wheel = package["wheels"][0]
        file = wheel.get("name")
        if not file:
            location = wheel.get("url") or wheel["path"]
            file = re.split(r"[/\\]", location)[-1]
        sha256 = wheel.get("hashes", {}).get("sha256")
        if not sha256:
            raise GpuwheelError(f"the index gives no sha256 for {file}", remedy="Have uv use an index that does.")
        yield Archive(package["name"], package["version"], platform.name, file, wheel.get("size", 0), sha256)


def _run_uv_pip(arguments: Sequence[str], platform: Platform, folder: Path) -> str:
    """Run a `uv pip` command for a platform, which need not be this machine's, and return its output."""
    platform_options = ["--python-platform", host_of(platform).uv_platform(platform)]
    return ask_uv(["pip", *arguments, "--python", sys.executable, *platform_options], folder)
