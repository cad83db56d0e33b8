"""A GPU test is held to the kernels that it launches, here through a stand-in for the driver."""

import os
from pathlib import Path

import pytest

from support.cli import gpuwheel, write_files
from support.driver import LAUNCHER, gpu_machine, ptx_with
from support.nvml import machine_with
from support.wheels import stamped_wheel

FILL, SCALE = "_Z4fillPfi", "_Z5scaleIdEvPT_"
WITH_KERNELS = {"demo/__init__.py": LAUNCHER, "demo/kernels.ptx": ptx_with(FILL, SCALE)}
WITHOUT_KERNELS = {"demo/__init__.py": LAUNCHER}
ON_HOPPER = {"cuda13.0": {"h100": "sm_90"}}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return gpu_machine(tmp_path_factory.mktemp("machine"), "NVIDIA H100", 90)


def launching(*names):
    return f"python -c 'import demo, sys; list(map(demo.launch, sys.argv[1:]))' {' '.join(names)}"


def run(folder, machine, files, *options, expect=0, **settings):
    wheel = stamped_wheel(folder, files, promise=ON_HOPPER, **settings)
    result = gpuwheel("test", wheel, "--json", *options, cwd=folder, expect=expect, **machine)
    result.test = result.json["tests"][-1]
    return result


def test_the_kernels_that_did_not_launch_are_named_in_the_terminal_the_json_and_the_summary(tmp_path, machine):
    in_actions = machine | {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    result = run(tmp_path, in_actions, WITH_KERNELS, command=launching(FILL, "of_another_package"))
    assert result.test["kernels"]["launched"] == ["fill(float*, int)"]
    assert result.test["kernels"]["not_launched"] == ["void scale<double>(double*)"]
    assert "1 of 2 kernels launched. Not launched:\n  void scale<double>(double*)" in result.err
    summary = (tmp_path / "summary").read_text()
    assert "| 1 of 2 kernels launched |" in summary
    assert "void scale" in summary


@pytest.mark.parametrize("command", ["true", launching("of_another_package")])
def test_a_test_that_launches_none_of_the_wheels_kernels_fails(tmp_path, machine, command):
    error = run(tmp_path, machine, WITH_KERNELS, command=command, expect=1).test["error"]
    assert error["message"] == "the command passed, but 0 of 2 kernels launched, so it is not a GPU test"


def test_a_package_that_compiles_at_run_time_needs_some_launch(tmp_path, machine):
    assert run(tmp_path, machine, WITHOUT_KERNELS, command=launching("jitted")).test["kernels"]["other_count"] == 1
    failed = run(tmp_path, machine, WITHOUT_KERNELS, command="true", expect=1)
    assert "no kernel was launched" in failed.test["error"]["message"]


def test_a_project_can_ask_for_a_share(tmp_path, machine):
    run(tmp_path, machine, WITH_KERNELS, command=launching(FILL), **{"min-kernel-percent": 50})
    failed = run(tmp_path, machine, WITH_KERNELS, command=launching(FILL), expect=1, **{"min-kernel-percent": 51})
    assert "asks for 51%" in failed.test["error"]["message"]


@pytest.mark.parametrize(("options", "settings"), [(["--no-witness"], {}), ([], {"witness": False})])
def test_the_witness_can_be_turned_off_and_the_result_says_so(tmp_path, machine, options, settings):
    result = run(tmp_path, machine, WITH_KERNELS, *options, command="true", **settings)
    assert "kernel launches were not observed: the witness is turned off" in result.err


def test_where_the_witness_cannot_run_that_is_said_and_no_share_is_granted(tmp_path):
    machine = machine_with(tmp_path, "NVIDIA H100", 90)
    write_files(tmp_path, {"nvml/libcuda.so.1": "It is damaged, and hides any driver that is installed."})
    assert "kernel launches were not observed" in run(tmp_path, machine, WITH_KERNELS, command="true").err
    run(tmp_path, machine, WITH_KERNELS, command="true", expect=1, **{"min-kernel-percent": 1})


def test_a_row_of_the_matrix_can_name_a_sanitizer(tmp_path):
    table = '[tool.gpuwheel]\ncuda = ["13.0"]\ngpus = ["h100"]\ntest = { command = "pytest", needs-gpu = true }\n'
    write_files(
        tmp_path, {"pyproject.toml": table + 'test-matrix.rows = [{ gpu = "h100" }, { sanitizer = "memcheck" }]'}
    )
    tests = gpuwheel("plan", "--json", cwd=tmp_path).json["tests"]
    assert {test["id"].partition("cuda13.0-")[2]: test["sanitizer"] for test in tests} == {
        "h100": None,
        "memcheck-h100": "memcheck",
    }


def test_a_tables_own_axis_named_sanitizer_keeps_its_meaning(tmp_path):
    table = '[tool.gpuwheel]\ncuda = ["13.0"]\ngpus = ["h100"]\ntest = { command = "pytest", needs-gpu = true }\n'
    write_files(tmp_path, {"pyproject.toml": table + 'test-matrix.axes.sanitizer = ["memcheck"]'})
    (test,) = gpuwheel("plan", "--json", cwd=tmp_path).json["tests"]
    assert test["axes"] == {"sanitizer": "memcheck"}
    assert test["sanitizer"] is None


@pytest.mark.parametrize(("report", "expect"), [("13.0-raceclean", 0), ("13.0-overrun", 1)])
def test_a_finding_of_the_sanitizer_fails_the_test_and_is_an_annotation(tmp_path, machine, report, expect):
    """The real tool starts nothing without a driver, so a script runs the command and leaves one of its reports."""
    script = f"""#!/bin/sh
        [ $# = 1 ] && exec echo "Version 2025.3"
        cp {Path(__file__).with_name("sanitizer_reports") / report}.txt "$4"
        while [ "${{1#--}}" != "$1" ]; do shift 2; done
        exec "$@"
    """
    write_files(tmp_path, {"bin/compute-sanitizer": script, "csrc/planted_bugs.cu": ""})
    (tmp_path / "bin/compute-sanitizer").chmod(0o755)
    env = machine | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "GITHUB_ACTIONS": "true"}
    result = run(tmp_path, env, WITH_KERNELS, command=launching(FILL), sanitizer="memcheck", expect=expect)
    assert len(result.test["sanitizer"]) == expect
    assert ("::error file=csrc/planted_bugs.cu,line=4," in result.err) == bool(expect)
