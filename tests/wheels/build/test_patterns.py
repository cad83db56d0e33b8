"""The manual's patterns for builds. Those for merged wheels, siblings and tests are run beside their subjects."""

import zipfile

import pytest

from support.cli import gpuwheel
from support.compilers import kernel
from support.manual import pattern
from support.projects import CMAKE, make_project

WITH_OWN_SWITCHES = """
cmake_minimum_required(VERSION 3.24)
project(demo LANGUAGES CXX)
if(DEMO_BACKEND STREQUAL cuda)
  set(CMAKE_CUDA_ARCHITECTURES ${DEMO_CAPABILITIES})
  enable_language(CUDA)
  add_library(demo_cuda SHARED kernel.cu)
else()
  add_library(demo_cpu SHARED plain.cpp)
endif()
"""
SKIPS_CMAKE = "import os, setuptools\nassert os.environ['DEMO_SKIP_CMAKE']\nsetuptools.setup(packages=['demo'])"


@pytest.mark.slow
def test_a_cmake_project_with_switches_of_its_own(tmp_path):
    files = {"CMakeLists.txt": WITH_OWN_SWITCHES, "plain.cpp": "int plain;", "setup.py": SKIPS_CMAKE}
    project = make_project(tmp_path, pattern("A CMake project with switches of its own"), "setuptools", files)
    (wheel,) = gpuwheel("build", "--json", cwd=project).json["wheels"]
    with zipfile.ZipFile(wheel) as archive:
        assert {"demo/libdemo_cpu.so", "demo/libdemo_cuda.so"} <= set(archive.namelist())


@pytest.mark.slow
def test_a_dependency_that_the_build_would_download(tmp_path):
    cmake = CMAKE + 'target_include_directories(demo PRIVATE "$ENV{DEMO_DLPACK_PATH}/include/dlpack")'
    files = {"CMakeLists.txt": cmake, "kernel.cu": "#include <dlpack.h>\n" + kernel()}
    project = make_project(tmp_path, pattern("A dependency that the build would download"), files=files)
    gpuwheel("build", cwd=project)
    assert gpuwheel("build", "--json", cwd=project).json["cells"][0]["status"] == "cached"
