"""What a project's own files say about how it builds."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuwheel.core.errors import InputError
from gpuwheel.core.source_tree import project_files
from gpuwheel.gpus.libraries import CudaLibrary, cuda_libraries, library_of, library_of_header
from gpuwheel.wheels.config.packages import read_pyproject

BuildSystem = Literal["cmake", "meson", "torch", "plain"]
"""What runs nvcc. In a `plain` project, a setup.py or a Makefile calls it directly."""

_CODE_SUFFIXES = {".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".pyx", ".pxd"}
_BUILD_FILES = re.compile(r"CMakeLists\.txt|.*\.cmake|meson\.build|setup\.py|[Mm]akefile")
_INCLUDE = re.compile(r'^\s*(?:#\s*include|cdef\s+extern\s+from)\s*[<"]([^>"]+)', re.MULTILINE)
_LINKED = re.compile(r"""(?:CUDA::|\s-l|["']-?l?)((?:cu|nv|npp|nccl)\w+?)(?:_static)?\b""")
_USES_TORCH = re.compile(r"torch\.utils(\.| import )cpp_extension|find_package\s*\(\s*Torch\b")
_TORCH_REQUIREMENT = re.compile(r"""["'](torch *[=~<>!]=?[\d.*,=~<>! ]+)["']""")
# ATen's CUDA headers include these, whatever the extension itself calls.
_TORCH_HEADERS_NEED = {"cublas", "cusparse", "cusolver"}


@dataclass(frozen=True)
class ProjectFacts:
    backend: str
    build_system: BuildSystem
    cuda_sources: tuple[Path, ...]
    cuda_libraries: tuple[str, ...]
    uses_torch: bool
    torch_requirement: str
    declares_torch: bool
    """Whether torch is among the build requirements."""


def inspect_project(root: Path) -> ProjectFacts:
    backend, requires = _build_backend(root / "pyproject.toml")
    sources: list[Path] = []
    libraries: set[CudaLibrary | None] = set()
    uses_torch = has_cmake = False
    for relative in project_files(root):
        path = root / relative
        is_build_file = bool(_BUILD_FILES.fullmatch(path.name))
        if not (path.is_file() and (is_build_file or path.suffix in _CODE_SUFFIXES)):
            continue
        text = _text_of(path)
        if is_build_file:
            text = _without_comments(text)
            has_cmake |= path.name == "CMakeLists.txt"
            libraries.update(library_of(f"lib{stem}.so") for stem in _LINKED.findall(text))
            uses_torch |= bool(_USES_TORCH.search(text))
        else:
            libraries.update(map(library_of_header, _INCLUDE.findall(text)))
        if path.suffix == ".cu":
            sources.append(relative)

    setup = _without_comments(_text_of(root / "setup.py"))
    calls_cmake = has_cmake and bool(re.search("cmake|skbuild", setup, re.IGNORECASE))
    pins = _TORCH_REQUIREMENT.findall("\n".join([*map(repr, requires), _text_of(root / "pyproject.toml"), setup]))
    names = {library.name for library in libraries if library} | (_TORCH_HEADERS_NEED if uses_torch else set())
    return ProjectFacts(
        backend=backend,
        build_system=_build_system(backend, requires, calls_cmake=calls_cmake, uses_torch=uses_torch),
        cuda_sources=tuple(sources),
        cuda_libraries=tuple(library.name for library in cuda_libraries() if library.name in names - {"cudart"}),
        uses_torch=uses_torch,
        torch_requirement=pins[0] if pins else "torch",
        declares_torch=any(re.match(r"torch\b(?![-_.])", requirement) for requirement in requires),
    )


def _text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""


def _without_comments(text: str) -> str:
    return re.sub(r"(^|\s)#.*", "", text)


def _build_backend(pyproject: Path) -> tuple[str, list[str]]:
    section = read_pyproject(pyproject.parent).get("build-system", {})
    if not isinstance(section, dict) or not isinstance(section.get("requires", []), list):
        remedy = 'Write [build-system] with a list, such as requires = ["setuptools"].'
        raise InputError(
            "is not a table with a list of requirements", where=f"{pyproject}: build-system", remedy=remedy
        )
    backend = str(section.get("build-backend", "setuptools.build_meta:__legacy__"))
    return backend, [str(requirement).lower() for requirement in section.get("requires", ())]


def _build_system(backend: str, requires: list[str], *, calls_cmake: bool, uses_torch: bool) -> BuildSystem:
    if backend.startswith("mesonpy"):
        return "meson"
    if calls_cmake or any("cmake" in text or "scikit-build" in text.replace("_", "-") for text in [backend, *requires]):
        return "cmake"
    return "torch" if uses_torch else "plain"
