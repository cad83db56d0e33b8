"""The requirements that a wheel gets on NVIDIA's wheels, and what an installer makes of them beside a framework."""

import subprocess

import pytest
from packaging.version import Version
from uv import find_uv_bin

from gpuwheel.wheels.build.requirements import declare_suppliers
from gpuwheel.wheels.build.suppliers import Supplier
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.plan.planner import make_plan
from support.compilers import c_library
from support.projects import make_project
from support.wheels import audited, codes, make_wheel, metadata_of

CUBLAS = {
    "12.8": Supplier("nvidia-cublas-cu12", "nvidia/cublas/lib", Version("12.8"), 12),
    "13.1": Supplier("nvidia-cublas", "nvidia/cu13/lib", Version("13.2"), 13),
}
# As on PyPI, older releases of torch pin the wheels for CUDA 12, and newer ones pin those for 13 through cuda-toolkit.
INDEX = [
    ("torch", "2.9", ["nvidia-cublas-cu12==12.6"]),
    ("torch", "2.10", ["nvidia-cublas-cu12==12.8"]),
    ("torch", "2.16", ["cuda-toolkit==13.0"]),
    ("cuda-toolkit", "13.0", ["nvidia-cublas==13.1"]),
    *(("nvidia-cublas-cu12", version, []) for version in ("12.6", "12.8", "12.9")),
    *(("nvidia-cublas", version, []) for version in ("13.1", "13.2")),
]
NEEDS_TORCH = ["Requires-Dist: torch"]
OFFERS_TORCH = ["Provides-Extra: torch", 'Requires-Dist: torch; extra == "torch"']


@pytest.fixture
def declared(tmp_path):
    """Return a function that makes a wheel of libraries that link cuBLAS, one for each CUDA version."""

    def make(versions, metadata, table="", files=None):
        table = f'cuda = {versions}\ngpus = "h100"\nlibrary.package = "demo"\n{table}'
        (cell,) = make_plan(load_config(make_project(tmp_path / "demo", table))).wheels
        tree = WheelTree.unpack(make_wheel(tmp_path, files or {}, metadata=metadata), tmp_path / "tree")
        declare_suppliers(tree, cell, [CUBLAS[version] for version in versions])
        return tree.pack(tmp_path / "out")

    return make


@pytest.fixture(scope="module")
def resolve(tmp_path_factory):
    index = tmp_path_factory.mktemp("index")
    for name, version, requirements in INDEX:
        make_wheel(index, {}, name=name, version=version, metadata=[f"Requires-Dist: {line}" for line in requirements])

    def run(wheel, extras="", also=""):
        command = [find_uv_bin(), "pip", "compile", "-", "--no-config", "--no-cache", "--no-index", "-f", index]
        command += ["--python-platform", "x86_64-manylinux_2_28", "--no-header", "--no-annotate"]
        wanted = f"demo{extras} @ {wheel.as_uri()}\n{also}"
        return subprocess.run(command, input=wanted, capture_output=True, text=True, check=True).stdout.splitlines()

    return run


def test_a_floor_on_nvidias_wheel_makes_an_installer_take_an_older_torch(resolve, tmp_path):
    wheel = make_wheel(tmp_path, {}, metadata=[*NEEDS_TORCH, "Requires-Dist: nvidia-cublas>=13.2,<14"])
    assert "torch==2.10" in resolve(wheel)


@pytest.mark.parametrize("versions", [["12.8"], ["13.1"], ["12.8", "13.1"]], ids=" ".join)
def test_the_user_gets_the_newest_torch(declared, resolve, versions):
    assert "torch==2.16" in resolve(declared(versions, NEEDS_TORCH))


def test_a_framework_in_an_extra_counts_for_a_wheel_with_two_majors(declared, resolve):
    assert "torch==2.16" in resolve(declared(["12.8", "13.1"], OFFERS_TORCH), "[torch]")


@pytest.mark.parametrize("version", ["12.8", "13.1"])
@pytest.mark.parametrize("torch", ["torch==2.9", "torch==2.16"])
def test_no_release_of_a_framework_in_an_extra_is_excluded(declared, resolve, version, torch):
    assert torch in resolve(declared([version], OFFERS_TORCH), "[torch]", also=torch)


def test_the_extra_for_torchs_own_cuda_keeps_that_torch(declared, resolve):
    assert "torch==2.16" in resolve(declared(["12.8", "13.1"], NEEDS_TORCH), "[cu13]")


def test_the_user_can_keep_a_torch_with_an_older_cuda(declared, resolve):
    assert "nvidia-cublas-cu12==12.6" in resolve(declared(["12.8"], NEEDS_TORCH), also="torch==2.9")


def test_a_wheel_with_two_majors_installs_only_the_one_that_torch_brings(declared, resolve):
    installed = resolve(declared(["12.8", "13.1"], NEEDS_TORCH))
    assert [line for line in installed if line.startswith("nvidia-")] == ["nvidia-cublas==13.1"]


def test_a_wheel_with_one_major_gets_its_library_when_torch_brings_another(declared, resolve):
    assert "nvidia-cublas-cu12==12.9" in resolve(declared(["12.8"], NEEDS_TORCH))


def test_a_wheel_with_two_majors_passes_the_audit(declared, tmp_path):
    files = {}
    for major in (12, 13):
        cublas = tmp_path / f"libcublas.so.{major}"
        cublas.write_bytes(c_library(flags=f"-Wl,-soname,{cublas.name}"))
        files[f"demo/libdemo{major}.so"] = c_library(flags=f"-Wl,--no-as-needed {cublas}")
    report = audited(declared(["12.8", "13.1"], NEEDS_TORCH, files=files))
    assert "libcublas.so.12" in report.binaries[0].needed
    assert "gpu-library-undeclared" not in codes(report) | codes(report, "warning")


def test_without_a_framework_the_bounds_are_unconditional(declared):
    assert metadata_of(declared(["13.1"], [])).get_all("Requires-Dist") == ["nvidia-cublas>=13.2,<14"]


def test_asking_for_extras_leaves_nothing_unconditional(declared):
    wheel = declared(["13.1"], NEEDS_TORCH, 'wheel.cuda-dependencies = "extras"')
    assert metadata_of(wheel).get_all("Requires-Dist") == ["torch", 'nvidia-cublas==13.*; extra == "cu13"']


def test_a_projects_own_extras_are_added_to(declared):
    own = ["cupy-cuda12x; extra == 'cu12'", "nvidia_cublas>=13; extra == 'cu13'"]
    fields = [*NEEDS_TORCH, "Provides-Extra: cu12", "Provides-Extra: cu13", *(f"Requires-Dist: {line}" for line in own)]
    metadata = metadata_of(declared(["12.8", "13.1"], fields))
    assert metadata.get_all("Provides-Extra") == ["cu12", "cu13"]
    assert metadata.get_all("Requires-Dist") == ["torch", *own, 'nvidia-cublas-cu12==12.*; extra == "cu12"']
