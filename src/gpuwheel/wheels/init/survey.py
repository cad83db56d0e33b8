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
        if not (self._backend_compiles or self.library_package):
            return "pure"
        scripts = self._scripts
        is_for_driver = _MAKES_ONLY_PTX.search(scripts) and not re.search(r"-gencode|CUDAExtension|\s-c\s", scripts)
        return "kernels" if _RUNS_NVCC.search(scripts) and not is_for_driver and self._has_kernels else "bindings"

    @property
    def description(self) -> str:
        facts = self.facts
        parts = [_KINDS[self.kind], f"the backend {facts.backend}"]
        if self.kind != "pure":
            parts += [counted(len(facts.cuda_sources), ".cu file"), *facts.cuda_libraries]
            parts += [*([facts.framework.name] if facts.framework else []), *(["Rust"] if facts.uses_rust else [])]
        return ", ".join(parts) + (f" in {self.folder}" if self.folder != Path() else "")

    @cached_property
    def library_package(self) -> str | None:
        """The package that loads CMake's libraries, where the Python backend itself never runs CMake."""
        if self._backend_compiles or not (self.folder / "CMakeLists.txt").is_file():
            return None
        inits = (init for pattern in ("src/*/__init__.py", "*/__init__.py") for init in self.folder.glob(pattern))
        packages = sorted(init.parent.name for init in inits if is_built(Path(init.parent.name)))
        own = str(value_at(self.document, "project", "name")).lower().replace("-", "_")
        return own if own in packages else next(iter(packages), None)

    @property
    def suits_several_toolkits(self) -> bool:
        """Say whether a build with each of two toolkits would differ, and would work under a name for its toolkit."""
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
        """Say whether the project is named for CUDA 12, or uses what 13 has removed without asking the version."""
        if re.search(r"[-_]cu(da)?12x?$", str(value_at(self.document, "project", "name"))):
            return True
        texts = (text_of(self.folder / file) for file in self.facts.files.code if is_own(file) and self.kind != "pure")
        asks = re.compile(r"CUDA(RT)?_VERSION|__CUDACC_VER|(CUB|THRUST|CCCL)_(MAJOR_)?VERSION")
        users = (text for text in texts if REMOVED_IN_CUDA_13.search(text) and not asks.search(text))
        return any(REMOVED_IN_CUDA_13.search(_STRING_OR_COMMENT.sub("", text)) for text in users)

    @cached_property
    def targets_written_for(self) -> list[Target]:
        """The architectures that the project shows to be the oldest that its kernels compile for."""
        if self.kind != "kernels":
            return []
        scripts = self._scripts
        lists = re.findall(
            r"(?:TORCH_CUDA_ARCH_LIST|CUDA_ARCHITECTURES)\W+((?:\d[\d.]+[af]?(?:\+PTX|-\w+)?[; ]?)+)", scripts
        )
        words = re.findall(r"\b(?:sm|compute)_(\d+[af]?)\b", scripts) + re.findall(r"\d[\d.]+[af]?", " ".join(lists))
        if named := [Target.parse(word) for word in words if Target.is_valid(word)]:
            return named
        texts = [text_of(self.folder / file) for file in self.facts.files.code if file.suffix in (".cu", ".cuh", ".h")]
        is_unguarded = any(_NEEDS_AMPERE.search(text) and "__CUDA_ARCH__" not in text for text in texts)
        return [Target(80)] if is_unguarded else []

    def conda_packages(self) -> list[str]:
        """Return the conda-forge packages of what the scripts cannot do without, besides the usual toolchain."""
        if self.kind == "pure":
            return []
        shared = set(re.findall(r"(?:CUDA::|-l)(\w+)", self._scripts))
        static = [
            each.static_package for each in linked_statically(self._scripts) if shared.isdisjoint(each.entry.stems)
        ]
        required = ["".join(groups) for groups in _REQUIRED.findall(self._scripts)]
        if self.facts.build_system == "cmake":
            required += _FATAL_IF_ABSENT.findall("\n".join(self.facts.files.scripts.values()))
        return list(dict.fromkeys([*static, *(package for name in required for package in packages_supplying(name))]))

    @cached_property
    def _scripts(self) -> str:
        """The text of the project's own build scripts. A Makefile counts only if another script runs make."""
        files = self.facts.files
        others = "\n".join(map(files.own_scripts, (".py", ".txt", ".cmake", ".build", ".rs")))
        return others + (files.own_scripts("akefile") if re.search(r"""["' ]make["' ]""", others) else "")

    @property
    def _backend_compiles(self) -> bool:
        facts = self.facts
        in_table = repr(value_at(self.document, "tool", "setuptools"))
        is_native = facts.build_system in ("cmake", "meson") or facts.uses_rust
        in_python = facts.files.own_scripts(".py")
        uses_framework = facts.framework is not None and facts.framework.is_used_by(in_python)
        return is_native or uses_framework or bool(_COMPILES.search(in_python + in_table))

    @property
    def _has_kernels(self) -> bool:
        texts = (text_of(self.folder / file) for file in self.facts.files.code)
        # Kernels in strings are for NVRTC.
        return any(_KERNEL.search(text) and _KERNEL.search(_STRING_OR_COMMENT.sub("", text)) for text in texts)

    @property
    def _looks_itself_up(self) -> bool:
        """Say whether a module asks for its own distribution by name, which fails once that name has a suffix."""
        names = ("__init__.py", "version.py", "_version.py", "__version__.py", "__about__.py")
        files = (file for file in project_files(self.folder) if file.name in names and is_built(file.parent))
        asks = re.compile(r"\b(version|get_distribution|metadata)\(\s*(__name__|__package__|['\"][\w.-]+['\"])")
        return any(asks.search(text_of(self.folder / file)) for file in files)


def package_folders(project: Path) -> list[Path]:
    """Return the project's own folder if it is a package, and otherwise the folders of the packages below it."""
    document = read_pyproject(project)
    if (project / "setup.py").is_file() or {"project", "build-system"} & document.keys():
        return [project]
    tops = (
        file.parent for file in project_files(project) if file.name == "pyproject.toml" and 1 < len(file.parts) <= 3
    )
    found = [
        project / top for top in tops if is_built(top) and value_at(read_pyproject(project / top), "project", "name")
    ]
    return found or ([project] if (project / "pyproject.toml").is_file() else [])
