"""Explains a failed build: finds the cause in its output, and suggests the setting that fixes it.

Each `_remedy_for_*` method recognises one kind of failure in the output, and returns an empty string for any other.
"""

import datetime
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuwheel.core.git import ask_git
from gpuwheel.core.process import CommandError
from gpuwheel.core.source_tree import SourceTree
from gpuwheel.core.wording import some_of
from gpuwheel.gpus.cuda import REMOVED_IN_CUDA_13
from gpuwheel.gpus.libraries import library_of, library_of_header, linked_statically
from gpuwheel.toolkits.pythons import VirtualEnv
from gpuwheel.wheels.build.diagnose import cause_in
from gpuwheel.wheels.config.conda_packages import packages_supplying
from gpuwheel.wheels.plan.cells import BuildCell

_HEADER = r"fatal error: (\S+): No such file"
_LIBRARY = r"cannot find -l([\w+.-]+)"
_PROGRAM = r"""(?m)([\w+.-]+): (?:command )?not found$|(?:No such file or directory: |command |Program )'([\w+.-]+)'"""
_PACKAGE = (
    r"""Could NOT find (\w+)|file provided by\s+"(\w+)"|Dependency "([\w+.-]+)" not found|No CMAKE_(\w+)_COMPILER"""
)
_VARIABLE = r"(?m)^KeyError: '([A-Z][A-Z_\d]+)'|^\S*(?:Error|Exception): .*?\b([A-Z]+_[A-Z_\d]+) environment variable"
_TOO_OLD_GPU = r"requires (?:\.target )?sm_(\d+)|not supported on \.target 'sm_(\d+)'"
_NEEDS_CPP17 = r"C\+\+ ?17 (is|or later is) required|requires at least C\+\+17"
_DOWNLOAD = r"Could not resolve host|URLError|ConnectionError|downloading '.*' failed|Failed to clone repository"
_CHANGED_REQUIREMENT = (
    r"cannot import name|module '[\w.]+' has no attribute|No module named|site-packages/\S+[:)] ?(fatal )?error"
    r"|CMake Error at \S*site-packages/(?!cmake/)"
)
_STALE_DAYS = 30


