"""Tests what the readers find in each binary format."""

import io

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.wheels.formats.reader import read_binary
from support import formats
from support.compilers import c_library, cuda_library, gencode, kernel, loose, make, with_section
from support.published import MACOS, WINDOWS, module_of
from support.wheels import audited_bytes


def described(folder, content, name="libdemo.so", **options):
    (binary,) = audited_bytes(folder, content, name, **options).binaries
    assert binary.binary.problems == ()
    return binary.to_json()


@pytest.mark.parametrize(
    ("cuda", "flags"),
    [("13.0", ""), ("13.0", "--compress-mode=speed -Xfatbin=-compress-all"), ("13.0", "-Xfatbin=-compress-all")],
)
def test_suffixes_and_isa_under_each_compression(tmp_path, cuda, flags):
    library = cuda_library("sm_75 sm_90a sm_100f compute_90a compute_120f", cuda=cuda, flags=flags)
    found = described(tmp_path, library)
    assert found["sass"] == ["sm_100f", "sm_75", "sm_90a"]
    assert found["ptx"] == ["compute_120f", "compute_90a"]
    assert found["ptx_isa"] == "9.0"
    assert found["cuda"] == "13.0"
    assert found["min_driver"] == 580


@pytest.mark.parametrize("cuda", ["12.4", "12.8", "13.2"])
def test_the_toolkit_is_read_from_a_library_with_a_static_runtime_and_no_ptx(tmp_path, cuda):
    assert described(tmp_path, cuda_library("sm_90", cuda=cuda))["cuda"] == cuda


@pytest.mark.parametrize(
    ("kind", "architecture", "cuda", "expected"),
    [
        ("cubin", "sm_80", "12.8", {"sass": ["sm_80"], "cuda": "12.8"}),
        ("cubin", "sm_90a", "12.8", {"sass": ["sm_90a"]}),
        ("cubin", "sm_100a", "12.8", {"sass": ["sm_100a"], "cuda": "12.8"}),
        ("cubin", "sm_120", "12.8", {"sass": ["sm_120"]}),
        ("cubin", "sm_90a", "13.0", {"sass": ["sm_90a"], "cuda": "13.0"}),
        ("cubin", "sm_100a", "13.2", {"sass": ["sm_100a"], "cuda": "13.2"}),
        ("cubin", "sm_100f", "13.0", {"sass": ["sm_100"], "family": "sm_100f"}),
        ("ptx", "sm_90a", "12.8", {"sass": [], "ptx": ["compute_90a"], "ptx_isa": "8.7"}),
        ("fatbin", "sm_86", "13.0", {"sass": ["sm_86"], "ptx": ["compute_86"]}),
    ],
)
def test_loose_kernels(tmp_path, kind, architecture, cuda, expected):
    found = described(tmp_path, loose(kind, architecture, cuda), f"kernel.{kind}")
    assert {key: found[key] for key in expected} == expected


def test_lto_ir_in_an_archive_is_listed_and_runs_nowhere(tmp_path):
    compile_ = "nvcc -dc -gencode=arch=compute_90,code=lto_90 a.cu"
    found = described(tmp_path, make({"a.cu": kernel()}, compile_, "ar rcs out a.o", cuda="13.0"), "a.a", gpus=["h100"])
    assert found["lto"] == ["lto_90"]
    assert found["sass"] == []
    assert found["gpus"] == {"h100": "none"}


def test_a_container_is_found_in_any_section_and_a_bare_magic_is_not_one(tmp_path):
    decoys = "const unsigned long long magic[] = {0x00100001BA55ED50, 64, 7, 0x07230203};"
    decoys += 'const char text[] = "__CLANG_OFFLOAD_BUNDLE__ CCOB .target sm_70";'
    found = described(tmp_path, with_section(c_library(decoys), ".resources", b"odd" + loose("fatbin", "sm_86")))
    assert found["sass"] == ["sm_86"]
    assert found["amdgpu"] == []
    assert found["spirv"] is False


@given(st.integers(64, 5000))
def test_the_answer_does_not_depend_on_where_chunks_end(size):
    data = cuda_library("sm_80 compute_80", flags="-rdc=true", link="-cudart shared")
    chunks = (data[start : start + size] for start in range(0, len(data), size))
    assert read_binary("a.so", len(data), chunks) == read_binary("a.so", len(data), iter([data]))


