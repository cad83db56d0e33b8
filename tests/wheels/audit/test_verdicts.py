"""Tests the verdicts on which GPUs and drivers device code runs on."""

import pytest

from gpuwheel.gpus.models import find_gpu
from gpuwheel.wheels.audit.inspection import audit_file
from gpuwheel.wheels.audit.options import AuditOptions
from support import formats
from support.compilers import c_library, cuda_library, gencode, kernel, loose, make, with_section
from support.measured import CASES
from support.wheels import audited, audited_bytes, codes, finding, make_wheel


def measured(case):
    """Each case takes nvcc seconds, so only those for one toolkit run every time."""
    return pytest.param(case, id=case.name, marks=[] if case.name.startswith("cuda13.0") else [pytest.mark.slow])


@pytest.mark.parametrize("case", list(map(measured, CASES)))
def test_verdicts_match_what_an_h200_did(tmp_path, case):
    report = audited_bytes(tmp_path, case.compile(), gpus=["h200"], driver="580.178.04")
    assert report.gpus == report.binaries[0].gpus == {"h200": case.verdict}
    assert bool(report.errors) == any(case.errors)
    for error in filter(None, case.errors):
        assert f"CUDA error {error}:" in report.errors[0].message
        assert "-gencode=arch=compute_90,code=sm_90" in report.errors[0].remedy


def test_ptx_of_a_device_link_does_not_help_a_file_outside_it(tmp_path):
    compiles = [
        f"nvcc -Xcompiler -fPIC -dc a.cu {gencode('sm_80 compute_80')}",
        f"nvcc -Xcompiler -fPIC -c b.cu {gencode('sm_80')}",
    ]
    link = f"nvcc -shared a.o b.o -o out {gencode('sm_80')}"
    library = make({"a.cu": kernel("a"), "b.cu": kernel("b")}, *compiles, link, cuda="13.0")
    assert audited_bytes(tmp_path, library, gpus=["a100", "h100"]).gpus == {"a100": "native", "h100": "partial"}


def test_lto_ir_beside_machine_code_does_not_count_against_it(tmp_path):
    lto = make(
        {"a.cu": kernel()}, "nvcc -fatbin -rdc=true -gencode=arch=compute_80,code=lto_80 a.cu -o out", cuda="13.0"
    )
    (binary,) = audited_bytes(tmp_path, with_section(cuda_library("sm_90"), ".more", lto), gpus=["h100"]).binaries
    assert binary.to_json()["lto"] == ["lto_80"]
    assert binary.gpus == {"h100": "native"}


def test_a_file_without_kernels_counts_for_nothing(tmp_path):
    library = make({"a.cu": "int host_only;"}, "nvcc -shared -Xcompiler -fPIC -arch=sm_90 a.cu -o out", cuda="13.0")
    assert codes(audited_bytes(tmp_path, library, gpus=["h100"])) == {"no-device-code"}


def test_a_gpu_newer_than_the_toolkit_is_named_with_the_toolkit_that_it_takes(tmp_path):
    error = finding(audited_bytes(tmp_path, cuda_library("sm_90", cuda="12.4"), gpus=["RTX 5090"]), "gpu-unsupported")
    assert "rtx5090" in error.message
    assert "code=sm_120, which takes CUDA 12.8 or later" in error.remedy


def test_ptx_counts_only_if_the_oldest_driver_reads_it(tmp_path):
    library = cuda_library("sm_70 compute_70", cuda="12.4")
    reports = {driver: audited_bytes(tmp_path, library, gpus=["v100", "a100"], driver=driver) for driver in (535, 550)}
    assert reports[535].gpus == {"v100": "native", "a100": "none"}
    assert "needs driver 550" in finding(reports[535], "gpu-unsupported").message
    assert reports[550].gpus["a100"] == "jit"
    assert reports[550].errors == []
    assert reports[550].min_driver == 550
    assert audited_bytes(tmp_path, library, gpus=["v100"]).min_driver == 525


