"""compute-sanitizer: finding it, starting it, and reading its reports.

The files in sanitizer_reports/ are what the tool of that CUDA release wrote about cuda/planted_bugs.cu on an H100.
"""

import subprocess
from pathlib import Path
from typing import get_args

import pytest

from gpuwheel.core.errors import UnavailableError
from gpuwheel.wheels.config.matrix_keys import SanitizerTool
from gpuwheel.wheels.test import sanitizer
from gpuwheel.wheels.test.sanitizer import (
    MAX_FINDINGS,
    SanitizerFinding,
    find_sanitizer,
    read_findings,
    under_sanitizer,
)
from support.cli import write_files

SOURCE = "/tmp/build/csrc/planted_bugs.cu"
OVERRUN = "Invalid __global__ write of size 4 bytes: the address is out of bounds"
RACE = "Race in shared memory between a write here and a read at planted_bugs.cu:11"


def report(name):
    return (Path(__file__).with_name("sanitizer_reports") / f"{name}.txt").read_text()


def findings_in(folder, text, project=None):
    (folder / "sanitizer.log").write_text(text)
    return read_findings(folder, project)


@pytest.mark.parametrize("release", ["12.2", "13.0"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("overrun", SanitizerFinding(OVERRUN, "overrun(int *)", SOURCE, 4)),
        ("noline", SanitizerFinding(OVERRUN, "overrun(int *)")),
        ("race", SanitizerFinding(RACE, "race(int *)", SOURCE, 10)),
    ],
)
def test_the_repeats_of_a_bug_are_one_finding_with_its_kernel_and_line(tmp_path, release, name, expected):
    assert findings_in(tmp_path, report(f"{release}-{name}")) == [expected]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("uninitialized", "Uninitialized __global__ memory read"),
        ("mask", "Barrier error detected"),
        ("copy", "Uninitialized access on access by cudaMemcpy source"),
        ("crash", "didn't terminate successfully"),
        ("nogpu", "ended without using the GPU"),
    ],
)
def test_each_kind_of_report_is_a_finding(tmp_path, name, words):
    (finding,) = findings_in(tmp_path, report(f"13.0-{name}"))
    assert words in finding.message


@pytest.mark.parametrize("name", ["api", "raceclean", "failed"])
def test_a_report_without_errors_has_no_findings(tmp_path, name):
    assert findings_in(tmp_path, report(f"13.0-{name}")) == []


def test_a_finding_in_a_toolkits_header_is_placed_at_the_projects_own_call(tmp_path):
    project = write_files(tmp_path / "project", {"csrc/planted_bugs.cu": "", "planted_bugs.cu": ""})
    (finding,) = findings_in(tmp_path, report("13.0-mask"), project)
    assert finding.kernel == "wrong_mask(int *)"
    assert finding.file == "csrc/planted_bugs.cu"
    assert finding.line == 17


def test_a_finding_outside_the_project_keeps_its_path(tmp_path):
    (finding,) = findings_in(tmp_path, report("13.0-overrun"), tmp_path)
    assert finding.file == SOURCE


def test_the_findings_are_bounded_in_number(tmp_path):
    text = "".join(report("13.0-overrun").replace(".cu:4", f".cu:{line}") for line in range(1, 2 * MAX_FINDINGS))
    assert len(findings_in(tmp_path, text)) == MAX_FINDINGS


def test_a_missing_report_is_a_finding(tmp_path):
    (finding,) = read_findings(tmp_path)
    assert "left no report" in finding.message


def test_a_report_without_its_summary_is_a_finding(tmp_path):
    (finding,) = findings_in(tmp_path, report("13.0-api").splitlines()[0])
    assert "cut short" in finding.message


def test_errors_that_are_only_counted_are_a_finding(tmp_path):
    (finding,) = findings_in(tmp_path, report("13.0-api").replace("0 errors", "3 errors"))
    assert "counted 3 errors" in finding.message


@pytest.fixture
def no_toolkit(monkeypatch, tmp_path):
    """Hides any sanitizer that is already installed."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.delenv("CUDA_PATH", raising=False)
    monkeypatch.setattr(sanitizer, "_USUAL_TOOLKIT", str(tmp_path))


@pytest.fixture
def fetched(no_toolkit):
    """The newest sanitizer of CUDA 12, from conda-forge."""
    return find_sanitizer("12.8", offline=False)


def test_a_sanitizer_that_was_fetched_is_found_offline(fetched):
    assert find_sanitizer("12.6", offline=True) == fetched


@pytest.mark.parametrize("variable", ["PATH", "CUDA_HOME"])
def test_the_machines_own_sanitizer_is_used_only_if_it_is_new_enough(fetched, variable, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, str(fetched.parent if variable == "PATH" else fetched.parents[1]))
    monkeypatch.setenv("GPUWHEEL_CACHE_DIR", str(tmp_path / "empty"))
    assert find_sanitizer("12.9", offline=True) == fetched
    with pytest.raises(UnavailableError, match=r"Put the compute-sanitizer of CUDA 13\.0 or later on PATH"):
        find_sanitizer("13.0", offline=True)


def test_a_sanitizer_that_cannot_be_fetched_is_unavailable(no_toolkit, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setenv("GPUWHEEL_CONDA_CHANNEL", (tmp_path / "no-channel").as_uri())
    with pytest.raises(UnavailableError, match="cannot fetch compute-sanitizer"):
        find_sanitizer("13.0", offline=False)


@pytest.mark.parametrize("tool", get_args(SanitizerTool))
def test_under_the_real_tool_a_command_that_uses_no_gpu_fails(fetched, tool, tmp_path):
    folder = tmp_path / "100%p"
    folder.mkdir()
    command = under_sanitizer(["/bin/sh", "-c", "exit 3"], fetched, tool, folder)
    assert subprocess.run(command, check=False).returncode != 0
    assert "ended without using the GPU" in read_findings(folder)[-1].message
