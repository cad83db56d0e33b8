"""nvcc compiles for the promise, whatever the project asks for, and build scripts see the promised GPUs."""

import zipfile

import pytest

from gpuwheel.wheels.build.wrapper.nvcc_targets import RetargetedCommand
from support.cli import gpuwheel, write_files
from support.compilers import gencode, kernel
from support.libraries import GCC, NVCC, build_library, library_project
from support.projects import CMAKE, TABLE, make_project

PLANNED = ["sm_80", "sm_90", "sm_120", "compute_120"]
HOPPER_ONLY = '__global__ void hopper() { asm volatile("wgmma.fence.sync.aligned;"); }'


def retargeted(command, replace=True, **env):
    return RetargetedCommand(command.split(), env, PLANNED, replace=replace)


def machine_code(cell):
    (binary,) = gpuwheel("audit", "--json", *cell["files"]).json["files"][0]["binaries"]
    return binary["sass"]


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-arch=sm_35",
        "-arch native",
        "--gpu-architecture=compute_70 --gpu-code=sm_70,sm_72",
        "-gencode arch=compute_50,code=sm_50 -gencode=arch=compute_80,code=sm_80",
        "--generate-code=arch=compute_75,code=[compute_75,sm_75]",
        '-gencode arch=compute_61,code="sm_61,compute_61"',
    ],
)
def test_every_spelling_of_an_architecture_is_replaced(flags):
    command = retargeted(f"-O3 {flags} -Xptxas -arch=kept -c a.cu")
    assert " ".join(command.arguments) == f"-O3 -Xptxas -arch=kept -c a.cu {gencode(' '.join(PLANNED))}"


@pytest.mark.parametrize(
    ("flags", "given"),
    [
        (gencode("sm_70 sm_90a"), "sm_80 sm_90a sm_120 compute_120"),
        (gencode("sm_90a sm_100a"), "sm_90a"),
        (gencode("sm_80 sm_120f"), "sm_80 sm_90 sm_120f compute_120"),
        ("-arch=sm_70 -dlto", "lto_80 lto_90 lto_120 compute_120"),
    ],
)
def test_a_file_keeps_what_it_needs_for_itself(flags, given):
    command = retargeted(f"{flags} -dc a.cu")
    assert " ".join(command.replacements) == given
    assert "-dlto" not in command.arguments


@pytest.mark.parametrize(
    "flags", ["--ptx -arch=compute_70", "-cubin -arch=sm_70", "-arch=sm_90a -c", "-arch=sm_100a -c"]
)
def test_some_commands_are_left_alone_and_lose_gpuwheels_own_variable(flags):
    command = retargeted(f"{flags} a.cu", NVCC_APPEND_FLAGS=f"{gencode('sm_80 sm_90')} -lineinfo")
    assert command.arguments == [*flags.split(), "a.cu"]
    assert command.variables == {"NVCC_APPEND_FLAGS": "-lineinfo"}


def test_architectures_in_a_variable_or_a_file_of_options_are_replaced(tmp_path):
    write_files(tmp_path, {"options": "-arch=sm_50 -DKEPT"})
    command = retargeted(f"--options-file {tmp_path}/options -c a.cu", NVCC_PREPEND_FLAGS="-arch=sm_60 -G")
    assert command.requested == ["sm_50", "sm_60"]
    assert command.replacements == PLANNED
    assert command.arguments[0] == "-DKEPT"
    assert command.variables == {"NVCC_PREPEND_FLAGS": "-G"}


def test_the_promise_holds_and_what_was_replaced_is_said_once(tmp_path):
    files = {"a.cu": kernel(), "b.cu": kernel("b"), "hopper.cu": HOPPER_ONLY}
    command = (
        "nvcc --ptx -arch=compute_80 a.cu && nvcc -Xcompiler -fPIC -arch=sm_35 -c a.cu && "
        "nvcc -Xcompiler -fPIC -arch=sm_35 -c b.cu && "
        f"nvcc -Xcompiler -fPIC {gencode('sm_90a')} -c hopper.cu && nvcc -shared a.o b.o hopper.o -o liba.so"
    )
    cell = build_library(library_project(tmp_path, files, command))
    assert machine_code(cell) == ["sm_80", "sm_90", "sm_90a"]
    assert cell["err"].count("the project asks nvcc for sm_35; compiling for sm_80, sm_90, compute_90 instead") == 1


def test_a_key_keeps_the_projects_architectures(tmp_path):
    table = "build.replace-architectures = false"
    cell = build_library(library_project(tmp_path, {"a.cu": kernel()}, NVCC, table, "-arch=sm_35"), expect=1)
    assert "Unsupported gpu architecture" in cell["error"]["detail"]
    assert "Remove build.replace-architectures = false" in cell["error"]["remedy"]


