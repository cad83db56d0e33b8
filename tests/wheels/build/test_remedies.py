"""A failed build shows the line that names the cause, and the line of the table that mends it."""

import fcntl
import subprocess

import pytest

from gpuwheel.core.locations import cache_folder
from support.cli import COMMAND, environment, git, gpuwheel
from support.libraries import GCC, build_library, library_project
from support.projects import TABLE, make_project

NOISE = "for n in $(seq 40); do echo tidying up; done; exit 1"
EIGEN = "cmake_minimum_required(VERSION 2.8)\nproject(demo C)\nfind_package(Eigen3 REQUIRED)"


def error_of(folder, files, command=GCC, table=""):
    return build_library(library_project(folder, files, command, table), expect=1)["error"]


@pytest.mark.parametrize(
    ("files", "command", "cause", "remedy"),
    [
        ({"a.c": "#include <CL/cl.h>"}, GCC, "CL/cl.h: No such file", '["xz", "ocl-icd", "opencl-headers"]'),
        ({"a.c": ""}, f"{GCC} -llapack", "cannot find -llapack", 'toolchain.packages = ["xz", "openblas"]'),
        ({"CMakeLists.txt": EIGEN}, "cmake . -DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF", "Eigen3", '["xz", "eigen"]'),
        ({}, f"frobnicate || true; {NOISE}", "frobnicate: not found", "provides frobnicate, add that package"),
    ],
    ids=["header", "library", "CMake package", "program"],
)
def test_what_is_missing_is_named_with_its_package(tmp_path, files, command, cause, remedy):
    error = error_of(tmp_path, files, command, 'toolchain.packages = ["xz"]')
    assert cause in error["detail"]
    assert remedy in error["remedy"]


def test_a_tracebacks_last_line_is_shown_though_much_follows_it(tmp_path):
    files = {"generate.py": "import os\nos.environ['SDK_ROOT']"}
    error = error_of(tmp_path, files, f"python generate.py || true; echo; {NOISE}", 'build.requires = ["packaging"]')
    assert error["detail"].splitlines()[-1] == "KeyError: 'SDK_ROOT'"
    assert "If SDK_ROOT is a variable, set it in build.env" in error["remedy"]


def test_a_line_of_source_is_not_taken_for_lack_of_memory(tmp_path):
    source = 'void f(void) { nothing("std::bad_alloc, out of memory") }\nint g = "Cannot allocate memory" +;'
    cell = build_library(library_project(tmp_path, {"a.c": source}, table="build.jobs = 2"), expect=1)
    assert "std::bad_alloc" in cell["error"]["detail"]
    assert "lack of memory" not in cell["err"] + cell["error"]["message"]


def test_a_build_says_that_it_waits_for_another(tmp_path):
    project = library_project(tmp_path, {"a.c": "int a;"}, table="build.jobs = 1")
    with (cache_folder("slots") / "0").open("a") as slot:
        fcntl.flock(slot, fcntl.LOCK_EX)
        slot.truncate(0)
        command = [*COMMAND, "-C", project, "build", "--only", "lib-*"]
        child = subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True)
        assert any("waiting for a compiler slot" in line for line in child.stderr)
    child.communicate()
    assert child.returncode == 0


@pytest.mark.slow
def test_a_requirement_that_has_changed_since_the_last_commit_gets_that_day(tmp_path, monkeypatch):
    """packaging dropped LegacyVersion in December 2022."""
    setup = "from packaging.version import LegacyVersion\nfrom setuptools import setup\nsetup(packages=['demo'])"
    table = f"{TABLE}wheel.abi = 'pure'\nbuild.requires = ['packaging']\n"
    project = make_project(tmp_path, table, "setuptools", {"setup.py": setup, "demo/__init__.py": ""})
    without_history = gpuwheel("build", "--no-test", cwd=project, expect=1).out
    assert 'set build.requires = ["packaging", "packaging<' in without_history

    monkeypatch.setenv("GIT_COMMITTER_DATE", "2022-11-01T12:00:00Z")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Long ago"]):
        git(project, *arguments)
    error = gpuwheel("build", "--no-test", "--json", cwd=project, expect=1).json["cells"][0]["error"]
    assert "cannot import name 'LegacyVersion'" in error["detail"]

    line = error["remedy"].partition("set ")[2].removesuffix(".")
    assert line == 'build.requires-as-of = "2022-11-01"'
    with (project / "pyproject.toml").open("a") as stream:
        stream.write(line)
    assert len(gpuwheel("build", "--no-test", "--json", cwd=project).json["wheels"]) == 1