def test_a_driver_older_than_the_toolkits_major_version(tmp_path):
    report = audited_bytes(tmp_path, cuda_library("sm_90"), gpus=["h100"], driver=570)
    assert "CUDA error 35" in finding(report, "gpu-unsupported").message
    assert codes(audited_bytes(tmp_path, cuda_library("sm_90"), driver=570)) == {"driver-too-old"}
    assert codes(audited_bytes(tmp_path, c_library(needs=("libcudart.so.13",)), driver=570)) == {"driver-too-old"}


def test_an_a_target_covers_one_capability_and_the_family_is_suggested(tmp_path):
    report = audited_bytes(tmp_path, cuda_library("sm_80 sm_90a sm_100a"), gpus=["b200", "b300"])
    assert report.gpus == {"b200": "native", "b300": "none"}
    assert all(target in report.errors[0].remedy for target in ("sm_100f", "sm_103a"))


def test_kernels_for_one_architecture_beside_general_ones_are_a_warning_only_in_an_own_build(tmp_path):
    report = audited_bytes(tmp_path, cuda_library("sm_80 sm_90", "sm_90a"), gpus=["a100"])
    assert report.gpus == {"a100": "native"}
    assert report.findings == ()
    report = audit_file(tmp_path / "libdemo.so", AuditOptions(gpus=(find_gpu("a100"),), is_own_build=True))
    assert report.gpus == {"a100": "partial"}
    assert codes(report) == set()
    assert codes(report, "warning") == {"gpu-partial"}


def test_every_library_must_run_not_their_union(tmp_path):
    wheel = make_wheel(
        tmp_path, {"demo/main.so": cuda_library("sm_121a"), "demo/extra.so": cuda_library("sm_90 sm_120a")}
    )
    report = audited(wheel, gpus=["gb10"])
    assert report.gpus == {"gb10": "partial"}
    assert finding(report, "gpu-unsupported").binary == "demo/extra.so"
    assert "extra.so" in report.verdicts["gb10"].reason
    assert codes(report) == {"gpu-unsupported"}
    assert audited(wheel, gpus=["gb10"], alternatives=["demo/*.so"]).errors == []


@pytest.mark.parametrize("pattern", ["demo/libdemo_cuda{}.so", "demo/cu{}/core.so", "demo/libx-cuda{}.so.1"])
def test_one_of_the_libraries_for_several_toolkits_will_do(tmp_path, pattern):
    files = {
        pattern.format(124): cuda_library("sm_70 compute_70", cuda="12.4"),
        pattern.format(130): cuda_library("sm_90"),
    }
    wheel = make_wheel(tmp_path, files)
    report = audited(wheel, gpus=["v100", "h100"])
    assert report.gpus == {"v100": "native", "h100": "native"}
    assert report.findings == ()
    assert audited(wheel, gpus=["h100"], driver=535).gpus == {"h100": "none"}
    assert codes(audited(wheel, gpus=["v100"], alternatives=[])) == {"gpu-unsupported"}


def test_loose_kernels_are_alternatives(tmp_path):
    files = {"demo/a.cubin": loose("cubin", "sm_80", "12.8"), "demo/b.cubin": loose("cubin", "sm_90a", "12.8")}
    report = audited(make_wheel(tmp_path, files, tag="py3-none-any"), gpus=["a100", "h100", "t4"])
    assert report.gpus == {"a100": "native", "h100": "native", "t4": "none"}


def test_no_amd_target_is_near_enough_and_both_wavefronts_ask_for_a_test(tmp_path):
    library = with_section(c_library(), ".hip_fatbin", formats.amd_bundle("gfx90a", "gfx1151"))
    wheel = make_wheel(tmp_path, {"demo/hip.so": library, "demo/other.so": cuda_library("sm_90")})
    report = audited(wheel, gpus=["Radeon 860M", "mi250", "h100", "max1550"])
    assert list(report.gpus.values()) == ["none", "native", "native", "none"]
    assert [(error.gpu, error.binary) for error in report.errors] == [("860m", "demo/hip.so"), ("max1550", None)]
    assert "--offload-arch=gfx1152" in report.errors[0].remedy
    assert "tests on one of each" in finding(report, "warp-widths").remedy


def test_without_a_promise_common_gpus_are_shown_and_none_is_an_error(tmp_path):
    report = audited_bytes(tmp_path, cuda_library("sm_80 compute_80"))
    assert {"t4": "none", "a100": "native", "l4": "native", "h100": "jit"}.items() <= report.gpus.items()
    assert report.findings == ()


