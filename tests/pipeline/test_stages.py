"""What the pipeline's jobs need of `build` and `test`."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from support.cli import gpuwheel, write_files
from support.compilers import kernel
from support.nvml import machine_with
from support.projects import CMAKE, TABLE, make_project, pyproject
from support.wheels import metadata_of

SHARED_RUNTIME = CMAKE + "set_target_properties(demo PROPERTIES CUDA_RUNTIME_LIBRARY Shared)"
SHOW_RUNTIME = """
import importlib.metadata, sys, demo
path = next(line.split()[-1] for line in open("/proc/self/maps") if "libcudart" in line)
wheels = [each.version[:4] for each in importlib.metadata.distributions() if each.name.endswith("runtime")]
print(wheels, "from the toolkit" if "toolkits" in path else "from the wheel", sys.argv[1])
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    files = {"CMakeLists.txt": SHARED_RUNTIME, "show.py": SHOW_RUNTIME}
    project = make_project(tmp_path_factory.mktemp("demo"), files=files)
    gpuwheel("build", "--no-test", cwd=project)
    return project


def run_rows(project, tmp_path, table, *, expect=0, **env):
    write_files(project, {"pyproject.toml": pyproject(TABLE + table)})
    machine = machine_with(tmp_path, "NVIDIA H200", 90)
    return gpuwheel("test", "--only", "*-h100", "--strict", "--json", cwd=project, expect=expect, **machine | env)


@pytest.mark.slow
def test_a_row_gets_its_runtime_its_source_and_the_users_axes(built, tmp_path):
    table = """
        test.command = "python {project}/show.py {colour}"
        test-matrix.rows = [{ cuda = "13.1", colour = "red" }, { cuda = "13.0", source = "local" }]
        test-matrix.axes.colour = ["blue", "red"]
    """
    tests = run_rows(built, tmp_path, table).json["tests"]
    assert [test["reason"] for test in tests if test["kind"] == "gpu"] == [
        "on NVIDIA H200: ['13.1'] from the wheel red",
        "on NVIDIA H200: [] from the toolkit blue",
    ]


@pytest.mark.parametrize(
    ("command", "body", "words"),
    [
        ("pytest {project}/test_it.py", "self.skipTest('no GPU')", "no test ran on the GPU: 1 were skipped"),
        ("python -m unittest discover -s {project}", "self.skipTest('no GPU')", "no test ran on the GPU"),
        (
            "pytest {project}/test_it.py || true",
            "self.fail('50% wrong')",
            "title=test_it.It.test_it::AssertionError: 50%25",
        ),
    ],
)
@pytest.mark.slow
def test_a_gpu_job_in_which_no_test_passed_fails(built, tmp_path, command, body, words):
    write_files(built, {"test_it.py": f"import unittest\nclass It(unittest.TestCase):\n def test_it(self): {body}"})
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    result = run_rows(built, tmp_path, f'test = {{ command = "{command}", requires = "pytest" }}', expect=1, **env)
    assert words in result.err
    assert "| failed | 0 passed," in (tmp_path / "summary").read_text()


def test_a_gpu_job_without_its_gpus_fails(built, tmp_path):
    table = 'test.command = "true"\n'
    assert "hides every GPU" in run_rows(built, tmp_path, table, expect=3, CUDA_VISIBLE_DEVICES="").err
    assert "needs 2 such GPUs" in run_rows(built, tmp_path, table + "test-matrix.gpu-count = 2", expect=3).err


def test_a_check_gets_the_wheel_and_not_the_source(built):
    command = "python -c 'import demo; print(demo.__file__)' > .where"
    table = f'checks.where = {{ command = "{command}", wheel = true, artifact = ".where" }}'
    gpuwheel("check", "where", cwd=write_files(built, {"pyproject.toml": pyproject(TABLE + table)}))
    assert "site-packages" in (built / ".where").read_text()


@pytest.mark.slow
def test_a_header_that_the_sdist_lacks_fails_it(tmp_path):
    files = {"kernel.cu": '#include "local.cuh"\n' + kernel(), "local.cuh": ""}
    project = make_project(tmp_path, backend="setuptools", files=files)
    printed = gpuwheel("build", "--sdist", cwd=project, expect=1).out
    assert "local.cuh: No such file" in printed
    assert "add `include local.cuh` to MANIFEST.in" in printed
    assert not (project / "wheelhouse").exists()

    write_files(project, {"MANIFEST.in": "include *.cuh"})
    document = gpuwheel("build", "--sdist", "--json", cwd=project).json
    assert [Path(each).name for each in document["sdists"]] == ["demo-1.0.tar.gz"]
    assert document["wheels"] == []


