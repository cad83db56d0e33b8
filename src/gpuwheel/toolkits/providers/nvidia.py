"""CUDA from NVIDIA's redistributable archives. A manifest for each release gives every component's sha256."""

import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from gpuwheel.core import progress, web
from gpuwheel.core.files import unpack_tar
from gpuwheel.gpus.libraries import find_library
from gpuwheel.toolkits.lockfile import Archive
from gpuwheel.toolkits.providers.archives import download, merge
from gpuwheel.toolkits.providers.offer import ToolkitUnavailable
from gpuwheel.toolkits.recipes import Recipe

_VARIABLE = "GPUWHEEL_NVIDIA_ARCHIVES"
_USUAL_PLACE = "https://developer.download.nvidia.com/compute/cuda/redist"
_PLATFORMS = {"linux-x86_64": "linux-x86_64", "linux-aarch64": "linux-sbsa", "windows-x86_64": "windows-x86_64"}
# Releases split and name these differently. Each is taken if the manifest has it.
_COMPILER = ("cuda_nvcc", "libnvvm")
_RUNTIME = ("cuda_cudart", "cuda_cccl", "cccl", "cuda_crt", "cuda_culibos")


def solve(recipe: Recipe) -> tuple[Archive, ...] | ToolkitUnavailable:
    assert recipe.toolkit is not None
    try:
        listing = web.fetch(f"{_base()}/", {})[0].decode(errors="replace")
        releases = set(re.findall(r"redistrib_(\d+\.\d+)\.(\d+)\.json", listing))
        patches = [int(patch) for version, patch in releases if version == recipe.toolkit.version]
        if not patches:
            return ToolkitUnavailable(versions=[version for version, _ in releases])
        manifest = json.loads(web.fetch(f"{_base()}/redistrib_{recipe.toolkit.version}.{max(patches)}.json", {})[0])
        return _choose(recipe, manifest)
    except web.WebError as error:
        return ToolkitUnavailable(f"{error.where} {error.message}; {_VARIABLE} names a mirror")
    except (ValueError, LookupError, TypeError) as error:
        return ToolkitUnavailable(f"its manifest cannot be read: {error!r}")


def install(archives: Sequence[Archive], root: Path) -> None:
    for archive in archives:
        file = download(archive, _base(), _VARIABLE)
        with progress.task(f"Unpacking {archive.name}"), tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            if zipfile.is_zipfile(file) and archive.file.endswith(".zip"):
                shutil.unpack_archive(file, scratch, "zip")
            else:
                unpack_tar(file, Path(scratch), remedy=f"It is {archive.file}. Check the mirror.")
            for top in Path(scratch).iterdir():
                merge(top, root)


def _choose(recipe: Recipe, manifest: dict[str, Any]) -> tuple[Archive, ...] | ToolkitUnavailable:
    wanted = dict.fromkeys(_COMPILER, recipe.platform) | dict.fromkeys(_RUNTIME, recipe.target)
    required = ["cuda_nvcc", "cuda_cudart"]
    for library in (each for name in recipe.libraries for each in (find_library(name), *find_library(name).needs())):
        whole = library.entry.conda.replace("-", "_")
        required.append(whole if whole in manifest else whole.removesuffix("_dev"))
        wanted[required[-1]] = recipe.target
    archives = []
    for name, platform in wanted.items():
        if entry := manifest.get(name, {}).get(_PLATFORMS.get(platform.name)):
            fields = {"name": name, "version": manifest[name]["version"], "platform": platform.name}
            fields |= {"file": entry["relative_path"], "size": int(entry["size"]), "sha256": entry["sha256"]}
            archives.append(msgspec.convert(fields, Archive))
        elif name in required and name != "libnvjitlink":  # Before CUDA 12, nothing needs that one.
            return ToolkitUnavailable(f"that release has no {name} for {platform}")
    return tuple(archives)


def _base() -> str:
    return (os.environ.get(_VARIABLE) or _USUAL_PLACE).rstrip("/")
