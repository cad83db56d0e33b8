"""Tests that the audit reports the faults that break an installation, and nothing in sound wheels."""

import io
import random
import zipfile

import pytest

from gpuwheel.wheels.audit.inspection import audit_file
from gpuwheel.wheels.audit.options import AuditOptions
from support.compilers import c_library, cuda_library, make, tools
from support.published import MACOS, WINDOWS, module_of, published
from support.wheels import audited, codes, finding, make_wheel

SHARED_RUNTIME = {"link": "-cudart shared", "cuda": "12.8"}
EXTENSION = "demo/core.cpython-311-x86_64-linux-gnu.so"


def calling(*symbols):
    return "".join(f"void {symbol}(void); void* use{index} = {symbol};" for index, symbol in enumerate(symbols))


@pytest.fixture
def check(tmp_path):
    def audit_wheel_of(content, path="demo/libdemo.so", *, options=None, **wheel):
        return audited(make_wheel(tmp_path, {path: content}, **wheel), **(options or {}))

    return audit_wheel_of


def test_a_healthy_wheel_has_no_findings(check):
    assert check(cuda_library("sm_90"), name="demo-cu13", options={"gpus": ["h100"], "driver": 580}).findings == ()


@pytest.mark.parametrize("release", [WINDOWS, MACOS])
def test_healthy_wheels_of_other_systems(release):
    assert [found.code for found in audited(published(*release)).findings] == ["no-device-code"]


@pytest.mark.parametrize(
    ("metadata", "severity"),
    [
        ([], "error"),
        (["Requires-Dist: nvidia-cuda-runtime"], "error"),
        (["Requires-Dist: nvidia-cublas-cu12"], "error"),
        (["Requires-Dist: cuda-toolkit[cudart]==13.*"], "error"),
        (["Requires-Dist: torch ; extra == 'test'"], "error"),
        (["Requires-Dist: torch"], None),
        (["Requires-Dist: torch==2.16.*"], "error"),
        (["Requires-Dist: nvidia_cuda_runtime_cu12>=12.8; sys_platform == 'linux'"], None),
        (["Requires-Dist: cuda-toolkit[cudart]==12.*"], None),
        (["Requires-External: libcudart.so.12"], None),
    ],
)
def test_a_gpu_library_must_be_declared(check, metadata, severity):
    report = check(cuda_library("sm_90", **SHARED_RUNTIME), metadata=metadata, options={"offline": True})
    assert [(found.code, found.severity) for found in report.findings] == [("gpu-library-undeclared", severity)] * bool(
        severity
    )
    assert all("nvidia-cuda-runtime-cu12" in found.remedy for found in report.findings)


def test_or_bundled_or_named_as_the_users_own(tmp_path, check):
    library = cuda_library("sm_90", **SHARED_RUNTIME)
    runtime = (tools("12.8")[0] / "lib64" / "libcudart.so.12").read_bytes()
    assert audited(make_wheel(tmp_path, {"demo/a.so": library, "demo/libcudart.so.12": runtime})).findings == ()
    assert check(library, options={"system_libraries": ["libcudart*"]}).findings == ()


@pytest.mark.parametrize(("library", "project"), [("libsycl.so.8", "intel_sycl_rt"), ("libamdhip64.so.7", "rocm")])
def test_the_runtimes_of_other_vendors_can_be_declared(check, library, project):
    binary = c_library(needs=(library,))
    assert codes(check(binary, metadata=["Requires-Dist: numpy"]), "warning") == {"gpu-library-undeclared"}
    assert codes(check(binary, metadata=[f"Requires-Dist: {project}"]), "warning") == set()


def test_libraries_loaded_by_name_and_other_missing_ones(check):
    assert codes(check(c_library('const char* name = "libcublas.so.12";')), "warning") == {"gpu-library-dlopen"}
    assert codes(check(c_library(needs=("libfftw3.so.3", "libz.so.1", "libcuda.so.1")))) == {"library-missing"}


@pytest.mark.parametrize(
    ("wheel", "path", "severity"),
    [
        ({"name": "demo-cu12"}, "demo/a.so", "error"),
        ({"name": "demo-cuda12x"}, "demo/a.so", "error"),
        ({"version": "1.0+cu121"}, "demo/a.so", "error"),
        ({}, "demo/liba_cuda128.so", "error"),
        ({"version": "1.0+cu131"}, "demo/a.so", "warning"),
    ],
)
def test_a_toolkit_other_than_the_name_claims(check, wheel, path, severity):
    assert finding(check(cuda_library("sm_90"), path, **wheel), "toolkit-mismatch").severity == severity


def test_a_linked_library_of_another_toolkit(check):
    report = check(c_library(needs=("libcublas.so.13",)), version="1.0+cu121")
    assert "needs libcublas.so.13 of CUDA 13" in finding(report, "toolkit-mismatch").message


