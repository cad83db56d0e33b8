"""What a project's own files say about how it builds."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import InputError
from gpuwheel.core.source_tree import project_files
from gpuwheel.gpus.libraries import CudaLibrary, cuda_libraries, library_of, library_of_header
from gpuwheel.wheels.config.packages import name_in, read_pyproject
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import Framework

BuildSystem = str
"""What runs nvcc: `cmake`, `meson`, a framework's own helpers under its name, or `plain` for a setup.py or a Makefile
that calls nvcc directly."""

_CODE_SUFFIXES = {
    *(".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".c++", ".h", ".hh", ".hpp", ".hxx", ".h++"),
    *(".inc", ".inl", ".ipp", ".tpp", ".tcc", ".pyx", ".pxd", ".pxi"),
}
# A template is named for the file that a build makes of it, with one of these added, as in driver.pxd.in.
_TEMPLATE_SUFFIX = re.compile(r"(\.(in|tp|tpl|tmpl|templ|template|tempita|src|j2|jinja2?|mako))+$")
_BUILD_FILES = re.compile(r"CMakeLists\.txt|.*\.cmake|meson\.build|setup\.py|[Mm]akefile")
# Cython takes either kind of quotes, and angle brackets inside them.
_INCLUDE = re.compile(r"""^\s*(?:#\s*include|cdef\s+extern\s+from)\s*[<"']+([^>"']+)""", re.MULTILINE)
_LINKED = re.compile(r"""(?:CUDA::|\s-l|["']-?l?)((?:cu|nv|npp|nccl)\w+?)(?:_static)?\b""")


@dataclass(frozen=True)
class FrameworkUse:
    """What a project's files say about one framework."""

    is_built_against: bool
    requirement: str
    """The first requirement on it that names versions, or else its bare name."""
    is_build_requirement: bool


@dataclass(frozen=True)
class ProjectFacts:
    backend: str
    build_system: BuildSystem
    cuda_sources: tuple[Path, ...]
    cuda_libraries: tuple[str, ...]
    framework: Framework | None
    """The one that its extensions are built against."""
    frameworks: dict[str, FrameworkUse]

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "backend": self.backend,
            "build_system": self.build_system,
            "cuda_sources": self.cuda_sources,
            "cuda_libraries": self.cuda_libraries,
        }
        for name, use in self.frameworks.items():
            fields[f"uses_{name}"] = use.is_built_against
            fields[f"{name}_requirement"] = use.requirement
            fields[f"declares_{name}"] = use.is_build_requirement
        return fields


def inspect_project(root: Path) -> ProjectFacts:
    """Read a project's sources and build scripts for what its build needs."""
    backend, requires = _build_backend(root / "pyproject.toml")
    sources: list[Path] = []
    libraries: set[CudaLibrary | None] = set()
    build_scripts = []
    has_cmake = False
    for relative in project_files(root):
        path = root / relative
        name = _TEMPLATE_SUFFIX.sub("", path.name)
        is_build_file = bool(_BUILD_FILES.fullmatch(name))
        if not (path.is_file() and (is_build_file or Path(name).suffix in _CODE_SUFFIXES)):
            continue
        text = _text_of(path)
        if is_build_file:
            text = _without_comments(text)
            build_scripts.append(text)
            has_cmake |= path.name == "CMakeLists.txt"
            libraries.update(library_of(f"lib{stem}.so") for stem in _LINKED.findall(text))
        else:
            libraries.update(map(library_of_header, _INCLUDE.findall(text)))
        if name.endswith(".cu"):
            sources.append(relative)

    setup = _without_comments(_text_of(root / "setup.py"))
    calls_cmake = has_cmake and bool(re.search("cmake|skbuild", setup, re.IGNORECASE))
    declarations = "\n".join([*map(repr, requires), _text_of(root / "pyproject.toml"), setup])
    uses = {name: _use_of(each, build_scripts, requires, declarations) for name, each in FRAMEWORKS.items()}
    framework = next((FRAMEWORKS[name] for name, use in uses.items() if use.is_built_against), None)
    names = {library.name for library in libraries if library}
    if framework:
        names |= framework.cuda_libraries
    return ProjectFacts(
        backend=backend,
        build_system=_build_system(backend, requires, framework, calls_cmake=calls_cmake),
        cuda_sources=tuple(sources),
        cuda_libraries=tuple(library.name for library in cuda_libraries() if library.name in names - {"cudart"}),
        framework=framework,
        frameworks=uses,
    )


def check_is_python_project(folder: Path) -> None:
    """Refuse a folder from which no build backend can make a wheel."""
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise InputError(
            "has neither pyproject.toml nor setup.py, so no wheel can be built from it",
            where=str(folder),
            remedy="Add a pyproject.toml, or name the package's folder with -C or in `packages`.",
        )


def _use_of(framework: Framework, build_scripts: list[str], requires: list[str], declarations: str) -> FrameworkUse:
    """`declarations` is the text of the files in which requirements stand, each in quotes."""
    pin = re.search(rf"""["']({framework.name} *[=~<>!]=?[\d.*,=~<>! ]+)["']""", declarations)
    return FrameworkUse(
        is_built_against=any(map(framework.is_used_by, build_scripts)),
        requirement=pin[1] if pin else framework.name,
        is_build_requirement=framework.name in map(name_in, requires),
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


def _build_system(backend: str, requires: list[str], framework: Framework | None, *, calls_cmake: bool) -> BuildSystem:
    if backend.startswith("mesonpy"):
        return "meson"
    if calls_cmake or any("cmake" in text or "scikit-build" in text.replace("_", "-") for text in [backend, *requires]):
        return "cmake"
    return framework.name if framework else "plain"
