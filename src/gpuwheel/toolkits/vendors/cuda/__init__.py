"""Supports NVIDIA's CUDA."""

import os
import re
from collections.abc import Mapping, Sequence

from gpuwheel.core.platforms import Platform
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.cuda import find_release, parse_version
from gpuwheel.gpus.libraries import cuda_libraries, find_library, is_driver, library_of
from gpuwheel.gpus.models import Gpu
from gpuwheel.gpus.targets import Target
from gpuwheel.toolkits.hosts import host_of
from gpuwheel.toolkits.prefix import Prefix, add_link
from gpuwheel.toolkits.vendors.base import TargetChoice, TargetRequest, Vendor, version_in_banner
from gpuwheel.toolkits.vendors.cuda import planning

# The toolkit's folder for each Linux platform, below targets/.
_TARGET_FOLDERS = {"linux-x86_64": "x86_64-linux", "linux-aarch64": "sbsa-linux"}
_DRIVER_GLOBS = ("libcuda.so*", "libnvidia-*", "libnvcuvid.so*", "libnvoptix.so*")
# nvcc reads its own variable whoever calls it, so that is set only where there is no other way.
_FLAG_VARIABLES = {"meson": "CUFLAGS", "plain": "NVCC_APPEND_FLAGS"}


class Cuda(Vendor):
    """NVIDIA's CUDA toolkit, whose compiler is nvcc."""

    name = "nvidia"
    sdk = "cuda"
    title = "CUDA"
    example_version = "12.8"
    platforms = ("linux-x86_64", "linux-aarch64", "windows-x86_64")
    code_format = "fatbin"
    image_folders = ("/usr/local/cuda-{version}", "/usr/local/cuda")
    root_variables = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAHOME", "CUDAToolkit_ROOT", "CUDA_TOOLKIT_ROOT_DIR")
    flag_variables = tuple(_FLAG_VARIABLES.values())
    library_folder = "lib64"
    ambient_compiler = "nvcc"
    trial_source = """
__global__ void kernel(int* out) { *out = 1; }
void launch(int* out) { kernel<<<1, 1>>>(out); }
"""
    project_hint = re.compile(r"^nvidia-|^cuda-|-cu(da)?\d")
    abbreviation = "cu"

    def parse_version(self, text: str) -> str:
        return str(find_release(text))

    def local_label(self, version: str) -> str:
        return self.abbreviation + version.replace(".", "")

    def conda_specs(self, version: str, platform: Platform, libraries: Sequence[str]) -> list[str]:
        """Return the packages of nvcc, the runtime and the libraries, and on Linux that of the driver's stubs."""
        specs = [f"cuda-version={version}", "cuda-nvcc-impl", "cuda-cudart-dev"]
        if platform.system == "linux":
            specs.append(f"cuda-driver-dev_{platform.conda_subdir}")
        wanted = {find_library(name).entry.conda for name in libraries}
        return specs + sorted(wanted.difference(specs))

    def has_library(self, name: str) -> bool:
        return name not in catalogue().rocm_libraries

    def versioned_package(self, version: str, platform: Platform) -> str:
        return "cuda-nvcc-impl"

    def newest_gcc(self, version: str) -> int | None:
        return find_release(version).max_gcc

    def newest_msvc(self, version: str) -> tuple[int, int] | None:
        # The catalogue lists each limit under the first version of CUDA that has it.
        limits = {parse_version(first): toolset for first, toolset in catalogue().max_msvc.items()}
        first_version = max(first for first in limits if first <= parse_version(version))
        return parse_version(limits[first_version])

    def adapt(self, prefix: Prefix) -> None:
        """Put include/ and lib64/ beside nvcc's bin/, and below targets/, as NVIDIA's installer does."""
        if not prefix.is_linux:
            return
        if prefix.toolkit_root == prefix.path:
            _adapt_conda_packages(prefix)
        else:
            _adapt_own_folder(prefix)

    def installed_version(self, prefix: Prefix, env: Mapping[str, str]) -> str | None:
        return version_in_banner(env["CUDACXX"], "release", env)

    def trial_command(self, prefix: Prefix, env: Mapping[str, str]) -> list[str]:
        """Return the command with which nvcc compiles a file as CUDA into a shared library."""
        command = [env["CUDACXX"], "-x", "cu", "-shared"]
        if prefix.is_linux:
            command += ["-Xcompiler", "-fPIC"]
        return command

    def is_target(self, text: str) -> bool:
        return Target.is_valid(text)

    def target_runs_on(self, target: str, architecture: str) -> bool:
        return Target.parse(target).runs_on(Target.parse(architecture).capability)

    def choose_targets(self, request: TargetRequest) -> TargetChoice:
        return planning.choose_targets(request)

    def remedy_for_unserved(self, gpu: Gpu, versions: Sequence[str], *, has_list: bool) -> str:
        return planning.remedy_for_unserved(gpu, versions, has_list=has_list)

    def check_driver(self, gpu: Gpu, versions: Sequence[str], min_drivers: Sequence[str]) -> None:
        planning.check_driver(gpu, versions, min_drivers)

    def warp_width(self, architecture: str) -> int | None:
        return 32

    def toolchain_variables(self, prefix: Prefix, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that select nvcc and its host compiler, and let them find the toolkit's libraries."""
        variables = {"CUDACXX": str(prefix.toolkit_root / "bin" / host_of(prefix.platform).program_name("nvcc"))}
        if prefix.is_linux:
            libraries = prefix.toolkit_root / self.library_folder
            variables["CUDAHOSTCXX"] = env["CXX"]
            variables["LIBRARY_PATH"] = os.pathsep.join([str(libraries), str(libraries / "stubs")])
        else:
            variables |= _windows_variables(prefix, env)
        return variables

    def target_variables(self, targets: Sequence[str], build_system: str) -> dict[str, str]:
        """Return the variables that give the targets to CMake, to PyTorch's extension builder and to nvcc."""
        parsed = [Target.parse(target) for target in targets]
        gencode = " ".join(target.gencode() for target in parsed)
        env = {
            "CUDAARCHS": _cmake_architectures(parsed),
            # scikit-build passes this on. Projects that test the variable before enabling CUDA need it defined.
            "CMAKE_ARGS": f"-DCMAKE_CUDA_ARCHITECTURES={_cmake_architectures(parsed)}",
            "TORCH_CUDA_ARCH_LIST": _torch_arch_list(parsed),
            "FORCE_CUDA": "1",
            "GPUWHEEL_GENCODE": gencode,
        }
        if build_system in _FLAG_VARIABLES:
            env[_FLAG_VARIABLES[build_system]] = gencode
        return env

    def target_placeholders(self, targets: Sequence[str]) -> dict[str, str]:
        parsed = [Target.parse(target) for target in targets]
        capabilities = dict.fromkeys(target.number for target in parsed)
        return {"architectures": _cmake_architectures(parsed), "capabilities": ";".join(capabilities)}

    def is_driver(self, file_name: str) -> bool:
        return is_driver(file_name)

    def owns_library(self, file_name: str) -> bool:
        return is_driver(file_name) or library_of(file_name) is not None

    def library_globs(self) -> list[str]:
        """Return globs of the driver's libraries, and of every CUDA library in the catalogue."""
        globs = list(_DRIVER_GLOBS)
        for library in cuda_libraries():
            # Every version matches, so that no list has to follow the toolkit.
            for stem in library.entry.stems:
                globs.append(f"lib{stem}.so*")
        return globs


def _windows_variables(prefix: Prefix, env: Mapping[str, str]) -> dict[str, str]:
    """Return the search paths with the toolkit's folders, which differ by provider and version, in front."""
    subfolders = {
        "INCLUDE": ("include", "include/cccl", "include/targets/x64", "include/targets/x64/cccl"),
        "LIB": ("lib", "lib/x64"),
        "PATH": ("bin/x64", "bin/x86_64"),
    }
    # By default nvcc runs Visual Studio's script again, which would activate the newest toolset.
    variables = {"NVCC_PREPEND_FLAGS": "--use-local-env"}
    for name, candidates in subfolders.items():
        folders = []
        for candidate in candidates:
            folder = prefix.toolkit_root / candidate
            if folder.is_dir():
                folders.append(str(folder))
        if inherited := env.get(name):
            folders.append(inherited)
        variables[name] = os.pathsep.join(folders)
    return variables


def _adapt_conda_packages(prefix: Prefix) -> None:
    """Link the headers and libraries that conda-forge keeps below targets/ into include/ and lib64/."""
    target = prefix.path / "targets" / _TARGET_FOLDERS[prefix.platform.name]
    add_link(prefix.path / "lib64", target / "lib")
    for header in (target / "include").iterdir():
        add_link(prefix.path / "include" / header.name, header)


def _adapt_own_folder(prefix: Prefix) -> None:
    """Add the links that NVIDIA's installer would make to a toolkit that is not from conda-forge."""
    root = prefix.toolkit_root
    prefix.find_in_toolkit("bin/nvcc")  # This raises if the folder is not a whole toolkit.
    add_link(root / "lib64", root / "lib")
    if not (root / "lib").is_symlink():
        for library in sorted((root / "lib").glob("*.so.*")):  # Wheels cannot hold the links that -l needs.
            add_link(library.with_name(library.name.partition(".so.")[0] + ".so"), library)
    if not os.path.lexists(root / "targets"):  # Meson looks nowhere else.
        for name in ("include", "lib"):
            add_link(root / "targets" / _TARGET_FOLDERS[prefix.target.name] / name, root / name)


def _cmake_architectures(targets: Sequence[Target]) -> str:
    """Return targets as a value of CMAKE_CUDA_ARCHITECTURES, such as `75-real;90-virtual`."""
    entries = []
    for target in targets:
        if target.kind == "sm":
            entries.append(f"{target.number}-real")
        else:
            entries.append(f"{target.number}-virtual")
    return ";".join(entries)


def _torch_arch_list(targets: Sequence[Target]) -> str:
    """Return targets as a value of TORCH_CUDA_ARCH_LIST, such as `7.5;9.0+PTX`."""
    entries: dict[str, str] = {}
    for target in targets:
        if target.kind == "compute":
            entries[target.dotted] = f"{target.dotted}+PTX"
        else:
            entries.setdefault(target.dotted, target.dotted)
    return ";".join(entries.values())
