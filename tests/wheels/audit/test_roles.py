"""Tests how the audit tells the binaries that a package has to load from those that it can do without."""

import pytest

from gpuwheel.gpus.models import find_gpu
from gpuwheel.wheels.audit.inspection import audit_file
from gpuwheel.wheels.audit.options import AuditOptions
from support.cli import gpuwheel
from support.compilers import c_library, cuda_library, loose, make, with_section
from support.wheels import audited, codes, finding, make_wheel

AT_IMPORT = "from . import _extra"
GUARDED = "try:\n    from demo import _extra\nexcept ImportError:\n    pass"


def package(folder, extra, init, more=None):
    main = with_section(cuda_library("sm_80 sm_90"), ".padding", bytes(100_000))
    files = {"demo/__init__.py": f"from . import _main\n{init}", "demo/_main.so": main, "demo/_extra.so": extra}
    return make_wheel(folder, files | (more or {}))


@pytest.mark.parametrize(
    ("target", "init", "verdict", "severity"),
    [
        ("sm_90", AT_IMPORT, "partial", "error"),
        ("sm_90", "", "partial", "error"),
        ("sm_90", "import ctypes\nlibrary = ctypes.CDLL('_extra.so')", "partial", "error"),
        ("sm_90", GUARDED, "partial", "warning"),
        ("sm_90", "def load():\n    return glob('_e*.so')", "partial", "warning"),
        ("sm_90a", AT_IMPORT, "partial", "error"),
        ("sm_90a", GUARDED, "native", "note"),
    ],
)
def test_a_library_that_does_not_run_counts_by_how_it_is_loaded(tmp_path, target, init, verdict, severity):
    report = audited(package(tmp_path, cuda_library(target), init), gpus=["a100"])
    assert report.gpus == {"a100": verdict}
    assert finding(report, "gpu-unsupported").severity == severity


@pytest.mark.parametrize(("init", "severity"), [("from demo.ops import run", "error"), ("", "warning")])
def test_imports_are_followed_through_other_modules(tmp_path, init, severity):
    wheel = package(tmp_path, cuda_library("sm_90"), init, {"demo/ops.py": "from . import (\n    _extra as e,\n)"})
    assert finding(audited(wheel, gpus=["a100"]), "gpu-unsupported").severity == severity


def test_the_terminal_names_what_does_not_run(tmp_path):
    text = gpuwheel("audit", package(tmp_path, cuda_library("sm_90"), GUARDED)).out
    assert "_extra.so (optional)" in text
    assert "On a100, l4, there are kernels that do not run, in _extra.so" in text


def test_in_an_own_build_only_the_table_makes_a_library_optional(tmp_path):
    wheel = package(tmp_path, cuda_library("sm_90a"), GUARDED)
    promise = {"gpus": (find_gpu("a100"),), "is_own_build": True}
    assert codes(audit_file(wheel, AuditOptions(**promise))) == {"gpu-unsupported"}
    report = audit_file(wheel, AuditOptions(**promise, optional=("_extra*",)))
    assert report.gpus == {"a100": "native"}
    assert report.errors == []


def test_a_waiver_changes_the_verdict_but_makes_nothing_run(tmp_path):
    wheel = package(tmp_path, cuda_library("sm_90"), AT_IMPORT)
    assert audited(wheel, gpus=["a100", "t4"], waive=["gpu-unsupported"]).gpus == {"a100": "native", "t4": "none"}


@pytest.mark.parametrize(("init", "severity"), [(AT_IMPORT, "error"), (GUARDED, "note")])
def test_an_optional_module_may_need_what_the_package_does_not(tmp_path, init, severity):
    report = audited(package(tmp_path, c_library(needs=("libibverbs.so.1",)), init))
    assert finding(report, "library-missing").severity == severity


def test_a_library_that_another_names_is_a_plug_in(tmp_path):
    main = with_section(c_library('const char* name = "librdma.so.1";'), ".padding", bytes(100_000))
    wheel = make_wheel(tmp_path, {"demo/libmain.so": main, "demo/librdma.so.1": c_library(needs=("libibverbs.so.1",))})
    assert finding(audited(wheel), "library-missing").severity == "note"


def test_fixtures_tools_and_inputs_for_a_linker_count_for_nothing(tmp_path):
    files = {
        "demo/libmain.so": cuda_library("sm_80 sm_90"),
        "demo/tests/libcase.so": cuda_library("sm_90"),
        "demo/lib/libcupti.so.13": cuda_library("sm_90"),
        "demo/lib/libdevice_side.a": make({"a.o": cuda_library("sm_90")}, "ar rc out a.o"),
    }
    report = audited(make_wheel(tmp_path, files), gpus=["a100"])
    assert report.gpus == {"a100": "native"}
    assert report.errors == []
    assert sorted(filter(None, (binary.role for binary in report.binaries))) == ["fixture", "link-input", "tool"]


@pytest.mark.parametrize(
    "evidence", [{"demo/kernels/a.cu": "// A source"}, {"demo/a.py": "@triton.jit\ndef kernel(): pass"}]
)
def test_a_package_that_compiles_at_run_time_is_said_to(tmp_path, evidence):
    wheel = make_wheel(tmp_path, evidence | {"demo/helper.cubin": loose("cubin", "sm_80", "12.8")}, tag="py3-none-any")
    assert audited(wheel).gpus == {}
    report = audited(wheel, gpus=["h100"])
    assert report.gpus == {"h100": "jit"}
    assert [found.code for found in report.findings] == ["run-time-compilation"]
