"""Tests the findings about libraries that a loader would refuse, or that a processor could not run."""

import ctypes
import struct

import pytest

from support.compilers import c_library, kernel, make
from support.published import WINDOWS, module_of
from support.wheels import audited, audited_bytes, codes, finding, make_wheel

LOOP = "void add(float *restrict a, const float *restrict b) { for (int i = 0; i < 1024; i++) a[i] += b[i]; }"
TESTED = f"""__attribute__((target("avx2"))) {LOOP}
void run(float* a, float* b) {{ if (__builtin_cpu_supports("avx2")) add(a, b); }}"""
LOADER = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), '{}'))\n"


def check(folder, files, **wheel):
    return audited(make_wheel(folder, files, **wheel), offline=True)


@pytest.mark.parametrize(
    ("source", "flags", "severity"),
    [
        (LOOP, "-O3", None),
        (LOOP, "-O3 -march=haswell", "warning"),
        (LOOP, "-O3 -march=skylake-avx512 -mprefer-vector-width=512", "error"),
        (TESTED, "-O3", None),
        ("long looks_like_it(void) { return 0x77f8c5487cf162; }", "-O3", None),
    ],
)
def test_instructions_above_the_baseline_need_a_test(tmp_path, source, flags, severity):
    findings = audited_bytes(tmp_path, c_library(source, flags)).findings
    assert [found.severity for found in findings if found.code == "cpu-instructions"] == (
        [severity] if severity else []
    )


@pytest.mark.parametrize(
    ("source", "flags", "expected"),
    [
        ("int f(void) { return 1; }", "-z execstack", {"executable-stack"}),
        ("static __thread char a[65536]; char* f(void) { return a; }", "-ftls-model=initial-exec", {"static-tls"}),
        ("static __thread char a[64]; char* f(void) { return a; }", "-ftls-model=initial-exec", set()),
        ("static __thread char a[65536]; char* f(void) { return a; }", "", set()),
        ("void nowhere(void); void f(void) { nowhere(); }", "", {"symbol-undefined"}),
        ("double cos(double); double f(double x) { return cos(x); }", "", set()),
    ],
)
def test_what_glibc_refuses(tmp_path, source, flags, expected):
    library = c_library(source, flags)
    assert codes(check(tmp_path, {"demo/libdemo.so": library})) == expected
    # Only glibc 2.41 and later refuse an executable stack.
    if expected != {"executable-stack"}:
        (tmp_path / "libdemo.so").write_bytes(library)
        assert loads(tmp_path / "libdemo.so") == (not expected)


def loads(file):
    try:
        ctypes.CDLL(str(file))
    except OSError:
        return False
    return True


def test_separate_compilation_without_a_device_link(tmp_path):
    commands = ["nvcc -Xcompiler -fPIC -arch=sm_90 -dc a.cu", "g++ -shared a.o -o out"]
    report = audited_bytes(tmp_path, make({"a.cu": kernel()}, *commands, cuda="13.0"))
    assert "device link" in finding(report, "symbol-undefined").remedy


@pytest.mark.parametrize(("size", "expected"), [(4096, {"page-alignment"}), (65536, set())])
def test_arm_systems_have_large_pages(tmp_path, size, expected):
    library = bytearray(c_library(flags=f"-Wl,-z,max-page-size={size}"))
    struct.pack_into("<H", library, 18, 183)  # Its header now says aarch64.
    assert codes(audited_bytes(tmp_path, bytes(library))) == expected


@pytest.mark.parametrize(
    ("rpath", "loaded", "expected"),
    [
        ("", ["libdemo.so"], {"library-unreachable"}),
        ("-Wl,-rpath,$ORIGIN", ["libdemo.so"], {"library-unreachable"}),
        ("-Wl,-rpath,$ORIGIN/lib", ["libdemo.so"], set()),
        ("", ["lib/libhelper.so", "libdemo.so"], set()),
    ],
)
def test_a_bundled_library_has_to_be_found(tmp_path, rpath, loaded, expected):
    files = {
        "demo/__init__.py": "".join(map(LOADER.format, loaded)),
        "demo/libdemo.so": c_library(flags=rpath, needs=("libhelper.so",)),
        "demo/lib/libhelper.so": c_library(),
    }
    assert codes(check(tmp_path, files)) == expected


@pytest.mark.parametrize(("kind", "expected"), [("disable", set()), ("enable", {"library-unreachable"})])
def test_an_rpath_serves_the_libraries_below_and_a_runpath_does_not(tmp_path, kind, expected):
    files = {
        "demo/libdemo.so": c_library(flags=f"-Wl,--{kind}-new-dtags,-rpath,$ORIGIN/lib", needs=("libone.so",)),
        "demo/lib/libone.so": c_library(needs=("libtwo.so",)),
        "demo/lib/libtwo.so": c_library(),
    }
    assert codes(check(tmp_path, files)) == expected


@pytest.mark.parametrize(("folder", "expected"), [("cuda_nvrtc", set()), ("cuda_runtime", {"library-unreachable"})])
def test_a_declared_library_has_to_be_found(tmp_path, folder, expected):
    library = c_library(flags=f"-Wl,-rpath,$ORIGIN/../nvidia/{folder}/lib", needs=("libnvrtc.so.12",))
    report = check(tmp_path, {"demo/libdemo.so": library}, metadata=["Requires-Dist: nvidia-cuda-nvrtc-cu12"])
    assert codes(report) == expected


@pytest.mark.parametrize(("bound", "severity"), [(">=12.8.93", None), (">=12.1", "warning"), ("==12.4.127", "error")])
def test_nvjitlink_has_to_be_as_new_as_its_symbols(tmp_path, bound, severity):
    source = "void __nvJitLinkCreate_12_8(void); void f(void) { __nvJitLinkCreate_12_8(); }"
    library = c_library(source, needs=("libnvJitLink.so.12",))
    findings = check(tmp_path, {"a.so": library}, metadata=[f"Requires-Dist: nvidia-nvjitlink-cu12{bound}"]).findings
    assert [found.severity for found in findings if found.code == "gpu-library-version"] == (
        [severity] if severity else []
    )


def test_a_dll_that_windows_lacks(tmp_path):
    module = module_of(WINDOWS).replace(b"VCRUNTIME140.dll", b"libomp140.x6.dll")
    report = check(tmp_path, {"demo/a.pyd": module}, tag="cp39-abi3-win_amd64")
    assert "needs libomp140.x6.dll" in finding(report, "library-missing").message


@pytest.mark.parametrize(
    ("code", "severity"),
    [
        ("TEXT = (Path(__file__).parent / 'data' / 'lost.json').read_text()", "error"),
        ("def f():\n    return open(os.path.join(os.path.dirname(__file__), 'lost.cu'))", "warning"),
        ("TEXT = (Path(__file__).parent / 'here.json').read_text()", None),
        ("LOG = open(os.path.join(os.path.dirname(__file__), 'made.log'), 'w')", None),
    ],
)
def test_a_file_that_a_module_opens_has_to_be_there(tmp_path, code, severity):
    findings = check(tmp_path, {"demo/__init__.py": code, "demo/here.json": "{}"}).findings
    assert [found.severity for found in findings if found.code == "file-missing"] == ([severity] if severity else [])
