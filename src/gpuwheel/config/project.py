"""What a project's own files say about how it builds."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuwheel.config.decode import read_toml
from gpuwheel.gpus.libraries import CudaLibrary, cuda_libraries, library_of, library_of_header
from gpuwheel.source_tree import walk_sources

BuildSystem = Literal["cmake", "meson", "torch", "plain"]
"""What runs nvcc. In a `plain` project, a setup.py or a Makefile calls it directly."""

_CODE_SUFFIXES = {".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".pyx", ".pxd"}
_BUILD_FILES = re.compile(r"CMakeLists\.txt|.*\.cmake|meson\.build|setup\.py|[Mm]akefile")
_INCLUDE = re.compile(r'^\s*(?:#\s*include|cdef\s+extern\s+from)\s*[<"]([^>"]+)', re.MULTILINE)
_LINKED = re.compile(r"""(?:CUDA::|\s-l|["']-?l?)((?:cu|nv|npp|nccl)\w+?)(?:_static)?\b""")
_USES_TORCH = re.compile(r"torch\.utils(\.| import )cpp_extension|find_package\s*\(\s*Torch\b")
# ATen's CUDA headers include these, whatever the extension itself calls.
_TORCH_HEADERS_NEED = {"cublas", "cusparse", "cusolver"}


@dataclass(frozen=True)
class ProjectFacts:
    backend: str
    build_system: BuildSystem
    cuda_sources: tuple[Path, ...]
    cuda_libraries: tuple[str, ...]
    uses_torch: bool
    declares_torch: bool
    """Whether torch is among the build requirements."""


def inspect_project(root: Path) -> ProjectFacts:
    pyproject = root / "pyproject.toml"
    section = read_toml(pyproject).get("build-system", {}) if pyproject.is_file() else {}
    backend = str(section.get("build-backend", "setuptools.build_meta:__legacy__"))
    requires = [str(requirement).lower() for requirement in section.get("requires", ())]

    sources: list[Path] = []
    libraries: set[CudaLibrary | None] = set()
    uses_torch = calls_cmake = False
    for path in walk_sources(root):
        is_build_file = bool(_BUILD_FILES.fullmatch(path.name))
        if not (path.is_file() and (is_build_file or path.suffix in _CODE_SUFFIXES)):
            continue
        text = path.read_text(encoding="utf-8", errors="replace")
        if is_build_file:
            libraries.update(library_of(f"lib{stem}.so") for stem in _LINKED.findall(text))
            uses_torch |= bool(_USES_TORCH.search(text))
            calls_cmake |= path == root / "setup.py" and bool(re.search("cmake|skbuild", text, re.IGNORECASE))
        else:
            libraries.update(map(library_of_header, _INCLUDE.findall(text)))
        if path.suffix == ".cu":
            sources.append(path.relative_to(root))

    names = {library.name for library in libraries if library} | (_TORCH_HEADERS_NEED if uses_torch else set())
    return ProjectFacts(
        backend=backend,
        build_system=_build_system(backend, requires, calls_cmake=calls_cmake, uses_torch=uses_torch),
        cuda_sources=tuple(sources),
        cuda_libraries=tuple(library.name for library in cuda_libraries() if library.name in names - {"cudart"}),
        uses_torch=uses_torch,
        declares_torch=any(re.match(r"torch\b(?![-_.])", requirement) for requirement in requires),
    )


def _build_system(backend: str, requires: list[str], *, calls_cmake: bool, uses_torch: bool) -> BuildSystem:
    if backend.startswith("mesonpy"):
        return "meson"
    if calls_cmake or any("cmake" in text or "scikit-build" in text.replace("_", "-") for text in [backend, *requires]):
        return "cmake"
    return "torch" if uses_torch else "plain"