@pytest.mark.slow
def test_a_gpu_that_the_kernels_cannot_be_compiled_for_is_named_at_the_first_file(tmp_path):
    source = '__global__ void elect() { asm volatile("fence.proxy.async;"); }'
    cell = build_library(library_project(tmp_path, {"a.cu": source}, NVCC, flags="-arch=sm_90"), expect=1)
    assert cell["error"]["remedy"] == "The kernels cannot be compiled for a100. Take that out of `gpus`."


@pytest.mark.parametrize("architectures", ["35;50", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_cmake_starts_although_the_project_names_what_the_toolkit_or_the_machine_lacks(tmp_path, architectures):
    cmake = CMAKE.replace("project(", f'set(CMAKE_CUDA_ARCHITECTURES "{architectures}")\nproject(')
    (cell,) = gpuwheel(
        "build", "--no-test", "--json", cwd=make_project(tmp_path, files={"CMakeLists.txt": cmake})
    ).json["cells"]
    assert machine_code(cell) == ["sm_90"]


@pytest.mark.slow
def test_a_ptx_file_of_the_projects_own_is_no_broken_promise(tmp_path):
    setup = (
        "import subprocess\nfrom setuptools import setup\n"
        "subprocess.check_call('nvcc --ptx -arch=compute_80 kernel.cu -o demo/kernel.ptx'.split())\n"
        "setup(packages=['demo'], package_data={'demo': ['*.ptx']})"
    )
    project = make_project(tmp_path, TABLE, "setuptools", {"setup.py": setup, "demo/__init__.py": ""})
    (wheel,) = gpuwheel("build", "--no-test", "--json", cwd=project).json["wheels"]
    assert b".target sm_80" in zipfile.ZipFile(wheel).read("demo/kernel.ptx")


def test_nvidia_smi_lists_the_promised_gpus(tmp_path):
    asking = f"nvidia-smi --query-gpu=name,compute_cap --format=csv,noheader | tr '\\n' ';'; echo nvcc; {GCC}"
    project = library_project(tmp_path, {"a.c": "int a;"}, asking, "kernels = false")
    assert "| NVIDIA A100, 8.0;NVIDIA H100, 9.0;nvcc\n" in build_library(project, "-v")["err"]


@pytest.mark.slow
def test_separate_compilation_gives_the_same_bytes_twice(tmp_path):
    """nvcc would name a file that exports nothing after its own process id."""
    command = "nvcc -Xcompiler -fPIC -rdc=true -c a.cu -o a.o && nvcc -shared -Xcompiler -fPIC a.o -o liba.so"
    source = "template <class T> __global__ void k(T* p) { *p = 1; }\ntemplate __global__ void k(int*);"
    project = library_project(tmp_path, {"a.cu": source}, command)
    assert build_library(project, "--no-cache")["bytes"] == build_library(project, "--no-cache")["bytes"]


TORCH_SETUP = """
import os, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

os.environ["TORCH_CUDA_ARCH_LIST"] = "5.0;7.0"
assert torch.cuda.get_device_capability() == (9, 0)
flags = {"cxx": ["-fopenmp"], "nvcc": []}
modules = [CUDAExtension("demo._demo", ["kernel.cu", "threads.cpp"], extra_compile_args=flags, libraries=["gomp"])]
setup(packages=["demo"], cmdclass={"build_ext": BuildExtension}, ext_modules=modules * torch.cuda.is_available())
"""
THREADS = """
#include <omp.h>
namespace at { int get_num_threads(); }
extern "C" int threads() { return at::get_num_threads() ? omp_get_max_threads() : 0; }
"""
SHARES_THREADS = "import demo, torch; torch.set_num_threads(5); assert demo.library.threads() == 5"


@pytest.mark.slow
def test_a_torch_extension_that_asks_for_a_gpu_is_built_for_the_promise_and_shares_torchs_openmp(tmp_path):
    table = f"{TABLE}torch = '2.11'\nbuild.requires = ['numpy']\ntest.command = 'python -c \"{SHARES_THREADS}\"'"
    project = make_project(tmp_path, table, "setuptools", {"setup.py": TORCH_SETUP, "threads.cpp": THREADS})
    document = gpuwheel("build", "--json", cwd=project).json
    assert machine_code(document["cells"][0]) == ["sm_90"]
    assert [test["status"] for test in document["tests"] if test["kind"] == "cpu"] == ["passed"]
    assert not [name for name in zipfile.ZipFile(document["wheels"][0]).namelist() if "gomp" in name]
