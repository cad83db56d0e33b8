"""Other processors, systems and vendors."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwheel.core.platforms import this_platform
from gpuwheel.gpus.detect import detect_hardware, gpu_visibility_variables
from gpuwheel.toolkits.recipes import tool_recipe
from gpuwheel.toolkits.store import obtain
from gpuwheel.wheels.build.bundling import Bundler
from gpuwheel.wheels.build.suppliers import Supplier
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.formats.reader import read_file
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.plan.planner import make_plan
from support.cli import gpuwheel, write_files
from support.compilers import kernel
from support.projects import CMAKE, TABLE, copy_example, make_project
from support.wheels import audited, make_wheel, metadata_of

slow = pytest.mark.slow


def blockquant_with(tmp_path, table):
    project = copy_example("blockquant", tmp_path)
    text = (project / "pyproject.toml").read_text()
    start, end = text.index("cuda = "), text.index("[tool.gpuwheel.library]")
    return write_files(project, {"pyproject.toml": f"{text[:start]}{table}\n{text[end:]}"})


def test_nothing_imports_a_posix_module_at_start_up():
    script = """
import pkgutil, subprocess, sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "pty", "resource", "termios", "tty"]))
import gpuwheel
for module in pkgutil.walk_packages(gpuwheel.__path__, "gpuwheel."):
    if not any(part in module.name for part in ("__main__", ".placement.ray", ".views.fleet")):  # Ray needs pwd.
        __import__(module.name)
