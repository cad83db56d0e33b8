"""The plan, and the units of work in it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Literal

from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Platform, Python
from gpuwheel.gpus.cuda import CudaRelease, driver_for_cuda, parse_version
from gpuwheel.gpus.models import Gpu
from gpuwheel.gpus.targets import Target
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.packages import Package
from gpuwheel.wheels.config.schema import Settings
from gpuwheel.wheels.frameworks.torch import torch_backend

Abi = Literal["python", "stable", "pure"]
"""What a wheel is tied to: one Python, only its platform, or nothing."""


@dataclass(frozen=True)
class DeviceCode:
    """What one toolkit compiles, and the part of the promise that this keeps."""

    toolkit: Toolkit
    reasons: dict[str, str]
    """Each architecture, with why it is built. Empty for a package without kernels of its own."""
    gpus: tuple[Gpu, ...]
    driver: int | None = None
    """The oldest NVIDIA driver that this code answers for, where one is promised."""
    left_out: dict[Gpu, str] = field(default_factory=dict)
    """Promised GPUs of its vendor that are left to other toolkits, with why."""

    @property
    def cuda_targets(self) -> tuple[Target, ...]:
        return tuple(map(Target.parse, self.reasons)) if self.toolkit.cuda else ()

    @property
    def native_gpus(self) -> tuple[Gpu, ...]:
        machine_code = [target for target in self.cuda_targets if target.kind == "sm"]
        return tuple(gpu for gpu in self.gpus if any(target.runs_on(gpu.capability) for target in machine_code))


@dataclass(frozen=True)
class BuildCell:
    id: str
    kind: Literal["library", "wheel"]
    package: Package
    platform: Platform
    """For a pure wheel, which any machine can build, this machine's."""
    settings: Settings
    abi: Abi = "stable"
    python: Python | None = None
    code: DeviceCode | None = None
    libraries: tuple["BuildCell", ...] = ()
    """The cells whose output this one assembles."""
    siblings: tuple["BuildCell", ...] = ()
    """The wheels of the repository's other packages that building or loading this one needs."""
    torch: str | None = None
    variant: str = ""
    """What tells this wheel from those of other toolkits: `-cu12` after the name or `+cu128` after the version."""

    @property
    def toolkit(self) -> str | None:
        """None for a wheel that assembles several toolkits' libraries."""
        if self.libraries:
            return None
        return str(self.code.toolkit) if self.code else "cpu"

    @property
    def cuda(self) -> CudaRelease | None:
        return self.code.toolkit.cuda if self.code else None

    @property
    def torch_backend(self) -> str | None:
        """uv's name for the index that has this cell's PyTorch. Empty for the usual one."""
        return self.torch and torch_backend(self.torch, self.code.toolkit if self.code else None, self.platform)

    @property
    def shipped_code(self) -> tuple[DeviceCode, ...]:
        return tuple(cell.code for cell in (self, *self.libraries) if cell.code)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return tuple(dict.fromkeys(gpu for code in self.shipped_code for gpu in code.gpus))

    def with_needs(self) -> Iterator["BuildCell"]:
        yield self
        for cell in (*self.libraries, *self.siblings):
            yield from cell.with_needs()

    def suits(self, platform: Platform, python: Python | None, toolkit: str | None, torch: str | None = None) -> bool:
        """Say whether this wheel goes into an environment. None and `cpu` stand for any."""
        any_toolkit = (None, "cpu")
        return (
            (self.abi == "pure" or self.platform == platform)
            and (python is None or self.python in (None, python))
            and (torch is None or self.torch in (None, torch))
            and (toolkit in any_toolkit or self.toolkit in (*any_toolkit, toolkit))
        )


