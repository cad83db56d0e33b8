"""The load check loads a wheel as its users would."""

import pytest

from support.cli import gpuwheel
from support.compilers import c_library
from support.wheels import make_wheel

REGISTERS = """
#include <stdlib.h>
__attribute__((constructor)) static void enrol(void) { if (getenv("ENROLLED")) abort(); setenv("ENROLLED", "1", 1); }
"""
OPENS = "import ctypes\nlibrary = ctypes.CDLL(__path__[0] + '/NAME')\n"
CALLS_DRIVER = "int cuInit(unsigned); OTHER int start(void) { return cuInit(0) MORE; }"


def load(tmp_path, files, expect=0):
    result = gpuwheel("test", "--json", make_wheel(tmp_path, files), cwd=tmp_path, expect=expect)
    return result.json["tests"][0]


def driver_user(other="", more=""):
    return c_library(CALLS_DRIVER.replace("OTHER", other).replace("MORE", more), needs=("libcuda.so.1",))


def test_libraries_that_exclude_each_other_get_a_process_each(tmp_path):
    twins = {f"demo/lib{name}.so": c_library(REGISTERS) for name in ("a", "b", "c")}
    assert load(tmp_path, twins | {"demo/__init__.py": OPENS.replace("NAME", "libb.so")})["status"] == "passed"


def test_a_library_that_aborts_by_itself_fails(tmp_path):
    aborts = c_library(REGISTERS.replace('getenv("ENROLLED")', "1"))
    error = load(tmp_path, {"demo/__init__.py": "", "demo/liba.so": aborts, "demo/libb.so": c_library()}, 1)["error"]
    assert error["message"].startswith("liba.so does not load")
    assert "signal 6" in error["detail"]


@pytest.mark.parametrize(
    "source", ["import ctypes\nctypes.CDLL('libdemo.so')", "raise ImportError('Cannot find the demo library')"]
)
def test_a_package_that_looks_for_its_library_on_the_system_is_told_where_it_is(tmp_path, source):
    error = load(tmp_path, {"demo/__init__.py": source, "demo/libdemo.so": c_library()}, expect=1)["error"]
    assert "demo/libdemo.so, load that file by its path" in error["remedy"]


def test_without_a_driver_its_stub_shows_a_symbol_that_nothing_defines(tmp_path):
    files = {"demo/__init__.py": OPENS.replace("NAME", "liba.so"), "demo/liba.so": driver_user()}
    assert load(tmp_path / "whole", files)["status"] == "passed"

    unlinked = driver_user("int __cudaRegisterLinkedBinary_a(void);", "+ __cudaRegisterLinkedBinary_a()")
    error = load(tmp_path / "unlinked", files | {"demo/liba.so": unlinked}, expect=1)["error"]
    assert "undefined symbol: __cudaRegisterLinkedBinary_a" in error["detail"]
    assert "device link" in error["remedy"]


@pytest.mark.parametrize(
    "source",
    [
        OPENS.replace("NAME", "liba.so") + "assert library.start() == 0",
        "raise RuntimeError('Found no NVIDIA driver on your system')",
    ],
    ids=["starts the driver", "says that there is none"],
)
def test_an_import_that_uses_the_gpu_has_not_run_where_there_is_none(tmp_path, source):
    result = load(tmp_path, {"demo/__init__.py": source, "demo/liba.so": driver_user()}, expect=3)
    assert result["status"] == "not-run"
    assert result["reason"] == "needs a GPU, which is not here"


def test_submodules_show_an_undeclared_dependency_and_fail_nothing(tmp_path):
    files = {
        "demo/__init__.py": "",
        "demo/crashes.py": "import os\nos.abort()",
        "demo/plot/__init__.py": "import matplotlib.pyplot",
        "demo/plot/bars.py": "",
        "demo/works.py": "",
        "demo/__main__.py": "raise SystemExit('the program has started')",
        "demo/tests/test_it.py": "import pytest",
    }
    result = load(tmp_path, files)
    assert result["status"] == "passed"
    undeclared, crash = result["warnings"]
    assert undeclared.startswith("importing demo.plot, demo.plot.bars needs matplotlib")
    assert crash.startswith("importing demo.crashes fails: python was killed by signal 6")
