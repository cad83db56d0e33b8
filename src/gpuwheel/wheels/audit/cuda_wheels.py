"""Works out from a wheel's metadata which CUDA libraries it gets from NVIDIA's wheels or from a framework."""

import re
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.gpus.libraries import CudaLibrary, cuda_libraries, cuda_major_of, library_of
from gpuwheel.wheels.audit.findings import Finding, error_if
from gpuwheel.wheels.audit.frameworks import admits_release, admitted_releases, pins_on
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheels import WheelMetadata
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import Framework

# nvJitLink's functions carry the release of the header that they were called through.
_VERSIONED_FUNCTION = re.compile(r"__nvJitLink\w+?_(?P<major>\d\d)_(?P<minor>\d\d?)")


class CudaWheels:
    """Answers which CUDA libraries a wheel's requirements install, without asking an index."""

    def __init__(self, contents: Contents, wheel: WheelMetadata) -> None:
        self._wheel = wheel
        self._majors: set[int] = set()
        for binary in contents.binaries:
            self._majors |= binary.cuda_majors

    def is_supplied(self, name: str, binary: Binary) -> bool:
        """Return whether a requirement installs a CUDA library, or a framework loads it."""
        return bool(self._declarations(name, binary)) or self.is_loaded_by_framework(name, binary)

    def installed_paths(self, name: str, binary: Binary) -> list[str]:
        """Return the path below site-packages at which a dependency installs a CUDA library, if one does."""
        library = library_of(name)
        major = self._major_of(name, binary)
        if library is None or major is None:
            return []

        # An extra does not count, since a user may leave it out and use their own toolkit.
        for requirement in self._declarations(name, binary):
            if requirement in self._wheel.dependencies:
                return [f"{library.folder(major)}/{name}"]
        return []

    def named_by(self, binary: Binary) -> list[str]:
        """Return the CUDA libraries that a binary may load at run time, apart from those of other major versions."""
        majors = binary.cuda_majors or self._majors
        return [name for name in binary.named_libraries if not majors or cuda_major_of(name) in (None, *majors)]

    def frameworks_of(self, binary: Binary) -> list[Framework]:
        """Return the frameworks that the wheel requires or that the binary links."""
        frameworks = []
        for framework in FRAMEWORKS.values():
            if pins_on(framework, self._wheel) or any(map(framework.owns_library, binary.needed)):
                frameworks.append(framework)
        return frameworks

    def projects(self, names: Sequence[str], binary: Binary) -> str:
        """Return the names of NVIDIA's wheels that contain some CUDA libraries, joined for a message."""
        projects = []
        for name in names:
            library = library_of(name)
            if library is None:
                continue
            if major := self._major_of(name, binary):
                projects.append(library.project(major))
            else:
                projects.append(f"{library.entry.wheel}*")
        return some_of(projects)

    def check_versions(self, binary: Binary) -> Iterator[Finding]:
        """Report a requirement that admits an nvJitLink without the functions that a binary calls."""
        calls = [match for match in map(_VERSIONED_FUNCTION.fullmatch, binary.imports) if match]
        if not calls:
            return
        newest_call = max(calls, key=lambda match: int(match["minor"]))
        major = int(newest_call["major"])
        needed_minor = int(newest_call["minor"])
        release = f"{major}.{needed_minor}"

        for requirement in self._wheel.requirements:
            if not canonicalize_name(requirement.name).startswith("nvidia-nvjitlink"):
                continue
            admitted = [minor for minor in range(20) if admits_release(requirement.specifier, f"{major}.{minor}")]
            if admitted and admitted[0] < needed_minor:
                always_fails = admitted[-1] < needed_minor
                yield Finding(
                    "gpu-library-version",
                    error_if(always_fails),
                    f"calls {newest_call[0]}, but the wheel requires {requirement.name}{requirement.specifier}; "
                    f'with a release before {release}, loading fails with "undefined symbol"',
                    binary.path,
                    f"Require {requirement.name}>={release}.",
                    workaround=f"Install {requirement.name}>={release} with it.",
                )

    def is_loaded_by_framework(self, name: str, binary: Binary) -> bool:
        """Return whether a framework loads a CUDA library, in some build of a release that the wheel admits."""
        library = library_of(name)
        major = self._major_of(name, binary)
        for framework in self.frameworks_of(binary):
            if library and library.name in framework.loaded_libraries:
                majors = self._cuda_majors_of(framework)
                # Releases that the catalogue does not know are given the benefit of the doubt.
                return not majors or major is None or major in majors
        return False

    def _cuda_majors_of(self, framework: Framework) -> set[int]:
        """Return the major versions of CUDA that the admitted releases of a framework are built for."""
        majors = set()
        for release in admitted_releases(framework, pins_on(framework, self._wheel)):
            for cuda in framework.cuda_builds(release):
                majors.add(parse_version(cuda)[0])
        return majors

    def _declarations(self, name: str, binary: Binary) -> list[Requirement]:
        """Return the requirements, extras included, that install a CUDA library of the right major version."""
        library = library_of(name)
        assert library is not None
        major = self._major_of(name, binary)
        # A library also comes with the wheel of any other library that depends on it.
        dependents = [other for other in cuda_libraries() if library.name in other.entry.needs]

        declarations = []
        for requirement in self._wheel.requirements:
            if any(_installs(requirement, provider, major) for provider in (library, *dependents)):
                declarations.append(requirement)
        return declarations

    def _major_of(self, name: str, binary: Binary) -> int | None:
        """Return the major version of CUDA that a library belongs to, or None if that is ambiguous.

        Some sonames, such as cuRAND's, are the same in every CUDA. The binary's version, or the wheel's, is used then.
        """
        if major := cuda_major_of(name):
            return major
        majors = binary.cuda_majors or self._majors
        if len(majors) == 1:
            return min(majors)
        return None


def _installs(requirement: Requirement, library: CudaLibrary, major: int | None) -> bool:
    """Return whether a requirement installs a library for a major version of CUDA. None stands for any version."""
    project = canonicalize_name(requirement.name)
    if project == "cuda-toolkit":
        if library.name not in requirement.extras and "all" not in requirement.extras:
            return False
        requested = _requested_majors(requirement)
        return not requested or major is None or major in requested

    if major:
        return project == library.project(major)
    return project.startswith(library.entry.wheel)


def _requested_majors(requirement: Requirement) -> set[int]:
    """Return the major versions that a requirement names with `==`, `~=` or `>=`."""
    majors = set()
    for clause in requirement.specifier:
        match = re.match(r"\d+", clause.version)
        if match and clause.operator in ("==", "~=", ">="):
            majors.add(int(match[0]))
    return majors
