"""Checks that what a binary links will be there, and be the right one, on a user's machine."""

import re
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.libraries import CudaLibrary, cuda_libraries, cuda_major_of, is_driver, library_of, library_stem
from gpuwheel.toolkits.hosts import manylinux
from gpuwheel.toolkits.hosts.repair import is_relative_rpath, is_stubs_rpath
from gpuwheel.toolkits.vendors import VENDORS, is_toolkit_library
from gpuwheel.wheels.audit.device_code import is_gpu_project
from gpuwheel.wheels.audit.findings import Finding, Severity, matches_glob
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary, Host
from gpuwheel.wheels.formats.wheels import WheelMetadata
from gpuwheel.wheels.frameworks import FRAMEWORKS, OPENMP_LIBRARY, is_framework_library, openmp_supplier

# Where the user's own system keeps libraries. Naming these is a choice, and no leftover of the build.
_STANDARD_RPATH = re.compile(r"((/usr)?/lib(64)?|/usr/lib/swift|/usr/(local/)?lib/python3[.\d]*/.*)/?")
# Entry points that only the driver's libraries, and stand-ins for them, define.
_DRIVER_SYMBOLS = {"cu": {"cuInit", "cuLaunchKernel"}, "nvml": {"nvmlInit_v2", "nvmlShutdown"}}
_DECLARE_SYSTEM_NEED = "To rely on the user's system, say so in Requires-External or wheel.system-libraries."


def check_linkage(contents: Contents, system_libraries: Sequence[str]) -> Iterator[Finding]:
    supply = _Supply(contents, contents.wheel, system_libraries) if contents.wheel else None
    for binary in contents.binaries:
        if binary.host:
            yield from _check_rpaths(binary, binary.host)
            yield from _check_not_driver(binary, binary.host)
            yield from supply.check(binary) if supply else ()


def _is_standard_rpath(entry: str) -> bool:
    is_of_toolkit = any(entry.removesuffix("/") in vendor.standard_rpaths for vendor in VENDORS.values())
    return is_of_toolkit or bool(_STANDARD_RPATH.fullmatch(entry))


def _check_rpaths(binary: Binary, host: Host) -> Iterator[Finding]:
    if stubs := [entry for entry in host.rpaths if is_stubs_rpath(entry)]:
        message = f"searches {some_of(stubs)}, where a stub would be loaded in place of the real driver"
        yield Finding("rpath-stubs", "error", message, binary.path, "Remove it with patchelf --set-rpath.")
    if fixed := [entry for entry in host.rpaths if not is_relative_rpath(entry) and entry not in stubs]:
        # macOS searches only for libraries that ask for it.
        is_unused = binary.format == "macho" and not any(name.startswith("@rpath") for name in host.needed)
        yield Finding(
            "rpath-absolute",
            "warning" if is_unused or all(map(_is_standard_rpath, fixed)) else "error",
            f"searches {some_of(fixed)}, so whatever a user has there gets loaded",
            binary.path,
            "Keep only entries that start with $ORIGIN or @loader_path.",
        )


def _check_not_driver(binary: Binary, host: Host) -> Iterator[Finding]:
    defines_driver = any(
        marks <= host.exports and 2 * sum(name.startswith(prefix) for name in host.exports) > len(host.exports)
        for prefix, marks in _DRIVER_SYMBOLS.items()
    )
    if defines_driver or is_driver(binary.name) or is_driver(host.soname or ""):
        message = "is a copy or a stub of NVIDIA's driver, which has to match the user's kernel module"
        remedy = "Leave it out, as with auditwheel repair --exclude libcuda.so.1."
        yield Finding("driver-bundled", "error", message, binary.path, remedy)