def test_a_source_that_is_compiled_into_the_wheel_need_not_be_there_for_a_fallback(tmp_path):
    setup = "from setuptools import *\nsetup(packages=['demo'], ext_modules=[Extension('demo._op', ['demo/op.c'])])"
    files = {"setup.py": setup, "demo/op.c": "int op;", "demo/__init__.py": "FALLBACK = 'op.c'"}
    table = f"{TABLE}kernels = false\n[tool.setuptools]\ninclude-package-data = false"
    (wheel,) = gpuwheel("build", "--json", cwd=make_project(tmp_path, table, "setuptools", files)).json["wheels"]
    assert "demo/op.c" not in zipfile.ZipFile(wheel).namelist()


def test_sources_for_run_time_must_be_in_the_wheel(tmp_path):
    files = {
        "demo/__init__.py": "SOURCES = ['jit/fast.cu', 'elsewhere.cu']",
        "demo/jit/fast.cu": '#include "common.cuh"',
        "demo/jit/common.cuh": "",
        "demo/jit/unused.cuh": "",
    }
    table = f'{TABLE}kernels = false\nwheel.abi = "pure"\n[tool.hatch.build]\nexclude = ["*.cuh"]'
    (cell,) = gpuwheel("build", "--json", cwd=make_project(tmp_path, table, "pure", files), expect=1).json["cells"]
    errors = [(each["binary"], each["message"]) for each in cell["findings"] if each["severity"] == "error"]
    assert errors == [("demo/jit/fast.cu", "names demo/jit/common.cuh, which the wheel does not hold")]


@pytest.mark.slow
def test_libraries_travel_with_what_they_need_and_are_verified(tmp_path):
    cmake = "project(demo C)\nadd_library(demo SHARED a.c)\ntarget_link_libraries(demo gomp)"
    files = {"CMakeLists.txt": f"cmake_minimum_required(VERSION 3.24)\n{cmake}"}
    files["a.c"] = "int omp_get_max_threads(void);\nint threads(void) { return omp_get_max_threads(); }"
    table = f'{TABLE}kernels = false\nlibrary = {{ package = "demo", cpu = false }}'
    project = make_project(tmp_path / "demo", table, "pure", files)
    gpuwheel("build", "--only", "lib-*", "--out", tmp_path / "libs", cwd=project)
    (project / "a.c").unlink()
    document = gpuwheel("build", "--reuse", tmp_path / "libs", "--json", cwd=project).json
    assert [(cell["status"], cell["level"]) for cell in document["cells"]] == [("cached", "built"), ("built", "loaded")]

    shutil.copy(sys.executable, next(tmp_path.glob("libs/*/libdemo.so")))
    assert "does not hold what" in gpuwheel("build", "--reuse", tmp_path / "libs", cwd=project, expect=1).out


def package(folder, name, needs, backend):
    text = pyproject(None, backend).replace('"demo"', f'"{name}"') + f"dependencies = {needs}\n"
    if backend == "pure":
        return write_files(folder, {"pyproject.toml": text, f"{name.replace('-', '_')}/__init__.py": ""})
    return make_project(folder, None, backend, {"pyproject.toml": text})


@pytest.mark.slow
def test_several_packages_build_in_order_and_need_each_other_by_toolkit(tmp_path):
    table = f'[tool.gpuwheel]\n{TABLE}packages = ["top", "base", "help"]\nwheel.naming = "suffix"'
    write_files(tmp_path, {"pyproject.toml": table})
    package(tmp_path / "top", "demo-top", ["demo-base>=1"], "setuptools")
    package(tmp_path / "base", "demo-base", ["demo-help"], "setuptools")
    package(tmp_path / "help", "demo-help", [], "pure")
    document = gpuwheel("build", "--json", cwd=tmp_path).json
    assert [(cell["id"].split("-")[1], cell["level"]) for cell in document["cells"]] == [
        (name, "loaded") for name in ("help", "base", "top")
    ]
    needs = [metadata_of(wheel).get_all("Requires-Dist") for wheel in document["wheels"]]
    assert needs == [None, ["demo-help"], ["demo-base-cu13>=1"]]

    jobs = gpuwheel("ci", "plan", "--json", cwd=tmp_path).json["jobs"]
    assert jobs["libraries"][0]["cells"] == "wheel-help-any"
    assert jobs["wheels"][0]["downloads"] == "wheel-any"
