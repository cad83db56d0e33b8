"""Gets CUDA from NVIDIA's redistributable archives. A manifest for each release gives every component's sha256."""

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

_MIRROR_VARIABLE = "GPUWHEEL_NVIDIA_ARCHIVES"
_DEFAULT_URL = "https://developer.download.nvidia.com/compute/cuda/redist"
_PLATFORMS = {"linux-x86_64": "linux-x86_64", "linux-aarch64": "linux-sbsa", "windows-x86_64": "windows-x86_64"}
# Releases split and name these components differently, so each is taken only if the manifest has it.
_COMPILER = ("cuda_nvcc", "libnvvm")
_RUNTIME = ("cuda_cudart", "cuda_cccl", "cccl", "cuda_crt", "cuda_culibos")


def solve(recipe: Recipe) -> tuple[Archive, ...] | ToolkitUnavailable:
    """Return the archives of the last patch release of a recipe's CUDA, or why NVIDIA's server cannot supply it."""
    assert recipe.toolkit is not None
    try:
        listing = web.fetch(f"{_base_url()}/", {})[0].decode(errors="replace")
        releases = set(re.findall(r"redistrib_(\d+\.\d+)\.(\d+)\.json", listing))
        patches = [int(patch) for version, patch in releases if version == recipe.toolkit.version]
        if not patches:
            return ToolkitUnavailable(versions=[version for version, _ in releases])

        manifest_url = f"{_base_url()}/redistrib_{recipe.toolkit.version}.{max(patches)}.json"
        manifest = json.loads(web.fetch(manifest_url, {})[0])
        return _choose_archives(recipe, manifest)
    except web.WebError as error:
        return ToolkitUnavailable(f"{error.where} {error.message}; {_MIRROR_VARIABLE} names a mirror")
    except (ValueError, LookupError, TypeError) as error:
        return ToolkitUnavailable(f"its manifest cannot be read: {error!r}")


def install(archives: Sequence[Archive], root: Path) -> None:
    """Download the archives, and unpack them all into `root`."""
    for archive in archives:
        file = download(archive, _base_url(), _MIRROR_VARIABLE)
        with progress.task(f"Unpacking {archive.name}"), tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            if zipfile.is_zipfile(file) and archive.file.endswith(".zip"):
                shutil.unpack_archive(file, scratch, "zip")
            else:
                unpack_tar(file, Path(scratch), remedy=f"It is {archive.file}. Check the mirror.")
            for top in Path(scratch).iterdir():
                merge(top, root)


def _choose_archives(recipe: Recipe, manifest: dict[str, Any]) -> tuple[Archive, ...] | ToolkitUnavailable:
    """Return a manifest's archives of the compiler for the build machine, and of the libraries for the target."""
    libraries = _library_components(recipe, manifest)
    required = ["cuda_nvcc", "cuda_cudart", *libraries]
    platforms = dict.fromkeys(_COMPILER, recipe.platform) | dict.fromkeys([*_RUNTIME, *libraries], recipe.target)

    archives = []
    for name, platform in platforms.items():
        entry = manifest.get(name, {}).get(_PLATFORMS.get(platform.name))
        if entry:
            fields = {
                "name": name,
                "version": manifest[name]["version"],
                "platform": platform.name,
                "file": entry["relative_path"],
                "size": int(entry["size"]),
                "sha256": entry["sha256"],
            }
            archives.append(msgspec.convert(fields, Archive))  # Unlike the constructor, this validates the fields.
        elif name in required and name != "libnvjitlink":  # Before CUDA 12, nothing needs that one.
            return ToolkitUnavailable(f"that release has no {name} for {platform}")
    return tuple(archives)


def _library_components(recipe: Recipe, manifest: dict[str, Any]) -> list[str]:
    """Return the manifest's names for the recipe's libraries, and for the libraries that these need."""
    components = []
    for name in recipe.libraries:
        requested = find_library(name)
        for library in (requested, *requested.needs()):
            component = library.entry.conda.replace("-", "_")
            if component not in manifest:
                component = component.removesuffix("_dev")
            components.append(component)
    return components


def _base_url() -> str:
    return (os.environ.get(_MIRROR_VARIABLE) or _DEFAULT_URL).rstrip("/")
