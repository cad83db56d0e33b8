import subprocess
import sys

import pytest

from gpuwheel.core.errors import InputError
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.cuda import driver_for_cuda, driver_for_gpu, driver_for_ptx, find_release, parse_driver
from gpuwheel.gpus.libraries import cuda_major_of, find_library, is_driver
from gpuwheel.gpus.models import find_gpu
from gpuwheel.gpus.sysfs import pci_gpus
from gpuwheel.gpus.targets import Target, amd_target_runs_on
from support.cli import environment, gpuwheel, write_files
from support.compilers import c_library, tools
from support.nvml import GPU_IS_LOST, NO_PERMISSION, Card, machine_with_cards


@pytest.mark.parametrize(
    ("spellings", "architecture"),
    [
        (["h100", "H100", "NVIDIA H100 80GB HBM3", "sm_90", "sm90", "9.0", "90", "H200", "GH200"], "sm_90"),
        (["RTX 5090", "rtx-5090", "GeForce RTX 5090", "5090", "12.0", "RTX PRO 6000 Blackwell"], "sm_120"),
        (["a100", "A100-SXM4-80GB"], "sm_80"),
        (["a10", "A10G", "RTX A6000", "RTX 3090 Ti"], "sm_86"),
        (["NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"], "sm_120"),
        (["Intel(R) Data Center GPU Max 1550"], "intel-12.60"),
        (["Intel(R) Arc(TM) A770 Graphics"], "intel-12.55"),
        (["Tesla T4"], "sm_75"),
        (["Jetson AGX Orin"], "sm_87"),
        (["thor", "sm_101", "11.0"], "sm_110"),
        (["MI300X", "AMD Instinct MI300X", "gfx942"], "gfx942"),
        (["Radeon RX 7900 XTX"], "gfx1100"),
    ],
)
def test_names_are_forgiving(spellings, architecture):
    assert {find_gpu(name).architecture for name in spellings} == {architecture}


@pytest.mark.parametrize("name", ["h1000", "a1000", "t400", "P1000 4GB", "", "sm_9", "rtx"])
def test_a_longer_or_shorter_name_is_not_taken_for_a_known_one(name):
    with pytest.raises(InputError, match="unknown GPU"):
        find_gpu(name)


@pytest.mark.parametrize(
    ("target", "runs_on"),
    [
        ("sm_80", [80, 86, 89]),
        ("sm_86", [86, 89]),
        ("sm_87", [87]),
        ("sm_90a", [90]),
        ("compute_90a", [90]),
        ("sm_100a", [100]),
        ("sm_100f", [100, 103, 107]),
        ("compute_100f", [100, 103, 107]),
        ("sm_103f", [103, 107]),
        ("sm_101", [110]),
        ("sm_120f", [120, 121]),
        ("compute_103", [103, 107, 110, 120, 121]),
    ],
)
def test_which_code_runs_where(target, runs_on):
    capabilities = [75, 80, 86, 87, 89, 90, 100, 103, 107, 110, 120, 121]
    assert list(filter(Target.parse(target).runs_on, capabilities)) == runs_on


@pytest.mark.parametrize(
    ("target", "gpu", "runs"),
    [
        ("gfx1151", "gfx1152", False),
        ("gfx11-generic", "gfx1152", True),
        ("gfx9-generic", "gfx90a", False),
        ("gfx90a:xnack-", "gfx90a", True),
        ("gfx90a", "gfx90a:xnack+", True),
        ("gfx90a:sramecc+:xnack-", "gfx90a:xnack+", False),
    ],
)
def test_amd_targets(target, gpu, runs):
    assert amd_target_runs_on(target, gpu) is runs


