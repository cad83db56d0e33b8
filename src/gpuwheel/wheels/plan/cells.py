"""The plan, and the cells in it. A cell is one unit of work: a build or a test."""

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
    """The architectures that one toolkit compiles, and the promised GPUs that they serve."""

    toolkit: Toolkit
    reasons: dict[str, str]
    """Each architecture, with why it is built. Empty for a package without kernels of its own."""
    gpus: tuple[Gpu, ...]
    driver: int | None = None
    """The oldest NVIDIA driver that this code must run on, if one is promised."""
    left_out: dict[Gpu, str] = field(default_factory=dict)
    """Promised GPUs of its vendor that are left to other toolkits, with why."""

    @property
    def cuda_targets(self) -> tuple[Target, ...]:
        """The architectures as CUDA targets. Other vendors' toolkits have none."""
        if not self.toolkit.cuda:
            return ()
        return tuple(map(Target.parse, self.reasons))

    @property
    def native_gpus(self) -> tuple[Gpu, ...]:
        """The NVIDIA GPUs that get machine code, and so need no JIT compilation."""
        machine_code = [target for target in self.cuda_targets if target.kind == "sm"]
        native = []
        for gpu in self.gpus:
            if any(target.runs_on(gpu.capability) for target in machine_code):
                native.append(gpu)
        return tuple(native)


@dataclass(frozen=True)
class Coordinates:
    """A build cell's position in its package's matrix. As text, it is the last part of the cell's id."""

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
        if not self.toolkit or self.toolkit == "cpu":
            return ()
        return Toolkit.named(self.toolkit).numbers

    def suits(self, place: "Coordinates", *, any_python: bool = False) -> bool:
        """Say whether a wheel with these coordinates can be installed at `place`. None and `cpu` match anything."""
        any_toolkit = (None, "cpu")
        platform_fits = self.platform in (None, place.platform)
        python_fits = any_python or place.python is None or self.python in (None, place.python)
        framework_fits = place.framework is None or self.framework in (None, place.framework)
        toolkit_fits = place.toolkit in any_toolkit or self.toolkit in (*any_toolkit, place.toolkit)
        return platform_fits and python_fits and framework_fits and toolkit_fits

    def __str__(self) -> str:
        if self.platform is None:
            return "any"
        parts = [self.platform.name, self.python and f"py{self.python}", self.framework, self.toolkit]
        return "-".join(part for part in parts if part)


