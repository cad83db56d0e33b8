"""Which CUDA libraries a wheel gets from NVIDIA's wheels or from a framework, as far as its metadata tells."""

import re
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.gpus.libraries import CudaLibrary, cuda_libraries, cuda_major_of, library_of
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.frameworks import admits_release, admitted_releases, pins_on
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheels import WheelMetadata
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import Framework

# nvJitLink's functions carry the release of the header that they were called through.
_VERSIONED_FUNCTION = re.compile(r"__nvJitLink\w+?_(\d\d)_(\d\d?)")


class CudaWheels:
    def __init__(self, contents: Contents, wheel: WheelMetadata) -> None:
        self._wheel = wheel
        self._majors = {major for binary in contents.binaries for major in binary.cuda_majors}

    def is_supplied(self, name: str, binary: Binary) -> bool:
        return bool(self._declarations(name, binary)) or self.is_loaded_by_framework(name, binary)

    def places(self, name: str, binary: Binary) -> list[str]:
        """Return where the loader has to find a library that is supplied."""
        library, major = library_of(name), self._major_of(name, binary)
        if library is None or major is None:
            return []
        # What only an extra installs is one way to get the library, and the user's own toolkit is another.
        is_required = any(each in self._wheel.dependencies for each in self._declarations(name, binary))
        return [f"{library.folder(major)}/{name}"] if is_required else []

    def named_by(self, binary: Binary) -> list[str]:
        """Return the CUDA libraries that a binary may load. Of those for several major versions, only its own count."""
        majors = binary.cuda_majors or self._majors
        return [name for name in binary.named_libraries if not majors or cuda_major_of(name) in (None, *majors)]

    def frameworks_of(self, binary: Binary) -> list[Framework]:
        """Return the frameworks that the wheel requires or that the binary links."""
        return [
            framework
            for framework in FRAMEWORKS.values()
            if pins_on(framework, self._wheel) or any(map(framework.owns_library, binary.needed))
        ]

    def projects(self, names: Sequence[str], binary: Binary) -> str:
        """Name NVIDIA's wheels that have some libraries."""
        pairs = ((library_of(name), self._major_of(name, binary)) for name in names)
        return some_of(
            library.project(major) if major else f"{library.entry.wheel}*" for library, major in pairs if library
        )

    def check_versions(self, binary: Binary) -> Iterator[Finding]:
        """Report a requirement that admits an nvJitLink without the functions that a binary calls."""
        imports = binary.host.imports if binary.host else {}
        calls = [match for name in imports if (match := _VERSIONED_FUNCTION.fullmatch(name))]
        if not calls:
            return
        call = max(calls, key=lambda match: int(match[2]))
        major, minor = int(call[1]), int(call[2])
        for requirement in self._wheel.requirements:
            if not canonicalize_name(requirement.name).startswith("nvidia-nvjitlink"):
                continue
            admitted = [each for each in range(20) if admits_release(requirement.specifier, f"{major}.{each}")]
            if admitted and admitted[0] < minor:
                yield Finding(
                    "gpu-library-version",
                    "error" if admitted[-1] < minor else "warning",
                    f"calls {call[0]}, but the wheel requires {requirement.name}{requirement.specifier}; "
                    f'with a release before {major}.{minor}, loading fails with "undefined symbol"',
                    binary.path,
                    f"Require {requirement.name}>={major}.{minor}.",
                    workaround=f"Install {requirement.name}>={major}.{minor} with it.",
                )

    def is_loaded_by_framework(self, name: str, binary: Binary) -> bool:
        """Say whether a framework loads the library, in some build of a release that the wheel admits."""
        library, major = library_of(name), self._major_of(name, binary)
        for framework in self.frameworks_of(binary):
            if library and library.name in framework.loaded_libraries:
                releases = admitted_releases(framework, pins_on(framework, self._wheel))
                majors = {parse_version(cuda)[0] for version in releases for cuda in framework.cuda_builds(version)}
                # Releases that the catalogue does not know are given the benefit of the doubt.
                return not majors or major is None or major in majors
        return False

    def _declarations(self, name: str, binary: Binary) -> list[Requirement]:
        """Return the requirements, extras included, that install a CUDA library of the right major version."""
        library, major = library_of(name), self._major_of(name, binary)
        assert library is not None
        bringers = [library, *(other for other in cuda_libraries() if library.name in other.entry.needs)]
        return [
            each for each in self._wheel.requirements if any(_installs(each, bringer, major) for bringer in bringers)
        ]

    def _major_of(self, name: str, binary: Binary) -> int | None:
        """Some sonames, such as cuRAND's, are the same in every CUDA. Their neighbours then tell."""
        majors = binary.cuda_majors or self._majors
        return cuda_major_of(name) or (min(majors) if len(majors) == 1 else None)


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
