import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.cli import REPOSITORY, git, gpuwheel, snapshot
from support.compilers import make
from support.nvml import machine_with
from support.projects import copy_example
from support.wheels import audited, metadata_of


@pytest.fixture(scope="module")
def blockquant(tmp_path_factory):
    project = copy_example("blockquant", tmp_path_factory.mktemp("a b é"))
    git(project, "init")
    git(project, "add", "pyproject.toml", "src")
    git(project, "commit", "-m", "Leave the rest untracked")
    before = snapshot(project)
    result = gpuwheel("-C", project, "build", "--json")
    return SimpleNamespace(project=project, before=before, result=result, wheel=Path(result.json["wheels"][0]))


def test_blockquant_becomes_one_audited_and_tested_wheel(blockquant):
    document = blockquant.result.json
    assert document["conclusion"] == "partial"
    assert [cell["status"] for cell in document["cells"]] == ["built"] * 4
    assert document["cells"][-1]["level"] == "tested"
    assert [Path(wheel).name for wheel in document["wheels"]] == ["blockquant-0.1.0-py3-none-manylinux_2_28_x86_64.whl"]
    statuses = [(test["kind"], test["status"]) for test in document["tests"]]
    assert statuses == [("load", "passed"), ("cpu", "passed")] + [("gpu", "not-run")] * 8
    assert "8 GPU tests did not run" in blockquant.result.err

    report = audited(blockquant.wheel, gpus=["t4", "a100", "h100", "rtx5090"], driver=535)
    assert report.findings == ()
    assert [(entry.binary.name, entry.binary.cuda, entry.ptx) for entry in report.binaries] == [
        ("libblockquant_cpu.so", None, []),
        ("libblockquant_cuda128.so", (12, 8), ["compute_120"]),
        ("libblockquant_cuda130.so", (13, 0), ["compute_120"]),
    ]
    assert all(entry.binary.host.rpaths == () for entry in report.binaries)


def test_the_source_tree_is_untouched(blockquant):
    assert snapshot(blockquant.project) == blockquant.before
    assert "wheelhouse" not in git(blockquant.project, "status", "--short")


def test_audit_in_the_project_holds_the_wheel_to_the_table(blockquant):
    (file,) = gpuwheel("-C", blockquant.project, "audit", "--json").json["files"]
    assert file["promised"] == ["t4", "a100", "h100", "rtx5090"]
    assert file["driver"] == 535
    assert "v100" in gpuwheel("-C", blockquant.project, "audit", "--gpu", "v100", expect=1).out


@pytest.mark.slow
def test_a_gpu_that_cannot_launch_fails_the_tests(blockquant, tmp_path):
    """Only the wheel and the tests travel. NVML shows a GPU, but there is no driver behind it."""
    shutil.copy(blockquant.wheel, tmp_path)
    shutil.copytree(blockquant.project / "tests", tmp_path / "tests")
    machine = machine_with(tmp_path, "NVIDIA H200", 90)
    tests = gpuwheel("test", blockquant.wheel.name, "--json", cwd=tmp_path, expect=1, **machine).json["tests"]
    failed = [test for test in tests if test["status"] == "failed"]
    assert [test["id"].split("-", 4)[-1] for test in failed] == ["cuda12.8-h100", "cuda13.0-h100"]
    assert all("BackendError" in Path(test["log"]).read_text() for test in failed)


@pytest.mark.slow
def test_saxpy_depends_on_the_runtime_of_each_toolkit(tmp_path):
    """Loading passes only if the runtime comes from NVIDIA's wheel. No list of exclusions names a version."""
    document = gpuwheel("-C", copy_example("saxpy", tmp_path), "build", "--json").json
    python = f"cp3{sys.version_info.minor}"
    expected = {
        12: ("nvidia-cuda-runtime-cu12>=12.8,<13", "$ORIGIN/../nvidia/cuda_runtime/lib"),
        13: ("nvidia-cuda-runtime>=13.0,<14", "$ORIGIN/../nvidia/cu13/lib"),
    }
    for wheel, (major, (requirement, rpath)) in zip(document["wheels"], expected.items(), strict=True):
        assert Path(wheel).name == f"saxpy_cu{major}-0.1.0-{python}-{python}-manylinux_2_28_x86_64.whl"
        assert metadata_of(wheel).get_all("Requires-Dist") == [requirement]
        (module,) = audited(wheel).binaries
        assert f"libcudart.so.{major}" in module.needed
        assert module.binary.host.rpaths == (rpath,)
    assert [cell["level"] for cell in document["cells"]] == ["tested", "tested"]


@pytest.mark.parametrize("lanes", [32, 64])
def test_blockquants_kernels_suit_both_warp_widths(tmp_path, lanes):
    """The HIP side of the kernel source, with a thread for each lane, against the CPU library."""
    sources = {path.name: path.read_text() for path in (REPOSITORY / "examples/blockquant/csrc").iterdir()}
    here = Path(__file__).parent
    sources |= {name: (here / name).read_text() for name in ("hip_on_threads.h", "compare_backends.cpp")}
    renamed = "-Dbq_quantize=cpu_quantize -Dbq_dequantize=cpu_dequantize"
    output = make(
        sources,
        "mkdir hip",
        "mv hip_on_threads.h hip/hip_runtime.h",
        f"g++ -c {renamed} cpu.cpp",
        f"g++ -std=c++20 -pthread -I. -D__HIPCC__ -DLANES={lanes} cpu.o -x c++ gpu.cu compare_backends.cpp -o compare",
        ["sh", "-c", "./compare > out"],
    )
    assert output == b"18 cases agree\n"
