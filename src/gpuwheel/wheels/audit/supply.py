"""Checks that each library that a wheel's binaries link will be on a user's machine, and will be found there."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.libraries import is_outside_toolkit, library_of, library_stem
from gpuwheel.toolkits.hosts import manylinux
from gpuwheel.toolkits.hosts.windows import is_system_dll
from gpuwheel.toolkits.vendors import VENDORS, is_toolkit_library
from gpuwheel.wheels.audit.cuda_wheels import CudaWheels
from gpuwheel.wheels.audit.device_code import is_gpu_project
from gpuwheel.wheels.audit.findings import Finding, error_if, matches_glob
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.roles import Roles
from gpuwheel.wheels.audit.search_paths import libraries_found
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheels import WheelMetadata, installed_path
from gpuwheel.wheels.frameworks import OPENMP_LIBRARY, is_framework_library, openmp_supplier

_DECLARE_SYSTEM_NEED = "To rely on the user's system, say so in Requires-External or wheel.system-libraries."


class _DependencyLibraries(NamedTuple):
    """The libraries that a wheel's dependencies are known to install."""

    paths: dict[str, list[str]]
    """Their paths below site-packages, by the file's name in lower case."""
    is_complete: bool
    """Whether the dependencies install no others."""


class AvailableLibraries:
    """Checks a wheel's binaries against the libraries that it bundles, that it depends on, and that systems have."""

    def __init__(self, contents: Contents, wheel: WheelMetadata, roles: Roles, options: AuditOptions) -> None:
        self._contents = contents
        self._wheel = wheel
        self._roles = roles
        self._options = options

        self._bundled: dict[str, list[str]] = {}
        """The installed paths of the wheel's own files, by file name and by soname."""
        for member in contents.members:
            self._bundled.setdefault(_lookup_name(member.name), []).append(installed_path(member.name))
        for binary in contents.binaries:
            if binary.host and binary.host.soname:
                self._bundled.setdefault(_lookup_name(binary.host.soname), [installed_path(binary.path)])

        self._cuda = CudaWheels(contents, wheel)
        self._system = [*options.system_libraries, *wheel.system_needs]
        """Globs of the libraries that the user's system is declared to provide."""
        self._policy: manylinux.Policy | None = None
        if wheel.name:
            self._policy = manylinux.strictest_policy(wheel.name.platforms)

        self._unchecked: list[str] = []
        """The libraries that a dependency may or may not install."""
        self._has_asked_dependencies = False

    def check(self) -> Iterator[Finding]:
        """Report the libraries that the wheel needs, and that will be missing or out of the loader's reach."""
        binaries = [binary for binary in self._contents.binaries if binary.host]
        absent_by_path = {}
        for binary in binaries:
            absent_by_path[binary.path] = [name for name in binary.needed if not self._is_available(name, binary)]

        for binary in binaries:
            absent = absent_by_path[binary.path]
            yield from self._check_cuda(binary, [name for name in absent if library_of(name)])
            yield from self._check_installed_runtimes(binary, absent)
            yield from self._check_others(binary, absent)
            yield from self._check_loaded_at_run_time(binary)
            yield from self._cuda.check_versions(binary)
        yield from self._check_reachable([binary for binary in binaries if binary.format == "elf"])
        yield from self._note_unchecked()

    def _note_unchecked(self) -> Iterator[Finding]:
        """Note the libraries for which it is not known whether a dependency installs them."""
        if not self._unchecked:
            return
        dependencies = some_of(dependency.name for dependency in self._wheel.dependencies)
        message = f"needs {some_of(self._unchecked)}; it was not checked whether {dependencies} bring them"
        remedy = ""
        if not self._options.looks_into_dependencies and not self._options.is_own_build:
            remedy = "Audit it without --offline to look into them."
        yield Finding("dependencies-unchecked", "note", message, remedy=remedy)

    def _is_available(self, name: str, binary: Binary) -> bool:
        """Return whether a library is there without any dependency: it is bundled, or the system provides it."""
        return _lookup_name(name) in self._bundled or self._is_system_library(name, binary)

    def _is_system_library(self, name: str, binary: Binary) -> bool:
        """Return whether a wheel may count on a library being on the user's system, or loaded by its framework."""
        if any(matches_glob(name, pattern) for pattern in self._system):
            return True
        if library_of(name):
            return any(pattern.lower() in ("cuda", "cuda-toolkit") for pattern in self._system)
        if any(vendor.is_driver(name) for vendor in VENDORS.values()):
            return True
        if library_stem(name) == library_stem(OPENMP_LIBRARY) and openmp_supplier(self._frameworks_of(binary)):
            return True
        if binary.format == "pe":
            return is_system_dll(name)
        if is_toolkit_library(name):
            return False

        # Only a manylinux tag says what a system has. Without one, any library may be there.
        if binary.format == "elf" and self._policy:
            return self._policy.provides(name)
        return True

    def _frameworks_of(self, binary: Binary) -> list[str]:
        return [framework.name for framework in self._cuda.frameworks_of(binary)]

    @cached_property
    def _dependency_libraries(self) -> _DependencyLibraries:
        """The libraries that the dependencies install. Finding them asks an index, if the options allow that."""
        if not self._wheel.dependencies:
            return _DependencyLibraries({}, is_complete=True)
        if not self._options.looks_into_dependencies:
            return _DependencyLibraries({}, is_complete=False)
        from gpuwheel.wheels.audit.dependencies import list_dependency_libraries

        listed = list_dependency_libraries(self._wheel.dependencies, self._wheel, self._contents.path.parent)
        return _DependencyLibraries(listed.libraries, listed.is_complete)

    def _paths_in_dependencies(self, name: str) -> list[str]:
        """Return where the dependencies install a library, if an earlier check has had to list their libraries."""
        if not self._has_asked_dependencies:
            return []
        return self._dependency_libraries.paths.get(_lookup_name(name), [])

    def _not_in_dependencies(self, names: Sequence[str], *, may_be_installed: bool = True) -> list[str]:
        """Return the libraries that no dependency installs.

        If not all dependencies could be listed, and one of them may install these, they are noted as unchecked instead.
        """
        if not names:
            return []

        self._has_asked_dependencies = True
        known = self._dependency_libraries
        missing = [name for name in names if _lookup_name(name) not in known.paths]
        if known.is_complete or not may_be_installed:
            return missing
        self._unchecked += missing
        return []

    def _check_cuda(self, binary: Binary, absent: list[str]) -> Iterator[Finding]:
        """Report the CUDA libraries that a binary links, and that the wheel neither bundles nor depends on."""
        if undeclared := self._undeclared(binary, absent):
            projects = self._cuda.projects(undeclared, binary)
            yield Finding(
                "gpu-library-undeclared",
                "error",
                f"needs {some_of(undeclared)}, which the wheel neither bundles nor declares",
                binary.path,
                f"Depend on {projects}. {_DECLARE_SYSTEM_NEED}",
                workaround=f"Install CUDA on the system, or {projects} with its folder in the library search path.",
            )

    def _undeclared(self, binary: Binary, cuda_libraries: Sequence[str]) -> list[str]:
        """Return those of some CUDA libraries that no requirement of the wheel installs, directly or not."""
        undeclared = [name for name in cuda_libraries if not self._cuda.is_supplied(name, binary)]
        return self._not_in_dependencies(
            undeclared, may_be_installed=any(map(_may_install_cuda, self._wheel.dependencies))
        )

    def _check_installed_runtimes(self, binary: Binary, absent: list[str]) -> Iterator[Finding]:
        """Report the libraries that users must get from their own installation of an SDK, such as ROCm or oneAPI."""
        projects = [canonicalize_name(requirement.name) for requirement in self._wheel.requirements]
        for vendor in VENDORS.values():
            names = [name for name in absent if vendor.is_installed_runtime(name)]
            is_required = vendor.runtime_projects and any(map(vendor.runtime_projects.fullmatch, projects))
            if names and not is_required:
                message = f"needs {some_of(names)}, which users must have from their own {vendor.title} installation"
                yield Finding("gpu-library-undeclared", "warning", message, binary.path, _DECLARE_SYSTEM_NEED)

    def _check_others(self, binary: Binary, absent: list[str]) -> Iterator[Finding]:
        """Report the linked libraries that nothing provides, apart from those of GPU toolkits and frameworks."""
        # An installation of ROCm or oneAPI comes with more libraries than gpuwheel knows, such as its compiler's.
        for vendor in VENDORS.values():
            if any(map(vendor.is_installed_runtime, absent)):
                return

        others = [name for name in absent if not (is_toolkit_library(name) or is_framework_library(name))]
        missing = self._not_in_dependencies(others)
        if not missing:
            return

        system = "Windows" if binary.format == "pe" else "every manylinux system"
        # Bindings are published apart from NVIDIA's library that they wrap, which their users install first.
        are_bindings = not binary.vendors and all(map(is_outside_toolkit, missing))
        yield Finding(
            "library-missing",
            error_if(self._options.is_own_build or not are_bindings),
            f"needs {some_of(missing)}, which neither the wheel, its dependencies nor {system} has",
            binary.path,
            f"Bundle it, or depend on a wheel that has it. {_DECLARE_SYSTEM_NEED}",
            workaround="Install what it needs on the system first.",
        )

    def _check_loaded_at_run_time(self, binary: Binary) -> Iterator[Finding]:
        """Report the undeclared CUDA libraries that a binary may load with `dlopen`.

        NVIDIA's own libraries are skipped, since they work without the ones that they cannot find.
        """
        if binary.is_nvidia_library or binary.path.startswith("nvidia/"):
            return

        linked = {library_stem(name) for name in binary.needed}
        named = [name for name in self._cuda.named_by(binary) if library_stem(name) not in linked]
        absent = [name for name in named if not self._is_available(name, binary)]
        if undeclared := self._undeclared(binary, absent):
            projects = self._cuda.projects(undeclared, binary)
            yield Finding(
                "gpu-library-dlopen",
                "warning",
                f"may load {some_of(undeclared)} at run time, which is neither bundled nor declared",
                binary.path,
                f"If it cannot work without, depend on {projects}.",
                workaround=f"If it asks for them, install CUDA on the system, or {projects}.",
            )

    def _check_reachable(self, binaries: Sequence[Binary]) -> Iterator[Finding]:
        """Report the libraries that are installed, but in folders where the loader does not look."""
        paths_by_binary = {}
        installed: set[str] = set()
        for binary in binaries:
            paths_by_binary[binary.path] = {name: self._installed_paths(name, binary) for name in binary.needed}
        for paths_by_library in paths_by_binary.values():
            installed.update(*paths_by_library.values())
        found = libraries_found(binaries, installed)

        for binary in binaries:
            unreachable = {}
            for name, paths in paths_by_binary[binary.path].items():
                if paths and name not in found and not self._may_be_loaded_already(name, paths[0], binary):
                    unreachable[name] = paths[0]
            if unreachable:
                yield _unreachable_finding(binary, unreachable)

    def _installed_paths(self, name: str, binary: Binary) -> list[str]:
        """Return where a library is installed below site-packages, or nothing if the system or a framework has it."""
        if self._is_system_library(name, binary) or is_framework_library(name):
            return []
        if library_of(name) and self._cuda.is_loaded_by_framework(name, binary):
            return []
        if _lookup_name(name) in self._bundled:
            return self._bundled[_lookup_name(name)]
        if library_of(name) and self._cuda.is_supplied(name, binary):
            return self._cuda.installed_paths(name, binary)
        return self._paths_in_dependencies(name)

    @cached_property
    def _imports_linked_dependency(self) -> bool:
        """Whether the Python code imports a dependency whose library the wheel links.

        That import loads the library, and all that it needs.
        """
        packages = set()
        for binary in self._contents.binaries:
            for name in binary.needed:
                for path in self._paths_in_dependencies(name):
                    packages.add(re.escape(path.partition("/")[0]))

        if not packages:
            return False
        return self._roles.code.has(re.compile(rf"(import|from) ({'|'.join(packages)})\b"))

    def _may_be_loaded_already(self, name: str, path: str, binary: Binary) -> bool:
        """Return whether a library may be in the process already when a binary that cannot find it is loaded."""
        code = self._roles.code
        if any(other.name == name and other.is_extension for other in self._contents.binaries):
            return True

        # A binary that has no search path, and that no Python loads, is for others to link. They bring their own CUDA.
        has_rpaths = binary.host and binary.host.rpaths
        if library_of(name) and not (has_rpaths or binary.is_extension or code.uses(binary)):
            return True

        if _lookup_name(name) in self._bundled:
            is_named = any(name in other.named for other in self._contents.binaries)
            return is_named or code.may_preload(posixpath.basename(name))

        package = path.partition("/")[0]
        if code.may_preload(name, package, "pathfinder", "RTLD_GLOBAL") or self._imports_linked_dependency:
            return True

        # A library of another package is loaded first, and brings the CUDA libraries that both use.
        return library_of(name) is not None and self._links_another_package(binary)

    def _links_another_package(self, binary: Binary) -> bool:
        """Return whether a binary links a library that is not bundled, not the system's and not CUDA's."""
        return any(not self._is_available(name, binary) and not library_of(name) for name in binary.needed)