def test_against_an_earlier_release(tmp_path):
    old = make_wheel(
        tmp_path, {"a.so": cuda_library("sm_70 sm_80 sm_90", cuda="12.4")}, tag="py3-none-manylinux2014_x86_64"
    )
    files = {"a.so": cuda_library("sm_80 compute_80"), "more.so": cuda_library("sm_80 sm_90")}
    report = audited(make_wheel(tmp_path, files, version="2.0"), against=old)
    assert [(error.code, error.gpu) for error in report.errors] == [("gpu-lost", "v100"), ("gpu-lost", "t4")]
    assert codes(report, "warning") == {"gpu-now-jit", "driver-raised", "glibc-raised", "size-growth"}
    assert "needs driver 580 on a100, l4, h100, a2, up from 525" in finding(report, "driver-raised").message
    assert audited(old, against=old).findings == ()


def test_alike_containers_are_counted_one_by_one(tmp_path):
    content = loose("fatbin", "sm_86") * 3 + loose("fatbin", "sm_90") * 2
    report = audited_bytes(tmp_path, content, "a.fatbin", gpus=["a10", "h100"])
    assert report.verdicts["a10"].reason == "2 of its 5 containers hold only sm_90, compute_90"
    assert "has to compile compute_86" in report.verdicts["h100"].reason


def test_a_library_with_kernels_for_each_architecture_runs_on_those(tmp_path):
    report = audited_bytes(tmp_path, cuda_library("sm_80", "sm_90", "sm_120"), gpus=["t4", "a100", "h100"])
    assert report.gpus == {"t4": "none", "a100": "native", "h100": "native"}


def test_compression_with_zstandard_raises_the_driver(tmp_path):
    library = cuda_library("sm_80", cuda="12.8", flags="--compress-mode=size -Xfatbin=-compress-all")
    report = audited_bytes(tmp_path, library, gpus=["a100"], driver=535)
    assert report.gpus == {"a100": "none"}
    assert report.min_driver == 550
    assert "--compress-mode" in finding(report, "gpu-unsupported").remedy


@pytest.mark.parametrize(
    ("source", "needs", "driver"),
    [
        ("void cuGreenCtxCreate(void); void f(void) { cuGreenCtxCreate(); }", ("libcuda.so.1",), 550),
        ("void cuInit(void); void f(void) { cuInit(); }", ("libcuda.so.1",), None),
        ('const char* name = "libnvJitLink.so.13";', (), 580),
        ('const char *old = "libnvrtc.so.12", *new = "libnvrtc.so.13";', (), 525),
    ],
)
def test_the_driver_follows_from_its_functions_and_from_named_libraries(tmp_path, source, needs, driver):
    assert audited_bytes(tmp_path, c_library(source, needs=needs)).min_driver == driver


def test_the_newest_toolkit_in_a_binary_sets_the_driver(tmp_path):
    content = loose("fatbin", "sm_86", "12.8") + loose("fatbin", "sm_86")
    assert audited_bytes(tmp_path, content, "a.fatbin").min_driver == 580


PTX = r".version 8.0\n.target sm_{}\n.address_size 64\n\n{}"
ENTRY = r".visible .entry k()\n{\n\tret;\n}\n"


@pytest.mark.parametrize("qualifier", ["const", ""])
def test_ptx_in_strings_is_compiled_where_one_of_them_runs(tmp_path, qualifier):
    source = "".join(
        f'{qualifier} char ptx{capability}[] = "{PTX.format(capability, ENTRY)}";' for capability in (80, 90)
    )
    report = audited_bytes(tmp_path, c_library(source), gpus=["t4", "a100", "h100"])
    assert report.gpus == {"t4": "none", "a100": "jit", "h100": "jit"}
    assert report.binaries[0].ptx == ["compute_80", "compute_90"]


def test_a_compilers_header_for_ptx_is_no_device_code(tmp_path):
    assert audited_bytes(tmp_path, c_library(f'const char header[] = "{PTX.format(80, "")}";')).gpus == {}
