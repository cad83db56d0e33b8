"""`gpuwheel test`, on wheels that are written by hand."""

import subprocess
import sys

import pytest

from support.cli import COMMAND, environment, gpuwheel, snapshot, write_files
from support.compilers import c_library, tools
from support.nvml import machine_with
from support.wheels import make_wheel, stamped_wheel

SHOW = 'echo "$GPUWHEEL_TOOLKIT/$GPUWHEEL_GPU/$CUDA_VISIBLE_DEVICES"'


def ran(result):
    return {
        test["id"].split("-", 4)[-1]: test["reason"] for test in result.json["tests"][1:] if test["status"] == "passed"
    }


def test_without_a_gpu_the_command_runs_once_and_the_result_is_partial(tmp_path):
    wheel = stamped_wheel(tmp_path, command=SHOW)
    result = gpuwheel("test", wheel, "--json", cwd=tmp_path)
    assert result.json["conclusion"] == "partial"
    assert ran(result) == {"cpu": "//"}
    assert "5 GPU tests did not run" in gpuwheel("test", wheel, "--strict", cwd=tmp_path, expect=3).out


def test_tests_that_need_a_gpu_are_not_run_without_one(tmp_path):
    wheel = stamped_wheel(tmp_path, command="false", **{"needs-gpu": True})
    assert ran(gpuwheel("test", wheel, "--json", cwd=tmp_path)) == {}


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        (("NVIDIA H200", 90), ["cuda12.8-h200", "cuda13.0-h200"]),
        (("NVIDIA H100 PCIe", 90, "535.104.05"), ["cuda12.8-h100"]),
        (("Tesla V100", 70), ["cuda12.8-v100"]),
        (("NVIDIA L4", 89), ["cuda12.8-sm_89", "cuda13.0-sm_89"]),
    ],
)
def test_each_toolkit_runs_on_the_gpu_that_nvml_shows(tmp_path, gpu, expected):
    machine = machine_with(tmp_path, *gpu)
    result = gpuwheel("test", stamped_wheel(tmp_path, command=SHOW), "--json", cwd=tmp_path, **machine)
    assert ran(result) == {name: f"on {gpu[0]}: {name.replace('-', '/')}/GPU-1234" for name in expected}
    assert gpuwheel("doctor", "--json", **machine).json["gpus"][0]["architecture"] == f"sm_{gpu[1]}"
    assert gpuwheel("doctor", "--json", **machine | {"CUDA_VISIBLE_DEVICES": "1"}).json["gpus"] == []


def test_offline_the_tests_see_the_wheel_and_not_the_source(tmp_path):
    """pytest comes from this interpreter, and the wheel's dependency from the folder beside it."""
    files = {
        "pyproject.toml": "[project]\nname = 'demo'\n[tool.pytest.ini_options]\npythonpath = ['.']",
        "demo/__init__.py": "ORIGIN = 'source'",
        "tests/__init__.py": "",
        "tests/test_demo.py": "import importlib.util, demo, helper\n"
        "def test_it():\n    assert demo.ORIGIN == 'wheel'\n    assert not importlib.util.find_spec('click')",
    }
    project = write_files(tmp_path / "it's here", files)
    before = snapshot(project)
    settings = {"command": "pytest -q {project}/tests", "requires": ["pytest"]}
    wheel = stamped_wheel(tmp_path, metadata=["Requires-Dist: helper"], **settings)
    assert "--find-links" in gpuwheel("-C", project, "test", wheel, "--offline", expect=1).out

    make_wheel(tmp_path, {"helper.py": ""}, name="helper", tag="py3-none-any")
    arguments = ["-C", project, "test", wheel, "--offline", "--json"]
    assert ran(gpuwheel(*arguments, GPUWHEEL_CACHE_DIR=tmp_path / "empty"))["cpu"].startswith("1 passed")
    assert snapshot(project) == before

    isolate = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*isolate, "true"], check=False).returncode == 0:
        subprocess.run([*isolate, *COMMAND, *arguments], env=environment(), check=True, capture_output=True)


def test_the_table_and_the_flags_win_over_the_wheels_own_command(tmp_path):
    wheel = stamped_wheel(tmp_path, command="echo wheel")
    write_files(tmp_path, {"pyproject.toml": "project.name = 'demo'\ntool.gpuwheel.test.command = 'echo table'"})
    assert ran(gpuwheel("test", wheel, "--json", cwd=tmp_path)) == {"cpu": "table"}
    assert "said so" in gpuwheel("test", wheel, "--command", "echo said so; exit 4", cwd=tmp_path, expect=1).out


def test_a_toolkit_on_this_machine_does_not_hide_a_missing_dependency(tmp_path):
    library = c_library(flags=f"-Wl,-rpath,{tools('12.8')[0]}/lib64", needs=("libcudart.so.12",))
    wheel = stamped_wheel(tmp_path, {"demo/libdemo.so": library})
    assert "from this machine's own CUDA" in gpuwheel("test", wheel, cwd=tmp_path, expect=1).out


def test_every_library_is_loaded_even_if_the_import_does_not(tmp_path):
    wheel = stamped_wheel(tmp_path, {"demo/libdemo.so": c_library(needs=("libnowhere.so.1",))})
    assert "libnowhere.so.1: cannot open" in gpuwheel("test", wheel, cwd=tmp_path, expect=1).out


def test_the_users_settings_for_uv_add_nothing_to_the_environment(tmp_path):
    make_wheel(tmp_path / "a,b", {"helper.py": ""}, name="helper", tag="py3-none-any")
    lacks_pip = "python -c 'import importlib.util as util; assert not util.find_spec(\"pip\")'"
    wheel = stamped_wheel(tmp_path, metadata=["Requires-Dist: helper"], command=lacks_pip)
    write_files(tmp_path, {"uv.toml": ""})
    env = {"UV_VENV_SEED": 1, "UV_PROJECT": "python", "UV_WORKING_DIR": "python", "UV_CONFIG_FILE": "uv.toml"}
    assert "cpu" in ran(gpuwheel("test", wheel, "--offline", "--find-links", "a,b", "--json", cwd=tmp_path, **env))


def test_a_package_that_looks_itself_up_under_its_old_name_is_told_why(tmp_path):
    source = "import importlib.metadata; importlib.metadata.version('demo')"
    wheel = make_wheel(tmp_path, {"demo/__init__.py": source}, name="demo-cu13")
    assert "has a suffix for the toolkit" in gpuwheel("test", wheel, cwd=tmp_path, expect=1).out


def test_what_cannot_be_tested_here(tmp_path):
    windows = make_wheel(tmp_path, {}, tag=f"cp3{sys.version_info.minor}-abi3-win_amd64")
    assert "another platform" in gpuwheel("test", windows, cwd=tmp_path, expect=3).out
    assert "gpuwheel build" in gpuwheel("test", cwd=tmp_path, expect=2).err
    windows.write_bytes(b"not a zip")
    assert "not a zip" in gpuwheel("test", windows, cwd=tmp_path, expect=2).err