def test_drivers():
    assert driver_for_ptx(find_release("12.6").ptx_isa) == 555
    assert driver_for_ptx((9, 9)) > driver_for_ptx((9, 4))
    assert [driver_for_cuda(major) for major in (11, 12, 13)] == [450, 525, 580]
    assert [driver_for_gpu(capability) for capability in (75, 120, 110)] == [0, 570, 570]
    assert {parse_driver(text) for text in ("535", "r535", "535.104.05")} == {535}


@pytest.mark.parametrize(
    "version", ["12.8", "13.0", *(pytest.param(each, marks=pytest.mark.slow) for each in ("12.4", "13.2"))]
)
def test_the_catalogue_agrees_with_the_toolkit(version):
    prefix, _ = tools(version)
    release = find_release(version)
    listed = subprocess.check_output([prefix / "bin" / "nvcc", "--list-gpu-code"], text=True).split()
    assert {Target.parse(name).capability for name in listed} == release.capabilities
    header = (prefix / "include" / "crt" / "host_config.h").read_text()
    assert any(f"#if __GNUC__ > {limit}\n" in header for limit in (release.max_gcc, release.max_gcc + 1))


@pytest.mark.parametrize(
    ("name", "major"),
    [
        ("libcudart.so.11.0", 11),
        ("libcudart-1a2b3c4d.so.12.8.90", 12),
        ("libcufft.so.11", 12),
        ("libcufft.so.12", 13),
        ("libcurand.so.10", None),
        ("cudart64_110.dll", 11),
        ("cublasLt64_13.dll", 13),
        ("nvrtc64_120_0.dll", 12),
        ("libc.so.6", None),
    ],
)
def test_library_names_tell_their_cuda(name, major):
    assert cuda_major_of(name) == major


def test_library_families():
    assert all(map(is_driver, ["libcuda.so.1", "libcuda-0a1b2c3d.so.550.54.15", "nvcuda.dll", "libnvidia-ml.so.1"]))
    assert not is_driver("libcudart.so.12")
    cublas, cudnn = find_library("cuBLAS"), find_library("cudnn")
    assert [cublas.project(12), cublas.project(13), cudnn.project(13)] == [
        "nvidia-cublas-cu12",
        "nvidia-cublas",
        "nvidia-cudnn-cu13",
    ]
    assert [cublas.folder(12), cublas.folder(13)] == ["nvidia/cublas/lib", "nvidia/cu13/lib"]


@pytest.fixture
def catalogue_with(tmp_path, monkeypatch):
    def load(content):
        file = tmp_path / "mes données.TOML"
        file.write_bytes(content)
        monkeypatch.setenv("GPUWHEEL_CATALOGUE", str(file))
        return catalogue.__wrapped__()

    return load


def test_a_catalogue_as_windows_saves_it(catalogue_with):
    assert catalogue_with('[gpus]\r\nZ100 = "13.0"\r\n'.encode("utf-8-sig")).gpus["Z100"] == "13.0"


def test_a_catalogue_may_use_the_older_name_for_pci_devices(catalogue_with):
    assert catalogue_with(b'intel-devices."intel-30.0" = ["0xb08"]').pci_devices["intel-30.0"] == ("0xb08",)


def test_a_vendors_architectures_must_be_a_regular_expression(catalogue_with):
    with pytest.raises(InputError, match="not a regular expression"):
        catalogue_with(b'vendors.acme = { title = "Acme", architectures = "(", visible-devices = "ACME" }')


@pytest.mark.parametrize(
    "content",
    [b"gpus.z100 = 13.0", b"ptx-driver.10 = 650", b'cuda.14.0 = { ptx = "10.0" }', 'gpus.z = "9.0"'.encode("utf-16")],
)
def test_a_mistake_in_a_catalogue_names_the_file(catalogue_with, content):
    with pytest.raises(InputError, match=r"(?s)mes données.TOML: .*UTF-8.*in quotes"):
        catalogue_with(content)