@dataclass(frozen=True)
class BuildCell:
    """One build of the plan: a library, a wheel, or a part of a merged wheel."""

    id: str
    """The name for people, artifacts and globs. Code reads the other fields, and never parses the id."""
    kind: Literal["library", "part", "wheel"]
    """A part is one toolkit's wheel, which is merged with the others' and is not released itself."""
    package: Package
    platform: Platform
    """The platform to build for. A pure wheel, which any machine can build, has this machine's."""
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
    """The toolkits and GPUs that a pure wheel is promised to work with, though it holds no code for them."""
    framework: FrameworkRelease | None = None
    """The framework release that the wheel is tied to."""
    stable_framework: FrameworkRelease | None = None
    """The framework release to build against, for a wheel that uses only the stable ABI and is not tied to it."""
    has_fallback: bool = False
    """Whether this cell, of those that make variants, supplies the wheel for machines that no variant fits."""
    variant: str = ""
    """The mark that tells this wheel from other toolkits': `-cu12` after the name or `+cu128` after the version."""
    cuda_peers: tuple["BuildCell", ...] = field(default=(), compare=False, repr=False)
    """The cells that use CUDA on every platform, if wheels of this name and version are built for several."""

    @property
    def toolkit(self) -> str | None:
        """The toolkit's name, such as `cuda12.8`, or `cpu`. None for a wheel that assembles several builds."""
        if self.libraries or self.parts:
            return None
        return str(self.code.toolkit) if self.code else "cpu"

    @property
    def built_against(self) -> FrameworkRelease | None:
        """The framework release that the build installs, whether or not the wheel is tied to it."""
        return self.framework or self.stable_framework

    @property
    def is_variant(self) -> bool:
        """Whether its wheel is released as one or more variants."""
        has_cuda = any(code.toolkit.cuda for code in self.shipped_code)
        return self.kind == "wheel" and self.settings.wheel.naming == "variant" and has_cuda

    @property
    def has_ordinary_wheel(self) -> bool:
        """Whether its files include a wheel without a variant label."""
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
        """The repository's packages that it takes from an index or another branch, and not from this build."""
        return outside_siblings(self.settings.siblings)

    @property
    def shipped_code(self) -> tuple[DeviceCode, ...]:
        """The device code in its output: its own, or that of the libraries or parts that it assembles."""
        return tuple(cell.code for cell in (self, *self.libraries, *self.parts) if cell.code)

    @property
    def promised_code(self) -> tuple[DeviceCode, ...]:
        """The toolkits and GPUs that it is tested with."""
        return self.shipped_code or self.run_time_code

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """The promised GPUs that its device code serves."""
        gpus: list[Gpu] = []
        for code in self.shipped_code:
            gpus += code.gpus
        return tuple(dict.fromkeys(gpus))

    def with_needs(self) -> Iterator["BuildCell"]:
        """Yield this cell and every cell that it depends on, directly or not. Cells may repeat."""
        yield self
        for cell in (*self.libraries, *self.parts, *self.siblings):
            yield from cell.with_needs()

    def suits(
        self, platform: Platform, python: Python | None, toolkit: str | None, framework: FrameworkRelease | None = None
    ) -> bool:
        """Say whether this wheel can be installed in an environment. None and `cpu` match anything."""
        return self.coordinates.suits(Coordinates(platform, python, _name_of(framework), toolkit))


@dataclass(frozen=True)
class TestEnvironment:
    """Where a test runs: one row of the test matrix."""

    platform: Platform
    python: Python
    toolkit: str | None
    """The toolkit that built the code under test."""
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
    """The project's own axes, each with its value."""

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.platform, self.python, _name_of(self.framework), self.toolkit)

    @property
    def capability(self) -> int | None:
        """The compute capability of its GPU, or None unless that is an NVIDIA GPU."""
        if self.gpu and self.gpu.vendor == "nvidia":
            return self.gpu.capability
        return None

    @property
    def is_on_cpu_device(self) -> bool:
        """Whether the test has no GPU, and its toolkit runs kernels on the CPU, as SYCL does."""
        cpu_sdks = tuple(sdk for sdk, vendor in VENDORS.items() if vendor.runs_on_cpu)
        return self.gpu is None and (self.toolkit or "").startswith(cpu_sdks)

    @property
    def cuda(self) -> str:
        """The CUDA version that the test runs with, or "" if it uses none."""
        return self.runtime or (self.toolkit or "").partition("cuda")[2]

    @property
    def oldest_driver(self) -> int:
        """The oldest NVIDIA driver that supports its CUDA version, or 0 if it uses none."""
        if not self.cuda:
            return 0
        major, _ = parse_version(self.cuda)
        return driver_for_cuda(major)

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
        """The name of the GPU as it appears in ids, or `cpu`."""
        return self.gpu.name.replace(":", "-") if self.gpu else "cpu"

    @property
    def _software(self) -> str:
        """The part of the id before the device. Axes that have their default value are left out."""
        parts = [self.platform.name, f"py{self.python}", _name_of(self.framework)]
        if self.toolkit != "cpu":
            parts.append(self.toolkit)
        if self.runtime:
            parts.append(f"rt{self.runtime}")
        if self.source != "wheels":
            parts.append(self.source)
        parts += [self.driver_mode, self.sanitizer]
        if self.gpu:
            parts += [axis + value for axis, value in self.axes]
        if self.gpu_count > 1:
            parts.append(f"{self.gpu_count}x")
        return "-".join(part for part in parts if part)