"""
    subprocess.run([sys.executable, "-c", "import psutil, filelock, rattler\n" + script], check=True)


def test_amd_and_intel_gpus_are_found_in_sysfs(tmp_path, monkeypatch):
    nodes = {0: 0, 1: 90010, 2: 110000, 10: 90402}
    files = {
        f"class/kfd/kfd/topology/nodes/{node}/properties": f"simd_count 4\ngfx_target_version {version}\n"
        for node, version in nodes.items()
    }
    for number, (vendor, device) in enumerate([("0x1002", "0x740f"), ("0x8086", "0xe20b")]):
        files |= {
            f"class/drm/renderD12{number}/device/vendor": vendor,
            f"class/drm/renderD12{number}/device/device": device,
        }
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0,2")
    devices = detect_hardware(write_files(tmp_path, files)).devices
    assert [(device.architecture, device.uuid) for device in devices] == [
        ("gfx90a", "0"),
        ("gfx942", "2"),
        ("intel-20.1", "0"),
    ]
    assert gpu_visibility_variables(devices[1:2])["ROCR_VISIBLE_DEVICES"] == "2"


def test_torch_is_an_axis_that_is_matched_with_its_toolkit(tmp_path):
    make_project(tmp_path, 'python = "3.12"\ncuda = ["12.8", "13.0"]\ntorch = ["2.8", "2.11"]\ngpus = "h100"')
    assert [
        (cell.id.partition("3.12-")[2], cell.variant, cell.framework.index)
        for cell in make_plan(load_config(tmp_path)).builds
    ] == [
        ("torch2.8-cuda12.8", "-cu12-torch28", ""),
        ("torch2.11-cuda12.8", "-cu12-torch211", "cu128"),
        ("torch2.11-cuda13.0", "-cu13-torch211", ""),
    ]
    assert "Add one of 12.8" in gpuwheel("plan", cwd=make_project(tmp_path, TABLE + 'torch = "2.8"'), expect=2).err


@slow
def test_a_torch_extension_is_pinned_and_not_bundled(tmp_path):
    document = gpuwheel("build", "--json", cwd=copy_example("torchop", tmp_path)).json
    (wheel,) = document["wheels"]
    assert "torch==2.11.*" in metadata_of(wheel).get_all("Requires-Dist")
    assert [entry.sass for entry in audited(wheel).binaries] == [["sm_80", "sm_90"]]
    assert document["cells"][0]["level"] == "tested"


@slow
@pytest.mark.parametrize("backend", ["cmake", "meson", "setuptools"])
def test_an_extension_is_cross_compiled_and_loaded_under_qemu(tmp_path, backend):
    project = make_project(tmp_path, TABLE + 'platforms = "linux-aarch64"', backend)
    document = gpuwheel("build", "--json", cwd=project).json
    assert document["wheels"][0].endswith("manylinux_2_28_aarch64.whl")
    assert document["cells"][0]["level"] == "loaded"
    assert audited(document["wheels"][0], gpus=["h100"]).findings == ()


@slow
@pytest.mark.parametrize("shape", ["extension", "library"])
def test_a_cross_build_links_and_bundles_the_targets_libgomp(tmp_path, shape):
    cmake = CMAKE + "find_package(OpenMP REQUIRED)\ntarget_link_libraries(demo PRIVATE OpenMP::OpenMP_CXX)\n"
    cmake += "add_executable(program main.cpp)\ntarget_link_libraries(program demo)"
    program = 'extern "C" int threads();\nint main() { return threads(); }\n'
    source = '#include <omp.h>\nextern "C" int threads() { return omp_get_max_threads(); }\n' + kernel()
    table, backend = TABLE + 'platforms = "linux-aarch64"\n', "cmake"
    if shape == "library":
        table, backend = table + 'library = { package = "demo", cpu = false }', "pure"
    project = make_project(
        tmp_path, table, backend, {"CMakeLists.txt": cmake, "kernel.cu": source, "main.cpp": program}
    )
    document = gpuwheel("build", "--json", cwd=project).json
    assert audited(document["wheels"][0]).binaries[0].path.startswith("demo.libs/libgomp-")
    assert document["cells"][-1]["level"] == "loaded"


@slow
def test_blockquants_sycl_library_passes_on_the_cpu_device(tmp_path):
    document = gpuwheel("build", "--json", cwd=blockquant_with(tmp_path, 'oneapi = "2025.3"\ngpus = "arcb580"')).json
    (test,) = (result for result in document["tests"] if result["id"].endswith("oneapi2025.3-cpu"))
    assert test["status"] == "passed"
    assert test["cases"]["skipped"] == 0
    assert metadata_of(document["wheels"][0]).get_all("Requires-External") == ["libsycl.so.8"]


@slow
@pytest.mark.skipif("GPUWHEEL_TEST_ROCM" not in os.environ, reason="GPUWHEEL_TEST_ROCM does not name a ROCm folder")
def test_rocm_builds_for_both_warp_widths_and_sees_device_headers(tmp_path):
    root = Path(os.environ["GPUWHEEL_TEST_ROCM"])
    numbers = [
        line.split()[-1]
        for line in (root / "include/hip/hip_version.h").read_text().splitlines()
        if "VERSION_M" in line
    ]
    table = f'rocm = "{".".join(numbers[:2])}"\ngpus = ["mi250", "rx6800"]\ntoolchain.path = "{root}"'
    project = blockquant_with(tmp_path, table)
    header = project / "csrc/portability.h"
    write_files(project, {"csrc/rdna.h": ""})
    header.write_text(header.read_text() + '#ifdef __gfx1030__\n#include "rdna.h"\n#endif\n')
    (wheel,) = gpuwheel("build", "--json", cwd=project).json["wheels"]
    assert [entry.binary.amdgpu for entry in audited(wheel).binaries] == [[], ["gfx1030", "gfx90a"]]

    write_files(project, {"csrc/rdna.h": "#define warp_max(value) (value)"})
    assert gpuwheel("build", "--json", "--no-test", cwd=project).json["cells"][1]["compiled"] == ["gpu.cu"]


@slow
def test_a_windows_wheel_is_repaired_by_delvewheel(tmp_path):
    """This step alone runs on Linux, on DLLs from a cross compiler."""
    gcc = obtain(tool_recipe(this_platform(), "gcc_impl_win-64")).prefix / "bin/x86_64-w64-mingw32-gcc"
    write_files(tmp_path, {"helper.c": "int help(void) { return 1; }", "cuda.c": "int launch(void) { return 1; }"})
    write_files(tmp_path, {"a.c": "int help(void), launch(void);\nint run(void) { return help() + launch(); }"})
    for arguments in ("helper.c -o helper.dll", "cuda.c -o cudart64_13.dll", "a.c helper.dll cudart64_13.dll -o a.dll"):
        subprocess.run([gcc, "-shared", *arguments.split()], cwd=tmp_path, check=True)
    raw = make_wheel(
        tmp_path, {"demo/__init__.py": "", "demo/a.dll": (tmp_path / "a.dll").read_bytes()}, tag="py3-none-win_amd64"
    )

    (cell,) = make_plan(load_config(make_project(tmp_path / "demo", TABLE + 'platforms = "windows-x86_64"'))).builds
    bundler = Bundler(cell, tmp_path, tmp_path / "log")
    tree = WheelTree.unpack(raw, tmp_path / "tree")
    binaries = [read_file(tree.root / "demo/a.dll", "demo/a.dll")]
    bundler.bundle(tree, binaries, ["cudart64_13.dll"], [tmp_path])
    bundler.make_loadable(
        tree, binaries, {"demo/a.dll": [Supplier("nvidia-cuda-runtime", "nvidia/cu13/lib", None, 13)]}
    )
    assert sorted(Path(name).name.partition("-")[0] for name in tree.files() if name.endswith(".dll")) == [
        "a.dll",
        "helper",
    ]

    (tree.root / "nvidia/cu13/bin/x86_64").mkdir(parents=True)
    script = "import os, site, sys; os.add_dll_directory = print; site.addsitedir(sys.argv[1])"
    assert subprocess.check_output([sys.executable, "-c", script, tree.root], text=True).endswith("cu13/bin/x86_64\n")
