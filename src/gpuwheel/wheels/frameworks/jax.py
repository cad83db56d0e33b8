"""JAX: extensions that register their kernels through its foreign function interface."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.platforms import Platform
from gpuwheel.core.resources import GIB
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.cuda import parse_version, releases
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.wheels.frameworks.published import cuda_builds_of, runtime_required_by

_BUILDS_AGAINST_IT = re.compile(r"ffi\.include_dir|\bimport jaxlib\b|\bjax\.(extend\.)?ffi\b")


class Jax:
    """JAX as a `Framework`. Its extensions use only its headers, and link none of its libraries."""

    name = "jax"
    title = "JAX"
    disk_bytes = GIB
    cuda_libraries: frozenset[str] = frozenset()
    loaded_libraries: frozenset[str] = frozenset()
    build_requirements: tuple[str, ...] = ()
    is_header_only = True
    pins_cuda_wheels = False
    openmp_folder = ""

    def versions(self) -> Sequence[str]:
        return sorted(catalogue().jax, key=parse_version, reverse=True)

    def cuda_builds(self, version: str) -> tuple[str, ...]:
        return cuda_builds_of(self.title, catalogue().jax, version, self._published_builds)

    def _published_builds(self, version: str) -> list[str]:
        """Ask the package index which CUDA versions a release's plugins require, newest first."""
        majors = sorted({release.major for release in releases()}, reverse=True)
        builds = []
        for major in majors:
            builds += runtime_required_by(f"jax-cuda{major}-plugin[with-cuda]=={version}.*")
        return builds

    def index_for(
        self, version: str, toolkit: Toolkit | None, platform: Platform, *, exact: bool = False
    ) -> str | None:
        """Return "" for the usual index, or None if the release has no plugin for this major version of CUDA.

        One build of JAX serves every GPU, through a plugin for each toolkit.
        """
        if toolkit and toolkit.cuda:
            majors = {parse_version(cuda)[0] for cuda in self.cuda_builds(version)}
            if toolkit.cuda.major not in majors:
                return None
        return ""

    def index_options(self, index: str) -> list[str]:
        return []

    def requirement_of_wheel(self, version: str) -> str:
        """Return a lower bound: later releases accept what was built with these headers, and earlier ones do not."""
        return f"jax>={version}"

    def gpu_requirements(self, cuda_major: str) -> list[str]:
        return [f"jax[cuda{cuda_major}]"]

    def installed_cuda(self, site_packages: Path) -> str | None:
        return None

    def is_used_by(self, build_script: str) -> bool:
        return bool(_BUILDS_AGAINST_IT.search(build_script))

    def owns_library(self, file_name: str) -> bool:
        return False

    def has_cxx11_abi(self, version: str) -> bool:
        return True

    def first_release_with(self, symbol: str) -> str | None:
        return None

    def oldest_release_for(self, symbols: Sequence[str], built_against: str) -> str:
        return built_against

    def is_unstable_symbol(self, symbol: str) -> bool:
        return False
