"""The keys of `[tool.gpuwheel]`.

scripts/reference.py makes docs/configuration.md and the JSON Schema from these types and their docstrings.
"""

import datetime
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.config.api import ApiSettings
from gpuwheel.wheels.config.matrix_keys import MatrixSettings, SanitizerTool
from gpuwheel.wheels.config.pipeline import CheckSettings, WorkflowSettings
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.config.section import ConfigSection, Positive
from gpuwheel.wheels.frameworks import FRAMEWORKS


class ToolchainSettings(ConfigSection, frozen=True):
    """The compilers and libraries to build with. See [toolkits](toolkits.md)."""

    libraries: tuple[str, ...] | None = None
    """Libraries to build against. For CUDA: `cublas`, `cufft`, `curand`, `cusparse`, `cusparselt`, `cusolver`, `nvrtc`,
    `nvjitlink`, `nvjpeg`, `npp`, `cufile`, `cupti`, `nvtx`, `cudnn`, `nccl`, `nvml`, `profiler`. For ROCm: `hipblas`,
    `hipblaslt`, `hiprand`, `hipfft`, `hipsparse`, `hipsolver`, `hipcub`, their `roc` counterparts, `rccl`, `miopen`.

    Default: those that the sources include or link.
    """
    packages: tuple[str, ...] = ()
    """More conda-forge packages, such as `"fftw"` or `"cmake<4"`."""
    gcc: str | None = None
    """A gcc version. One that the toolkit does not support is refused.

    Default: 13, or the newest that the toolkit takes.
    """
    msvc: str | None = None
    """On Windows, the MSVC toolset, such as `"14.44"`.

    Default: the newest that is installed and that the toolkit takes.
    """
    libstdcxx: Literal["static", "shared"] = "static"
    """`"shared"` links the system's; most C++ then needs a much newer `manylinux`."""
    providers: tuple[Literal["conda", "pypi", "nvidia", "amd"], ...] = ("conda", "pypi", "nvidia", "amd")
    """The [providers](toolkits.md#providers) to ask, in order."""
    path: str | None = None
    """An installed toolkit to use instead, such as `"/usr/local/cuda-{version}"`."""
    image: str | None = None
    """A container image to take it from instead. It may have `{version}` too."""


class BuildSettings(ConfigSection, frozen=True):
    """What a build sees and does. See [building](building.md)."""

    env: dict[str, str] = {}
    """Variables to set. `CMAKE_ARGS`, `CUFLAGS`, `NVCC_APPEND_FLAGS` and search paths add to gpuwheel's own."""
    pass_env: tuple[str, ...] = ()
    """Globs of the caller's variables to let through."""
    requires: tuple[str, ...] = ()
    """Python packages that the build needs and `[build-system]` does not list."""
    requires_as_of: datetime.date | None = None
    """Take the build's Python packages as they were on this day, such as `2025-03-01`, if later releases break it."""
    replace_architectures: bool = True
    """Whether nvcc gets [the cell's architectures](building.md#architectures) in place of those that the project names,
    and build scripts see the promised GPUs.
    """
    config_settings: dict[str, str | tuple[str, ...]] = {}
    """Settings for the build backend. Quote keys with dots: `{ "cmake.define.FOO" = "ON" }`."""
    before: str | None = None
    """A shell command to run first, in the copy of the project."""
    jobs: Positive | None = None
    """How many compilers run at once.

    Default: as many as cores and memory allow.
    """
    memory_per_job: str = "3 GiB"
    """What one compiler is expected to need."""
    cache: bool = True
    """`false` for a build with inputs that [the cache](caching.md#what-it-cannot-see) cannot see."""
    extra_command: str | None = None
    """A shell command to run last, with the wheel installed, as to compile tests."""
    extra_files: tuple[str, ...] = ()
    """Globs of files to keep beside the wheel. Tests find them in `{extras}`."""


class LibrarySettings(ConfigSection, frozen=True):
    """This table selects the [library shape](building.md#two-shapes)."""

    package: str
    """The folder of the wheel that gets the libraries."""
    cpu: bool = True
    """Whether there is a cell without a toolkit."""
    source: str = "."
    """The folder of `CMakeLists.txt`."""
    cmake_args: tuple[str, ...] = ()
    """Arguments for CMake's configure step."""
    command: str | None = None
    """A shell command to run in place of CMake."""
    files: tuple[str, ...] = ("*.so", "*.dll", "*.dylib")
    """Which of the files that the build wrote, in the project or in `{build}`, to take."""


class MergeSettings(ConfigSection, frozen=True):
    """This table makes [one wheel of several toolkits' builds](building.md#one-wheel-for-two-cuda-versions)."""

    folder: str | None = None
    """A folder of the wheel whose contents move into `cu12/`, `cu13/` and so on below it.

    Default: none, for a build that gives each toolkit's files names of their own.
    """
    shared: tuple[str, ...] = ("__init__.py",)
    """Globs of the files that the newest toolkit's build supplies for all. With `folder`, they are relative to it, and
    also stay in their place.
    """


