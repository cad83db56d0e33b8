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
    """Chooses compilers and libraries. See [toolkits](toolkits.md)."""

    libraries: tuple[str, ...] | None = None
    """Builds against these libraries. CUDA has `cublas`, `cufft`, `curand`, `cusparse`, `cusparselt`, `cusolver`,
    `nvrtc`, `nvjitlink`, `nvjpeg`, `npp`, `cufile`, `cupti`, `nvtx`, `cudnn`, `nccl`, `nvml`, `profiler`. ROCm has
    `hipblas`, `hipblaslt`, `hiprand`, `hipfft`, `hipsparse`, `hipsolver`, `hipcub`, their `roc` counterparts, `rccl`,
    `miopen`.

    Default: those the sources include or link.
    """
    packages: tuple[str, ...] = ()
    """Adds conda-forge packages, like `"fftw"` or `"cmake<4"`."""
    gcc: str | None = None
    """Selects a gcc version, which the toolkit must support.

    Default: 13, or the newest supported.
    """
    msvc: str | None = None
    """Selects the MSVC toolset, like `"14.44"`.

    Default: the newest installed that the toolkit supports.
    """
    libstdcxx: Literal["static", "shared"] = "static"
    """`"shared"` links the system's libstdc++, which usually needs a much newer `manylinux`."""
    providers: tuple[Literal["conda", "pypi", "nvidia", "amd"], ...] = ("conda", "pypi", "nvidia", "amd")
    """Tries these [providers](toolkits.md#providers) in order."""
    path: str | None = None
    """Uses an installed toolkit, like `"/usr/local/cuda-{version}"`."""
    image: str | None = None
    """Takes the toolkit from this container image, expanding `{version}`."""


class BuildSettings(ConfigSection, frozen=True):
    """Configures [building](building.md)."""

    env: dict[str, str] = {}
    """Sets environment variables. `CMAKE_ARGS`, `CUFLAGS`, `NVCC_APPEND_FLAGS` and search paths extend gpuwheel's own.
    """
    pass_env: tuple[str, ...] = ()
    """Passes through environment variables matching these globs."""
    requires: tuple[str, ...] = ()
    """Adds build requirements to `[build-system]`'s."""
    requires_as_of: datetime.date | None = None
    """Resolves build requirements as of this date, like `2025-03-01`."""
    replace_architectures: bool = True
    """Gives nvcc [the cell's architectures](building.md#architectures) instead of the project's, and shows build
    scripts the promised GPUs.
    """
    config_settings: dict[str, str | tuple[str, ...]] = {}
    """Passes settings to the build backend. Quote dotted keys: `{ "cmake.define.FOO" = "ON" }`."""
    before: str | None = None
    """Runs this shell command first, in the project's copy."""
    jobs: Positive | None = None
    """Limits how many compilers run at once.

    Default: what cores and memory allow.
    """
    memory_per_job: str = "3 GiB"
    """Estimates one compiler's memory use."""
    cache: bool = True
    """Reuses builds. Disable it for inputs that [the cache](caching.md#what-it-cannot-see) cannot see."""
    extra_command: str | None = None
    """Runs this shell command last, with the wheel installed."""
    extra_files: tuple[str, ...] = ()
    """Keeps files matching these globs beside the wheel. Tests find them in `{extras}`."""


class LibrarySettings(ConfigSection, frozen=True):
    """Selects the [library shape](ctypes.md)."""

    package: str
    """Puts the libraries into this folder of the wheel."""
    cpu: bool = True
    """Also builds a CPU-only library."""
    source: str = "."
    """Names the folder containing `CMakeLists.txt`."""
    cmake_args: tuple[str, ...] = ()
    """Passes arguments to CMake's configure step."""
    command: str | None = None
    """Runs this shell command instead of CMake."""
    files: tuple[str, ...] = ("*.so", "*.dll", "*.dylib")
    """Ships the built files matching these globs, from the project or `{build}`."""


class MergeSettings(ConfigSection, frozen=True):
    """Makes [one wheel of several toolkits' builds](cmake.md#one-wheel-for-two-cuda-versions)."""

    folder: str | None = None
    """Moves this wheel folder's contents into subfolders like `cu12/` and `cu13/`.

    Default: none; each toolkit's files need distinct names.
    """
    shared: tuple[str, ...] = ("__init__.py",)
    """Takes files matching these globs from the newest toolkit's build only. With `folder`, the globs are relative to
    it, and the files also stay in place.
    """


