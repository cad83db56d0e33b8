"""CUDA releases and the drivers that they need."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from gpuwheel.core.errors import InputError
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.targets import Target

Version = tuple[int, int]

REMOVED_IN_CUDA_13 = re.compile(
    r"\bcudaThread(Synchronize|Exit|[GS]etLimit|[GS]etCacheConfig)\b|\b(cub::(Sum|Max|Min)\(|thrust::(unary|binary)_function)"
    r"|(\.|->|member \")(clockRate|memoryClockRate|computeMode|deviceOverlap|kernelExecTimeoutEnabled)\b"
)
"""Finds much-used names that CUDA 13 no longer has, in source code or in a compiler's errors."""


@dataclass(frozen=True, order=True)
class CudaRelease:
    """A minor release of the CUDA toolkit, with the compute capabilities that its nvcc compiles for."""

    version: Version
    ptx_isa: Version
    max_gcc: int
    capabilities: frozenset[int]

    @property
    def major(self) -> int:
        return self.version[0]

    @property
    def oldest_driver(self) -> int:
        return driver_for_cuda(self.major)

    def compiles(self, target: Target) -> bool:
        """Say whether this release's nvcc can compile for a target."""
        if target.capability not in self.capabilities:
            return False
        if target.suffix == "a":
            return target.capability >= 90 and self.version >= (12, 0)
        if target.suffix == "f":
            return target.capability >= 100 and self.version >= (12, 9)
        return True

    def target_for(self, capability: int) -> Target | None:
        """Return the closest machine code that this release can make for a GPU."""
        targets = (Target(known) for known in self.capabilities)
        return max((target for target in targets if target.runs_on(capability)), default=None)

    def __str__(self) -> str:
        return dotted(self.version)


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def parse_version(text: str) -> Version:
    """Parse `major.minor`. Raises InputError for anything else."""
    major, _, minor = text.partition(".")
    if not (major.isdecimal() and minor.isdecimal()):
        raise InputError(f"{text!r} is not a version", remedy='Write major.minor, such as "12.8".')
    return int(major), int(minor)


@cache
def releases() -> tuple[CudaRelease, ...]:
    """Return every known release, oldest first."""
    found = []
    capabilities: frozenset[int] = frozenset()
    for name, entry in sorted(catalogue().cuda.items(), key=lambda item: parse_version(item[0])):
        capabilities = capabilities.union(entry.adds).difference(entry.drops)
        found.append(CudaRelease(parse_version(name), parse_version(entry.ptx), entry.max_gcc, capabilities))
    return tuple(found)


def find_release(text: str) -> CudaRelease:
    """Return the release of a name such as `12.8` or `cuda-12.8`. Raises InputError if it is unknown."""
    name = re.sub(r"^cuda[ =-]?", "", text.strip().lower())
    if match := re.fullmatch(r"(\d+\.\d+)\.\d+", name):
        raise InputError(
            f"{text!r} names a patch release",
            remedy=f'Write "{match[1]}". `gpuwheel lock` pins the exact packages.',
        )
    for release in releases():
        if str(release) == name:
            return release
    raise InputError(
        f"unknown CUDA version {text!r}",
        remedy=f"Known versions are {', '.join(map(str, releases()))}. "
        "A newer one can be added through GPUWHEEL_CATALOGUE.",
    )


def parse_driver(text: str) -> int:
    """Return the branch of a driver version such as `535`, `r535` or `535.104.05`."""
    if match := re.fullmatch(r"r?([1-9]\d{2,3})(\.\d+)*", text.strip().lower()):
        return int(match[1])
    raise InputError(
        f"{text!r} is not an NVIDIA driver version",
        remedy='Give the number that nvidia-smi shows as "Driver Version", such as "535".',
    )


def driver_for_cuda(major: int) -> int:
    """Return the oldest driver that runs a program of a CUDA major version."""
    table = {(known, 0): driver for known, driver in catalogue().oldest_driver.items()}
    return _look_up_driver(table, (major, 0))


@cache
def driver_for_ptx(isa: Version) -> int:
    """Return the oldest driver that can compile PTX of an ISA version."""
    table = {parse_version(name): driver for name, driver in catalogue().ptx_driver.items()}
    return _look_up_driver(table, isa)


@cache
def driver_for_function(symbol: str) -> int:
    """Return the oldest driver that has a function of the driver API, or 0 if every driver of CUDA 11 has it."""
    name = symbol.removesuffix("_ptsz").removesuffix("_ptds")
    needed = 0
    for driver, globs in catalogue().driver_functions.items():
        if any(fnmatchcase(name, glob) for glob in globs):
            needed = max(needed, driver)
    return needed


def driver_for_gpu(capability: int) -> int:
    """Return the oldest driver that supports a compute capability, or 0 if it is older than the known releases."""
    for release in releases():
        if any(Target(known, "a").runs_on(capability) for known in release.capabilities):
            if release is releases()[0]:
                return 0
            return driver_for_ptx(release.ptx_isa)
    return 0


def _look_up_driver(table: dict[Version, int], version: Version) -> int:
    """Return the oldest driver in a table that supports a version, or any later one."""
    later = [driver for known, driver in table.items() if known >= version]
    # All that is known of a version past the table's end is that no listed driver will do.
    return min(later, default=max(catalogue().ptx_driver.values()) + 1)
