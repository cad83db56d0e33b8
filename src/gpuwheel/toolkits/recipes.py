"""What to ask the providers for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpuwheel.core.platforms import Platform, Python, builder_of
from gpuwheel.gpus.libraries import find_library
from gpuwheel.toolkits.toolkit import Toolkit

# The newest gcc that most CUDA versions take, so that their toolchains share one download.
PREFERRED_GCC = 13
USUAL_PROVIDERS = ("conda", "pypi", "nvidia")

_NEWEST_CROSS_GCC = 14
# Upstream clang, of about the age of AMD's own from that release on.
_CLANG_FROM_ROCM = {(0, 0): 19, (7, 0): 20, (7, 2): 22}


@dataclass(frozen=True)
class Origin:
    """Where a toolkit may come from. A folder or an image is the only provider if it is named."""

    providers: tuple[str, ...] = USUAL_PROVIDERS
    path: str | None = None
    image: str | None = None


@dataclass(frozen=True)
class Recipe:
    """The wish for one environment. Solving it gives exact packages."""

    kind: Literal["toolchain", "python", "tool"]
    name: str
    platform: Platform
    """The one that its programs run on."""
    tools: tuple[str, ...]
    """What comes from conda-forge in any case."""
    toolkit: Toolkit | None = None
    libraries: tuple[str, ...] = ()
    origin: Origin = field(default_factory=Origin)
    cross_target: Platform | None = None
    static_libstdcxx: bool = False

    @property
    def target(self) -> Platform:
        return self.cross_target or self.platform

    @property
    def providers(self) -> tuple[str, ...]:
        if self.toolkit is None:
            return ("conda",)
        if self.origin.path:
            return ("installed",)
        return ("image",) if self.origin.image else self.origin.providers

    @property
    def toolkit_specs(self) -> tuple[str, ...]:
        """The toolkit as conda-forge's packages."""
        toolkit, subdir = self.toolkit, self.platform.conda_subdir
        if toolkit is None:
            return ()
        if toolkit.backend == "oneapi":
            return (f"dpcpp_impl_{subdir}={toolkit.version}", f"intel-opencl-rt={toolkit.version}")
        if toolkit.backend == "rocm":
            clang = max(major for first, major in _CLANG_FROM_ROCM.items() if first <= toolkit.numbers)
            compiler = (f"{package}={clang}" for package in ("clangxx", "clang-tools", "lld"))
            return (f"hip-devel={toolkit.version}", f"rocm-device-libs={toolkit.numbers[0]}", *compiler)
        specs = [f"cuda-version={toolkit.version}", "cuda-nvcc-impl", "cuda-cudart-dev"]
        specs += [f"cuda-driver-dev_{subdir}"] if self.platform.system == "linux" else []
        return (*specs, *sorted({find_library(name).entry.conda for name in self.libraries}.difference(specs)))

    @property
    def specs(self) -> tuple[str, ...]:
        """The whole wish, by which a lock finds its answer."""
        is_usual = self.toolkit is None or self.providers == USUAL_PROVIDERS
        return (
            *self.tools,
            *self.toolkit_specs,
            *([] if is_usual else [f"from {self.origin.image or ' '.join(self.providers)}"]),
        )


def toolchain_recipe(
    target: Platform,
    toolkit: Toolkit | None,
    *,
    machine: Platform | None = None,
    manylinux: str = "2_28",
    gcc: str | None = None,
    static_libstdcxx: bool = True,
    libraries: Sequence[str] = (),
    packages: Sequence[str] = (),
    origin: Origin | None = None,
) -> Recipe:
    """Describe the build tools and at most one toolkit, for use on `machine`. On Linux, gcc and its sysroot as well."""
    platform, cuda = builder_of(target, machine), toolkit.cuda if toolkit else None
    is_cross = platform != target
    tools = ["cmake>=3.28", "ninja"]
    if target.system == "linux":
        newest = cuda.max_gcc if cuda else _NEWEST_CROSS_GCC
        # conda-forge keeps fewer cross compilers than native ones.
        usual = f"<{min(newest, _NEWEST_CROSS_GCC) + 1}" if is_cross else f"={min(newest, PREFERRED_GCC)}"
        # The `impl` packages are the compilers without conda's activation scripts and the flags in those.
        compiler = f"gxx_impl_{target.conda_subdir}" + (f"={gcc}" if gcc else usual)
        tools = [compiler, f"sysroot_{target.conda_subdir}={manylinux.replace('_', '.')}", *tools, "make"]
    return Recipe(
        "toolchain",
        str(toolkit or "cpu") + (f"-{target.machine}" if is_cross else ""),
        platform,
        (*tools, *packages),
        toolkit,
        tuple(libraries) if cuda else (),
        origin or Origin(),
        target if is_cross else None,
        static_libstdcxx and target.system == "linux",
    )


def python_recipe(platform: Platform, python: Python) -> Recipe:
    specs = (f"python={python.version}", f"python_abi {python.version}.* *_{python.abi_tag}")
    return Recipe("python", f"python{python}", platform, specs)


def tool_recipe(platform: Platform, package: str, version: str = "") -> Recipe:
    return Recipe("tool", package + version, platform, (f"{package}={version}" if version else package,))