def _unreachable_finding(binary: Binary, unreachable: dict[str, str]) -> Finding:
    """Return the finding for libraries that a binary cannot find, which are given with their installed paths.

    The remedy is for the first of them.
    """
    name, path = next(iter(unreachable.items()))
    folder = posixpath.dirname(path) or "."
    file_name = posixpath.basename(path)
    if file_name == name:
        origin = posixpath.dirname(installed_path(binary.path)) or "."
        remedy = f"Add $ORIGIN/{posixpath.relpath(folder, origin)} to its RUNPATH."
    else:
        remedy = f"Make it link {file_name}, as with patchelf --replace-needed."

    message = f"needs {some_of(unreachable)}, which is installed as {path}, where no search path leads"
    workaround = f"Put {folder} of site-packages into LD_LIBRARY_PATH."
    return Finding("library-unreachable", "error", message, binary.path, remedy, workaround=workaround)


def _lookup_name(path: str) -> str:
    """Return the name by which a library is looked up: its file name, in lower case."""
    return path.rpartition("/")[2].lower()


def _may_install_cuda(requirement: Requirement) -> bool:
    """Return whether a requirement may install CUDA libraries that its name does not reveal.

    NVIDIA's single-library wheels and the frameworks do not count, since CudaWheels knows exactly what they have.
    """
    project = canonicalize_name(requirement.name)
    is_single = project.startswith("nvidia-") or project in ("cuda-toolkit", "cuda-pathfinder")
    return is_gpu_project(project) and not is_single
