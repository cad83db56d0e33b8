"""The plan, and the units of work in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from gpuwheel.config.load import Config
from gpuwheel.config.schema import Settings
from gpuwheel.errors import InputError
from gpuwheel.gpus.cuda import CudaRelease
from gpuwheel.gpus.models import Gpu
from gpuwheel.gpus.targets import Target
from gpuwheel.platforms import Platform, Python


@dataclass(frozen=True)
class DeviceCode:
    """What one toolkit compiles, and the part of the promise that this keeps."""

    cuda: CudaRelease
    reasons: dict[Target, str]
    """Each target, with why it is built."""
    gpus: tuple[Gpu, ...]
    driver: int | None
    """The oldest driver that this code answers for, where one is promised."""
    left_out: dict[Gpu, str]
    """Promised GPUs that are left to other toolkits, with why."""

    @property
    def targets(self) -> tuple[Target, ...]:
        return tuple(self.reasons)

    @property
    def native_gpus(self) -> tuple[Gpu, ...]:
        machine_code = [target for target in self.targets if target.kind == "sm"]
        return tuple(gpu for gpu in self.gpus if any(target.runs_on(gpu.capability) for target in machine_code))

    @property
    def toolkit(self) -> str:
        return toolkit_name(self.cuda)


@dataclass(frozen=True)
class BuildCell:
    id: str
    kind: Literal["library", "wheel"]
    platform: Platform
    settings: Settings
    python: Python | None = None
    code: DeviceCode | None = None
    libraries: tuple["BuildCell", ...] = ()
    """The cells whose output this one assembles."""
    variant: str = ""
    """What tells this wheel from those of other toolkits: `-cu12` after the name or `+cu128` after the version."""

    @property
    def toolkit(self) -> str | None:
        """None for a wheel that assembles several toolkits' libraries."""
        if self.libraries:
            return None
        return self.code.toolkit if self.code else "cpu"

    @property
    def shipped_code(self) -> tuple[DeviceCode, ...]:
        return tuple(cell.code for cell in (self, *self.libraries) if cell.code)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return tuple(dict.fromkeys(gpu for code in self.shipped_code for gpu in code.gpus))


@dataclass(frozen=True)
class TestCell:
    id: str
    build: str
    """The id of the cell that makes the wheel."""
    platform: Platform
    python: Python
    toolkit: str | None
    gpu: Gpu | None


@dataclass(frozen=True)
class Plan:
    config: Config
    builds: tuple[BuildCell, ...]
    tests: tuple[TestCell, ...]

    def only(self, patterns: Sequence[str]) -> "Plan":
        """Keep the builds that match a glob, the libraries that they assemble, and their tests."""
        if not patterns:
            return self
        kept: set[str] = set()
        for pattern in patterns:
            matches = [cell for cell in self.builds if fnmatchcase(cell.id, pattern)]
            if not matches:
                raise InputError(
                    f"no cell matches {pattern!r}",
                    remedy="The cells are " + ", ".join(cell.id for cell in self.builds) + ".",
                )
            kept.update(each.id for cell in matches for each in (cell, *cell.libraries))
        return Plan(
            self.config,
            tuple(cell for cell in self.builds if cell.id in kept),
            tuple(cell for cell in self.tests if cell.build in kept),
        )


def toolkit_name(cuda: CudaRelease | None) -> str:
    return f"cuda{cuda}" if cuda else "cpu"


def id_of_test(platform: Platform, python: Python, toolkit: str | None, gpu: str | None) -> str:
    axes = [] if toolkit in (None, "cpu") else [toolkit]
    return "-".join(map(str, ["test", platform, f"py{python}", *axes, gpu or "cpu"]))
