"""Describes the libraries that stay out of a wheel: which other wheel supplies each, and from which folder."""

import importlib.metadata
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.version import Version

from gpuwheel.core.platforms import Platform
from gpuwheel.gpus.cuda import CudaRelease
from gpuwheel.gpus.libraries import CudaLibrary, find_library, library_of
from gpuwheel.toolkits.lockfile import LockedEnvironment
from gpuwheel.toolkits.store import library_version


@dataclass(frozen=True)
class Supplier:
    """Another wheel that supplies shared libraries at run time, such as nvidia-cublas or torch."""

    project: str
    folder: str
    """The folder of its libraries, relative to site-packages."""
    floor: Version | None
    """The version that was built against, which becomes the lower bound of the requirement."""
    cuda_major: int | None = None
    """The major version of CUDA. It is set only for NVIDIA's wheels."""
    platforms: tuple[Platform, ...] = ()
    """In a release for several platforms, those that need it."""

    def markers(self) -> list[str]:
        """Return a list with the environment marker for the supplier's platforms. It is empty if all need it."""
        markers = [platform.marker for platform in self.platforms]
        if len(markers) <= 1:
            return markers
        alternatives = " or ".join(f"({marker})" for marker in markers)
        return [f"({alternatives})"]

    def requirement(self, *, any_minor: bool = False) -> str:
        """Return the requirement on this wheel. With `any_minor`, NVIDIA's are bound only to their major version."""
        if self.floor is None:
            return self.project
        major, minor = self.floor.major, self.floor.minor
        # NVIDIA keeps its ABI within a major version. A C++ library such as PyTorch's promises less.
        if not self.cuda_major:
            return f"{self.project}=={major}.{minor}.*"
        if any_minor:
            return f"{self.project}=={major}.*"
        return f"{self.project}>={major}.{minor},<{major + 1}"


def nvidia_suppliers(
    library: CudaLibrary, cuda_major: int, toolchain: LockedEnvironment, ceilings: Mapping[str, Version]
) -> Iterator[Supplier]:
    """Yield NVIDIA's wheel for a library, and then those for the libraries that it loads.

    Each floor is the version in the toolchain, lowered to the library's entry in `ceilings` if it has one.
    """
    for needed in (library, *library.needs()):
        floor = None
        if version := library_version(toolchain, needed, cuda_major):
            floor = Version(version)
            if needed.name in ceilings:
                floor = min(floor, ceilings[needed.name])
        yield Supplier(needed.project(cuda_major), needed.folder(cuda_major), floor, cuda_major)


def floor_ceilings(cuda: CudaRelease | None, linked: Iterable[str]) -> dict[str, Version]:
    """Return the highest lower bound that a wheel may put on a library, by name. Only nvJitLink has one.

    Providers install the newest nvJitLink, though the libraries that load it need only their own toolkit's. Asking for
    more would keep the wheel out of every environment that pins the toolkit, as PyTorch does. There is no limit if
    `linked` has nvJitLink itself.
    """
    is_linked_itself = any(library_of(name) == find_library("nvjitlink") for name in linked)
    if cuda is None or is_linked_itself:
        return {}
    return {"nvjitlink": Version(str(cuda))}


def libraries_of_wheels(site_packages: Path) -> dict[str, Supplier]:
    """Return the supplier of each shared library that is installed in `site_packages`, by the library's file name."""
    suppliers = {}
    for distribution in importlib.metadata.distributions(path=[str(site_packages)]):
        for file in distribution.files or ():
            if re.fullmatch(r"lib.*\.so[.\d]*|.*\.(dll|dylib)", file.name) and ".." not in file.parts:
                folder = str(PurePosixPath(file).parent)
                suppliers[file.name] = Supplier(distribution.name, folder, Version(distribution.version))
    return suppliers