class WheelSettings(ConfigSection, frozen=True):
    """Configures wheels' names, tags and dependencies. See [building](building.md)."""

    abi: Literal["auto", "python", "stable", "pure"] = "auto"
    """Builds one wheel per Python (`"python"`), one `abi3` or `py3` wheel per platform (`"stable"`), or one overall
    (`"pure"`). `"auto"` follows scikit-build-core's or meson-python's settings, and treats `packages` without compiled
    sources as pure.
    """
    naming: Literal["auto", "suffix", "local", "plain", "variant"] = "auto"
    """Distinguishes each toolkit's extension-shape wheels. `"suffix"` gives `name-cu12` (`name-cu128` if toolkits share
    a major version). `"local"` gives `1.0+cu128`, which PyPI refuses. `"plain"` adds nothing, for a single toolkit.
    `"variant"` adds [labels that uv chooses from](installing.md#variants), in either shape. `"auto"` means `"suffix"`
    with several toolkits.
    """
    split: bool = False
    """Gives each GPU architecture [a variant of its own](installing.md#a-variant-for-each-architecture)."""
    fallback: Literal["ordinary", "null"] = "ordinary"
    """Chooses what machines get if no variant fits: a complete `"ordinary"` wheel, which pip also installs, or the
    `"null"` variant, which has no GPU code.
    """
    framework_abi: Literal["release", "stable"] = "release"
    """`"stable"` declares that the extension uses only [PyTorch's stable ABI](pytorch.md#pytorchs-stable-abi). It is
    built once, and tested with each `torch` release.
    """
    merge: MergeSettings | None = None
    cuda_dependencies: Literal["required", "extras"] = "required"
    """`"extras"` makes NVIDIA's wheels optional, under the extras `cu12` and `cu13`."""
    cuda_libraries: tuple[str, ...] | None = None
    """Lists the dynamically linked CUDA libraries, like `cudart`, when building for [several
    platforms](building.md#one-metadata-for-all-platforms).

    Default: those the build scripts name.
    """
    requires: tuple[str, ...] = ()
    """Adds dependencies to the wheel, but not the sdist."""
    system_libraries: tuple[str, ...] = ()
    """Leaves libraries matching these globs for users to install, and records them as `Requires-External`."""
    strip: bool = True
    """Removes debug information on Linux, making nvcc's output reproducible."""


class AuditSettings(ConfigSection, frozen=True):
    """Configures the [audit](audit.md)."""

    waive: tuple[str, ...] = ()
    """Accepts these [findings](audit.md#findings), written `CODE` or `CODE:GLOB`."""
    max_size: str | None = None
    """Limits each wheel's size.

    Default: `"100 MiB"`.
    """
    alternatives: tuple[str, ...] | None = None
    """Requires only one library matching each glob to run.

    Default: detected by name.
    """
    optional: tuple[str, ...] = ()
    """Exempts libraries matching these globs from running on every promised GPU."""


class TestSettings(ConfigSection, frozen=True):
    """Configures how wheels are [tested](testing.md)."""

    command: str | None = None
    """Runs this shell command. Without one, wheels are only loaded."""
    requires: tuple[str, ...] = ()
    """Installs these pip requirements: `"pytest>=8"`, `".[test]"`, `"--group test"`, `"-r FILE"`."""
    packages: tuple[str, ...] = ()
    """Installs conda-forge packages, like `"ffmpeg"`, for the command."""
    index: str | None = None
    """Searches this index URL first; `""` means none.

    Default: the framework's index for the test's toolkit.
    """
    env: dict[str, str] = {}
    """Sets environment variables."""
    pass_env: tuple[str, ...] = ()
    """Passes through environment variables matching these globs."""
    needs_gpu: bool = False
    """Skips the command without a GPU."""
    imports: tuple[str, ...] | None = None
    """Lists modules that the [load check](testing.md#the-load-check) must import.

    Default: top-level modules; failing submodules cause warnings.
    """
    timeout_minutes: Annotated[float, msgspec.Meta(gt=0)] = 120
    """Limits how long the load check, and then the command, may take."""
    witness: bool = True
    """Has each GPU test [watched for kernel launches](kernels.md), and fails it if there are none."""
    min_kernel_percent: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    """Requires each GPU test to launch this share of the wheel's kernels."""
    sanitizer: SanitizerTool | None = None
    """Runs NVIDIA tests under a [compute-sanitizer](kernels.md#compute-sanitizer) tool: `"memcheck"`, `"racecheck"`,
    `"initcheck"` or `"synccheck"`.
    """


class CacheSettings(ConfigSection, frozen=True):
    """Configures the [build cache](caching.md)."""

    shared: str | None = None
    """Names a folder or bucket URL [shared](caching.md#sharing) between machines."""
    max_size: str = "5 GiB"
    """Limits the cache's size."""


