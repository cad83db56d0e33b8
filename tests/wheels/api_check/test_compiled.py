"""Exported symbols, and compiled modules from a real C compiler and Cython."""

import subprocess
import sys
import sysconfig
import zipfile

import pytest

from gpuwheel.core.platforms import Python
from gpuwheel.toolkits.pythons import VirtualEnv
from support.compilers import c_library, make
from support.published import MACOS, WINDOWS, published

TAG = f"cp3{sys.version_info.minor}-{Python.running().abi_tag}-{sysconfig.get_platform().replace('-', '_')}"
INCLUDE = f"-I{sysconfig.get_path('include')}"

MODULE = """
#include <Python.h>
static PyObject* nothing(PyObject* self, PyObject* args) { Py_RETURN_NONE; }
static PyMethodDef methods[] = {METHODS {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "NAME", NULL, -1, methods};
PyMODINIT_FUNC PyInit_NAME(void) { START return PyModule_Create(&module); }
"""

OLD_PYX = """
import os
cdef api int scale(int x): return x
cdef api int dropped(int x): return x
cdef api int same(int x): return x
def add(a, b=1): pass
def gone(): pass
def kept(a, marker=object()): pass
cdef class Stream:
    def sync(self, timeout): pass
    @staticmethod
    def make(flags): pass
    def close(self): pass
"""
NEW_PYX = """
cdef api int scale(long x): return x
cdef api int same(int renamed): return renamed
def add(a, b): pass
def kept(a, marker=object(), extra=None): pass
cdef class Stream:
    def sync(self): pass
    @staticmethod
    def make(flags): pass
"""


def library(*names):
    return c_library("".join(f"int {name}(void) {{ return 0; }}\n" for name in names))


def host_compiled(folder, source, *flags):
    """The machine's own compiler suits the running Python's headers."""
    (folder / "a.c").write_text(source)
    subprocess.run(["gcc", "-shared", "-fPIC", INCLUDE, "a.c", *flags, "-o", "out"], cwd=folder, check=True)
    return (folder / "out").read_bytes()


def extension(folder, docs, name="_core", start="", flags=()):
    methods = "".join(f'{{"{key}", nothing, METH_VARARGS, "{doc}"}},' for key, doc in docs.items())
    source = MODULE.replace("METHODS", methods).replace("NAME", name).replace("START", start)
    return host_compiled(folder, source, *flags)


def test_a_removed_symbol_is_a_break_whatever_the_toolkit(findings):
    old = {"demo/libx_cuda118.so": library("a", "b", "legacy"), "demo/libx_cuda128.so": library("a", "b")}
    breaks, _ = findings(old, {"demo/libx_cuda130.so": library("a")}, expect=1)
    assert breaks == {("b", "symbol-removed")}


def test_toolkits_hashes_and_vendored_libraries_are_no_api(findings):
    old = {
        "demo/libx_cuda118.so": library("a", "b", "legacy"),
        "demo/libx_cuda128.so": library("a", "b"),
        "demo/libx_rocm64.so": library("a", "b", "legacy"),
        "demo/liby-0123abcd.so.1": library("a"),
        "demo.libs/libz-0123abcd.so": library("a", "b", "legacy"),
    }
    new = {"demo/libx_cuda128.so": library("a", "b"), "demo/liby-4567cdef.so.1.2": library("a")}
    breaks, unseen = findings(old, new)
    assert not breaks
    assert set(unseen) == {"demo/libx_rocm64.so"}


def test_a_library_with_very_many_symbols_is_compared(findings):
    old, new = (c_library("".join(f"int v{index} = 1;" for index in range(count))) for count in (6000, 5999))
    assert findings({"demo/libx.so": old}, {"demo/libx.so": new}, expect=1)[0] == {("v5999", "symbol-removed")}


def test_cpp_symbols_count_where_headers_are_shipped(findings):
    source = '#include <stdexcept>\nnamespace demo { void fail() { throw std::runtime_error(""); } }'
    old = {"demo/libx.so": make({"a.cpp": source}, "g++ -shared -fPIC -static-libstdc++ a.cpp -o out")}
    new, header = {"demo/libx.so": library("a")}, {"demo/x.h": ""}
    assert findings(old | header, new | header, expect=1) == ({("_ZN4demo4failEv", "symbol-removed")}, {})
    assert "_ZN4demo4failEv" in findings(old, new)[1]["demo/libx.so"]


