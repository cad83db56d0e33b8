"""Says which key of the table mends a failed build."""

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
        """Give an error the lines that name its cause, and the first remedy that fits."""
        error.output = self._with_mesons_log(error.output)
        error.detail = cause_in(error.output, self.scratch / "source")
        finders = (
            *(
                self._for_source_requirement,
                self._for_manifest,
                self._for_cuda_library,
                self._for_architecture,
                self._for_module,
            ),
            *(self._for_newer_requirement, self._for_known_package, self._for_setting, self._for_anything_else),
        )
        error.remedy = error.remedy or next(filter(None, (find(error.output) for find in finders)), "")
        if empty := self.tree.empty_submodules():
            advice = f"The submodule {empty[0]} is empty: `git submodule update --init --recursive` fills it."
            error.remedy = f"{advice} {error.remedy}".strip()
        return error

    def _with_mesons_log(self, output: str) -> str:
        """Add what a command of meson.build printed as it failed, which meson writes only to its log."""
        log = self.scratch / "build" / "meson-logs" / "meson-log.txt"
        if "ERROR: Command" not in output or not log.is_file():
            return output
        return output + "\n" + log.read_text(encoding="utf-8", errors="replace").rpartition("Running command:")[2]

    def _for_source_requirement(self, output: str) -> str:
        failed = re.search(r"Failed to build `([\w.-]+)==", output)
        if failed is None:
            return ""
        return (
            f"The build requirement {failed[1]} has no wheel for this Python, and is compiled without the toolchain. "
            "Build its wheel with gpuwheel first, and name that wheel's folder in the variable UV_FIND_LINKS."
        )

    def _for_manifest(self, output: str) -> str:
        if not self.is_from_sdist:
            return ""
        if "does not appear to contain CMakeLists.txt" in output:
            return "The sdist lacks the CMake files. With setuptools, list them in MANIFEST.in."
        looked_for = re.findall(r"([\w./+-]+): No such file|No such file or directory: '([^']+)'", output)
        for name in (PurePosixPath(one or other).name for one, other in looked_for):
            if own := next((file for file in self.tree.files if file.name == name), None):
                path = Path(os.path.relpath(own, self.cell.package.folder)).as_posix()
                return (
                    f"The sdist lacks {path}. With setuptools, add `include {path}` to MANIFEST.in; "
                    "other backends have a list of their own for the sdist."
                )
        return ""

    def _for_cuda_library(self, output: str) -> str:
        linked = re.findall(r"(?:cannot find -l|CUDA::)(\w+?)(?:_static)?\b", output)
        wanted = [*map(library_of_header, re.findall(_HEADER, output)), *(library_of(f"lib{n}.so") for n in linked)]
        for library in filter(None, wanted):
            if self.cell.cuda and library.name not in ("cudart", *self.libraries):
                line = _with("toolchain.libraries", self.libraries, [library.name])
                return f"The toolchain lacks {library.name}. Set {line}."
        named = self.cell.settings.toolchain.packages
        in_errors = " ".join(re.findall(r"cannot find -l\w+|links to:\s+CUDA::\w+", output))
        if static := [each.static_package for each in linked_statically(in_errors) if each.static_package not in named]:
            return f"Static archives come in packages of their own. Set {_with('toolchain.packages', named, static)}."
        return ""

    def _for_architecture(self, output: str) -> str:
        gpus = self.cell.code.gpus if self.cell.code and self.cell.cuda else ()
        if feature := re.search(_TOO_OLD_GPU, output):
            refused = [
                gpu.name
                for gpu in gpus
                if (gpu.capability < int(feature[1]) if feature[1] else gpu.capability == int(feature[2]))
            ]
            if refused:
                return f"The kernels cannot be compiled for {some_of(refused)}. Take that out of `gpus`."
        if re.search(r"Unsupported gpu architecture|Unknown CUDA arch", output):
            if not self.cell.settings.build.replace_architectures:
                return "Remove build.replace-architectures = false, so that nvcc gets the promised architectures."
            return "The project names an architecture that this toolkit lacks. Name a version in `cuda` that has it."
        is_too_new = REMOVED_IN_CUDA_13.search(output) or re.search(_NEEDS_CPP17, output)
        if self.cell.cuda and self.cell.cuda.major >= 13 and is_too_new:
            return 'The sources are not ready for CUDA 13. Set cuda = ["12.8"].'
        return ""

    def _for_module(self, output: str) -> str:
        missing = re.search(r"No module named '?(\w+)(\.)?", output)
        if missing is None or missing[2]:
            return ""
        project = "setuptools<81" if missing[1] == "pkg_resources" else missing[1]
        line = _with("build.requires", self.cell.settings.build.requires, [project])
        return (
            f"The build imports {missing[1]} without declaring it. Set {line}, under the name that it has on the index."
        )

    def _for_newer_requirement(self, output: str) -> str:
        """Recognise an error inside a build requirement, or about a name that it has dropped."""
        pattern = (
            r"cannot import name|module '[\w.]+' has no attribute|No module named|site-packages/\S+[:)] ?(fatal )?error"
        )
        return (
            self._as_of(output) if re.search(rf"{pattern}|CMake Error at \S*site-packages/(?!cmake/)", output) else ""
        )

    def _for_known_package(self, output: str) -> str:
        named = self.cell.settings.toolchain.packages
        for missing in _missing_in(output, _PACKAGE, _HEADER, _LIBRARY, _PROGRAM):
            if wanted := [package for package in packages_supplying(missing) if package not in named]:
                return f"conda-forge has {missing}. Set {_with('toolchain.packages', named, wanted)}."
        return ""

    def _for_setting(self, output: str) -> str:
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

    def _for_anything_else(self, output: str) -> str:
        if missing := _missing_in(output, _HEADER, _LIBRARY, _PROGRAM):
            return f"If a conda-forge package provides {missing[0]}, add that package to toolchain.packages."
        if release := self.cell.built_against:
            title = release.framework.title
            return f"If the project was written for an older {title}, name that release in `{release.name}`."
        return self._as_of(output)

    def _as_of(self, output: str) -> str:
        """Advise the build requirements of the day of the last commit if that is long ago, or else an earlier one."""
        if self.cell.settings.build.requires_as_of:
            return ""
        day = ask_git(self.cell.package.folder, "log", "-1", "--no-show-signature", "--format=%cs")
        if (
            self.tree.repository
            and day
            and (datetime.date.today() - datetime.date.fromisoformat(day)).days >= _STALE_DAYS
        ):
            return (
                "A build requirement may have changed since the project's last commit. "
                f'To take the releases of that day, set build.requires-as-of = "{day}".'
            )
        cause = cause_in(output, self.scratch / "source").lower()
        venv = VirtualEnv(self.scratch / "venv", self.scratch / "log")
        for name, version in venv.versions().items() if venv.root.is_dir() else ():
            if re.search(rf"(?<![\w-]){name.replace('-', '[-_]')}(::|\.\w|/)", cause):
                series = version.rpartition(".")[0] if version.startswith("0.") else version.partition(".")[0]
                line = _with("build.requires", self.cell.settings.build.requires, [f"{name}<{series}"])
                return f"The build got {name} {version}. If the project was written for an earlier one, set {line}."
        return ""


def _missing_in(output: str, *patterns: str) -> list[str]:
    """Return the names that patterns find, the last first: a build goes on after it misses something optional."""
    matches = sorted((match for each in patterns for match in re.finditer(each, output)), key=re.Match.start)
    return [next(filter(None, match.groups())) for match in reversed(matches)]


def _with(key: str, present: Sequence[str], added: Sequence[str]) -> str:
    """Return the line of the table that gives a list some more items."""
    return f"{key} = {json.dumps([*present, *added])}"