class Settings(ConfigSection, frozen=True):
    """The settings that overrides can change from cell to cell."""

    gpus: tuple[str, ...] = ()
    """Lists the GPUs that every platform's wheels must run on."""
    min_driver: str | None = None
    """Names the oldest NVIDIA driver to support.

    Default: each toolkit's minimum.
    """
    architectures: tuple[str, ...] | None = None
    """Compiles exactly these targets, like `["sm_80", "sm_90a", "compute_80", "gfx11-generic"]`. They must keep the
    promise.

    Default: derived.
    """
    ptx: bool = True
    """Adds PTX for later GPUs to derived architectures."""
    kernels: bool = True
    """Compiles for GPU architectures. Disable it for bindings and run-time compilation."""
    manylinux: str = "2_28"
    """Names the oldest glibc to support: `2_17`, `2_28`, `2_34` or `2_39`."""
    macos: str = "11.0"
    """Names the oldest macOS to support."""
    siblings: dict[str, str] = {}
    """Takes the repository's [other packages](several-packages.md) from outside this build. Each name maps to
    versions on the index (`"==12.*"`) or to a branch's last successful run (`"branch:NAME"`).
    """
    toolchain: ToolchainSettings = ToolchainSettings()
    build: BuildSettings = BuildSettings()
    library: LibrarySettings | None = None
    wheel: WheelSettings = WheelSettings()
    audit: AuditSettings = AuditSettings()
    test: TestSettings = TestSettings()


class Override(Settings, frozen=True):
    """An entry of `overrides`: settings that apply only to the cells that it selects."""

    select: tuple[str, ...] = ()
    """Selects the cells whose ids match these globs."""


def _version_keys() -> dict[str, str]:
    """Return the table's key for each vendor and framework, with its description for the manual."""
    keys = {}
    for name, vendor in VENDORS.items():
        keys[name] = f"Builds with these {vendor.title} versions (major.minor), where available."
    for name, framework in FRAMEWORKS.items():
        keys[name] = f"Lists {framework.title} releases (major.minor) to [build against](pytorch.md)."
    return keys


VERSION_KEYS = _version_keys()
"""The keys that list versions of a vendor's toolkit or of a framework, with their descriptions."""

if TYPE_CHECKING:
    _SettingsWithVersions = Settings
else:
    _SettingsWithVersions = msgspec.defstruct(
        "_SettingsWithVersions", [(name, tuple[str, ...], ()) for name in VERSION_KEYS], bases=(Settings,)
    )


class Table(_SettingsWithVersions, frozen=True):
    """The whole table: the axes of the matrix, and the settings that cells start from."""

    platforms: tuple[str, ...] = ()
    """Builds for `linux-x86_64`, `linux-aarch64`, `windows-x86_64`, `windows-arm64`, `macos-x86_64` or `macos-arm64`.
    Platforms without CUDA get CPU builds.

    Default: this machine's.
    """
    python: tuple[str, ...] = ()
    """Builds for these CPython versions, from 3.8; `3.14t` is free-threaded.

    Default: the running one.
    """
    packages: tuple[str, ...] = ()
    """Lists the folders of [several packages](several-packages.md).

    Default: the project itself.
    """
    skip: tuple[str, ...] = ()
    """Skips cells whose ids match these globs. The rest must still keep the promise."""
    catalogue: dict[str, str] = {}
    """Adds [GPU names](gpus.md), as `name = "9.0"`."""
    overrides: tuple[Override, ...] = ()
    """Changes settings for some cells. See [Overrides](#overrides)."""
    test_matrix: MatrixSettings = MatrixSettings()
    checks: dict[str, CheckSettings] = {}
    """Defines [your own jobs](pipeline.md#checks-and-benchmarks), with the keys of [checks.NAME](#checksname)."""
    benchmarks: dict[str, CheckSettings] = {}
    """Defines jobs like `checks` that report results but cannot fail the gate."""
    runners: dict[str, tuple[str, ...]] = {}
    """Sets GitHub's [runner labels](pipeline.md#runners)."""
    workflow: WorkflowSettings = WorkflowSettings()
    cache: CacheSettings = CacheSettings()
    api: ApiSettings = ApiSettings()
    require_receipts: bool = False
    """Makes a manual `publish` require [receipts](receipts.md) for every planned build and test, as the pipeline does.
    """
    release: ReleaseSettings | None = None

    def versions(self, key: str) -> tuple[str, ...]:
        """Return the versions of a vendor's toolkit or of a framework that the table lists."""
        listed: tuple[str, ...] = getattr(self, key)
        return listed