@pytest.mark.parametrize("release", [WINDOWS, MACOS])
def test_other_platforms_modules_are_recognised_and_named(findings, release):
    with zipfile.ZipFile(published(*release)) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if name.startswith("bcrypt/")}
    breaks, unseen = findings(files, files, tag=release[1].split("-", 2)[2].removesuffix(".whl"))
    assert not breaks
    assert "another platform" in unseen["bcrypt._bcrypt"]


@pytest.mark.slow
def test_cython_functions_classes_and_capi(findings, tmp_path):
    venv = VirtualEnv.create(tmp_path / "venv", sys.executable, tmp_path / "log")
    venv.install(["cython>=3"])

    def package(source):
        (tmp_path / "_core.pyx").write_text(source)
        subprocess.run(
            [venv.python, "-m", "cython", "-3", "--module-name=demo._core", "_core.pyx"], cwd=tmp_path, check=True
        )
        module = host_compiled(tmp_path, (tmp_path / "_core.c").read_text())
        return {"demo/__init__.py": "from ._core import *\nraise RuntimeError('no GPU')", "demo/_core.so": module}

    breaks, unseen = findings(package(OLD_PYX), package(NEW_PYX), tag=TAG, expect=1)
    assert breaks == {
        ("demo._core.scale", "capi-changed"),
        ("demo._core.dropped", "capi-removed"),
        ("demo.add", "parameter-changed-required"),
        ("demo.gone", "removed"),
        ("demo.Stream.sync", "parameter-removed"),
        ("demo.Stream.close", "removed"),
    }
    assert set(unseen) == {"demo.Stream"}


def test_signatures_come_from_docstrings_and_stubs(findings, tmp_path):
    def package(typed, stubbed):
        docs = {"typed": f"typed({typed}) -> None", "stubbed": "", "silent": "Does nothing."}
        return {"demo/fast.so": extension(tmp_path, docs, "fast"), "demo/fast.pyi": f"def stubbed({stubbed}): ..."}

    old = package("x: dict[str, int], mode: ns::Mode = <Mode.A: 0>, n: int = 1", "a, b")
    breaks, unseen = findings(old, package("x: dict[str, int], mode: ns::Mode = <Mode.A: 0>", "a"), tag=TAG, expect=1)
    assert breaks == {("demo.fast.typed", "parameter-removed"), ("demo.fast.stubbed", "parameter-removed")}
    assert set(unseen) == {"demo.fast.silent"}


def test_what_a_module_adds_to_its_package_is_compared(findings, tmp_path):
    start = 'PyModule_AddFunctions(PyImport_ImportModule("demo"), methods);'
    old, new = (
        {"demo/__init__.py": "from . import _core", "demo/_core.so": extension(tmp_path, docs, start=start)}
        for docs in ({"f": ""}, {})
    )
    assert findings(old, new, tag=TAG, expect=1) == ({("demo.f", "removed")}, {})


def test_a_module_gets_the_dependencies_that_it_needs(findings, tmp_path):
    start = 'if (!PyImport_ImportModule("tomli_w")) return NULL;'
    old, new = ({"fast.so": extension(tmp_path, docs, "fast", start)} for docs in ({"f": ""}, {}))
    metadata = ["Provides-Extra: cu12", "Provides-Extra: cu13"]
    metadata += ["Requires-Dist: tomli-w<1; extra == 'cu12'", "Requires-Dist: tomli-w>=1; extra == 'cu13'"]
    assert findings(old, new, tag=TAG, metadata=metadata, expect=1) == ({("fast.f", "removed")}, {})


def test_modules_that_do_not_import_are_named_and_the_rest_compared(findings, tmp_path):
    (tmp_path / "libabsent.so.1").write_bytes(c_library())
    needy = extension(tmp_path, {}, "needy", flags=["-Wl,--no-as-needed", "-L.", "-l:libabsent.so.1"])
    both = {"demo/crash.so": extension(tmp_path, {}, "crash", "abort();"), "demo/needy.so": needy}
    old = both | {"demo/works.so": extension(tmp_path, {"f": ""}, "works"), "demo/needy.pyi": "def g(): ..."}
    new = both | {"demo/works.so": extension(tmp_path, {}, "works"), "demo/needy.pyi": ""}
    breaks, unseen = findings(old, new, tag=TAG, expect=1)
    assert breaks == {("demo.works.f", "removed"), ("demo.needy.g", "removed")}
    assert "signal 6" in unseen["demo.crash"]
    assert "libabsent.so.1" in unseen["demo.needy"]