def test_the_host_side_agrees_with_pyelftools():
    data = make(
        {"a.cu": kernel()},
        f"nvcc -shared -Xcompiler -fPIC {gencode('sm_90')} a.cu -Xlinker -soname=libx.so.1,-rpath=$ORIGIN:/a -o out",
        cuda="13.0",
    )
    host = read_binary("a.so", len(data), iter([data])).host
    elf = ELFFile(io.BytesIO(data))
    symbols = list(elf.get_section_by_name(".dynsym").iter_symbols())[1:]
    undefined = [symbol for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"]
    needs = elf.get_section_by_name(".gnu.version_r").iter_versions()
    assert host.needed == tuple(tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED"))
    assert host.versions == {library.name: tuple(version.name for version in versions) for library, versions in needs}
    assert set(host.imports) == {symbol.name for symbol in undefined if symbol["st_info"]["bind"] != "STB_WEAK"}
    assert host.exports == {symbol.name for symbol in symbols if symbol not in undefined}
    assert host.soname == "libx.so.1"
    assert host.rpaths == ("$ORIGIN", "/a")
    assert host.imports["dlopen"] == "GLIBC_2.2.5"


@pytest.mark.parametrize(("version", "method"), [(1, 0), (1, 1), (2, 0), (2, 1), (3, 1)])
def test_several_amd_bundles_in_one_section(tmp_path, version, method):
    packed = formats.compressed_bundle(formats.amd_bundle("gfx90a:xnack-", "gfx11-generic"), version, method)
    section = formats.aligned(packed, formats.amd_bundle("gfx90a", "gfx942"), packed)
    library = with_section(c_library(), ".hip_fatbin", section)
    found = described(tmp_path, library, gpus=["mi250", "mi300x", "rx7900", "rx9070"])
    assert found["amdgpu"] == ["gfx11-generic", "gfx90a", "gfx90a:xnack-", "gfx942"]
    assert list(found["gpus"].values()) == ["native", "partial", "partial", "none"]


@pytest.mark.parametrize("pack", [formats.compress, bytes])
def test_sycl_images(tmp_path, pack):
    gpus = ["max1550", "arcb580"]
    library = with_section(
        c_library(), "__CLANG_OFFLOAD_BUNDLE__sycl-spir64_gen", pack(formats.intel_images("12.60.7"))
    )
    found = described(tmp_path, library, gpus=gpus)
    assert found["spirv"] is False
    assert found["intel"] == ["12.60.7"]
    assert list(found["gpus"].values()) == ["native", "none"]
    found = described(
        tmp_path, with_section(library, "__CLANG_OFFLOAD_BUNDLE__sycl-spir64", pack(formats.SPIRV)), gpus=gpus
    )
    assert found["spirv"] is True
    assert list(found["gpus"].values()) == ["native", "jit"]


def test_windows_and_macos_libraries(tmp_path):
    windows = described(tmp_path, module_of(WINDOWS) + loose("fatbin", "sm_86"), "a.pyd")
    assert windows["format"] == "pe"
    assert windows["machines"] == ["x86_64"]
    assert windows["sass"] == ["sm_86"]
    assert "python3.dll" in windows["needed"]
    macos = described(tmp_path, module_of(MACOS))
    assert macos["format"] == "macho"
    assert macos["machines"] == ["x86_64", "aarch64"]
    assert "/usr/lib/libSystem.B.dylib" in macos["needed"]


def test_spirv_without_kernels_helps_no_gpu(tmp_path):
    def verdict(library, spirv):
        library = with_section(library, "__CLANG_OFFLOAD_BUNDLE__sycl-spir64", spirv)
        return described(tmp_path, library, gpus=["arcb580"])["gpus"]["arcb580"]

    empty = (formats.EMPTY_SPIRV + bytes(4)) * 3
    for_another = with_section(c_library(), "__CLANG_OFFLOAD_BUNDLE__sycl-spir64_gen", formats.intel_images("12.60.7"))
    assert [verdict(c_library(), empty), verdict(for_another, empty)] == ["none", "none"]
    assert verdict(for_another, empty + formats.SPIRV) == "jit"
