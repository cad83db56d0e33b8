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
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.matrix_keys import SanitizerTool
from gpuwheel.wheels.config.packages import Package
from gpuwheel.wheels.config.schema import Settings, TestSettings
from gpuwheel.wheels.config.siblings import OutsideSiblings, outside_siblings
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease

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
class Coordinates:
    """A build cell's place in its package's matrix. As text, it is the last part of the cell's id."""

    platform: Platform | None
    """None for a pure wheel, which is the same on every platform."""
    python: Python | None = None
    """None for a library, and for a wheel that is built once for all Pythons."""
    framework: str | None = None
    """The framework's name and release, such as `torch2.9`."""
    toolkit: str | None = None
    """Such as `cuda12.8`, or `cpu`. None for a wheel that assembles several toolkits' libraries."""

    @property
    def toolkit_order(self) -> tuple[int, ...]:
        """A key by which the wheels of one package sort from the oldest toolkit to the newest."""
        return Toolkit.named(self.toolkit).numbers if self.toolkit and self.toolkit != "cpu" else ()

    def suits(self, place: "Coordinates", *, any_python: bool = False) -> bool:
        """Say whether a wheel that was built here goes into an environment. None and `cpu` stand for any."""
        any_toolkit = (None, "cpu")
        return (
            self.platform in (None, place.platform)
            and (any_python or place.python is None or self.python in (None, place.python))
            and (place.framework is None or self.framework in (None, place.framework))
            and (place.toolkit in any_toolkit or self.toolkit in (*any_toolkit, place.toolkit))
        )

    def __str__(self) -> str:
        if self.platform is None:
            return "any"
        parts = [self.platform.name, self.python and f"py{self.python}", self.framework, self.toolkit]
        return "-".join(part for part in parts if part)


@dataclass(frozen=True)
class BuildCell:
    id: str
    """For people, artifact names and globs. Code reads the other fields, and never takes the id apart."""
    kind: Literal["library", "part", "wheel"]
    """A part is one toolkit's wheel, which is merged with the others' and is not released itself."""
    package: Package
    platform: Platform
    """For a pure wheel, which any machine can build, this machine's."""
    settings: Settings
    abi: Abi = "stable"
    python: Python | None = None
    code: DeviceCode | None = None
    libraries: tuple["BuildCell", ...] = ()
    """The cells whose output this one assembles."""
    parts: tuple["BuildCell", ...] = ()
    """The cells whose wheels this one merges, from the oldest toolkit to the newest."""
    siblings: tuple["BuildCell", ...] = ()
    """The wheels of the repository's other packages that building or loading this one may need."""
    run_time_code: tuple[DeviceCode, ...] = ()
    """For a pure wheel, which holds no code for GPUs: the toolkits and the GPUs that it is promised to work with."""
    framework: FrameworkRelease | None = None
    """The release that the wheel is tied to."""
    stable_framework: FrameworkRelease | None = None
    """The release that it is built against if it uses only the stable ABI, and so is not tied to it."""
    has_fallback: bool = False
    """Whether this cell, of those that make variants, supplies the wheel for machines that no variant fits."""
    variant: str = ""
    """What tells this wheel from those of other toolkits: `-cu12` after the name or `+cu128` after the version."""
    cuda_peers: tuple["BuildCell", ...] = field(default=(), compare=False, repr=False)
    """If wheels of its name and version are built for several platforms: those platforms' cells that use CUDA."""

    @property
    def toolkit(self) -> str | None:
        """None for a wheel that assembles several toolkits' libraries."""
        if self.libraries or self.parts:
            return None
        return str(self.code.toolkit) if self.code else "cpu"

    @property
    def built_against(self) -> FrameworkRelease | None:
        return self.framework or self.stable_framework

    @property
    def is_variant(self) -> bool:
        """Whether its wheel is released as one or more variants."""
        has_cuda = any(code.toolkit.cuda for code in self.shipped_code)
        return self.kind == "wheel" and self.settings.wheel.naming == "variant" and has_cuda

    @property
    def has_ordinary_wheel(self) -> bool:
        """Whether a wheel without a label is among its files."""
        return not self.is_variant or (self.has_fallback and self.settings.wheel.fallback == "ordinary")

    @property
    def cuda(self) -> CudaRelease | None:
        return self.code.toolkit.cuda if self.code else None

    @property
    def coordinates(self) -> Coordinates:
        platform = None if self.abi == "pure" else self.platform
        return Coordinates(platform, self.python, _name_of(self.framework), self.toolkit)

    @property
    def id_without_python(self) -> str:
        """The name that this cell shares with those that build the same for other Pythons."""
        if self.python is None:
            return self.id
        return self.package.id_of("wheel", replace(self.coordinates, python=None))

    @property
    def part_name(self) -> str:
        """The name of its folder and of its extra in a merged wheel, such as `cu12`."""
        if self.code is None:
            return "cpu"
        toolkit = self.code.toolkit
        return f"{VENDORS[toolkit.sdk].abbreviation or toolkit.sdk}{toolkit.numbers[0]}"

    @property
    def outside_siblings(self) -> OutsideSiblings:
        return outside_siblings(self.settings.siblings)

    @property
    def shipped_code(self) -> tuple[DeviceCode, ...]:
        return tuple(cell.code for cell in (self, *self.libraries, *self.parts) if cell.code)

    @property
    def promised_code(self) -> tuple[DeviceCode, ...]:
        """The toolkits and GPUs that it is tested with."""
        return self.shipped_code or self.run_time_code

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return tuple(dict.fromkeys(gpu for code in self.shipped_code for gpu in code.gpus))

    def with_needs(self) -> Iterator["BuildCell"]:
        yield self
        for cell in (*self.libraries, *self.parts, *self.siblings):
            yield from cell.with_needs()

    def suits(
        self, platform: Platform, python: Python | None, toolkit: str | None, framework: FrameworkRelease | None = None
    ) -> bool:
        """Say whether this wheel goes into an environment. None and `cpu` stand for any."""
        return self.coordinates.suits(Coordinates(platform, python, _name_of(framework), toolkit))