def test_a_cuda_wheel_without_device_code(check):
    assert codes(check(c_library(), name="demo-cu128")) == {"no-device-code"}
    assert codes(check(c_library())) == set()
    assert codes(check(c_library(), name="demo-cu12", metadata=["Requires-Dist: libdemo-cu12"])) == set()


@pytest.mark.parametrize(
    ("rpath", "expected"),
    [
        ("/usr/local/cuda/lib64", {("rpath-absolute", "warning")}),
        ("build/lib", {("rpath-absolute", "warning")}),
        ("$ORIGIN:/usr/local/cuda/lib64/stubs", {("rpath-stubs", "error")}),
        ("$ORIGIN/stubs", {("rpath-stubs", "error")}),
        ("$ORIGIN/../nvidia/cublas/lib", set()),
    ],
)
@pytest.mark.parametrize("kind", ["--enable-new-dtags", "--disable-new-dtags"])
def test_search_paths(check, rpath, expected, kind):
    findings = check(c_library(flags=f"-Wl,{kind},-rpath,{rpath}")).findings
    assert {(found.code, found.severity) for found in findings if found.severity != "note"} == expected


def test_untidiness_is_an_error_only_in_a_wheel_that_gpuwheel_builds(tmp_path):
    library = c_library(flags="-Wl,-rpath,/build")
    wheel = make_wheel(tmp_path, {"demo/a.so": library}, wheel_tag="py3-none-linux_x86_64")
    assert codes(audited(wheel), "warning") == {"rpath-absolute", "tag-wheel-file"}
    assert codes(audit_file(wheel, AuditOptions(is_own_build=True))) == {"rpath-absolute", "tag-wheel-file"}


def test_the_driver_under_any_name(check):
    stub = (tools("13.0")[0] / "lib64" / "stubs" / "libcuda.so").read_bytes()
    assert codes(check(stub, "demo.libs/libcuda-1a2b3c4d.so.1")) == {"driver-bundled"}
    assert codes(check(stub.replace(b"libcuda.so.1", b"libcute.so.1"), "demo/data.bin")) == {"driver-bundled"}


def test_a_glibc_newer_than_the_tag_is_named_with_its_symbol(check):
    library = c_library("#include <dlfcn.h>\nvoid* f(void) { return dlopen(0, 0); }", manylinux="2_34")
    error = finding(check(library), "tag-glibc")
    assert error.binary == "demo/libdemo.so"
    assert "GLIBC_2.34 of libc.so.6, for dlopen" in error.message
    assert "manylinux_2_34" in error.remedy
    assert codes(check(library, tag="py3-none-manylinux_2_34_x86_64")) == set()
    assert codes(check(library, tag="py3-none-manylinux_2_34_x86_64.manylinux2014_x86_64")) == {"tag-glibc"}
    assert codes(check(library, tag="py3-none-musllinux_1_2_x86_64")) == {"tag-glibc"}


def test_a_symbol_that_some_systems_lack_whatever_its_version(check):
    library = c_library(calling("deflate", "zcalloc"), needs=("libz.so.1",))
    assert "needs zcalloc of libz.so.1" in finding(check(library), "tag-libstdcxx").message


def test_libstdcxx_is_checked_apart_from_glibc(check):
    source = "#include <condition_variable>\n"
    source += "void f(std::condition_variable& c, std::unique_lock<std::mutex>& l) { c.wait(l); }"
    library = make({"a.cpp": source}, "g++ -shared -fPIC a.cpp -o out", static_libstdcxx=False)
    assert codes(check(library)) == {"tag-libstdcxx"}
    assert codes(check(library, tag="py3-none-manylinux_2_35_x86_64")) == set()


@pytest.mark.parametrize(
    ("wheel", "path", "code"),
    [
        ({"tag": "py3-none-any"}, "demo/a.so", "tag-machine"),
        ({"tag": "py3-none-manylinux_2_28_aarch64"}, "demo/a.so", "tag-machine"),
        ({"tag": "py3-none-win_amd64"}, "demo/a.so", "tag-machine"),
        ({"tag": "cp312-cp312-manylinux_2_28_x86_64"}, EXTENSION, "tag-python"),
        ({}, EXTENSION, "tag-python"),
        ({"tag": "cp311-abi3-manylinux_2_28_x86_64"}, EXTENSION, "abi3-violation"),
        (
            {"tag": "cp311-cp311-manylinux2014_x86_64", "wheel_tag": "cp311-cp311-manylinux_2_17_x86_64"},
            EXTENSION,
            None,
        ),
    ],
)
def test_tags_that_the_contents_contradict(check, wheel, path, code):
    assert codes(check(c_library(), path, **wheel)) == ({code} if code else set())


