"""Supports AMD's ROCm."""

import re
import shlex
from collections.abc import Mapping, Sequence

from gpuwheel.core.platforms import Platform
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.gpus.targets import amd_target_runs_on, amd_warp_width
from gpuwheel.toolkits.prefix import Prefix
from gpuwheel.toolkits.vendors.base import Vendor
from gpuwheel.toolkits.vendors.clang import wrap_clang

# The version of upstream clang that is closest to AMD's own, by the first release of ROCm that it is used for.
_CLANG_FROM_ROCM = {(0, 0): 19, (7, 0): 20, (7, 2): 22}
_CLANG_PLACES = ("llvm/bin/clang++", "lib/llvm/bin/clang++", "bin/clang++")
_BITCODE_PLACES = ("amdgcn/bitcode", "lib/amdgcn/bitcode", "lib/llvm/lib/clang/*/lib/amdgcn/bitcode")


class Rocm(Vendor):
    """AMD's ROCm toolkit, whose HIP sources are compiled by clang."""

    name = "amd"
    sdk = "rocm"
    title = "ROCm"
    example_version = "6.4"
    platforms = ("linux-x86_64",)
    code_format = "offload-bundle"
    image_folders = ("/opt/rocm",)
    root_variables = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")
    trial_source = """
#include <hip/hip_runtime.h>
__global__ void kernel(int* out) { *out = 1; }
void launch(int* out) { kernel<<<1, 1>>>(out); }
"""
    runtime_libraries = re.compile(
        r"(hip|roc)(blas|blaslt|fft|rand|solver|sparse|sparselt|rtc|tracer|tx|profiler.*|m_smi)"
        r"|amdhip|rccl|miopen|hsa-runtime|amd_comgr"
    )
    # `rocm` is the name of AMD's own project, and has extras for its parts.
    runtime_projects = re.compile(r"rocm|rocm-sdk-.+")
    project_hint = re.compile(r"rocm")
    standard_rpaths = ("/opt/rocm/lib",)
    synonyms = ("hip",)

    def conda_specs(self, version: str, platform: Platform, libraries: Sequence[str]) -> list[str]:
        """Return the packages of HIP, the device libraries, a matching clang, and the libraries."""
        numbers = parse_version(version)
        clang = max(major for first, major in _CLANG_FROM_ROCM.items() if first <= numbers)
        compiler = [f"clangxx={clang}", f"clang-tools={clang}", f"lld={clang}"]
        parts = sorted(catalogue().rocm_libraries[name].package for name in libraries)
        return [f"hip-devel={version}", f"rocm-device-libs={numbers[0]}", *compiler, *parts]

    def has_library(self, name: str) -> bool:
        return name in catalogue().rocm_libraries

    def adapt(self, prefix: Prefix) -> None:
        """Add the wrappers `amdclang++` and `hipcc`, and tell CMake where ROCm is."""
        if not prefix.is_linux:
            return
        root = prefix.toolkit_root
        clang = prefix.find_in_toolkit(*_CLANG_PLACES)
        flags = [f"--rocm-path={root}", f"--rocm-device-lib-path={prefix.find_in_toolkit(*_BITCODE_PLACES)}"]
        wrap_clang(prefix, "amdclang++", clang, [*flags, f"-idirafter{root}/include", f"-L{root}/lib"])
        # Like AMD's hipcc, this script treats every source file as HIP, and links the runtime.
        prefix.add_wrapper(
            "hipcc",
            "for word; do\n"
            '  case $word in *.cu|*.cpp|*.cc|*.cxx|*.hip) language="-x hip";; *.o|*.a) language=; break;; esac\n'
            "done\n"
            f"exec {shlex.quote(str(prefix.wrappers / 'amdclang++'))} "
            '--hip-link -D__HIP_PLATFORM_AMD__ $HIPCC_COMPILE_FLAGS_APPEND $language "$@"',
        )
        prefix.add_cmake_variables({"CMAKE_HIP_COMPILER_ROCM_ROOT": str(root), "CMAKE_HIP_PLATFORM": "amd"})

    def installed_version(self, prefix: Prefix, env: Mapping[str, str]) -> str | None:
        """Return the version in ROCm's version file, or else the one in HIP's header.

        The file comes first, since the Core SDK's versions are not those of its HIP.
        """
        version_file = prefix.toolkit_root / ".info" / "version"
        if version_file.is_file():
            numbers = version_file.read_text(encoding="utf-8").strip().split(".")
            return ".".join(numbers[:2])

        header = prefix.toolkit_root / "include" / "hip" / "hip_version.h"
        if not header.is_file():
            return None
        numbers = re.findall(r"define HIP_VERSION_M(?:AJ|IN)OR (\d+)", header.read_text(encoding="utf-8"))
        return ".".join(numbers)

    def trial_command(self, prefix: Prefix, env: Mapping[str, str]) -> list[str]:
        return [env["HIPCXX"], "-x", "hip", "--offload-arch=gfx90a", "-fPIC", "-shared"]

    def is_target(self, text: str) -> bool:
        return bool(re.fullmatch(r"gfx[0-9a-z-]+(:(xnack|sramecc)[+-])*", text))

    def target_runs_on(self, target: str, architecture: str) -> bool:
        return amd_target_runs_on(target, architecture)

    def warp_width(self, architecture: str) -> int | None:
        return amd_warp_width(architecture)

    def toolchain_variables(self, prefix: Prefix, env: Mapping[str, str]) -> dict[str, str]:
        return {
            "HIPCXX": str(prefix.wrappers / "amdclang++"),
            "HIP_PLATFORM": "amd",
            "LIBRARY_PATH": str(prefix.toolkit_root / self.library_folder),
        }

    def target_variables(self, targets: Sequence[str], build_system: str) -> dict[str, str]:
        """Return the variables that give the targets to CMake, to PyTorch's extension builder and to hipcc."""
        names = ";".join(targets)
        flags = " ".join(f"--offload-arch={target}" for target in targets)
        env = dict.fromkeys(("PYTORCH_ROCM_ARCH", "GPU_TARGETS", "AMDGPU_TARGETS"), names)
        env["CMAKE_ARGS"] = f"-DCMAKE_HIP_ARCHITECTURES={names} -DGPU_TARGETS={names}"
        env["GPUWHEEL_GENCODE"] = flags
        if build_system in ("plain", "meson"):
            env["HIPCC_COMPILE_FLAGS_APPEND"] = flags
        return env
