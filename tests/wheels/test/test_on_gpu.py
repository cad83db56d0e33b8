"""The witness and the sanitizer against the real driver. These tests need an NVIDIA GPU, and nvcc on PATH."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from gpuwheel.gpus.detect import detect_hardware
from gpuwheel.wheels.formats.contents import read_contents
from gpuwheel.wheels.test.sanitizer import find_sanitizer, read_findings, under_sanitizer
from gpuwheel.wheels.test.witness import ObservedLaunches, Witness, kernels_of

SOURCES = Path(__file__).with_name("cuda")
GPUS = [device for device in detect_hardware().devices if device.vendor == "nvidia"]

pytestmark = pytest.mark.skipif(not (GPUS and shutil.which("nvcc")), reason="needs an NVIDIA GPU and nvcc")


def compiled(source, folder, flags):
    command = ["nvcc", "-arch=native", *flags.split(), SOURCES / source, "-lpthread", "-o", folder / "program"]
    subprocess.run(command, check=True)
    return folder / "program"


@pytest.fixture(scope="module")
def planted_bugs(tmp_path_factory):
    return compiled("planted_bugs.cu", tmp_path_factory.mktemp("bugs"), "-lineinfo")


def sanitized(script, tool, folder, env=None):
    """Run a shell command under the sanitizer, and return its exit status."""
    cuda = re.search(r"release (\d+\.\d+)", subprocess.check_output(["nvcc", "--version"], text=True))[1]
    command = under_sanitizer(["/bin/sh", "-c", script], find_sanitizer(cuda, offline=False), tool, folder)
    return subprocess.run(command, env=env, check=False).returncode


@pytest.mark.parametrize("flags", ["", "--default-stream per-thread", "-rdc=true"])
def test_exactly_the_kernels_that_ran_are_seen(tmp_path, flags):
    program = compiled("launch_routes.cu", tmp_path, flags)
    expected = {name for name in kernels_of(read_contents(program), GPUS[0].architecture) if "runs_" in name}
    assert len(expected) == 10

    (tmp_path / "witness").mkdir()
    witness = Witness(tmp_path / "witness")
    subprocess.run([program], env=witness.environment(os.environ), check=True)
    assert witness.observed() == ObservedLaunches(frozenset(expected), "")


@pytest.mark.parametrize(
    ("tool", "mistake", "kernel"),
    [
        ("memcheck", "overrun", "overrun"),
        ("memcheck", "neighbour", "overrun"),
        ("racecheck", "race", "race"),
        ("initcheck", "uninitialized", "read_uninitialized"),
        ("synccheck", "mask", "wrong_mask"),
    ],
)
def test_a_planted_bug_is_found_although_the_command_hides_it(planted_bugs, tmp_path, tool, mistake, kernel):
    sanitized(f"{planted_bugs} {mistake} | cat", tool, tmp_path)
    (finding,) = read_findings(tmp_path, SOURCES)
    assert finding.kernel == f"{kernel}(int *)"
    assert finding.file == "planted_bugs.cu"


@pytest.mark.parametrize("mistake", ["none", "api"])
def test_correct_kernels_and_failed_api_calls_are_no_findings(planted_bugs, tmp_path, mistake):
    assert sanitized(f"{planted_bugs} {mistake}", "memcheck", tmp_path) == 0
    assert read_findings(tmp_path) == []


def test_the_commands_failure_is_kept(planted_bugs, tmp_path):
    assert sanitized(f"{planted_bugs} none; exit 3", "memcheck", tmp_path) == 3


def test_a_failure_before_any_use_of_the_gpu_is_kept(tmp_path):
    assert sanitized("exit 3", "memcheck", tmp_path) != 0


def test_the_witness_and_the_sanitizer_work_together(planted_bugs, tmp_path):
    (tmp_path / "witness").mkdir()
    witness = Witness(tmp_path / "witness")
    sanitized(f"{planted_bugs} overrun", "memcheck", tmp_path, witness.environment(os.environ))
    assert witness.observed() == ObservedLaunches(frozenset({"_Z7overrunPi"}), "")
    assert len(read_findings(tmp_path)) == 1
