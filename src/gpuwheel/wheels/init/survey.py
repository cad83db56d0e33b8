"""Tells what kind of package a folder holds."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from gpuwheel.core.source_tree import project_files
from gpuwheel.core.wording import counted
from gpuwheel.gpus.cuda import REMOVED_IN_CUDA_13
from gpuwheel.gpus.libraries import linked_statically
from gpuwheel.gpus.targets import Target
from gpuwheel.wheels.config.build_files import is_built, is_own, text_of
from gpuwheel.wheels.config.conda_packages import packages_supplying
from gpuwheel.wheels.config.packages import read_pyproject, value_at
from gpuwheel.wheels.config.project import ProjectFacts, inspect_project

Kind = Literal["kernels", "bindings", "pure"]
_KINDS: dict[Kind, str] = {
    "kernels": "compiled kernels",
    "bindings": "compiled code without kernels of its own",
    "pure": "pure Python",
}

_COMPILES = re.compile(r"ext[_-]modules|Extension\(|cythonize|cffi_modules|rust_extensions|build_clib|\bnvcc\b")
_RUNS_NVCC = re.compile(
    r"(?i:nvcc)|CUDAExtension|(?i:(project|enable_language)\s*\([^)]*\bcuda\b|add_languages\(\W*cuda|cuda_add_library)"
    r"|\.cuda\(true\)"
)
_USES_TOOLKIT = re.compile(r"CUDAToolkit|find_package\s*\(\s*CUDA|CUDA_?(HOME|PATH|ROOT)|/usr/local/cuda|\bcudart\b")
# A library or a language that CMake or meson asks for at the start of a line, and so outside any condition.
_REQUIRED = re.compile(
    r"^find_package\s*\(\s*(\w+)[^)]*\bREQUIRED\b"
    r"|^(?:\w+\s*=\s*)?dependency\(\s*'([\w+-]+)'(?![^)]*(?:required\s*:(?!\s*true)|fallback))"
    r"|^project\s*\([^)]*\b([Ff]ortran)\b",
    re.MULTILINE,
)
_FATAL_IF_ABSENT = re.compile(r"""message\s*\(\s*FATAL_ERROR\s+"(blas|lapack)\b[^"]*not (?:be )?found""", re.IGNORECASE)
_CHECKS_CUDA_VERSION = re.compile(r"CUDA(RT)?_VERSION|__CUDACC_VER|(CUB|THRUST|CCCL)_(MAJOR_)?VERSION")
_LOOKS_UP_DISTRIBUTION = re.compile(
    r"\b(version|get_distribution|metadata)\(\s*(__name__|__package__|['\"][\w.-]+['\"])"
)
_MAKES_ONLY_PTX = re.compile(r"""[\s"']--?ptx[\s"']""")
_KERNEL = re.compile(r"\b__global__\b|<<<|\bthrust::(?!complex)|\bcub::Device|\bgpu_kernel\b")
_STRING_OR_COMMENT = re.compile(r'R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
# Instructions that Turing lacks.
_NEEDS_AMPERE = re.compile(r"cp\.async|mma\.sync\.aligned\.m16n8k16")


@dataclass
class PackageSurvey:
    """What `init` has found out about one package."""

    folder: Path

    @cached_property
    def facts(self) -> ProjectFacts:
        return inspect_project(self.folder)

    @cached_property
    def document(self) -> dict[str, Any]:
        return read_pyproject(self.folder)

    @cached_property
    def kind(self) -> Kind:
        """Whether the wheel holds compiled kernels, other compiled code, or only Python."""
        if not (self._backend_compiles or self.library_package):
            return "pure"
        scripts = self._scripts
        makes_only_ptx = _MAKES_ONLY_PTX.search(scripts) and not re.search(r"-gencode|CUDAExtension|\s-c\s", scripts)
        if _RUNS_NVCC.search(scripts) and not makes_only_ptx and self._has_kernels:
            return "kernels"
        return "bindings"

    @property
    def description(self) -> str:
        """A line that tells the user what was found."""
        facts = self.facts
        parts = [_KINDS[self.kind], f"the backend {facts.backend}"]
        if self.kind != "pure":
            parts += [counted(len(facts.cuda_sources), ".cu file"), *facts.cuda_libraries]
            if facts.framework:
                parts.append(facts.framework.name)
            if facts.uses_rust:
                parts.append("Rust")

        text = ", ".join(parts)
        if self.folder != Path():
            text += f" in {self.folder}"
        return text

    @cached_property
    def library_package(self) -> str | None:
        """The package that loads CMake's libraries, where the Python backend itself never runs CMake."""
        if self._backend_compiles or not (self.folder / "CMakeLists.txt").is_file():
            return None
        inits = [*self.folder.glob("src/*/__init__.py"), *self.folder.glob("*/__init__.py")]
        packages = sorted(init.parent.name for init in inits if is_built(Path(init.parent.name)))
        project_name = str(value_at(self.document, "project", "name")).lower().replace("-", "_")
        if project_name in packages:
            return project_name
        return packages[0] if packages else None

    @property
    def suits_several_toolkits(self) -> bool:
        """Whether builds with two toolkits would differ, and would still work with the toolkit in their names."""
        scripts = self._scripts
        if self.kind == "pure" or self.facts.framework:
            return False
        if self.library_package:  # Libraries can share a wheel only if the toolkit is in their names.
            return bool(re.search(r"CUDA\w*_VERSION|GPUWHEEL_CUDA", scripts))
        if self.kind == "bindings" and not (_RUNS_NVCC.search(scripts) or _USES_TOOLKIT.search(scripts)):
            return False
        return not self._looks_itself_up

    @cached_property
    def needs_cuda_12(self) -> bool:
        """Whether the project is named for CUDA 12, or uses what CUDA 13 removed without checking the version."""
        if re.search(r"[-_]cu(da)?12x?$", str(value_at(self.document, "project", "name"))):
            return True
        if self.kind == "pure":
            return False
        for file in filter(is_own, self.facts.files.code):
            text = text_of(self.folder / file)
            if _occurs_in_code(REMOVED_IN_CUDA_13, text) and not _CHECKS_CUDA_VERSION.search(text):
                return True
        return False

    @cached_property
    def targets_written_for(self) -> list[Target]:
        """The architectures that the build scripts name, or else sm_80 if the kernels need Ampere's instructions."""
        if self.kind != "kernels":
            return []

        scripts = self._scripts
        lists = re.findall(
            r"(?:TORCH_CUDA_ARCH_LIST|CUDA_ARCHITECTURES)\W+((?:\d[\d.]+[af]?(?:\+PTX|-\w+)?[; ]?)+)", scripts
        )
        words = re.findall(r"\b(?:sm|compute)_(\d+[af]?)\b", scripts) + re.findall(r"\d[\d.]+[af]?", " ".join(lists))
        named = [Target.parse(word) for word in words if Target.is_valid(word)]
        if named:
            return named

        for file in self.facts.files.code:
            if file.suffix in (".cu", ".cuh", ".h"):
                text = text_of(self.folder / file)
                if _NEEDS_AMPERE.search(text) and "__CUDA_ARCH__" not in text:
                    return [Target(80)]
        return []

    def conda_packages(self) -> list[str]:
        """Return the conda-forge packages that the build scripts require, besides the usual toolchain."""
        if self.kind == "pure":
            return []

        packages = []
        shared = set(re.findall(r"(?:CUDA::|-l)(\w+)", self._scripts))
        for library in linked_statically(self._scripts):
            if shared.isdisjoint(library.entry.stems):
                packages.append(library.static_package)

        required = ["".join(groups) for groups in _REQUIRED.findall(self._scripts)]
        if self.facts.build_system == "cmake":
            required += _FATAL_IF_ABSENT.findall("\n".join(self.facts.files.scripts.values()))
        for name in required:
            packages += packages_supplying(name)
        return list(dict.fromkeys(packages))

    @cached_property
    def _scripts(self) -> str:
        """The text of the project's own build scripts. A Makefile counts only if another script runs make."""
        files = self.facts.files
        text = "\n".join(map(files.own_scripts, (".py", ".txt", ".cmake", ".build", ".rs")))
        if re.search(r"""["' ]make["' ]""", text):
            text += files.own_scripts("akefile")  # This ending matches Makefile and makefile.
        return text

    @property
    def _backend_compiles(self) -> bool:
        """Whether the Python build backend itself runs a compiler."""
        facts = self.facts
        in_table = repr(value_at(self.document, "tool", "setuptools"))
        is_native = facts.build_system in ("cmake", "meson") or facts.uses_rust
        in_python = facts.files.own_scripts(".py")
        uses_framework = facts.framework is not None and facts.framework.is_used_by(in_python)
        return is_native or uses_framework or bool(_COMPILES.search(in_python + in_table))

    @property
    def _has_kernels(self) -> bool:
        """Whether the code defines or launches kernels. Those in strings are for NVRTC, and do not count."""
        return any(_occurs_in_code(_KERNEL, text_of(self.folder / file)) for file in self.facts.files.code)

    @property
    def _looks_itself_up(self) -> bool:
        """Whether a module asks for its own distribution by name, which fails once that name has a suffix."""
        names = ("__init__.py", "version.py", "_version.py", "__version__.py", "__about__.py")
        for file in project_files(self.folder):
            is_candidate = file.name in names and is_built(file.parent)
            if is_candidate and _LOOKS_UP_DISTRIBUTION.search(text_of(self.folder / file)):
                return True
        return False


def package_folders(project: Path) -> list[Path]:
    """Return the project's own folder if it is a package, and otherwise the folders of the packages below it."""
    document = read_pyproject(project)
    if (project / "setup.py").is_file() or "project" in document or "build-system" in document:
        return [project]

    folders = []
    for file in project_files(project):
        if file.name == "pyproject.toml" and 1 < len(file.parts) <= 3 and is_built(file.parent):
            folder = project / file.parent
            if value_at(read_pyproject(folder), "project", "name"):
                folders.append(folder)
    if not folders and (project / "pyproject.toml").is_file():
        return [project]
    return folders


def _occurs_in_code(pattern: re.Pattern[str], source: str) -> bool:
    """Say whether a pattern occurs in C++ source outside its strings and comments."""
    # The first search spares most files the slow removal of strings and comments.
    return bool(pattern.search(source) and pattern.search(_STRING_OR_COMMENT.sub("", source)))