@dataclass(frozen=True)
class TestCell:
    """One test of the plan: a wheel, the environment to test it in, and the events that run it."""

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
    """How many pairs of values one platform's test matrix allows, and which of them no GPU test has."""

    name: str
    rows: int
    possible: int
    missing: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """Every build and test that a configuration asks for. Each build comes after those that it needs."""

    config: Config
    builds: tuple[BuildCell, ...]
    tests: tuple[TestCell, ...]
    coverage: tuple[PairCoverage, ...] = ()

    @property
    def wheels(self) -> tuple[BuildCell, ...]:
        return tuple(cell for cell in self.builds if cell.kind == "wheel")

    @property
    def gpu_tests(self) -> tuple[TestCell, ...]:
        """The tests that need a GPU."""
        return tuple(test for test in self.tests if test.environment.gpu)

    def without_gpu_tests(self) -> "Plan":
        """Return a plan with all of the builds, and only the tests that need no GPU."""
        return replace(self, tests=tuple(test for test in self.tests if not test.environment.gpu))

    def only(self, patterns: Sequence[str]) -> "Plan":
        """Return a plan of the builds that match a glob, the builds that they need, and their tests."""
        if not patterns:
            return self
        chosen = matching([cell.id for cell in self.builds], patterns)
        return self.keeping(cell for cell in self.builds if cell.id in chosen)

    def keeping(self, cells: Iterable[BuildCell]) -> "Plan":
        """Return a plan of the given builds, the builds that they need, and their tests."""
        kept = {}
        for cell in cells:
            for needed in cell.with_needs():
                kept[needed.id] = needed
        builds = tuple(kept[cell.id] for cell in self.builds if cell.id in kept)
        tests = tuple(test for test in self.tests if test.build.id in kept)
        return Plan(self.config, builds, tests)

    def sample(self, platform: Platform, python: Python | None = None) -> "Plan":
        """Return the smallest plan that shows the whole API: one wheel of each package, one library of each SDK."""
        chosen: dict[str, BuildCell] = {}

        def with_chosen_siblings(cell: BuildCell) -> BuildCell:
            siblings = tuple(chosen.get(sibling.package.label, sibling) for sibling in cell.siblings)
            return replace(cell, siblings=siblings)

        for cell in self.wheels:
            if cell.package.label in chosen or not cell.suits(platform, python, None):
                continue
            last_library_by_sdk = {}
            for library in cell.libraries:
                sdk = library.code.toolkit.sdk if library.code else None
                last_library_by_sdk[sdk] = library
            libraries = tuple(last_library_by_sdk.values())
            parts = tuple(map(with_chosen_siblings, cell.parts[-1:]))
            chosen[cell.package.label] = replace(with_chosen_siblings(cell), libraries=libraries, parts=parts)
        return self.keeping(chosen.values())

    def companions(self, cell: BuildCell, environment: TestEnvironment) -> list[BuildCell]:
        """Return the wheels of the repository's other packages that a wheel may need in order to run."""
        companions = []
        for label in self.config.with_run_needs(cell.package.run_needs):
            if label == cell.package.label:
                continue
            wheels = [wheel for wheel in self.wheels if wheel.package.label == label]
            fitting = [wheel for wheel in wheels if wheel.coordinates.suits(environment.coordinates)]
            if fitting:
                companions.append(max(fitting, key=lambda wheel: wheel.coordinates.toolkit_order))
        return companions


def _name_of(release: FrameworkRelease | None) -> str | None:
    return str(release) if release else None


def matching(ids: Sequence[str], patterns: Sequence[str]) -> set[str]:
    """Return the ids that match any glob, and raise InputError for a glob that matches none.

    A pattern may hold several globs, separated by spaces.
    """
    globs = []
    for pattern in patterns:
        globs += pattern.split() or [pattern]

    chosen = set()
    for glob in globs:
        matches = [cell_id for cell_id in ids if fnmatchcase(cell_id, glob)]
        if not matches:
            listed = ", ".join(ids[:20]) or "none"
            if len(ids) > 20:
                listed += "; `gpuwheel plan` shows the rest"
            raise InputError(f"no cell matches {glob!r}", remedy=f"The cells are {listed}.")
        chosen.update(matches)
    return chosen
