"""What to ask conda-forge for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gpuwheel.gpus.cuda import CudaRelease
from gpuwheel.gpus.libraries import find_library
from gpuwheel.platforms import Platform, Python

# The newest gcc that most CUDA versions take, so that their toolchains share one download.
PREFERRED_GCC = 13


@dataclass(frozen=True)
class Recipe:
    """The wish for one environment. Solving it gives exact packages."""

    kind: Literal["toolchain", "python", "tool"]
    name: str
    platform: Platform
    specs: tuple[str, ...]
    cuda: CudaRelease | None = None
    static_libstdcxx: bool = False


def toolchain_recipe(
    platform: Platform,
    cuda: CudaRelease | None,
    *,
    manylinux: str = "2_28",
    gcc: str | None = None,
    static_libstdcxx: bool = True,
    libraries: Sequence[str] = (),
    packages: Sequence[str] = (),
) -> Recipe:
    """Describe gcc, its sysroot, the build tools and at most one CUDA, all in one prefix."""
    subdir = platform.conda_subdir
    gcc = gcc or str(min(PREFERRED_GCC, cuda.max_gcc) if cuda else PREFERRED_GCC)
    # The `impl` packages are the compilers without conda's activation scripts and the flags in those.
    specs = [f"gxx_impl_{subdir}={gcc}", f"sysroot_{subdir}={manylinux.replace('_', '.')}"]
    specs += ["cmake>=3.28", "ninja", "make"]
    if cuda:
        specs += [f"cuda-version={cuda}", "cuda-nvcc-impl", "cuda-cudart-dev", f"cuda-driver-dev_{subdir}"]
        specs += sorted({find_library(name).entry.conda for name in libraries}.difference(specs))
    name = f"cuda{cuda}" if cuda else "cpu"
    return Recipe("toolchain", name, platform, (*specs, *packages), cuda, static_libstdcxx)


def python_recipe(platform: Platform, python: Python) -> Recipe:
    specs = (f"python={python.version}", f"python_abi {python.version}.* *_{python.abi_tag}")
    return Recipe("python", f"python{python}", platform, specs)


def tool_recipe(platform: Platform, package: str, version: str = "") -> Recipe:
    return Recipe("tool", package + version, platform, (f"{package}={version}" if version else package,))
