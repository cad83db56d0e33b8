"""Works out how a project builds, and what it builds against, from its own files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import InputError
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.libraries import cuda_libraries, library_of, library_of_header
from gpuwheel.wheels.config.build_files import BuildFiles, plain_name, text_of
from gpuwheel.wheels.config.packages import name_in, read_pyproject
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import Framework

BuildSystem = str
"""What runs nvcc: `cmake`, `meson`, a framework's own helpers under its name, or `plain` for a setup.py or a Makefile
that calls nvcc directly."""

# Cython takes either kind of quotes, and angle brackets inside them.
_INCLUDE = re.compile(r"""^\s*(?:#\s*include|cdef\s+extern\s+from)\s*[<"']+([^>"']+)""", re.MULTILINE)
_LINKED = re.compile(r"""(?:CUDA::|\s-l|["']-?l?)((?:cu|nv|npp|nccl)\w+?)(?:_static)?\b""")
_SHARED_RUNTIME = re.compile(r"(CUDA_RUNTIME_LIBRARY|cudart)\W+shared", re.IGNORECASE)


@dataclass(frozen=True)
class BuildSystemTable:
    """The [build-system] table of a pyproject.toml, with the defaults that installers give it."""

    backend: str
    requires: tuple[str, ...]

    def lists(self, name: str) -> bool:
        """Say whether the project of this normalised name is among the build requirements."""
        return name in map(name_in, self.requires)


@dataclass(frozen=True)
class FrameworkRequirement:
    """What a project's files say about one framework."""

    is_built_against: bool
    requirement: str
    """The project's first requirement on the framework that names versions, or else the framework's bare name."""
    is_build_requirement: bool


@dataclass(frozen=True)
class ProjectFacts:
    """What a project's sources and build scripts show about its build."""

    backend: str
    build_system: BuildSystem
    cuda_sources: tuple[Path, ...]
    cuda_libraries: tuple[str, ...]
    linked_libraries: tuple[str, ...]
    """The CUDA libraries that its build scripts link dynamically."""
    rocm_libraries: tuple[str, ...]
    framework: Framework | None
    """The framework that its extensions are built against."""
    frameworks: dict[str, FrameworkRequirement]
    uses_rust: bool
    files: BuildFiles

    def to_json(self) -> dict[str, Any]:
        """Return the fields that `gpuwheel init --json` prints for a package."""
        fields: dict[str, Any] = {
            "backend": self.backend,
            "build_system": self.build_system,
            "cuda_sources": self.cuda_sources,
            "cuda_libraries": self.cuda_libraries,
            "uses_rust": self.uses_rust,
        }
        for name, use in self.frameworks.items():
            fields[f"uses_{name}"] = use.is_built_against
            fields[f"{name}_requirement"] = use.requirement
            fields[f"declares_{name}"] = use.is_build_requirement
        return fields


def inspect_project(root: Path) -> ProjectFacts:
    """Read a project's sources and build scripts to find what its build needs."""
    table = read_build_system(root)
    files = BuildFiles.of(root)
    scripts = "\n".join(files.scripts.values())
    python_scripts = files.own_scripts(".py")
    pyproject = text_of(root / "pyproject.toml")
    headers: set[str] = set()
    for file in files.code:
        headers.update(_INCLUDE.findall(text_of(root / file)))

    declarations = "\n".join([*map(repr, table.requires), pyproject, python_scripts])
    uses = {name: _use_of(framework, scripts, table, declarations) for name, framework in FRAMEWORKS.items()}
    framework = _framework_built_against(uses)

    linked = dynamically_linked(scripts)
    if _SHARED_RUNTIME.search(pyproject) or (framework and not framework.is_header_only):
        linked.add("cudart")

    has_cmake = any(file.name == "CMakeLists.txt" for file in files.scripts)
    calls_cmake = has_cmake and bool(re.search("cmake|skbuild", python_scripts, re.IGNORECASE))
    return ProjectFacts(
        backend=table.backend,
        build_system=_build_system(table, framework, calls_cmake=calls_cmake),
        cuda_sources=tuple(file for file in files.code if plain_name(file).endswith(".cu")),
        cuda_libraries=_cuda_libraries_used(scripts, headers, framework),
        linked_libraries=tuple(sorted(linked)),
        rocm_libraries=_rocm_libraries_used(scripts, headers),
        framework=framework,
        frameworks=uses,
        uses_rust=table.lists("maturin") or table.lists("setuptools-rust") or "setuptools_rust" in python_scripts,
        files=files,
    )


def _framework_built_against(uses: dict[str, FrameworkRequirement]) -> Framework | None:
    """Return the first framework that the project is built against, or None."""
    for name, use in uses.items():
        if use.is_built_against:
            return FRAMEWORKS[name]
    return None


def _cuda_libraries_used(scripts: str, headers: set[str], framework: Framework | None) -> tuple[str, ...]:
    """Return the CUDA libraries, besides the runtime, that a project or its framework links or includes."""
    libraries = {library_of(f"lib{stem}.so") for stem in _LINKED.findall(scripts)}
    libraries.update(map(library_of_header, headers))
    names = {library.name for library in libraries if library}
    if framework:
        names |= framework.cuda_libraries
    names.discard("cudart")
    return tuple(library.name for library in cuda_libraries() if library.name in names)


def _rocm_libraries_used(scripts: str, headers: set[str]) -> tuple[str, ...]:
    """Return the ROCm libraries that a project links or includes."""
    # Build scripts mention ROCm's libraries in other ways too, such as in options for tools that translate from CUDA.
    linked = re.findall(r"(?:roc::|hip::|find_package\w*\s*\(\s*|\s-l)(\w+)", scripts)
    names = {name.lower() for name in linked} | {header.partition("/")[0] for header in headers}
    return tuple(name for name in catalogue().rocm_libraries if name in names)


def dynamically_linked(scripts: str) -> set[str]:
    """Return the names of the CUDA libraries that build scripts link, apart from static ones."""
    stems = [match[1] for match in _LINKED.finditer(scripts) if not match[0].endswith("_static")]
    for arguments in re.findall(r"link_libraries\s*\(([^)]*)", scripts, re.IGNORECASE):
        stems += arguments.split()
    if _SHARED_RUNTIME.search(scripts):
        stems.append("cudart")

    names = set()
    for stem in stems:
        if library := library_of(f"lib{stem}.so"):
            names.add(library.name)
    return names


def read_build_system(folder: Path) -> BuildSystemTable:
    """Read the `[build-system]` table of the project in `folder`, and fill in the defaults."""
    section = read_pyproject(folder).get("build-system", {})
    if not isinstance(section, dict) or not isinstance(section.get("requires", []), list):
        raise InputError(
            "is not a table with a list of requirements",
            where=f"{folder / 'pyproject.toml'}: build-system",
            remedy='Write [build-system] with a list, such as requires = ["setuptools"].',
        )
    backend = str(section.get("build-backend", "setuptools.build_meta:__legacy__"))
    return BuildSystemTable(backend, tuple(map(str, section.get("requires", ["setuptools>=40.8.0"]))))


def check_is_python_project(folder: Path) -> None:
    """Refuse a folder from which no build backend can make a wheel."""
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise InputError(
            "has neither pyproject.toml nor setup.py, so no wheel can be built from it",
            where=str(folder),
            remedy="Add a pyproject.toml, or name the package's folder with -C or in `packages`.",
        )


def _use_of(framework: Framework, scripts: str, table: BuildSystemTable, declarations: str) -> FrameworkRequirement:
    """Return how a project uses a framework. `declarations` is the text of the files that list its requirements."""
    pin = re.search(rf"""["']({framework.name} *[=~<>!]=?[\d.*,=~<>! ]+)["']""", declarations)
    return FrameworkRequirement(
        is_built_against=framework.is_used_by(scripts),
        requirement=pin[1] if pin else framework.name,
        is_build_requirement=table.lists(framework.name),
    )


def _build_system(table: BuildSystemTable, framework: Framework | None, *, calls_cmake: bool) -> BuildSystem:
    """Return the name of the build system that runs nvcc for a project."""
    if table.backend.startswith("mesonpy"):
        return "meson"
    texts = (text.lower().replace("_", "-") for text in (table.backend, *table.requires))
    if calls_cmake or any("cmake" in text or "scikit-build" in text for text in texts):
        return "cmake"
    if framework and not framework.is_header_only:
        return framework.name
    return "plain"