@dataclass(frozen=True)
class TestEnvironment:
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
    sanitizer: SanitizerTool | None = None
    """The tool of compute-sanitizer that the row names."""
    framework: FrameworkRelease | None = None
    axes: tuple[tuple[str, str], ...] = ()
    """The user's own, with their values."""

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.platform, self.python, _name_of(self.framework), self.toolkit)

    @property
    def capability(self) -> int | None:
        """That of its GPU, if that is NVIDIA's."""
        return self.gpu.capability if self.gpu and self.gpu.vendor == "nvidia" else None

    @property
    def is_on_cpu_device(self) -> bool:
        """SYCL kernels also run on the CPU."""
        backends = tuple(backend for backend, vendor in VENDORS.items() if vendor.runs_on_cpu)
        return self.gpu is None and (self.toolkit or "").startswith(backends)

    @property
    def cuda(self) -> str:
        """The CUDA version that it runs with, or nothing."""
        return self.runtime or (self.toolkit or "").partition("cuda")[2]

    @property
    def oldest_driver(self) -> int:
        return driver_for_cuda(parse_version(self.cuda)[0]) if self.cuda else 0

    @property
    def name(self) -> str:
        """The last part of the id of a test that runs here."""
        return f"{self._software}-{self._device}"

    @property
    def load_name(self) -> str:
        """The last part of the id of the load check that comes before that test."""
        return self.name if self.gpu else self._software

    @property
    def _device(self) -> str:
        return self.gpu.name.replace(":", "-") if self.gpu else "cpu"

    @property
    def _software(self) -> str:
        parts = [
            self.platform.name,
            f"py{self.python}",
            _name_of(self.framework),
            self.toolkit if self.toolkit != "cpu" else None,
            f"rt{self.runtime}" if self.runtime else None,
            self.source if self.source != "wheels" else None,
            self.driver_mode,
            self.sanitizer,
            *(axis + value for axis, value in self.axes if self.gpu),
            f"{self.gpu_count}x" if self.gpu_count > 1 else None,
        ]
        return "-".join(filter(None, parts))


@dataclass(frozen=True)
class TestCell:
    build: BuildCell
    """The cell that makes the wheel."""
    environment: TestEnvironment
    settings: TestSettings
    on_pull_requests: bool = True
    on_pushes: bool = True
    outside_siblings: OutsideSiblings = field(default_factory=dict)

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

        def with_chosen_siblings(cell: BuildCell) -> BuildCell:
            return replace(cell, siblings=tuple(chosen.get(each.package.label, each) for each in cell.siblings))

        for cell in self.wheels:
            if cell.suits(platform, python, None) and cell.package.label not in chosen:
                newest = {each.code and each.code.toolkit.sdk: each for each in cell.libraries}
                parts = tuple(map(with_chosen_siblings, cell.parts[-1:]))
                chosen[cell.package.label] = replace(
                    with_chosen_siblings(cell), libraries=tuple(newest.values()), parts=parts
                )
        return self.keeping(chosen.values())

    def companions(self, cell: BuildCell, environment: TestEnvironment) -> list[BuildCell]:
        """Return the wheels of the repository's other packages that a wheel may need in order to run."""
        found = []
        for label in self.config.with_run_needs(cell.package.run_needs):
            wheels = [each for each in self.wheels if each.package.label == label != cell.package.label]
            if fitting := [each for each in wheels if each.coordinates.suits(environment.coordinates)]:
                found.append(max(fitting, key=lambda each: each.coordinates.toolkit_order))
        return found


def _name_of(release: FrameworkRelease | None) -> str | None:
    return str(release) if release else None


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
