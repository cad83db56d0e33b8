"""What a wheel bundles, what it declares, and whether it then loads."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gpuwheel.gpus.cuda import find_release
from gpuwheel.gpus.libraries import find_library
from gpuwheel.toolkits.lockfile import CondaPackage, LockedEnvironment
from gpuwheel.wheels.build.suppliers import floor_ceilings, nvidia_suppliers
from gpuwheel.wheels.build.wheel import mark_variant, tag_for_python
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.plan.planner import make_plan
from support.cli import gpuwheel, write_files
from support.compilers import c_library, cuda_library, kernel, tools
from support.projects import CMAKE, SETUP, TABLE, make_project, pyproject
from support.wheels import audited, codes, make_wheel, metadata_of


def build(project, **options):
    return gpuwheel("-C", project, "build", "--json", **options).json


@pytest.mark.slow
def test_a_cuda_library_is_found_left_out_declared_and_loaded(tmp_path):
    source = '#include <nvrtc.h>\nextern "C" int version(int* a, int* b) { return nvrtcVersion(a, b); }\n' + kernel()
    files = {"kernel.cu": source, "setup.py": SETUP.replace("LINK = []", 'LINK = ["-lnvrtc"]')}
    document = build(make_project(tmp_path, TABLE + 'wheel.cuda-dependencies = "extras"', "setuptools", files))
    metadata = metadata_of(document["wheels"][0])
    assert metadata.get_all("Requires-Dist") == ['nvidia-cuda-nvrtc>=13.0,<14; extra == "cu13"']
    assert metadata.get_all("Provides-Extra") == ["cu13"]
    assert len(audited(document["wheels"][0]).binaries) == 1
    assert document["cells"][0]["level"] == "loaded"


@pytest.mark.slow
def test_a_wheel_whose_framework_supplies_its_libraries_passes_the_audit_and_loads(tmp_path):
    make_wheel(
        tmp_path / "index", {}, name="torch", tag="py3-none-any", metadata=["Requires-Dist: nvidia-cuda-runtime"]
    )
    (tmp_path / "index/torch").mkdir()
    (tmp_path / "index/torch/index.html").write_text('<a href="../torch-1.0-py3-none-any.whl">torch</a>')
    files = {
        "CMakeLists.txt": CMAKE + "set_target_properties(demo PROPERTIES CUDA_RUNTIME_LIBRARY Shared)",
        "pyproject.toml": pyproject().replace("[project]", '[project]\ndependencies = ["torch"]'),
    }
    document = build(make_project(tmp_path / "demo", files=files), UV_INDEX=(tmp_path / "index").as_uri())
    assert metadata_of(document["wheels"][0]).get_all("Requires-Dist") == [
        "torch",
        'nvidia-cuda-runtime==13.*; extra == "cu13"',
        "nvidia-cuda-runtime",
    ]
    assert document["cells"][0]["level"] == "loaded"


@pytest.mark.slow
def test_the_driver_is_never_bundled_and_no_build_path_stays(tmp_path):
    source = '#include <cuda.h>\n#include <omp.h>\nextern "C" int f() { return cuInit(omp_get_max_threads()); }\n'
    cmake = (
        CMAKE
        + """
        find_package(CUDAToolkit REQUIRED)
        target_link_libraries(demo CUDA::cuda_driver gomp)
        set_target_properties(demo PROPERTIES INSTALL_RPATH "$ENV{CUDA_HOME}/lib64/stubs;${CMAKE_BINARY_DIR}")
    """
    )
    document = build(make_project(tmp_path, files={"kernel.cu": source + kernel(), "CMakeLists.txt": cmake}))
    bundled, own = audited(document["wheels"][0]).binaries
    assert bundled.path.startswith("demo.libs/libgomp-")
    assert "libcuda.so.1" in own.needed
    assert own.binary.host.rpaths == ("$ORIGIN/../demo.libs",)
    (load,) = document["tests"]
    assert load["status"] == "passed"
    assert load["reason"] in ("against a stub of NVIDIA's driver", "")


@pytest.mark.slow
def test_a_library_of_another_wheel_is_left_out_pinned_and_loaded(tmp_path):
    framework = c_library(flags="-Wl,-soname,libframework.so")
    make_wheel(tmp_path / "index", {"framework/lib/libframework.so": framework}, name="framework", version="2.9.1")
    link = 'import sysconfig; LINK = ["-L" + sysconfig.get_path("platlib") + "/framework/lib", "-lframework"]'
    files = {
        "kernel.cu": 'extern "C" int answer(); int ask() { return answer(); }\n' + kernel(),
        "setup.py": SETUP.replace("LINK = []", link),
    }
    project = make_project(tmp_path / "demo", TABLE + 'build.requires = ["framework"]', "setuptools", files)
    document = build(project, UV_INDEX=_as_index(tmp_path / "index"))
    (wheel,) = document["wheels"]
    assert metadata_of(wheel).get_all("Requires-Dist") == ["framework==2.9.*"]
    (module,) = audited(wheel).binaries
    assert module.binary.host.rpaths == ("$ORIGIN/../framework/lib",)
    assert document["cells"][0]["level"] == "loaded"

    text = (project / "pyproject.toml").read_text()
    (project / "pyproject.toml").write_text(text.replace("[project]", '[project]\ndependencies = ["framework==2.8.0"]'))
    error = build(project, UV_INDEX=_as_index(tmp_path / "index"), expect=1)["cells"][0]["error"]
    assert error["message"] == "it was built against framework 2.9.1, but requires framework==2.8.0"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["libgomp.so.1", "libgomp-a34b3233.so.1"])
def test_a_wheel_for_torch_takes_torchs_openmp(tmp_path, name):
    runtime = tmp_path / name
    shutil.copy(tools()[0] / "lib" / "libgomp.so.1", runtime)
    subprocess.run([Path(sys.executable).with_name("patchelf"), "--set-soname", name, runtime], check=True)
    make_wheel(tmp_path / "index", {f"torch/lib/{name}": runtime.read_bytes()}, name="torch", version="2.11.0")
    module = "Extension('demo._demo', ['op.c'], extra_link_args=['-fopenmp'])"
    files = {
        "op.c": "#include <omp.h>\nint threads(void) { return omp_get_max_threads(); }",
        "setup.py": f"from setuptools import *\nsetup(packages=['demo'], ext_modules=[{module}])",
    }
    project = make_project(
        tmp_path / "demo", TABLE + 'kernels = false\ntorch = "2.11"\nbuild.cache = false', "setuptools", files
    )
    document = build(project, UV_INDEX=_as_index(tmp_path / "index"))
    (binary,) = audited(document["wheels"][0]).binaries
    assert name in binary.needed
    assert binary.binary.host.rpaths == ("$ORIGIN/../torch/lib",)
    assert document["cells"][0]["level"] == "loaded"
    assert codes(audited(document["wheels"][0]), "warning") == set()


def _as_index(folder):
    """An index that comes first, so that no published package of the same name is considered."""
    (wheel,) = folder.glob("*.whl")
    write_files(folder, {f"{wheel.name.partition('-')[0]}/index.html": f'<a href="../{wheel.name}">{wheel.name}</a>'})
    return folder.as_uri()


@pytest.mark.slow
def test_a_system_need_is_recorded_in_place_of_a_dependency(tmp_path):
    cmake = CMAKE + "set_target_properties(demo PROPERTIES CUDA_RUNTIME_LIBRARY Shared)"
    table = TABLE + 'wheel.system-libraries = ["libcudart.so.*"]'
    (wheel,) = build(make_project(tmp_path, table, files={"CMakeLists.txt": cmake}))["wheels"]
    metadata = metadata_of(wheel)
    assert metadata.get_all("Requires-External") == ["libcudart.so.13"]
    assert metadata["Requires-Dist"] is None
    assert codes(audited(wheel)) == set()


@pytest.mark.slow
def test_a_newer_cpp_runtime_than_the_tag_allows_is_named(tmp_path):
    source = "#include <condition_variable>\n"
    source += "void wait(std::condition_variable& c, std::unique_lock<std::mutex>& l) { c.wait(l); }\n"
    table = TABLE + 'toolchain.libstdcxx = "shared"'
    document = build(make_project(tmp_path, table, "setuptools", {"kernel.cu": source + kernel()}), expect=1)
    detail = document["cells"][0]["error"]["detail"]
    assert all(word in detail for word in ("demo/_demo", "GLIBCXX_3.4.30", "condition_variable", "tag-libstdcxx"))
    assert document["wheels"] == []


@pytest.mark.slow
def test_a_library_command_gets_the_architectures_and_stale_kernels_are_dropped(tmp_path):
    command = "nvcc -shared -Xcompiler -fPIC kernel.cu -o demo/libdemo_cuda$GPUWHEEL_CUDA.so"
    table = f'{TABLE}library = {{ package = "demo", cpu = false, command = "{command}" }}'
    project = make_project(tmp_path, table, "pure", {"demo/libdemo_by_hand.so": cuda_library("sm_80")})
    (wheel,) = build(project)["wheels"]
    (library,) = audited(wheel).binaries
    assert library.path == "demo/libdemo_cuda13.0.so"
    assert library.sass == ["sm_90"]
    with zipfile.ZipFile(wheel) as archive:
        assert b"Root-Is-Purelib: false" in archive.read("demo-1.0.dist-info/WHEEL")


def test_an_old_backends_file_name_is_normalised(tmp_path):
    (cell,) = make_plan(load_config(make_project(tmp_path / "demo", TABLE))).wheels
    tree = WheelTree.unpack(make_wheel(tmp_path, {"demo.py": ""}), tmp_path / "tree")
    tree.set_fields("METADATA", "Name", ["My.Demo"])
    tree.dist_info.rename(tree.root / "My.Demo-1.0.dist-info")
    mark_variant(tree, cell)
    assert tree.pack(tmp_path / "out").name.startswith("my_demo-1.0-")
    assert tree.fields("METADATA", "Name") == ["My.Demo"]


def test_a_renamed_wheels_extras_require_its_new_name(tmp_path):
    (cell,) = make_plan(load_config(make_project(tmp_path / "demo", TABLE + 'wheel.naming = "suffix"'))).wheels
    tree = WheelTree.unpack(make_wheel(tmp_path, {"demo.py": ""}), tmp_path / "tree")
    tree.add_fields("METADATA", "Requires-Dist", ['Demo[plot]; extra == "all"', "demo-data"])
    mark_variant(tree, cell)
    assert tree.fields("METADATA", "Requires-Dist") == ['demo-cu13[plot]; extra == "all"', "demo-data"]


@pytest.mark.parametrize(("linked", "floor"), [([], "13.0"), (["libnvJitLink.so.13"], "13.2")])
def test_a_newer_nvjitlink_in_the_toolchain_is_required_only_if_it_is_linked(linked, floor):
    packages = [
        CondaPackage(name, version, "0", "linux-64", 0, "")
        for name, version in (("libcusparse", "12.6.3"), ("libnvjitlink", "13.2.51"))
    ]
    toolchain = LockedEnvironment("cuda13.0", "linux-x86_64", (), tuple(packages))
    ceilings = floor_ceilings(find_release("13.0"), ["libcusparse.so.12", *linked])
    wanted = [wheel.requirement() for wheel in nvidia_suppliers(find_library("cusparse"), 13, toolchain, ceilings)]
    assert wanted == ["nvidia-cusparse>=12.6,<13", f"nvidia-nvjitlink>={floor},<14"]


@pytest.mark.parametrize(
    ("module", "tag"),
    [("demo/_core.cpython-314t-x86_64-linux-gnu.so", "cp314-cp314t-"), ("demo/libdemo.so", "py3-none-")],
)
def test_a_wheel_that_is_tagged_for_any_python_gets_the_tag_of_its_modules(tmp_path, module, tag):
    (cell,) = make_plan(load_config(make_project(tmp_path / "demo", TABLE + 'python = "3.14t"'))).wheels
    tree = WheelTree.unpack(make_wheel(tmp_path, {module: ""}, tag="py3-none-any"), tmp_path / "tree")
    tag_for_python(tree, cell)
    assert tree.fields("WHEEL", "Tag")[0].startswith(tag)
