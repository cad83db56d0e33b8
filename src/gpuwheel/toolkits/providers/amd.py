"""Gets ROCm from AMD's own packages for RHEL 8, whose glibc is that of manylinux_2_28.

Up to ROCm 7.2, each release has a repository of its own. Later ones, the Core SDK, share a repository and carry their
version in the names of their packages.
"""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from gpuwheel.core import process, progress, web
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.toolkits.lockfile import Archive
from gpuwheel.toolkits.providers import archives
from gpuwheel.toolkits.providers.offer import ToolkitUnavailable
from gpuwheel.toolkits.providers.rpm_repository import newest_packages, with_requirements
from gpuwheel.toolkits.recipes import Recipe
from gpuwheel.toolkits.toolkit import Toolkit

_MIRROR_VARIABLE = "GPUWHEEL_AMD_REPOSITORY"
_FIRST_CORE_SDK = (7, 9)
# Each server, by the first version of ROCm that is on it.
_SERVERS = {
    (0, 0): "https://repo.radeon.com/rocm",
    _FIRST_CORE_SDK: "https://repo.amd.com/rocm",
    (10, 0): "https://stable.repo.amd.com/rocm",
}


def solve(recipe: Recipe) -> tuple[Archive, ...] | ToolkitUnavailable:
    """Return the RPM packages that make up a recipe's ROCm, or why AMD's repository cannot supply it."""
    toolkit = recipe.toolkit
    assert toolkit is not None
    try:
        folder = _repository_folder(toolkit)
        if isinstance(folder, ToolkitUnavailable):
            return folder
        return _choose_packages(recipe, toolkit, folder)
    except web.WebError as error:
        return ToolkitUnavailable(f"{error.where} {error.message}; {_MIRROR_VARIABLE} names a mirror")
    except ValueError as error:
        return ToolkitUnavailable(f"its list of packages cannot be read: {error}")


def install(recipe: Recipe, packages: Sequence[Archive], cmake: Path, root: Path) -> None:
    """Download the packages and unpack them into `root`, without running their scripts.

    CMake unpacks them, since it can read an RPM and every toolchain has it.
    """
    assert recipe.toolkit is not None
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        for package in packages:
            file = archives.download(package, _server(recipe.toolkit), _MIRROR_VARIABLE)
            with progress.task(f"Unpacking {package.name}"):
                process.run([cmake, "-E", "tar", "xf", file], env=process.clean_environment(), cwd=Path(scratch))
        # The folder is /opt/rocm-6.4.3, or for the Core SDK /opt/rocm/core-10.0.
        headers = [*Path(scratch).glob("opt/rocm-*/include/hip"), *Path(scratch).glob("opt/rocm/*/include/hip")]
        if not headers:
            raise GpuwheelError("AMD's packages hold no HIP headers", remedy=f"Check the mirror in {_MIRROR_VARIABLE}.")
        headers[0].resolve().parents[1].rename(root)


def _server(toolkit: Toolkit) -> str:
    """Return the URL of the server that has a version of ROCm, or of the user's mirror."""
    first_version = max(first for first in _SERVERS if first <= toolkit.numbers)
    url = os.environ.get(_MIRROR_VARIABLE) or _SERVERS[first_version]
    return url.rstrip("/")


def _repository_folder(toolkit: Toolkit) -> str | ToolkitUnavailable:
    """Return the path, on its server, of the repository that has a version of ROCm."""
    if toolkit.numbers >= (10, 0):
        return "core/packages/rhel8/x86_64"
    if toolkit.numbers >= _FIRST_CORE_SDK:
        return "packages-multi-arch/rhel8/x86_64"
    return _release_folder(toolkit)


def _release_folder(toolkit: Toolkit) -> str | ToolkitUnavailable:
    """Return the repository of a version's last patch release."""
    listing = web.fetch(f"{_server(toolkit)}/rhel8/", {})[0].decode(errors="replace")
    releases = set(re.findall(r'href="(\d+\.\d+)((?:\.\d+)?)/"', listing))
    patches = [patch for version, patch in releases if version == toolkit.version]
    if not patches:
        return ToolkitUnavailable(versions=[version for version, _ in releases])

    # A patch is a suffix such as ".3", and is empty for a version's first release.
    last_patch = max(patches, key=lambda patch: int(patch.removeprefix(".") or 0))
    return f"rhel8/{toolkit.version}{last_patch}/main"


def _choose_packages(recipe: Recipe, toolkit: Toolkit, folder: str) -> tuple[Archive, ...] | ToolkitUnavailable:
    """Return a repository's packages for the compiler and the recipe's libraries, with all that they require."""
    packages = newest_packages(f"{_server(toolkit)}/{folder}")
    libraries = [catalogue().rocm_libraries[name] for name in recipe.libraries]

    if toolkit.numbers >= _FIRST_CORE_SDK:
        runtime = f"amdrocm-runtime-devel{toolkit.version}"
        if runtime not in packages:
            return ToolkitUnavailable(versions=re.findall(r"amdrocm-runtime-devel(\d+\.\d+)", " ".join(packages)))
        wanted = [runtime]
        for library in libraries:
            wanted.append(f"amdrocm-{library.core_sdk}-devel{toolkit.version}")
    else:
        wanted = ["hip-devel", "rocm-llvm", "rocm-device-libs"]
        for library in libraries:
            wanted.append(f"{library.package}-devel")

    for name in wanted:
        if name not in packages:
            return ToolkitUnavailable(f"that release has no {name}")

    chosen = []
    for rpm in with_requirements(wanted, packages):
        fields = {
            "name": rpm.name,
            "version": rpm.version,
            "platform": recipe.platform.name,
            "size": rpm.size,
            "file": f"{folder}/{rpm.location}",
            "sha256": rpm.sha256,
        }
        chosen.append(msgspec.convert(fields, Archive))  # Unlike the constructor, this validates the fields.
    return tuple(chosen)
