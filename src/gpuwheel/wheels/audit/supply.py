"""Checks that each library that a wheel's binaries link will be on a user's machine, and will be found there."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.libraries import is_outside_toolkit, library_of, library_stem
from gpuwheel.toolkits.hosts import manylinux
from gpuwheel.toolkits.hosts.windows import is_system_dll
from gpuwheel.toolkits.vendors import VENDORS, is_toolkit_library
from gpuwheel.wheels.audit.cuda_wheels import CudaWheels
from gpuwheel.wheels.audit.device_code import is_gpu_project
from gpuwheel.wheels.audit.findings import Finding, Severity, matches_glob
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.roles import Roles
from gpuwheel.wheels.audit.search_paths import libraries_found
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheels import WheelMetadata, installed_path
from gpuwheel.wheels.frameworks import OPENMP_LIBRARY, is_framework_library, openmp_supplier

_DECLARE_SYSTEM_NEED = "To rely on the user's system, say so in Requires-External or wheel.system-libraries."


class AvailableLibraries:
    """The libraries that a wheel brings, declares or may count on."""

    def __init__(self, contents: Contents, wheel: WheelMetadata, roles: Roles, options: AuditOptions) -> None:
        self._contents = contents
        self._wheel = wheel
        self._roles = roles
        self._options = options
        self._bundled: dict[str, list[str]] = {}
        for member in contents.members:
            self._bundled.setdefault(_key(member.name), []).append(installed_path(member.name))
        for binary in contents.binaries:
            if binary.host and binary.host.soname:
                self._bundled.setdefault(_key(binary.host.soname), [installed_path(binary.path)])
        self._cuda = CudaWheels(contents, wheel)
        self._system = [*options.system_libraries, *wheel.system_needs]
        self._policy = manylinux.strictest_policy(wheel.name.platforms) if wheel.name else None
        self._unchecked: list[str] = []
        self._is_looked_up = False

    def check(self) -> Iterator[Finding]:
        binaries = [binary for binary in self._contents.binaries if binary.host]
        absent = {each.path: [name for name in each.needed if not self._is_there(name, each)] for each in binaries}
        for binary in binaries:
            yield from self._check_cuda(binary, [name for name in absent[binary.path] if library_of(name)])
            yield from self._check_installed_runtimes(binary, absent[binary.path])
            yield from self._check_others(binary, absent[binary.path])
            yield from self._check_named(binary)
            yield from self._cuda.check_versions(binary)
        yield from self._check_found([binary for binary in binaries if binary.format == "elf"])
        if self._unchecked:
            suppliers = some_of(each.name for each in self._wheel.dependencies)
            message = f"needs {some_of(self._unchecked)}; it was not checked whether {suppliers} bring them"
            why = "" if self._options.looks_into_dependencies else "Audit it without --offline to look into them."
            yield Finding("dependencies-unchecked", "note", message, remedy="" if self._options.is_own_build else why)

    def _is_there(self, name: str, binary: Binary) -> bool:
        """Say whether a library is bundled, is part of the system, or is declared to be the user's own."""
        return _key(name) in self._bundled or self._is_of_system(name, binary)

    def _is_of_system(self, name: str, binary: Binary) -> bool:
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
        # Only a manylinux tag says what a system has.
        return not is_toolkit_library(name) and (
            binary.format != "elf" or not self._policy or self._policy.provides(name)
        )

    def _frameworks_of(self, binary: Binary) -> list[str]:
        return [framework.name for framework in self._cuda.frameworks_of(binary)]

    @cached_property
    def _brought(self) -> tuple[dict[str, list[str]], bool]:
        """The libraries that the dependencies install, and whether that is all of them."""
        if not self._wheel.dependencies:
            return {}, True
        if not self._options.looks_into_dependencies:
            return {}, False
        from gpuwheel.wheels.audit.dependencies import look_into

        brought = look_into(self._wheel.dependencies, self._wheel, self._contents.path.parent)
        return brought.libraries, brought.is_complete

    def _lacking(self, names: Sequence[str], *, may_be_brought: bool = True) -> list[str]:
        """Return the libraries that no dependency brings, and note those of which that cannot be said."""
        if not names:
            return []
        self._is_looked_up = True
        libraries, is_complete = self._brought
        lacking = [name for name in names if _key(name) not in libraries]
        if is_complete or not may_be_brought:
            return lacking
        self._unchecked += lacking
        return []

    def _check_cuda(self, binary: Binary, absent: list[str]) -> Iterator[Finding]:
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
        undeclared = [name for name in cuda_libraries if not self._cuda.is_supplied(name, binary)]
        return self._lacking(undeclared, may_be_brought=any(map(_may_bring_cuda, self._wheel.dependencies)))

    def _check_installed_runtimes(self, binary: Binary, absent: list[str]) -> Iterator[Finding]:
        projects = [canonicalize_name(each.name) for each in self._wheel.requirements]
        for vendor in VENDORS.values():
            names = list(filter(vendor.is_installed_runtime, absent))
            is_required = vendor.runtime_projects and any(map(vendor.runtime_projects.fullmatch, projects))
            if names and not is_required:
                message = f"needs {some_of(names)}, which users must have from their own {vendor.title} installation"
                yield Finding("gpu-library-undeclared", "warning", message, binary.path, _DECLARE_SYSTEM_NEED)

    def _check_others(self, binary: Binary, absent: list[str]) -> Iterator[Finding]:
        others = [name for name in absent if not (is_toolkit_library(name) or is_framework_library(name))]
        # An installation of ROCm or oneAPI comes with more libraries than gpuwheel knows, such as its compiler's.
        needs_installation = any(vendor.is_installed_runtime(name) for vendor in VENDORS.values() for name in absent)
        if lost := [] if needs_installation else self._lacking(others):
            system = "Windows" if binary.format == "pe" else "every manylinux system"
            # Bindings are published apart from such a library, which their users install first.
            are_bindings = not binary.vendors and all(map(is_outside_toolkit, lost))
            severity: Severity = "warning" if are_bindings and not self._options.is_own_build else "error"
            yield Finding(
                "library-missing",
                severity,
                f"needs {some_of(lost)}, which neither the wheel, its dependencies nor {system} has",
                binary.path,
                f"Bundle it, or depend on a wheel that has it. {_DECLARE_SYSTEM_NEED}",
                workaround="Install what it needs on the system first.",
            )

    def _check_named(self, binary: Binary) -> Iterator[Finding]:
        """Report the CUDA libraries that a binary loads by hand. NVIDIA's own do without those that they lack."""
        if binary.is_nvidia_library or binary.path.startswith("nvidia/"):
            return
        linked = {library_stem(name) for name in binary.needed}
        named = [name for name in self._cuda.named_by(binary) if library_stem(name) not in linked]
        if undeclared := self._undeclared(binary, [name for name in named if not self._is_there(name, binary)]):
            projects = self._cuda.projects(undeclared, binary)
            yield Finding(
                "gpu-library-dlopen",
                "warning",
                f"may load {some_of(undeclared)} at run time, which is neither bundled nor declared",
                binary.path,
                f"If it cannot work without, depend on {projects}.",
                workaround=f"If it asks for them, install CUDA on the system, or {projects}.",
            )

    def _check_found(self, binaries: Sequence[Binary]) -> Iterator[Finding]:
        """Report the libraries that are installed, in places where the loader does not look."""
        places = {each.path: {name: self._places(name, each) for name in each.needed} for each in binaries}
        installed = {path for of_binary in places.values() for paths in of_binary.values() for path in paths}
        found = libraries_found(binaries, installed)
        for binary in binaries:
            hidden = {name: paths[0] for name, paths in places[binary.path].items() if paths and name not in found}
            hidden = {name: path for name, path in hidden.items() if not self._is_loaded_first(name, path, binary)}
            if hidden:
                name, path = next(iter(hidden.items()))
                folder = posixpath.dirname(path)
                relative = posixpath.relpath(folder or ".", posixpath.dirname(installed_path(binary.path)) or ".")
                remedy = f"Add $ORIGIN/{relative} to its RUNPATH."
                if posixpath.basename(path) != name:
                    remedy = f"Make it link {posixpath.basename(path)}, as with patchelf --replace-needed."
                yield Finding(
                    "library-unreachable",
                    "error",
                    f"needs {some_of(hidden)}, which is installed as {path}, where no search path leads",
                    binary.path,
                    remedy,
                    workaround=f"Put {folder or '.'} of site-packages into LD_LIBRARY_PATH.",
                )

    def _places(self, name: str, binary: Binary) -> list[str]:
        """Return where a library is installed below site-packages, unless something else provides it."""
        if self._is_of_system(name, binary) or is_framework_library(name):
            return []
        if library_of(name) and self._cuda.is_loaded_by_framework(name, binary):
            return []
        if _key(name) in self._bundled:
            return self._bundled[_key(name)]
        if library_of(name) and self._cuda.is_supplied(name, binary):
            return self._cuda.places(name, binary)
        return self._brought[0].get(_key(name), []) if self._is_looked_up else []

    @cached_property
    def _imports_a_supplier(self) -> bool:
        """Whether the Python code imports a dependency whose library it links. That loads it, and all that it needs."""
        libraries = self._brought[0] if self._is_looked_up else {}
        needed = {_key(name) for binary in self._contents.binaries for name in binary.needed}
        packages = {re.escape(path.partition("/")[0]) for name in needed for path in libraries.get(name, ())}
        return bool(packages) and self._roles.code.has(re.compile(rf"(import|from) ({'|'.join(packages)})\b"))

    def _is_loaded_first(self, name: str, path: str, binary: Binary) -> bool:
        """Say whether a library may be in the process already when a binary that cannot find it is loaded."""
        code = self._roles.code
        if any(each.name == name and each.is_extension for each in self._contents.binaries):
            return True
        # With no search path and no Python that loads it, a binary is for others to link, who bring their own CUDA.
        has_rpaths = binary.host and binary.host.rpaths
        if library_of(name) and not (has_rpaths or binary.is_extension or code.uses(binary)):
            return True
        if _key(name) in self._bundled:
            is_named = any(name in each.named for each in self._contents.binaries)
            return is_named or code.may_preload(posixpath.basename(name))
        if code.may_preload(name, path.partition("/")[0], "pathfinder", "RTLD_GLOBAL") or self._imports_a_supplier:
            return True
        # A library of another package, which is loaded first, brings the CUDA libraries that both use.
        uses_other_package = any(
            not (self._is_there(each, binary) or library_of(each)) for each in binary.needed if each != name
        )
        return uses_other_package and library_of(name) is not None


def _key(path: str) -> str:
    return path.rpartition("/")[2].lower()


def _may_bring_cuda(requirement: Requirement) -> bool:
    """NVIDIA's single-library wheels and the frameworks have been compared exactly already."""
    project = canonicalize_name(requirement.name)
    is_single = project.startswith("nvidia-") or project in ("cuda-toolkit", "cuda-pathfinder")
    return is_gpu_project(project) and not is_single
