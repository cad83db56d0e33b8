"""The wheels of a release for several platforms all state the same requirements."""

import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from gpuwheel.toolkits.uv import uv_environment, uv_program
from gpuwheel.wheels.build.environments import Environments
from gpuwheel.wheels.build.requirements import declare_suppliers
from gpuwheel.wheels.build.shared_requirements import check_prediction, predict_suppliers
from gpuwheel.wheels.build.suppliers import Supplier
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.config.project import dynamically_linked
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.plan.planner import make_plan
from support.cli import gpuwheel, write_files
from support.projects import CMAKE, TABLE, make_project
from support.servers import serving
from support.wheels import make_wheel, metadata_of

ON_LINUX = 'sys_platform == "linux" and platform_machine == "x86_64"'
SHARED_RUNTIME = CMAKE + "set_target_properties(demo PROPERTIES CUDA_RUNTIME_LIBRARY Shared)\n"


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ("target_link_libraries(a CUDA::cublas CUDA::cudart_static)", {"cublas"}),
        ("target_link_libraries(a PRIVATE\n  cufft m)", {"cufft"}),
        ("set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)", {"cudart"}),
        ("nvcc --cudart=shared a.cu -lcurand -lcuda", {"cudart", "curand"}),
        ('Extension(libraries=["cudart", "cusparse"])', {"cudart", "cusparse"}),
        ("nvcc -shared a.cu", set()),
    ],
)
def test_build_scripts_show_what_is_linked_dynamically(script, names):
    assert dynamically_linked(script) == names


def planned(tmp_path, table):
    plan = make_plan(load_config(make_project(tmp_path / "demo", table, files={"CMakeLists.txt": SHARED_RUNTIME})))
    return plan, Environments(plan)


def requirements_on_macos(tmp_path, table):
    plan, environments = planned(tmp_path, f'platforms = ["linux-x86_64", "macos-arm64"]\n{table}')
    (cell,) = [cell for cell in plan.builds if cell.platform.system == "macos" and not cell.parts]
    tree = WheelTree.unpack(make_wheel(tmp_path, {}), tmp_path / "tree")
    declare_suppliers(tree, cell, [], predict_suppliers(cell, environments))
    return tree.fields("METADATA", "Requires-Dist")


def test_a_wheel_without_cuda_states_what_the_other_platform_needs(tmp_path):
    assert requirements_on_macos(tmp_path, TABLE) == [f"nvidia-cuda-runtime>=13.0,<14; {ON_LINUX}"]


def test_another_platforms_image_is_not_pulled(tmp_path):
    table = TABLE + 'toolchain.image = "localhost/absent"'
    assert requirements_on_macos(tmp_path, table) == [f"nvidia-cuda-runtime; {ON_LINUX}"]


def test_the_table_can_say_what_is_linked(tmp_path):
    assert requirements_on_macos(tmp_path, TABLE + "wheel.cuda-libraries = []") == []


def test_a_wheel_of_another_name_is_no_part_of_the_release(tmp_path):
    assert requirements_on_macos(tmp_path, 'cuda = ["12.8", "13.0"]\ngpus = "h100"') == []


def test_merged_wheels_have_their_extras_on_every_platform(tmp_path):
    lines = requirements_on_macos(tmp_path, 'cuda = ["12.8", "13.0"]\ngpus = "h100"\nwheel.merge.folder = "demo"')
    assert [line.partition("; ")[2] for line in lines] == [f'{ON_LINUX} and extra == "cu{major}"' for major in (13, 12)]


def test_a_library_that_was_not_predicted_gets_a_warning(tmp_path):
    plan, environments = planned(tmp_path, TABLE + 'platforms = ["linux-x86_64", "macos-arm64"]')
    predicted = predict_suppliers(plan.wheels[0], environments)
    used = [*predicted, Supplier("nvidia-cublas", "nvidia/cu13/lib", None, 13)]
    (finding,) = check_prediction(plan.wheels[0], used, predicted)
    assert finding.severity == "warning"
    assert "nvidia-cublas" in finding.message


# The library shape, so that aarch64 can have the library for the CPU alone.
TWO_PLATFORMS = f"""{TABLE}platforms = ["linux-x86_64", "linux-aarch64"]
skip = ["lib-linux-aarch64-cuda*"]
library = {{ package = "demo", cmake-args = ["-DBACKEND={{backend}}"] }}
"""
LIBRARIES = """
cmake_minimum_required(VERSION 3.24)
project(demo LANGUAGES CXX)
if(BACKEND STREQUAL "cuda")
  enable_language(CUDA)
  add_library(demo_cuda SHARED kernel.cu)
  set_target_properties(demo_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
else()
  add_library(demo_cpu SHARED cpu.cpp)
endif()
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Each platform is built apart, as in a job of its own."""
    files = {"CMakeLists.txt": LIBRARIES, "cpu.cpp": "int answer() { return 42; }", "demo/__init__.py": ""}
    project = make_project(tmp_path_factory.mktemp("release"), TWO_PLATFORMS, "pure", files)
    for platform in ("aarch64", "x86_64"):
        gpuwheel("build", "--only", f"wheel-linux-{platform}", cwd=project)
    return sorted(project.glob("wheelhouse/*.whl"))


@pytest.mark.slow
def test_both_platforms_have_one_metadata(release):
    on_arm, on_x86 = (metadata_of(wheel).get_all("Requires-Dist") for wheel in release)
    assert on_arm == on_x86
    assert [Requirement(line).name for line in on_arm] == ["nvidia-cuda-runtime"]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["aarch64", "x86_64"])
def test_uv_installs_the_runtime_where_it_is_needed_whichever_wheel_it_reads(release, tmp_path, first):
    # uv reads the metadata of the wheel that sorts first, or that the page offers as a file of its own.
    read = next(wheel for wheel in release if first in wheel.name)
    site = {f"files/{wheel.name}": wheel.read_bytes() for wheel in release}
    site |= {f"files/{wheel.name}.metadata": metadata_of(read).as_bytes() for wheel in release}
    links = (f'<a href="/files/{wheel.name}" data-core-metadata="true">{wheel.name}</a>' for wheel in release)
    write_files(tmp_path / "site", site | {"simple/demo/index.html": "\n".join(links)})

    def uv(*arguments):
        env = uv_environment() | {"UV_PYTHON": sys.executable, "UV_CACHE_DIR": os.fspath(tmp_path / "cache")}
        done = subprocess.run(
            [uv_program(), *arguments], cwd=user, env=env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stderr

    with serving(tmp_path / "site") as url:
        text = '[project]\nname = "user"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["demo"]\n'
        text += '[tool.uv]\nsources.demo.index = "ours"\n'
        text += f'index = [{{ name = "ours", url = "{url}/simple", explicit = true }}]'
        user = write_files(tmp_path / "user", {"pyproject.toml": text})
        uv("lock")
        assert "nvidia" not in uv("sync", "--dry-run", "--python-platform", "aarch64-manylinux_2_28")
        uv("sync")
    assert list(user.glob(".venv/lib/*/site-packages/nvidia/cu13/lib/libcudart.so.13"))
    (demo,) = [
        package for package in tomllib.loads((user / "uv.lock").read_text())["package"] if package["name"] == "demo"
    ]
    assert len(demo["wheels"]) == 2