class WheelSettings(ConfigSection, frozen=True):
    """The names, tags and dependencies of the wheels. See [building](building.md)."""

    abi: Literal["auto", "python", "stable", "pure"] = "auto"
    """`"python"`: a wheel for each Python. `"stable"`: one `abi3` or `py3` wheel serves all, so one job builds them.
    `"pure"`: one for all platforms. `"auto"` reads scikit-build-core's and meson-python's settings, and takes one of
    `packages` without compiled sources to be pure.
    """
    naming: Literal["auto", "suffix", "local", "plain", "variant"] = "auto"
    """How extension-shape wheels of different toolkits differ. `"suffix"`: `name-cu12`, or `name-cu128` where two share
    a major version. `"local"`: version `1.0+cu128`, which PyPI refuses. `"plain"`: not at all, for a package that is
    built with one toolkit. `"variant"`: by [labels that uv chooses from](installing.md#variants), in either shape.
    `"auto"`: a suffix if there are several toolkits.
    """
    split: bool = False
    """Whether each GPU architecture gets [a variant of its own](installing.md#a-variant-for-each-architecture)."""
    fallback: Literal["ordinary", "null"] = "ordinary"
    """What goes beside the variants, for machines that none fits: an ordinary wheel with everything, which pip takes
    too, or the null variant, which has no GPU code.
    """
    framework_abi: Literal["release", "stable"] = "release"
    """`"stable"` for an extension that uses only [PyTorch's stable ABI](building.md#pytorchs-stable-abi). It is built
    once, and tested with each release in `torch`.
    """
    merge: MergeSettings | None = None
    cuda_dependencies: Literal["required", "extras"] = "required"
    """`"extras"` puts NVIDIA's wheels under the extras `cu12` and `cu13`, so that a wheel with several toolkits does
    not install them all.
    """
    cuda_libraries: tuple[str, ...] | None = None
    """With [several platforms](building.md#one-metadata-for-all-platforms), the CUDA libraries that the binaries link
    dynamically, such as `cudart` and `cublas`.

    Default: those that the build scripts name.
    """
    requires: tuple[str, ...] = ()
    """Python packages that the wheel needs and the project does not declare. The sdist does not get them."""
    system_libraries: tuple[str, ...] = ()
    """Globs of libraries that users have themselves. They are neither bundled nor depended on, and are recorded as
    `Requires-External`.
    """
    strip: bool = True
    """Whether debug information is removed on Linux. Without this, nvcc's output differs each time."""


class AuditSettings(ConfigSection, frozen=True):
    """What the [audit](audit.md) accepts."""

    waive: tuple[str, ...] = ()
    """[Findings](audit.md#findings) to accept, as `CODE` or `CODE:GLOB`."""
    max_size: str | None = None
    """The largest wheel allowed.

    Default: `"100 MiB"`.
    """
    alternatives: tuple[str, ...] | None = None
    """Globs, each of libraries of which only one has to run.

    Default: detected by name.
    """
    optional: tuple[str, ...] = ()
    """Globs of libraries that the package can do without, so that they need not run on every promised GPU."""


class TestSettings(ConfigSection, frozen=True):
    """How a wheel is [tested](testing.md)."""

    command: str | None = None
    """A shell command. Without one, wheels are only loaded."""
    requires: tuple[str, ...] = ()
    """Python packages that it needs, as for pip: `"pytest>=8"`, `".[test]"`, `"--group test"`, `"-r FILE"`."""
    packages: tuple[str, ...] = ()
    """conda-forge packages, such as `"ffmpeg"` or `"libgl"`, whose programs and libraries the command gets."""
    index: str | None = None
    """The URL of an index to ask before the usual one. `""` stands for none.

    Default: the one that has the framework's build for the test's toolkit.
    """
    env: dict[str, str] = {}
    """Variables to set."""
    pass_env: tuple[str, ...] = ()
    """Globs of the caller's variables to let through."""
    needs_gpu: bool = False
    """Whether the command is pointless without a GPU."""
    imports: tuple[str, ...] | None = None
    """The modules that the [load check](testing.md#the-load-check) has to import.

    Default: the top-level modules, with a warning for each submodule that fails.
    """
    timeout_minutes: Annotated[float, msgspec.Meta(gt=0)] = 120
    """How long the load check, and then the command, may take."""
    witness: bool = True
    """Whether a GPU test is [watched for kernel launches](kernels.md), and fails without any."""
    min_kernel_percent: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    """The share of the wheel's kernels that each GPU test has to launch."""
    sanitizer: SanitizerTool | None = None
    """Run tests on NVIDIA GPUs under this tool of [compute-sanitizer](kernels.md#compute-sanitizer): `"memcheck"`,
    `"racecheck"`, `"initcheck"` or `"synccheck"`.
    """


