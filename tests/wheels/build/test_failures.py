"""A build that goes wrong says why, ships nothing wrong, and loses nothing else."""

import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from support.cli import COMMAND, environment, git, gpuwheel
from support.compilers import c_library, kernel
from support.projects import CMAKE, SETUP, TABLE, make_project

BOTH = 'cuda = ["12.8", "13.0"]\ngpus = ["h100"]\n'
OWN_ARCHITECTURES = "build.replace-architectures = false"


def failed_build(project):
    return gpuwheel("-C", project, "build", "--json", expect=1).json


@pytest.mark.slow
def test_one_failed_cell_shows_the_compilers_error_and_keeps_the_others(tmp_path):
    source = "#if __CUDACC_VER_MAJOR__ == 12\nint broken() { return undeclared_thing; }\n#endif\n" + kernel()
    result = gpuwheel("-C", make_project(tmp_path, BOTH, "setuptools", {"kernel.cu": source}), "build", expect=1)
    assert '| kernel.cu(2): error: identifier "undeclared_thing" is undefined' in result.out
    assert "Traceback" not in result.text
    log = Path(result.out.partition("Full log: ")[2].splitlines()[0])
    assert "undeclared_thing" in log.read_text()
    assert [wheel.name.partition("-")[0] for wheel in (tmp_path / "wheelhouse").glob("*.whl")] == ["demo_cu13"]


@pytest.mark.slow
def test_a_project_that_keeps_its_own_architectures_breaks_the_promise(tmp_path):
    cmake = CMAKE + 'set_target_properties(demo PROPERTIES CUDA_ARCHITECTURES "90-real")'
    table = 'cuda = ["12.8"]\ngpus = ["h100", "rtx5090"]\n' + OWN_ARCHITECTURES
    document = failed_build(make_project(tmp_path, table, files={"CMakeLists.txt": cmake}))
    (finding,) = document["cells"][0]["findings"]
    assert finding["code"] == "gpu-unsupported"
    assert finding["gpu"] == "rtx5090"
    assert "no kernel image" in finding["message"]
    assert document["wheels"] == []
    assert not (tmp_path / "wheelhouse").exists()


@pytest.mark.slow
def test_ptx_does_not_pass_for_planned_machine_code(tmp_path):
    cmake = CMAKE + 'set_target_properties(demo PROPERTIES CUDA_ARCHITECTURES "75")'
    (finding,) = failed_build(make_project(tmp_path, TABLE + OWN_ARCHITECTURES, files={"CMakeLists.txt": cmake}))[
        "cells"
    ][0]["findings"]
    assert finding["code"] == "gpu-jit-only"
    assert finding["severity"] == "error"


def test_a_silent_cpu_build_is_refused(tmp_path):
    document = failed_build(make_project(tmp_path, backend="pure"))
    (finding,) = document["cells"][0]["findings"]
    assert finding["code"] == "no-device-code"
    assert "set kernels = false" in finding["remedy"]


def test_a_library_of_another_toolkit_is_refused_by_its_cell(tmp_path):
    command = "nvcc -shared -Xcompiler -fPIC kernel.cu -L. -lstale -o {build}/libdemo.so"
    files = {
        "libstale.so": c_library(flags="-Wl,-soname,libcublas.so.12"),
        "kernel.cu": 'extern "C" int answer(); int ask() { return answer(); }\n' + kernel(),
    }
    table = f'{TABLE}library = {{ package = "demo", cpu = false, command = "{command}" }}'
    library, wheel = failed_build(make_project(tmp_path, table, "pure", files))["cells"]
    assert library["findings"][0]["message"] == "needs libcublas.so.12 of CUDA 12, but its cell says CUDA 13.0"
    assert wheel["status"] == "not-run"
    assert wheel["level"] == "planned"


@pytest.mark.slow
def test_libraries_of_one_name_cannot_share_a_wheel(tmp_path):
    command = "nvcc -shared -Xcompiler -fPIC kernel.cu -o {build}/libdemo.so"
    table = f'{BOTH}library = {{ package = "demo", cpu = false, command = "{command}" }}'
    assert (
        "both make libdemo.so" in failed_build(make_project(tmp_path, table, "pure"))["cells"][-1]["error"]["message"]
    )


@pytest.mark.slow
def test_a_missing_cuda_library_gets_its_key(tmp_path):
    files = {"kernel.cu": "#include <cufft.h>\n" + kernel(), "setup.py": SETUP}
    document = failed_build(make_project(tmp_path, TABLE + "toolchain.libraries = []", "setuptools", files))
    assert 'Set toolchain.libraries = ["cufft"]' in document["cells"][0]["error"]["remedy"]


@pytest.mark.slow
def test_a_wheel_that_does_not_import_is_not_delivered(tmp_path):
    document = failed_build(make_project(tmp_path, backend="setuptools", files={"demo/__init__.py": "import pytest"}))
    assert "No module named 'pytest'" in document["tests"][0]["error"]["detail"]
    assert document["cells"][0]["level"] == "built"
    assert document["wheels"] == []


def test_cells_for_other_machines_are_not_run(tmp_path):
    make_project(tmp_path, TABLE + 'platforms = ["windows-x86_64"]')
    (cell,) = gpuwheel("-C", tmp_path, "build", "--json", expect=3).json["cells"]
    assert cell["status"] == "not-run"
    assert cell["reason"] == "needs a windows-x86_64 machine"

    table = TABLE + 'platforms = ["linux-x86_64", "windows-x86_64"]\n'
    make_project(tmp_path, table + 'library = { package = "demo", command = "gcc -shared -x c /dev/null -o a.so" }')
    assert gpuwheel("-C", tmp_path, "build", "--only", "*-cpu", "--json").json["conclusion"] == "partial"
    gpuwheel("-C", tmp_path, "build", "--only", "*-cpu", "--strict", expect=3)


@pytest.mark.parametrize("stop", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_an_interrupt_ends_the_whole_tree(tmp_path, stop):
    mark = tmp_path / "pid"
    script = f"setsid sleep 600 & echo $! > {mark}.part; mv {mark}.part {mark}; wait"
    project = make_project(tmp_path / "demo", TABLE + f'build.before = "{script}"')
    # A test runner that was started in the background hands down an ignored SIGINT.
    restore = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    child = subprocess.Popen([*COMMAND, "-C", project, "build"], env=environment(), stderr=subprocess.PIPE, **restore)
    while not mark.exists():
        assert child.poll() is None, child.communicate()
        time.sleep(0.05)
    sleeper = psutil.Process(int(mark.read_text()))
    child.send_signal(stop)
    assert b"Interrupted" in child.communicate()[1]
    assert child.returncode == 130
    assert not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE


def test_a_setup_script_that_fails_is_shown_briefly_and_an_empty_submodule_is_named(tmp_path):
    project = make_project(tmp_path, backend="setuptools", files={"setup.py": "raise OSError('no CUDA here')"})
    git(project, "init")
    git(project, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor/cutlass")
    error = failed_build(project)["cells"][0]["error"]
    assert error["detail"].endswith("OSError: no CUDA here")
    assert "site-packages" not in error["detail"]
    assert error["remedy"].startswith("The submodule vendor/cutlass is empty")
