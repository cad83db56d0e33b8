"""PyTorch: which of its builds goes with a toolkit, and how to recognise its extensions."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from gpuwheel.core.platforms import Platform
from gpuwheel.core.resources import GIB
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.gpus.libraries import library_stem
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.wheels.frameworks.published import cuda_builds_of, runtime_required_by

_BUILDS_AGAINST_IT = re.compile(r"torch\.utils(\.| import )cpp_extension|find_package\s*\(\s*Torch\b")
_LIBRARY = re.compile(r"(torch|c10)(_(cpu|cuda|hip|xpu|python))?")
# Mangled names in the namespaces at, c10 and torch, for GCC and for MSVC. The stable ABI is plain C.
_CPP_SYMBOL = re.compile(r"_Z(?:T[VIS])?NK?(?:2at|3c10|5torch)\d|\?.*@(?:at|c10|torch)@@")
_FIRST_WITH_STABLE_ABI = "2.9"


class Torch:
    """PyTorch as a `Framework`. Its extensions link its libraries, and most work with only one release."""

    name = "torch"
    title = "PyTorch"
    disk_bytes = 8 * GIB
    cuda_libraries = frozenset({"cublas", "cusparse", "cusolver"})
    loaded_libraries = cuda_libraries | frozenset(
        {"cudart", "cufft", "curand", "nvrtc", "nvjitlink", "cufile", "cupti", "nvtx", "cudnn", "nccl", "cusparselt"}
    )
    build_requirements: tuple[str, ...] = ("numpy",)
    is_header_only = False
    pins_cuda_wheels = True
    openmp_folder = "torch/lib"

    def versions(self) -> Sequence[str]:
        return sorted(catalogue().torch, key=parse_version, reverse=True)

    def cuda_builds(self, version: str) -> tuple[str, ...]:
        return cuda_builds_of(self.title, catalogue().torch, version, self._published_builds)

    def _published_builds(self, version: str) -> list[str]:
        return runtime_required_by(f"torch=={version}.*")

    def index_for(
        self, version: str, toolkit: Toolkit | None, platform: Platform, *, exact: bool = False
    ) -> str | None:
        """Return the index with the build for a toolkit, by its name in uv's --torch-backend.

        It is "" for the usual index, and None if there is no such build. An extension needs only the major version of
        CUDA to agree.
        """
        if toolkit is None:
            return ""
        if toolkit.vendor == "amd":
            return str(toolkit)
        if toolkit.vendor == "intel":
            return "xpu"

        major, minor = toolkit.numbers
        builds = self.cuda_builds(version)
        of_same_major = [cuda for cuda in builds if parse_version(cuda)[0] == major]
        if not of_same_major:
            return None
        if exact and toolkit.version in builds:
            of_same_major = [toolkit.version]
        if builds[0] in of_same_major and platform.name == "linux-x86_64":
            return ""
        nearest = min(of_same_major, key=lambda cuda: abs(parse_version(cuda)[1] - minor))
        return "cu" + nearest.replace(".", "")

    def index_options(self, index: str) -> list[str]:
        return [f"--torch-backend={index}"]

    def requirement_of_wheel(self, version: str) -> str:
        return f"torch=={version}.*"

    def gpu_requirements(self, cuda_major: str) -> list[str]:
        return []

    def installed_cuda(self, site_packages: Path) -> str | None:
        """Return the CUDA version that an installed PyTorch's version.py states, without importing it."""
        file = site_packages / "torch" / "version.py"
        if not file.is_file():
            return None
        assignment = re.search(r"""^cuda\b.*= *['"](\d+\.\d+)""", file.read_text(encoding="utf-8"), re.MULTILINE)
        return assignment[1] if assignment else None

    def is_used_by(self, build_script: str) -> bool:
        return bool(_BUILDS_AGAINST_IT.search(build_script))

    def owns_library(self, file_name: str) -> bool:
        return bool(_LIBRARY.fullmatch(library_stem(file_name)))

    def has_cxx11_abi(self, version: str) -> bool:
        return parse_version(version) >= (2, 7)

    def first_release_with(self, symbol: str) -> str | None:
        """Return the release that added a function to the stable ABI, or None if the catalogue does not list it."""
        if not symbol.startswith("torch_"):
            return None
        releases = []
        for release, globs in catalogue().torch_functions.items():
            if any(fnmatchcase(symbol, glob) for glob in globs):
                releases.append(release)
        return max(releases, key=parse_version, default=None)

    def oldest_release_for(self, symbols: Sequence[str], built_against: str) -> str:
        """Return the first release whose stable ABI has all of a binary's symbols.

        A function that the catalogue lacks counts as new in the release that the binary was built against.
        """
        needed = [_FIRST_WITH_STABLE_ABI]
        for symbol in symbols:
            if symbol.startswith("torch_"):
                needed.append(self.first_release_with(symbol) or built_against)
        newest_needed = max(needed, key=parse_version)
        return min(newest_needed, built_against, key=parse_version)

    def is_unstable_symbol(self, symbol: str) -> bool:
        return bool(_CPP_SYMBOL.match(symbol))