class CacheSettings(ConfigSection, frozen=True):
    """The [build cache](caching.md)."""

    shared: str | None = None
    """A folder or a bucket's URL, [shared](caching.md#sharing) between machines."""
    max_size: str = "5 GiB"
    """The size of the build cache."""


class Settings(ConfigSection, frozen=True):
    """What may differ from cell to cell."""

    gpus: tuple[str, ...] = ()
    """The GPUs that every platform's wheels must run on."""
    min_driver: str | None = None
    """The oldest NVIDIA driver that they must run on.

    Default: what each toolkit needs.
    """
    architectures: tuple[str, ...] | None = None
    """An explicit list, such as `["sm_80", "sm_90a", "compute_80", "gfx11-generic"]`. It must keep the promise.

    Default: derived.
    """
    ptx: bool = True
    """Whether a derived list ends with PTX for later GPUs."""
    kernels: bool = True
    """`false` for bindings and for kernels compiled at run time: no architectures are asked for."""
    manylinux: str = "2_28"
    """The oldest glibc: `2_17`, `2_28`, `2_34` or `2_39`."""
    macos: str = "11.0"
    """The oldest macOS."""
    siblings: dict[str, str] = {}
    """Those of the repository's [other packages](building.md#several-packages) that do not come from this build: by
    name, a range of versions on the index, such as `"==12.*"`, or `"branch:NAME"` for that branch's last green run.
    """
    toolchain: ToolchainSettings = ToolchainSettings()
    build: BuildSettings = BuildSettings()
    library: LibrarySettings | None = None
    wheel: WheelSettings = WheelSettings()
    audit: AuditSettings = AuditSettings()
    test: TestSettings = TestSettings()


class Override(Settings, frozen=True):
    """Other settings for some cells."""

    select: tuple[str, ...] = ()
    """Globs of the ids of the cells to change."""


def _version_keys() -> dict[str, str]:
    keys = {}
    for name, vendor in VENDORS.items():
        keys[name] = f"{vendor.title} versions to build with, as major.minor, on each platform that has them."
    for name, framework in FRAMEWORKS.items():
        keys[name] = f"{framework.title} releases to [build against](building.md#frameworks), as major.minor."
    return keys


VERSION_KEYS = _version_keys()
"""The key of each registered vendor and framework, with what it means. Each holds a list of versions."""

if TYPE_CHECKING:
    _SettingsWithVersions = Settings
else:
    _SettingsWithVersions = msgspec.defstruct(
        "_SettingsWithVersions", [(name, tuple[str, ...], ()) for name in VERSION_KEYS], bases=(Settings,)
    )


class Table(_SettingsWithVersions, frozen=True):
    """The whole table: the axes of the matrix, and the settings that cells start from."""

    platforms: tuple[str, ...] = ()
    """`linux-x86_64`, `linux-aarch64`, `windows-x86_64`, `windows-arm64`, `macos-x86_64`, `macos-arm64`. Those without
    CUDA get CPU cells.

    Default: this machine's.
    """
    python: tuple[str, ...] = ()
    """CPython versions from 3.8; `3.14t` is free-threaded.

    Default: the running one.
    """
    packages: tuple[str, ...] = ()
    """The folders of [several packages](building.md#several-packages).

    Default: the project itself.
    """
    skip: tuple[str, ...] = ()
    """Globs of cell ids to leave out. The cells that remain must still keep the promise."""
    catalogue: dict[str, str] = {}
    """More [GPU names](gpus.md), as `name = "9.0"`."""
    overrides: tuple[Override, ...] = ()
    """Other settings for some cells. See [Overrides](#overrides)."""
    test_matrix: MatrixSettings = MatrixSettings()
    checks: dict[str, CheckSettings] = {}
    """[Your own jobs](pipeline.md#checks-and-benchmarks), by name, each with the keys of [checks.NAME](#checksname)."""
    benchmarks: dict[str, CheckSettings] = {}
    """The same, for jobs that report and cannot fail the gate."""
    runners: dict[str, tuple[str, ...]] = {}
    """[Runner labels](pipeline.md#runners) for GitHub."""
    workflow: WorkflowSettings = WorkflowSettings()
    cache: CacheSettings = CacheSettings()
    api: ApiSettings = ApiSettings()
    require_receipts: bool = False
    """Whether `publish` by hand refuses a release unless [receipts](receipts.md) show every planned build and test.
    The pipeline always does.
    """
    release: ReleaseSettings | None = None

    def versions(self, key: str) -> tuple[str, ...]:
        """Return the versions of a vendor's toolkit or of a framework that the table lists."""
        listed: tuple[str, ...] = getattr(self, key)
        return listed