def test_tags_of_other_systems(check):
    assert codes(check(module_of(MACOS), tag="cp39-abi3-macosx_10_9_x86_64")) == {"tag-macos"}
    assert codes(check(module_of(WINDOWS), "demo/a.pyd", tag="cp39-abi3-win_arm64")) == {"tag-machine"}
    versioned = module_of(("markupsafe==3.0.2", "MarkupSafe-3.0.2-cp39-cp39-win_amd64.whl"))
    assert (
        "python39.dll" in finding(check(versioned, "demo/a.pyd", tag="cp39-abi3-win_amd64"), "abi3-violation").message
    )


def test_the_stable_abi(check):
    library = c_library(calling("PyLong_FromLong", "PyType_GetName"))
    assert codes(check(library, "demo/a.abi3.so", tag="cp311-abi3-manylinux_2_28_x86_64")) == set()
    report = check(library, "demo/a.abi3.so", tag="cp39-abi3-manylinux_2_28_x86_64")
    assert "uses PyType_GetName (from 3.11), outside" in finding(report, "abi3-violation").message
    newer = ["Requires-Python: >=3.11"]
    assert codes(check(library, "demo/a.abi3.so", tag="cp39-abi3-manylinux_2_28_x86_64", metadata=newer)) == set()
    report = check(c_library(calling("PyCode_NewEmpty")), "demo/a.abi3.so", tag="cp312-abi3-manylinux_2_28_x86_64")
    assert codes(report) == {"abi3-violation"}


@pytest.mark.parametrize(
    ("requirement", "is_pinned"),
    [
        ("numpy", False),
        ("torch", False),
        ("torch>=2.6", False),
        ("torch>=2.6,<3", False),
        ("torch~=2.9", False),
        ("torch==2.*", False),
        ("torch<2.1", False),
        ("torch==2.9.*", True),
        ("torch (==2.9.1)", True),
        ("torch==2.9.1+cu128", True),
        ("torch~=2.9.1", True),
        ("torch>=2.9,<2.10", True),
    ],
)
def test_torch_symbols_need_a_pin(check, requirement, is_pinned):
    library = c_library(calling("_ZN3c106detail14torchCheckFailEPKcS2_jS2_"), needs=("libc10.so",))
    assert codes(check(library, metadata=[f"Requires-Dist: {requirement}"])) == (
        set() if is_pinned else {"torch-unpinned"}
    )


@pytest.mark.parametrize(
    ("abi", "release", "severity"), [(0, "2.8", "error"), (1, "2.8", None), (0, "2.6", None), (1, "2.6", "warning")]
)
def test_the_string_abi_has_to_be_that_of_its_torch(check, abi, release, severity):
    source = (
        "#include <string>\nnamespace c10 { void failSsl(std::string); }\nvoid f(std::string s) { c10::failSsl(s); }"
    )
    library = make({"a.cpp": source}, f"g++ -shared -fPIC -D_GLIBCXX_USE_CXX11_ABI={abi} a.cpp -o out")
    findings = check(library, metadata=[f"Requires-Dist: torch=={release}.*"]).findings
    assert [found.severity for found in findings if found.code == "torch-abi"] == ([severity] if severity else [])


@pytest.mark.parametrize(("bound", "severity"), [(">=2.13", None), (">=2.11", "warning"), ("==2.11.*", "error")])
def test_a_function_of_the_stable_abi_has_to_be_in_the_oldest_torch(check, bound, severity):
    library = c_library(calling("torch_new_stable_ivalue"), needs=("libtorch_cpu.so",))
    findings = check(library, metadata=[f"Requires-Dist: torch{bound}"]).findings
    assert [found.severity for found in findings if found.code == "torch-abi"] == ([severity] if severity else [])


def test_torchs_stable_abi_needs_none_and_a_copy_of_torch_is_reported(check):
    library = c_library(calling("aoti_torch_get_data_ptr"), needs=("libtorch_cpu.so",))
    assert codes(check(library, metadata=["Requires-Dist: torch>=2.9"])) == set()
    assert codes(check(c_library(), "demo.libs/libtorch_cpu-1a2b3c4d.so"), "warning") == {"torch-bundled"}


@pytest.mark.parametrize(
    "change", [{"demo/libdemo.so": b"\n/* other */"}, {"demo/new.py": ""}, {"demo/libdemo.so": None}]
)
def test_a_record_that_disagrees(check, change):
    assert codes(check(c_library(), unrecorded=change)) == {"record-mismatch"}


@pytest.mark.parametrize("part", ["RECORD", "WHEEL", "METADATA"])
def test_a_missing_part(check, part):
    assert (
        part in finding(check(b"", "a.py", unrecorded={f"demo-1.0.dist-info/{part}": None}), "wheel-malformed").message
    )