class _Supply:
    """The libraries that a wheel brings, declares or may count on."""

    def __init__(self, contents: Contents, wheel: WheelMetadata, system_libraries: Sequence[str]) -> None:
        sonames = [binary.host.soname or "" for binary in contents.binaries if binary.host]
        self._bundled = {
            name.rpartition("/")[2].lower() for name in [*(each.name for each in contents.members), *sonames]
        }
        self._requirements = wheel.requirements
        self._has_openmp = bool(openmp_supplier(each.name for each in wheel.requirements if _is_unconditional(each)))
        self._majors = {major for binary in contents.binaries for major in binary.cuda_majors}
        self._system = [*system_libraries, *wheel.system_needs]
        self._policy = manylinux.strictest_policy(wheel.name.platforms) if wheel.name else None

    def check(self, binary: Binary) -> Iterator[Finding]:
        absent = [name for name in binary.needed if not self._is_there(name)]
        yield from self._check_cuda(binary, [name for name in absent if library_of(name)])
        yield from self._check_installed_runtimes(binary, absent)

        others = [name for name in absent if not (is_toolkit_library(name) or is_framework_library(name))]
        if self._policy and binary.format == "elf" and (lost := [n for n in others if not self._policy.provides(n)]):
            message = f"needs {some_of(lost)}, which neither the wheel nor every manylinux system has"
            remedy = "Bundle it, or make sure that a dependency loads it first."
            yield Finding("library-missing", "warning" if self._requirements else "error", message, binary.path, remedy)

        optional = [name for name in binary.named_libraries if name not in binary.needed and not self._is_there(name)]
        if undeclared := [name for name in optional if not self._declarations(name, binary)]:
            message = f"may load {some_of(undeclared)} at run time, which is neither bundled nor declared"
            remedy = f"If it cannot work without, depend on {self._projects(undeclared, binary)}."
            yield Finding("gpu-library-dlopen", "warning", message, binary.path, remedy)

    def _is_there(self, name: str) -> bool:
        is_declared = any(matches_glob(name, pattern) for pattern in self._system)
        wants_system_cuda = any(pattern.lower() in ("cuda", "cuda-toolkit") for pattern in self._system)
        is_bundled = name.rpartition("/")[2].lower() in self._bundled
        is_bundled |= self._has_openmp and library_stem(name) == library_stem(OPENMP_LIBRARY)
        is_any_driver = any(vendor.is_driver(name) for vendor in VENDORS.values())
        return is_bundled or is_any_driver or is_declared or (wants_system_cuda and bool(library_of(name)))

    def _check_cuda(self, binary: Binary, absent: list[str]) -> Iterator[Finding]:
        undeclared = [name for name in absent if not self._declarations(name, binary)]
        if not undeclared:
            return
        message = f"needs {some_of(undeclared)}, which the wheel neither bundles nor declares"
        severity: Severity = "error"
        # What a dependency brings in turn cannot be seen from here.
        suppliers = [each.name for each in self._requirements if _is_unconditional(each) and _may_bring_cuda(each)]
        if suppliers:
            severity = "warning"
            message += f"; it counts on {some_of(suppliers)} to bring and load them"
        remedy = f"Depend on {self._projects(undeclared, binary)}. {_DECLARE_SYSTEM_NEED}"
        yield Finding("gpu-library-undeclared", severity, message, binary.path, remedy)

    def _check_installed_runtimes(self, binary: Binary, absent: list[str]) -> Iterator[Finding]:
        projects = [canonicalize_name(each.name) for each in self._requirements]
        for vendor in VENDORS.values():
            names = list(filter(vendor.is_installed_runtime, absent))
            is_required = vendor.runtime_projects and any(map(vendor.runtime_projects.fullmatch, projects))
            if names and not is_required:
                message = f"needs {some_of(names)}, which users must have from their own {vendor.title} installation"
                yield Finding("gpu-library-undeclared", "warning", message, binary.path, _DECLARE_SYSTEM_NEED)

    def _declarations(self, name: str, binary: Binary) -> list[Requirement]:
        """Return the requirements, extras included, that install a CUDA library of the right major version."""
        library, major = library_of(name), self._major_of(name, binary)
        assert library is not None
        bringers = [library, *(other for other in cuda_libraries() if library.name in other.entry.needs)]
        return [each for each in self._requirements if any(_installs(each, bringer, major) for bringer in bringers)]

    def _major_of(self, name: str, binary: Binary) -> int | None:
        """Some sonames, such as cuRAND's, are the same in every CUDA. Their neighbours then tell."""
        majors = binary.cuda_majors or self._majors
        return cuda_major_of(name) or (min(majors) if len(majors) == 1 else None)

    def _projects(self, names: list[str], binary: Binary) -> str:
        pairs = ((library_of(name), self._major_of(name, binary)) for name in names)
        return some_of(
            library.project(major) if major else f"{library.entry.wheel}*" for library, major in pairs if library
        )


def _installs(requirement: Requirement, library: CudaLibrary, major: int | None) -> bool:
    project = canonicalize_name(requirement.name)
    if project == "cuda-toolkit":
        stated = {
            int(found)
            for each in requirement.specifier
            if each.operator in ("==", "~=", ">=")
            for found in re.findall(r"^\d+", each.version)
        }
        return bool({library.name, "all"} & requirement.extras) and (not stated or major is None or major in stated)
    return project == library.project(major) if major else project.startswith(library.entry.wheel)


def _is_unconditional(requirement: Requirement) -> bool:
    return "extra" not in str(requirement.marker or "")


def _may_bring_cuda(requirement: Requirement) -> bool:
    """NVIDIA's single-library wheels have been compared exactly already."""
    project = canonicalize_name(requirement.name)
    is_single = project.startswith("nvidia-") or project in ("cuda-toolkit", "cuda-pathfinder")
    is_framework = project in FRAMEWORKS and FRAMEWORKS[project].pins_cuda_wheels
    return is_framework or (is_gpu_project(project) and not is_single)
