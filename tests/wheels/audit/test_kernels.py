"""Tests the list of kernels for each architecture, and the findings about empty and lost kernels."""

from functools import cache

from support.cli import gpuwheel
from support.compilers import gencode, make
from support.wheels import audited, audited_bytes, finding

SOURCE = """
__global__ void always(int* out) { *out = 1; }
__global__ void newer(int* out) {
#if __CUDA_ARCH__ >= OLDEST
  *out = 2;
#endif
}
"""


@cache
def fatbin(oldest):
    command = f"nvcc -fatbin -DOLDEST={oldest} {gencode('sm_75 sm_90 compute_75')} a.cu -o out"
    return make({"a.cu": SOURCE}, command, cuda="13.0")


def test_a_kernel_that_is_empty_for_one_promised_gpu(tmp_path):
    warning = finding(audited_bytes(tmp_path, fatbin(800), "a.fatbin", gpus=["t4", "h100"]), "kernel-empty")
    assert warning.severity == "warning"
    assert warning.gpu == "t4"
    assert warning.message.endswith("newer(int*)")


def test_the_list_has_each_kernel_for_each_target(tmp_path):
    (tmp_path / "a.fatbin").write_bytes(fatbin(800))
    (file,) = gpuwheel("audit", tmp_path / "a.fatbin", "--kernels", "--json").json["files"]
    assert file["binaries"][0]["kernels"] == {
        "always(int*)": {"sm_75": "present", "sm_90": "present", "compute_75": "present"},
        "newer(int*)": {"sm_75": "empty", "sm_90": "present", "compute_75": "empty"},
    }
    assert "empty present empty newer(int*)" in " ".join(gpuwheel("audit", tmp_path, "--kernels").out.split())


def test_a_kernel_that_a_gpu_had_in_the_last_release(tmp_path):
    old, new = tmp_path / "old.fatbin", tmp_path / "new.fatbin"
    old.write_bytes(fatbin(750))
    new.write_bytes(fatbin(800))
    lost = {found.gpu for found in audited(new, against=old).errors if found.code == "kernel-lost"}
    assert "t4" in lost
    assert "h100" not in lost
    assert audited(old, against=new).errors == []
