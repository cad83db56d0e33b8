"""Libraries that stay out of the wheel: which other wheel supplies each, and from which folder."""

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
    project: str
    folder: str
    """Below site-packages."""
    floor: Version | None
    """The version that was built against."""
    cuda_major: int | None = None
    """Set for NVIDIA's wheels."""
    platforms: tuple[Platform, ...] = ()
    """In a release for several platforms, those that need it."""

    def markers(self) -> list[str]:
        """Return the condition for its platforms, or nothing if it holds on any."""
        if len(self.platforms) > 1:
            return ["(" + " or ".join(f"({platform.marker})" for platform in self.platforms) + ")"]
        return [platform.marker for platform in self.platforms]

    def requirement(self, *, any_minor: bool = False) -> str:
        if self.floor is None:
            return self.project
        major, minor = self.floor.major, self.floor.minor
        if any_minor and self.cuda_major:
            return f"{self.project}=={major}.*"
        # NVIDIA keeps its ABI within a major version. A C++ library such as PyTorch's promises less.
        return self.project + (f">={major}.{minor},<{major + 1}" if self.cuda_major else f"=={major}.{minor}.*")


def nvidia_suppliers(
    library: CudaLibrary, cuda_major: int, toolchain: LockedEnvironment, ceilings: Mapping[str, Version]
) -> Iterator[Supplier]:
    """Yield the wheel of a library, then those of what it loads itself. No floor is above its library's ceiling."""
    for each in (library, *library.needs()):
        version = library_version(toolchain, each, cuda_major)
        floor = Version(version) if version else None
        if floor and each.name in ceilings:
            floor = min(floor, ceilings[each.name])
        yield Supplier(each.project(cuda_major), each.folder(cuda_major), floor, cuda_major)


def floor_ceilings(cuda: CudaRelease | None, linked: Iterable[str]) -> dict[str, Version]:
    """Providers hand out the newest nvJitLink, though the libraries that load it need only their own toolkit's.

    To ask for more would keep the wheel out of every environment that pins the toolkit, as PyTorch does.
    """
    is_linked_itself = any(library_of(name) == find_library("nvjitlink") for name in linked)
    return {} if cuda is None or is_linked_itself else {"nvjitlink": Version(str(cuda))}


def libraries_of_wheels(site_packages: Path) -> dict[str, Supplier]:
    """Index the shared libraries of the build requirements by file name."""
    return {
        file.name: Supplier(distribution.name, str(PurePosixPath(file).parent), Version(distribution.version))
        for distribution in importlib.metadata.distributions(path=[str(site_packages)])
        for file in distribution.files or ()
        if re.fullmatch(r"lib.*\.so[.\d]*|.*\.(dll|dylib)", file.name) and ".." not in file.parts
    }
