"""What a cell delivers was made by the cell's own toolkit."""

import shutil
from pathlib import Path

import pytest

from support.cli import gpuwheel, write_files
from support.compilers import cuda_library, gencode, kernel, make, tools
from support.libraries import NVCC, build_library, library_project
from support.projects import SETUP, TABLE, make_project

WAIVER = 'audit.waive = ["toolkit-mismatch:GLOB"]\n'
VERSIONED = {"a.cu": kernel(), "b.c": "#include <cuda.h>\nint version = CUDA_VERSION;"}
LINKED_WITH_B = "gcc -fPIC -c b.c FLAGS -o b.o && nvcc -Xcompiler -fPIC -c a.cu -o a.o && nvcc -shared ?.o -o liba.so"

TAKES_A_READY_WHEEL = """
import glob
from setuptools.command.bdist_wheel import bdist_wheel

class Ready(bdist_wheel):
    def run(self):
        found = glob.glob("releases/*.whl")
        if not found:
            return super().run()
        os.makedirs(self.dist_dir, exist_ok=True)
        shutil.copy(found[0], self.dist_dir)

LINK = []
"""


def messages(document):
    return [(finding["severity"], finding["message"]) for finding in document["cells"][0]["findings"]]


def mismatches(cell):
    """Return what a library's audit says about the origins of its code, each as a severity and a sentence."""
    found = (finding for finding in cell["findings"] if finding["code"] == "toolkit-mismatch")
    return [(finding["severity"], f"{Path(finding['binary']).name} {finding['message']}") for finding in found]


def build(project, expect=0):
    return gpuwheel("build", "--no-test", "--json", cwd=project, expect=expect).json


def test_a_header_of_another_toolkit_fails_the_cell_unless_it_is_waived(tmp_path):
    other = tmp_path / "cuda"
    write_files(other, {"include/cuda.h": (tools("12.8")[0] / "include" / "cuda.h").read_bytes()})
    project = library_project(tmp_path / "demo", VERSIONED, LINKED_WITH_B, flags=f"-I{other}/include")
    cell = build_library(project, expect=1)
    assert mismatches(cell) == [
        ("error", "cuda.h was used by the build, and is from CUDA 12.8, but the cell is for CUDA 13.0")
    ]
    assert "CUDA_HOME" in cell["findings"][0]["remedy"]
    assert build_library(project, expect=1)["findings"] == cell["findings"], "a hit must fail too"

    waiver = WAIVER.replace("GLOB", "cuda.h")
    library_project(project, VERSIONED, LINKED_WITH_B, waiver, flags=f"-I{other}/include")
    assert build_library(project)["status"] == "cached"


def test_a_library_of_another_toolkit_fails_the_cell(tmp_path):
    folder = tools("12.8")[0] / "lib64"
    command = f"gcc -shared -fPIC -x c /dev/null -x none {folder}/libcudart_static.a -o liba.so"
    assert mismatches(build_library(library_project(tmp_path, {}, command), expect=1)) == [
        ("error", "libcudart_static.a was used by the build, and is from CUDA 12.8, but the cell has no toolkit")
    ]


def test_a_build_may_look_at_another_toolkit_and_use_what_lies_beside_it(tmp_path):
    other = write_files(tmp_path / "usr/include", {"cuda.h": "#define CUDA_VERSION 12080", "zlib.h": ""})
    command = f"grep VERSION {other}/cuda.h && {LINKED_WITH_B}"
    flags = f"-include {other}/zlib.h -I$CUDAToolkit_ROOT/include"
    assert mismatches(build_library(library_project(tmp_path / "demo", VERSIONED, command, flags=flags))) == []


@pytest.mark.slow
def test_a_ready_wheel_fails_the_cell_unless_it_is_waived(tmp_path):
    setup = SETUP.replace("LINK = []", TAKES_A_READY_WHEEL).replace("cmdclass={", 'cmdclass={"bdist_wheel": Ready, ')
    project = make_project(tmp_path, TABLE, "setuptools", {"setup.py": setup})
    compiled = build(project)
    assert messages(compiled) == []

    (project / "releases").mkdir()
    shutil.move(compiled["wheels"][0], project / "releases")
    write_files(project, {"kernel.cu": "#error this source does not compile"})
    copied = build(project, expect=1)
    assert messages(copied) == [("error", "holds device code that no compiler of this build made")]
    assert copied["wheels"] == []

    waived = TABLE + WAIVER.replace("GLOB", "_demo*")
    make_project(project, waived, "setuptools", {"setup.py": setup})
    assert len(build(project)["wheels"]) == 1


def test_an_extension_fails_the_cell_if_no_compiler_ran(tmp_path):
    module = make({"a.c": "void* PyInit__demo(void) { return 0; }"}, "gcc -shared -fPIC a.c -o out")
    project = make_project(tmp_path, TABLE + "kernels = false", "pure", {"demo/_demo.so": module})
    assert ("error", "is prebuilt: no compiler ran in this build") in messages(build(project, expect=1))


@pytest.mark.slow
def test_prebuilt_device_code_may_be_linked_in_only_from_the_projects_own_files(tmp_path):
    compiling = f"nvcc -Xcompiler -fPIC {gencode('sm_80 sm_90')} -c b.cu -o out"
    prebuilt = make({"b.cu": kernel("b")}, compiling, cuda="13.0")
    files = {"a.cu": kernel(), "vendor/b.o": prebuilt, "../b.o": prebuilt}
    command = NVCC.replace("-shared", "-shared LINK")

    vendored = build_library(library_project(tmp_path / "demo", files, command, link="vendor/b.o"))
    [(severity, sentence)] = mismatches(vendored)
    assert severity == "warning"
    assert sentence.startswith("liba.so holds device code that is prebuilt in the sources")
    outside = build_library(library_project(tmp_path / "demo", files, command, link=f"{tmp_path}/b.o"), expect=1)
    assert mismatches(outside) == [("error", "liba.so holds device code that no compiler of this build made")]


@pytest.mark.slow
def test_a_vendored_library_beside_the_projects_own_kernels_is_a_warning(tmp_path):
    setup = SETUP.replace('packages=["demo"]', 'packages=["demo"], package_data={"demo": ["*.so"]}')
    files = {"setup.py": setup, "demo/libvendor.so": cuda_library("sm_90", "sm_90")}
    assert [severity for severity, _ in messages(build(make_project(tmp_path, TABLE, "setuptools", files)))] == [
        "warning"
    ]


def test_trying_the_compiler_does_not_vouch_for_a_copied_library(tmp_path):
    files = {"a.cu": kernel("other"), "ready": cuda_library("sm_80 sm_90")}
    cell = build_library(library_project(tmp_path, files, "nvcc -c a.cu && cp ready liba.so"), expect=1)
    assert mismatches(cell) == [("error", "liba.so holds device code that no compiler of this build made")]


@pytest.mark.slow
def test_device_code_that_is_made_at_link_time_or_comes_from_the_cache_is_the_builds_own(tmp_path):
    command = "nvcc -Xcompiler -fPIC -rdc=true -c a.cu -o a.o && nvcc -shared -Xcompiler -fPIC a.o -o liba.so"
    project = library_project(tmp_path, {"a.cu": kernel()}, command)
    assert mismatches(build_library(project)) == []
    write_files(project, {"new-file": ""})
    again = build_library(project)
    assert again["reused"] == ["a.cu"]
    assert mismatches(again) == []