def test_a_renamed_wheel(tmp_path):
    wheel = make_wheel(tmp_path, {})
    assert codes(audited(wheel.rename(tmp_path / wheel.name.replace("1.0", "1.1")))) == {"wheel-malformed"}
    assert codes(audited(make_wheel(tmp_path, {}).rename(tmp_path / "download (1).whl"))) == {"wheel-malformed"}
    wheel = make_wheel(tmp_path, {}, metadata_text="Name: other\nVersion: 1.0\n")
    renamed = wheel.rename(tmp_path / wheel.name.replace("demo", "other"))
    assert "not named for other" in finding(audited(renamed), "wheel-malformed").message


@pytest.mark.parametrize(
    "wheel",
    [
        {"version": "1.0+local"},
        {"tag": "py3-none-linux_x86_64"},
        {"tag": "py3-none-macosx_14_2_arm64"},
        {"tag": "py3-none-macosx_16_0_arm64"},
        {"tag": "py3-none-manylinux1_aarch64"},
        {"name": "Demo"},
        {"metadata": ["Requires-Dist: a @ file:///a.whl"]},
        {"metadata": ["License-File: COPYING"], "metadata_version": "2.4"},
    ],
)
def test_what_pypi_refuses(check, wheel):
    report = check("pass", "a.py", **wheel)
    assert codes(report) == set()
    assert codes(report, "warning") == {"pypi-refuses"}


def test_licence_files_that_pypi_takes(check):
    licence = {"metadata": ["License-File: COPYING"]}
    assert codes(check("", "demo-1.0.dist-info/COPYING", **licence), "warning") == set()
    assert (
        codes(check("", "demo-1.0.dist-info/licenses/COPYING", **licence, metadata_version="2.4"), "warning") == set()
    )


class Pipe(io.BytesIO):
    def seek(self, *_arguments):
        raise OSError


def streamed(wheel):
    """A writer that cannot go back puts each member's sizes after it."""
    pipe = Pipe()
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(pipe, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name))
    return pipe.getvalue()


@pytest.mark.parametrize(
    ("rewrite", "words"),
    [
        (streamed, "data descriptors"),
        (lambda wheel: b"#!/bin/sh\n" + wheel.read_bytes(), "before its first member"),
        (lambda wheel: wheel.read_bytes() + b"\r\n", "after its end"),
    ],
)
def test_zips_that_pip_installs_and_pypi_refuses(tmp_path, rewrite, words):
    wheel = make_wheel(tmp_path, {"a.py": "pass"})
    wheel.write_bytes(rewrite(wheel))
    report = audited(wheel)
    assert report.errors == []
    assert words in finding(report, "pypi-refuses").message


def test_pypi_takes_less_expansion_than_the_audit(check):
    assert "50 times" in finding(check(bytes(65 * 2**20), "a.bin"), "pypi-refuses").message


def test_metadata_as_windows_saves_it(check):
    text = "Metadata-Version: 2.1\r\nName: demo\r\nVersion: 1.0\r\nRequires-External: libfftw3.so.3\r\n"
    wheel = {"content": c_library(needs=("libfftw3.so.3",))}
    assert check(**wheel, metadata_text=text).errors == []
    (error,) = check(**wheel, metadata_text="\ufeff" + text).errors
    assert "METADATA starts with a byte order mark" in error.message


def test_a_wheel_over_the_limit_fails_with_its_size_by_architecture(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/a.so": cuda_library("sm_80 sm_90")})
    assert codes(audited(wheel, max_size="10 kB")) == {"size-limit"}
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("demo-1.0.dist-info/RECORD.jws", random.Random(0).randbytes(2**20) * 101)
    error = finding(audited(wheel), "size-limit")
    assert error.severity == "error"
    assert all(words in error.message for words in ("100.0 MiB", "by architecture", "sm_80", "sm_90"))
    assert audited(wheel, max_size="200 MiB").errors == []
    wheel.unlink()


def test_findings_are_waived_one_by_one(tmp_path):
    library = c_library(flags="-Wl,-rpath,/build")
    wheel = make_wheel(tmp_path, {"demo/a.so": library, "demo/b.so": library, "demo/c.so": cuda_library("sm_90")})
    report = audited(wheel, gpus=["t4", "l4"], waive=["rpath-absolute:a.so", "gpu-unsupported:t4"])
    assert [(found.binary, found.gpu) for found in report.findings[:2]] == [("demo/c.so", "l4"), ("demo/b.so", None)]
    assert [(found.severity, found.binary) for found in report.findings if found.waived] == [
        ("note", "demo/c.so"),
        ("note", "demo/a.so"),
    ]
    assert codes(audited(wheel, waive=["rpath-absolute"]), "warning") == set()