CARDS = [
    Card("NVIDIA L4", "aa1", 89),
    Card("NVIDIA T4", "lost", 75, error=GPU_IS_LOST),
    Card("NVIDIA A10", "aa2", 86),
    Card("NVIDIA H100", "bb", 90, slices=2),
    Card("NVIDIA A100", "cc", 80, slices=0),
]
VISIBLE = {
    "1,0": "sm_86 GPU-aa2 sm_89 GPU-aa1",
    "0,-1,1": "sm_89 GPU-aa1",
    "9,0": "CUDA_VISIBLE_DEVICES hides every GPU",
    "": "CUDA_VISIBLE_DEVICES hides every GPU",
    "GPU-aa": "CUDA_VISIBLE_DEVICES hides every GPU",
    "GPU-aa2": "sm_86 GPU-aa2",
    "MIG-bb-2,MIG-bb-1": "sm_90 MIG-bb-2",
    "MIG-GPU-bb/1/0": "sm_90 MIG-GPU-bb/1/0",
    "3": "the GPU is in MIG mode, and has no instance",
    "unset": "sm_89 GPU-aa1 sm_86 GPU-aa2 sm_90 MIG-bb-1",
}
DETECT = """
import os, sys
from gpuwheel.gpus.detect import detect_hardware
for setting in sys.argv[1:]:
    os.environ["CUDA_VISIBLE_DEVICES"] = setting
    if setting == "unset":
        del os.environ["CUDA_VISIBLE_DEVICES"]
    found = detect_hardware()
    print(found.absence or " ".join(f"{d.architecture} {d.uuid}" for d in found.devices if d.vendor == "nvidia"))
"""


def test_the_gpus_that_cuda_would_see(tmp_path):
    env = environment(**machine_with_cards(tmp_path, CARDS))
    answers = subprocess.check_output([sys.executable, "-c", DETECT, *VISIBLE], env=env, text=True).splitlines()
    assert dict(zip(VISIBLE, answers, strict=True)) == VISIBLE


def test_doctor_explains_a_gpu_that_is_withheld_under_a_driver_of_no_known_form(tmp_path):
    machine = machine_with_cards(tmp_path, [Card("NVIDIA L4", "aa", 89, error=NO_PERMISSION)], driver="N/A")
    text = gpuwheel("doctor", **machine).out
    assert "GPU 0 does not answer (Insufficient Permissions)" in text
    assert "None" not in text


# Its only GPU is the one whose id is all ones, whatever NVML has first.
DRIVER_WITH_ITS_OWN_ORDER = """
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGet(int* device, int index) { *device = index; return 0; }
int cuDeviceGetUuid(char* id, int device) { memset(id, 0x11, 16); return 0; }
"""


@pytest.mark.parametrize(("order", "model"), [("", "NVIDIA H100"), ("PCI_BUS_ID", "Tesla T4")])
def test_a_number_means_the_gpu_that_cuda_takes_it_for(tmp_path, order, model):
    cards = [Card("Tesla T4", "aa", 75), Card("NVIDIA H100", "11111111-1111-1111-1111-111111111111", 90)]
    machine = machine_with_cards(tmp_path, cards)
    (machine["LD_LIBRARY_PATH"] / "libcuda.so.1").write_bytes(c_library(DRIVER_WITH_ITS_OWN_ORDER))
    script = (
        "from gpuwheel.gpus.detect import detect_hardware; print(*(each.name for each in detect_hardware().devices))"
    )
    env = environment(**machine, CUDA_VISIBLE_DEVICES=0, CUDA_DEVICE_ORDER=order)
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True).strip() == model


@pytest.mark.parametrize(("model", "count"), [("0x5690", 1), ("0x56be", 1), ("0x5693", 0), ("0x5696", 0)])
def test_intels_smaller_chips_are_not_taken_for_the_a770s(tmp_path, model, count):
    write_files(tmp_path / "class/drm/renderD128/device", {"vendor": "0x8086", "device": model})
    assert len(list(pci_gpus(tmp_path, "intel"))) == count
