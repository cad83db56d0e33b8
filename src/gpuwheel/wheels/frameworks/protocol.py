"""What gpuwheel needs to know about a framework that extensions are compiled against."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gpuwheel.core.platforms import Platform
from gpuwheel.toolkits.toolkit import Toolkit


class Framework(Protocol):
    """A Python package, such as PyTorch, whose headers and libraries an extension is built with."""

    name: str
    """Its name on an index. This is also its key in the table, and its axis in the test matrix."""
    title: str
    """Its name in messages."""
    disk_bytes: int
    """The free space that a build needs when it installs the framework."""
    cuda_libraries: frozenset[str]
    """The CUDA libraries that its headers include, whatever an extension itself calls."""
    loaded_libraries: frozenset[str]
    """The CUDA libraries that it installs and loads, so that an extension finds them in the process."""
    build_requirements: tuple[str, ...]
    """Other packages that a build has to install beside it."""
    is_header_only: bool
    """Whether extensions link none of its libraries, so that a binary does not show which release it needs."""
    pins_cuda_wheels: bool
    """Whether each release requires exact versions of NVIDIA's wheels."""
    openmp_folder: str
    """The folder below site-packages in which it has the OpenMP runtime that extensions have to share, if any."""

    def versions(self) -> Sequence[str]:
        """Return the releases that gpuwheel knows, as major.minor, newest first."""

    def cuda_builds(self, version: str) -> tuple[str, ...]:
        """Return the CUDA versions that a release is built for, starting with that of the usual index.

        Raises InputError if `version` is not a release.
        """

    def index_for(
        self, version: str, toolkit: Toolkit | None, platform: Platform, *, exact: bool = False
    ) -> str | None:
        """Return the name of the index with the build for a toolkit: "" for the usual index, None if there is none.

        With `exact`, a build for the toolkit's own minor version wins over one on the usual index.
        """

    def index_options(self, index: str) -> list[str]:
        """Return the options with which uv installs from an index that `index_for` named."""

    def requirement_of_wheel(self, version: str) -> str:
        """Return the requirement of a wheel that was built against a release."""

    def gpu_requirements(self, cuda_major: str) -> list[str]:
        """Return what has to be installed beside it before it can use an NVIDIA GPU."""

    def installed_cuda(self, site_packages: Path) -> str | None:
        """Return the CUDA version that an installed copy was built for, or None if there is no such copy."""

    def is_used_by(self, build_script: str) -> bool:
        """Say whether the text of a setup.py or a CMakeLists.txt builds against the framework."""

    def owns_library(self, file_name: str) -> bool:
        """Say whether a shared library is one of the framework's own."""

    def has_cxx11_abi(self, version: str) -> bool:
        """Say whether a release on the usual index was compiled with libstdc++'s C++11 ABI."""

    def first_release_with(self, symbol: str) -> str | None:
        """Return the release that added a function to its stable ABI, if that is known."""

    def oldest_release_for(self, symbols: Sequence[str], built_against: str) -> str:
        """Return the first release whose stable ABI has all of a binary's symbols."""

    def is_unstable_symbol(self, symbol: str) -> bool:
        """Say whether a binary that imports this symbol works with only one release."""


@dataclass(frozen=True)
class FrameworkRelease:
    """The release of a framework that one cell is built against."""

    framework: Framework
    version: str
    index: str = ""
    """The index that has its build for the cell's toolkit. Empty for the usual one."""

    @property
    def name(self) -> str:
        return self.framework.name

    @property
    def requirement(self) -> str:
        """The requirement that installs this release, such as `torch==2.9.*`."""
        return f"{self.name}=={self.version}.*"

    @property
    def index_options(self) -> list[str]:
        """The options with which uv installs this release from its index."""
        if not self.index:
            return []
        return self.framework.index_options(self.index)

    def __str__(self) -> str:
        return self.name + self.version
