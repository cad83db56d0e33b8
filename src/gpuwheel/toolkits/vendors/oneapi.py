"""Supports Intel's oneAPI."""

import os
import re
from collections.abc import Mapping, Sequence

from gpuwheel.core.platforms import Platform
from gpuwheel.toolkits.prefix import Prefix, add_link
from gpuwheel.toolkits.vendors.base import TargetChoice, TargetRequest, Vendor, version_in_banner
from gpuwheel.toolkits.vendors.clang import wrap_clang


class OneApi(Vendor):
    """Intel's oneAPI toolkit, whose compiler turns SYCL into SPIR-V."""

    name = "intel"
    sdk = "oneapi"
    title = "oneAPI"
    example_version = "2025.3"
    platforms = ("linux-x86_64", "windows-x86_64")
    code_format = "sycl-image"
    image_folders = ("/opt/intel/oneapi/compiler/{version}",)
    root_variables = ("CMPLR_ROOT",)
    runs_on_cpu = True
    compiles_at_first_use = True
    runtime_libraries = re.compile(r"sycl\d*|ur_loader|ze_loader")
    runtime_projects = re.compile(r"intel-sycl-rt|dpcpp-cpp-rt")
    related_words = ("xpu", "sycl")

    def conda_specs(self, version: str, platform: Platform, libraries: Sequence[str]) -> list[str]:
        return [f"dpcpp_impl_{platform.conda_subdir}={version}", f"intel-opencl-rt={version}"]

    def tools_for(self, build_scripts: str, platform: Platform) -> list[str]:
        """Return the package with `ocloc` if the build scripts compile ahead of time for a GPU.

        That program comes with the GPU's runtime, and not with oneAPI.
        """
        compiles_ahead = re.search(r"spir64_gen|intel_gpu_|\bocloc\b", build_scripts)
        if compiles_ahead and platform.system == "linux":
            return ["intel-compute-runtime"]
        return []

    def adapt(self, prefix: Prefix) -> None:
        """Wrap Intel's compilers so that they use the toolchain's sysroot, and give `ocloc` its plain name."""
        if prefix.is_linux:
            for name in ("icx", "icpx"):
                wrap_clang(prefix, name, prefix.find_in_toolkit(f"bin/{name}"))
            for program in prefix.path.glob("bin/ocloc-[0-9]*"):  # Newer releases install it under their version.
                add_link(program.with_name("ocloc"), program)

    def installed_version(self, prefix: Prefix, env: Mapping[str, str]) -> str | None:
        return version_in_banner(env["CXX"], "Compiler", env)

    def choose_targets(self, request: TargetRequest) -> TargetChoice:
        return TargetChoice({"spir64": "SPIR-V, which the driver compiles for its GPU"})

    def toolchain_variables(self, prefix: Prefix, env: Mapping[str, str]) -> dict[str, str]:
        if prefix.is_linux:
            return {"CC": str(prefix.wrappers / "icx"), "CXX": str(prefix.wrappers / "icpx")}
        return {"CC": "icx", "CXX": "icx"}

    def runtime_variables(self, prefix: Prefix) -> dict[str, str]:
        """Point OpenCL to the toolkit's CPU device."""
        if not prefix.is_linux:
            return {}
        drivers = sorted((prefix.toolkit_root / self.library_folder).glob("**/libintelocl.so"))
        return {"OCL_ICD_FILENAMES": os.pathsep.join(map(str, drivers))}