@dataclass(frozen=True)
class Environment:
    """Where a test runs: one row of the test matrix."""

    platform: Platform
    python: Python
    toolkit: str | None
    """The one that built the code under test."""
    gpu: Gpu | None = None
    runtime: str | None = None
    """The CUDA version to run with, where the matrix names one."""
    source: str = "wheels"
    gpu_count: int = 1
    driver_mode: str | None = None
    torch: str | None = None
    axes: tuple[tuple[str, str], ...] = ()
    """The user's own, with their values."""

    @property
    def is_on_cpu_device(self) -> bool:
        """SYCL kernels also run on the CPU."""
        return self.gpu is None and (self.toolkit or "").startswith("oneapi")

    @property
    def cuda(self) -> str:
        """The CUDA version that it runs with, or nothing."""
        return self.runtime or (self.toolkit or "").partition("cuda")[2]

    @property
    def oldest_driver(self) -> int:
        return driver_for_cuda(parse_version(self.cuda)[0]) if self.cuda else 0

    @property
    def name(self) -> str:
        parts = [
            self.platform.name,
            f"py{self.python}",
            f"torch{self.torch}" if self.torch else None,
            self.toolkit if self.toolkit != "cpu" else None,
            f"rt{self.runtime}" if self.runtime else None,
            self.source if self.source != "wheels" else None,
            self.driver_mode,
            *(axis + value for axis, value in self.axes if self.gpu),
            f"{self.gpu_count}x" if self.gpu_count > 1 else None,
            self.gpu.name.replace(":", "-") if self.gpu else "cpu",
        ]
        return "-".join(filter(None, parts))


@dataclass(frozen=True)
class TestCell:
    build: BuildCell
    """The cell that makes the wheel."""
    environment: Environment
    on_pull_requests: bool = True

    @property
    def id(self) -> str:
        return self.build.package.id_of("test", self.environment.name)


@dataclass(frozen=True)
class PairCoverage:
    """Of the pairs of values that one platform's test matrix allows, those that its GPU tests have."""

    name: str
    rows: int
    possible: int
    missing: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    config: Config
    builds: tuple[BuildCell, ...]
    tests: tuple[TestCell, ...]
    coverage: tuple[PairCoverage, ...] = ()

    @property
    def wheels(self) -> tuple[BuildCell, ...]:
        return tuple(cell for cell in self.builds if cell.kind == "wheel")

    def only(self, patterns: Sequence[str]) -> "Plan":
        """Keep the builds that match a glob, those that they need, and their tests."""
        if not patterns:
            return self
        chosen = matching([cell.id for cell in self.builds], patterns)
        return self.keeping(cell for cell in self.builds if cell.id in chosen)

    def keeping(self, cells: Iterable[BuildCell]) -> "Plan":
        kept = {each.id: each for cell in cells for each in cell.with_needs()}
        builds = tuple(kept[cell.id] for cell in self.builds if cell.id in kept)
        return Plan(self.config, builds, tuple(cell for cell in self.tests if cell.build.id in kept))

    def sample(self, platform: Platform, python: Python | None = None) -> "Plan":
        """Keep one wheel of each package, with one library of each back end: the least that shows the whole API."""
        chosen: dict[str, BuildCell] = {}
        for cell in self.wheels:
            if cell.suits(platform, python, None) and cell.package.label not in chosen:
                newest = {each.code and each.code.toolkit.backend: each for each in cell.libraries}
                siblings = tuple(chosen.get(each.package.label, each) for each in cell.siblings)
                chosen[cell.package.label] = replace(cell, libraries=tuple(newest.values()), siblings=siblings)
        return self.keeping(chosen.values())

    def companions(self, cell: BuildCell, environment: Environment) -> list[BuildCell]:
        """Return the wheels of the repository's other packages that a wheel needs in order to run."""
        found = {cell.package.label: cell}
        waiting = list(cell.package.run_needs)
        for label in waiting:
            fitting = (
                each
                for each in self.wheels
                if each.package.label == label
                and each.suits(environment.platform, environment.python, environment.toolkit, environment.torch)
            )
            if label not in found and (other := next(fitting, None)):
                found[label] = other
                waiting += other.package.run_needs
        return list(found.values())[1:]


def matching(ids: Sequence[str], patterns: Sequence[str]) -> set[str]:
    """Each pattern may hold several globs, with spaces between. Every glob has to match."""
    chosen = set()
    for glob in (glob for pattern in patterns for glob in pattern.split() or [pattern]):
        matches = [each for each in ids if fnmatchcase(each, glob)]
        if not matches:
            more = "; `gpuwheel plan` shows the rest" if len(ids) > 20 else ""
            raise InputError(
                f"no cell matches {glob!r}", remedy=f"The cells are {', '.join(ids[:20]) or 'none'}{more}."
            )
        chosen.update(matches)
    return chosen