@dataclass(frozen=True)
class BuildFailure:
    """The circumstances of a build that has failed."""

    cell: BuildCell
    scratch: Path
    tree: SourceTree
    libraries: Sequence[str]
    """The CUDA libraries that its toolchain has."""
    is_from_sdist: bool

    def explain(self, error: CommandError) -> CommandError:
        """Add to an error the lines that name its cause and the first remedy that fits, and return it."""
        error.output = self._with_meson_log(error.output)
        error.detail = cause_in(error.output, self.scratch / "source")
        if not error.remedy:
            error.remedy = self._first_remedy(error.output)

        if empty := self.tree.empty_submodules():
            advice = f"The submodule {empty[0]} is empty: `git submodule update --init --recursive` fills it."
            error.remedy = f"{advice} {error.remedy}".strip()
        return error

    def _first_remedy(self, output: str) -> str:
        """Return the most specific remedy that fits a build's output, or an empty string."""
        finders = (
            self._remedy_for_source_requirement,
            self._remedy_for_incomplete_sdist,
            self._remedy_for_cuda_library,
            self._remedy_for_architecture,
            self._remedy_for_missing_module,
            self._remedy_for_newer_requirement,
            self._remedy_for_known_package,
            self._remedy_for_setting,
            self._remedy_for_anything_else,
        )
        for find in finders:
            if remedy := find(output):
                return remedy
        return ""

    def _with_meson_log(self, output: str) -> str:
        """Return the output with that of a failed command of meson.build, which only meson's log has."""
        log = self.scratch / "build" / "meson-logs" / "meson-log.txt"
        if "ERROR: Command" not in output or not log.is_file():
            return output
        return output + "\n" + log.read_text(encoding="utf-8", errors="replace").rpartition("Running command:")[2]

    def _remedy_for_source_requirement(self, output: str) -> str:
        """Return the remedy for a build requirement that has no wheel and failed to compile."""
        failed = re.search(r"Failed to build `([\w.-]+)==", output)
        if failed is None:
            return ""
        return (
            f"The build requirement {failed[1]} has no wheel for this Python, and is compiled without the toolchain. "
            "Build its wheel with gpuwheel first, and name that wheel's folder in the variable UV_FIND_LINKS."
        )

    def _remedy_for_incomplete_sdist(self, output: str) -> str:
        """Return the remedy for a file that the project has and its sdist leaves out."""
        if not self.is_from_sdist:
            return ""
        if "does not appear to contain CMakeLists.txt" in output:
            return "The sdist lacks the CMake files. With setuptools, list them in MANIFEST.in."

        not_found = re.findall(r"([\w./+-]+): No such file|No such file or directory: '([^']+)'", output)
        for from_tool, from_python in not_found:
            name = PurePosixPath(from_tool or from_python).name
            if matches := [file for file in self.tree.files if file.name == name]:
                path = Path(os.path.relpath(matches[0], self.cell.package.folder)).as_posix()
                return (
                    f"The sdist lacks {path}. With setuptools, add `include {path}` to MANIFEST.in; "
                    "other backends have a list of their own for the sdist."
                )
        return ""

    def _remedy_for_cuda_library(self, output: str) -> str:
        """Return the remedy for a CUDA library, or a static archive of one, that the toolchain does not have."""
        wanted = []
        for header in re.findall(_HEADER, output):
            wanted.append(library_of_header(header))
        for name in re.findall(r"(?:cannot find -l|CUDA::)(\w+?)(?:_static)?\b", output):
            wanted.append(library_of(f"lib{name}.so"))
        for library in wanted:
            if library and self.cell.cuda and library.name not in ("cudart", *self.libraries):
                line = _table_line("toolchain.libraries", self.libraries, [library.name])
                return f"The toolchain lacks {library.name}. Set {line}."

        named = self.cell.settings.toolchain.packages
        link_errors = " ".join(re.findall(r"cannot find -l\w+|links to:\s+CUDA::\w+", output))
        missing = []
        for library in linked_statically(link_errors):
            if library.static_package not in named:
                missing.append(library.static_package)
        if missing:
            line = _table_line("toolchain.packages", named, missing)
            return f"Static archives come in packages of their own. Set {line}."
        return ""

    def _remedy_for_architecture(self, output: str) -> str:
        """Return the remedy for a GPU architecture or a CUDA version that the sources cannot be compiled for."""
        if refused := self._refused_gpus(output):
            return f"The kernels cannot be compiled for {some_of(refused)}. Take that out of `gpus`."

        if re.search(r"Unsupported gpu architecture|Unknown CUDA arch", output):
            if not self.cell.settings.build.replace_architectures:
                return "Remove build.replace-architectures = false, so that nvcc gets the promised architectures."
            return "The project names an architecture that this toolkit lacks. Name a version in `cuda` that has it."

        is_too_new = REMOVED_IN_CUDA_13.search(output) or re.search(_NEEDS_CPP17, output)
        if self.cell.cuda and self.cell.cuda.major >= 13 and is_too_new:
            return 'The sources are not ready for CUDA 13. Set cuda = ["12.8"].'
        return ""

    def _refused_gpus(self, output: str) -> list[str]:
        """Return the names of the promised GPUs that ptxas says are too old for a feature of the kernels."""
        found = re.search(_TOO_OLD_GPU, output)
        if not (found and self.cell.code and self.cell.cuda):
            return []
        required, unsupported = found.groups()
        if required:
            return [gpu.name for gpu in self.cell.code.gpus if gpu.capability < int(required)]
        return [gpu.name for gpu in self.cell.code.gpus if gpu.capability == int(unsupported)]

    def _remedy_for_missing_module(self, output: str) -> str:
        """Return the remedy for a top-level module that the build imports without requiring it."""
        missing = re.search(r"No module named '?(\w+)(\.)?", output)
        if missing is None or missing[2]:  # A missing submodule means that its package is there.
            return ""

        project = missing[1]
        if project == "pkg_resources":
            project = "setuptools<81"
        line = _table_line("build.requires", self.cell.settings.build.requires, [project])
        return (
            f"The build imports {missing[1]} without declaring it. Set {line}, under the name that it has on the index."
        )

    def _remedy_for_newer_requirement(self, output: str) -> str:
        """Return the remedy for an error inside a build requirement, or about a name that one has dropped."""
        if not re.search(_CHANGED_REQUIREMENT, output):
            return ""
        return self._suggest_older_requirements(output)

    def _remedy_for_known_package(self, output: str) -> str:
        """Return the remedy for a missing package, header, library or program that conda-forge is known to have."""
        named = self.cell.settings.toolchain.packages
        for missing in _missing_in(output, _PACKAGE, _HEADER, _LIBRARY, _PROGRAM):
            if wanted := [package for package in packages_supplying(missing) if package not in named]:
                return f"conda-forge has {missing}. Set {_table_line('toolchain.packages', named, wanted)}."
        return ""

    def _remedy_for_setting(self, output: str) -> str:
        """Return the remedy for an unbundled library, a missing nvcc, a failed download or an unset variable."""
        if missing := re.search(r'library "([^"]+)" could not be located', output):
            return (
                f"{missing[1]} is in neither the toolchain nor the build requirements. Add its conda-forge package "
                "to toolchain.packages, or name it in wheel.system-libraries if users have it."
            )
        if not self.cell.code and re.search("No CMAKE_CUDA_COMPILER|Failed to find nvcc", output):
            return "This cell has no toolkit. If the library cannot be built without CUDA, set library.cpu = false."
        if re.search(_DOWNLOAD, output):
            return (
                "The build downloads something that it cannot reach. Take that from conda-forge with "
                "toolchain.packages, and switch the download off in build.env or build.config-settings."
            )
        if variables := _missing_in(output, _VARIABLE):
            return f"If {variables[0]} is a variable, set it in build.env, or let yours through with build.pass-env."
        return ""

    def _remedy_for_anything_else(self, output: str) -> str:
        """Return the best guess for a failure that nothing else recognises."""
        if missing := _missing_in(output, _HEADER, _LIBRARY, _PROGRAM):
            return f"If a conda-forge package provides {missing[0]}, add that package to toolchain.packages."
        if release := self.cell.built_against:
            title = release.framework.title
            return f"If the project was written for an older {title}, name that release in `{release.name}`."
        return self._suggest_older_requirements(output)

    def _suggest_older_requirements(self, output: str) -> str:
        """Return advice to use older build requirements, or an empty string.

        If the last commit was long ago, it suggests those of that day. Otherwise it suggests an earlier release of a
        requirement that the error mentions.
        """
        if self.cell.settings.build.requires_as_of:
            return ""

        day = ask_git(self.cell.package.folder, "log", "-1", "--no-show-signature", "--format=%cs")
        if self.tree.repository and day:
            age = datetime.date.today() - datetime.date.fromisoformat(day)
            if age.days >= _STALE_DAYS:
                return (
                    "A build requirement may have changed since the project's last commit. "
                    f'To take the releases of that day, set build.requires-as-of = "{day}".'
                )

        venv = VirtualEnv(self.scratch / "venv", self.scratch / "log")
        if not venv.root.is_dir():
            return ""
        cause = cause_in(output, self.scratch / "source").lower()
        for name, version in venv.versions().items():
            if re.search(rf"(?<![\w-]){name.replace('-', '[-_]')}(::|\.\w|/)", cause):
                older = f"{name}<{_release_series(version)}"
                line = _table_line("build.requires", self.cell.settings.build.requires, [older])
                return f"The build got {name} {version}. If the project was written for an earlier one, set {line}."
        return ""


def _release_series(version: str) -> str:
    """Return the part of a version that changes with breaking releases: `2` for 2.1.3, and `0.9` for 0.9.1."""
    if version.startswith("0."):
        return version.rpartition(".")[0]
    return version.partition(".")[0]


def _missing_in(output: str, *patterns: str) -> list[str]:
    """Return the names that the patterns capture in a build's output, the last one first.

    The last is the likeliest cause, since a build goes on after it misses something optional.
    """
    matches: list[re.Match[str]] = []
    for pattern in patterns:
        matches += re.finditer(pattern, output)
    matches.sort(key=re.Match.start)

    names = []
    for match in reversed(matches):
        captured = [group for group in match.groups() if group]
        names.append(captured[0])
    return names


def _table_line(key: str, present: Sequence[str], added: Sequence[str]) -> str:
    """Return the TOML line that sets the list `key` to its present items and the added ones."""
    return f"{key} = {json.dumps([*present, *added])}"
