"""Choosing tests."""

import itertools
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.core.errors import InputError
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.plan.cover import cover
from gpuwheel.wheels.plan.planner import make_plan
from support.cli import gpuwheel, write_files

SIX_PYTHONS = 'python = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.14t"]\n'
TESTED = 'test.command = "pytest"\ntest.needs-gpu = true\n'


@pytest.fixture
def plan(tmp_path):
    def make(table, *command, expect=0, **env):
        text = table if "[tool.gpuwheel]" in table else f"[tool.gpuwheel]\n{TESTED}{table}"
        write_files(tmp_path, {"pyproject.toml": text})
        return gpuwheel("-C", tmp_path, *(command or ["plan"]), "--json", expect=expect, **env).json

    return make


def test_a_matrix_the_size_of_bitsandbytes(plan):
    table = """
        platforms = ["linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-arm64"]
        cuda = ["11.8", "12.0", "12.1", "12.2", "12.3", "12.4", "12.5", "12.6", "12.8", "12.9", "13.0"]
        rocm = ["6.2", "6.3", "6.4", "7.0", "7.1", "7.2"]
        oneapi = ["2025.1"]
        gpus = ["v100", "h100", "rtx5090", "mi300x", "arcb580"]
        library.package = "demo"
    """
    kinds = Counter(re.sub(r"[\d.]", "", cell["toolkit"] or "wheel") for cell in plan(table)["builds"])
    assert kinds == {"cuda": 33, "rocm": 6, "oneapi": 2, "cpu": 4, "wheel": 4}
    jobs = plan(table, "ci", "plan")["jobs"]
    assert len(jobs["libraries"]) == 45
    assert len(jobs["wheels"]) == 4


# The test jobs of one run of cuda-python's CI: Python, CUDA, its source, GPU and, on Windows, the driver mode.
CUDA_PYTHON_ROWS = [
    ("3.11", "12.9", "wheels", "a100", ""),
    ("3.10", "13.0", "wheels", "a100", ""),
    ("3.11", "13.1", "local", "a100", ""),
    ("3.11", "13.0", "local", "a100", ""),
    ("3.10", "12.9", "local", "a100", ""),
    ("3.12", "12.9", "local", "a100", ""),
    ("3.14t", "13.0", "local", "a100", ""),
    ("3.12", "13.0", "wheels", "a100", ""),
    ("3.14t", "13.1", "local", "a100", ""),
    ("3.14", "13.0", "local", "a100", ""),
    ("3.13", "13.0", "local", "a100", ""),
    ("3.14", "13.1", "local", "a100", ""),
    ("3.13", "13.1", "local", "a100", ""),
    ("3.10", "13.1", "wheels", "a100", ""),
    ("3.12", "13.1", "wheels", "a100", ""),
    ("3.13", "12.9", "wheels", "a100", ""),
    ("3.10", "13.1", "local", "rtxpro6000", "TCC"),
    ("3.11", "13.0", "wheels", "rtx4090", "WDDM"),
    ("3.14t", "12.9", "local", "l4", "TCC"),
    ("3.11", "12.9", "local", "v100", "MCDM"),
    ("3.13", "12.9", "local", "l4", "TCC"),
    ("3.14", "12.9", "wheels", "v100", "TCC"),
    ("3.13", "13.0", "wheels", "rtxpro6000", "MCDM"),
    ("3.14", "13.0", "local", "l4", "MCDM"),
    ("3.14", "13.1", "local", "l4", "MCDM"),
    ("3.13", "13.1", "wheels", "rtxpro6000", "MCDM"),
    ("3.12", "13.1", "local", "a100", "TCC"),
    ("3.11", "13.1", "wheels", "rtx4090", "WDDM"),
    ("3.14t", "13.0", "wheels", "a100", "MCDM"),
    ("3.12", "12.9", "wheels", "l4", "MCDM"),
    ("3.12", "13.0", "local", "a100", "TCC"),
    ("3.14t", "13.1", "wheels", "a100", "MCDM"),
    ("3.10", "12.9", "wheels", "rtx2080", "WDDM"),
    ("3.10", "13.0", "local", "rtxpro6000", "TCC"),
]


def test_a_matrix_the_size_of_cuda_pythons(plan):
    rows = []
    for python, cuda, source, gpu, mode in CUDA_PYTHON_ROWS:
        where = f'platform = "windows-x86_64", driver-mode = "{mode}"' if mode else 'platform = "linux-aarch64"'
        rows.append(f'{{ {where}, python = "{python}", cuda = "{cuda}", source = "{source}", gpu = "{gpu}" }}')
    document = plan(f"""{SIX_PYTHONS}platforms = ["linux-x86_64", "linux-aarch64", "windows-x86_64"]
        cuda = ["13.1"]
        gpus = ["v100", "rtx2080", "a100", "l4", "rtx4090", "rtxpro6000"]
        kernels = false
        test-matrix.rows = [{", ".join(rows)}]
    """)
    assert len(document["builds"]) == 18
    assert len(document["tests"]) == 34
    aarch64 = document["coverage"][0]
    assert aarch64["rows"] == 16
    assert aarch64["pairs"] == 36
    assert len(aarch64["missing"]) == 4
    keys = ("python", "runtime", "source", "gpu")
    ours = [(*(test[key] for key in keys), (test["driver_mode"] or "").upper()) for test in document["tests"]]
    assert sorted(ours) == sorted(CUDA_PYTHON_ROWS)


def test_a_matrix_the_size_of_cutile_pythons(plan):
    table = """
        platforms = ["linux-x86_64"]
        python = ["3.10", "3.11", "3.12", "3.13"]
        cuda = ["13.1"]
        gpus = ["rtx5090"]
        runners.gpu = ["self-hosted", "gpu"]
        checks = { lint.command = "x", docs = { command = "x", python = "3.12", wheel = true } }
        benchmarks.kernels = { command = "x", gpu = "rtx5090" }
    """
    jobs = plan(table, "ci", "plan")["jobs"]
    assert {job: len(entries) for job, entries in jobs.items()} == {
        **{"wheels": 4, "gpu-tests": 4, "check-lint": 1, "check-docs": 1, "benchmark-kernels": 1},
        **{"audit": 1, "sdist": 1, "api": 1},
    }
    assert jobs["check-docs"][0]["downloads"] == "wheel-linux-x86_64-py3.12-cuda13.1"
    assert jobs["gpu-tests"][0]["runner"] == ["self-hosted", "gpu"]


def test_a_pairwise_cover_is_as_small_as_can_be_and_always_the_same(plan):
    table = f"""{SIX_PYTHONS}cuda = ["13.1"]\ngpus = ["a100"]\nkernels = false
        [tool.gpuwheel.test-matrix]
        select = "pairwise"
        pull-request = "each"
        cuda = ["12.9", "13.0", "13.1"]
        source = ["wheels", "local"]
    """
    document = plan(table, PYTHONHASHSEED=1)
    rows = [(test["python"], test["runtime"], test["source"]) for test in document["tests"]]
    assert len(rows) == 18
    assert len({pair for row in rows for pair in itertools.combinations(row, 2)}) == 36
    assert document["coverage"] == [{"name": "test-linux-x86_64", "rows": 18, "pairs": 36, "missing": []}]
    assert document == plan(table, PYTHONHASHSEED=2)

    fewer = [row for row, test in zip(rows, document["tests"], strict=True) if test["on_pull_requests"]]
    assert len(fewer) == 6
    assert len({value for row in fewer for value in row}) == 11


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.randoms())
def test_a_cover_has_every_pair_that_the_constraints_allow(sizes, random):
    axes = [[(f"axis{axis}", str(value)) for value in range(size)] for axis, size in enumerate(sizes)]
    allowed = [row for row in itertools.product(*axes) if random.random() < 0.6]
    chosen = cover(allowed, 2)
    pairs = [{pair for row in rows for pair in itertools.combinations(row, 2)} for rows in (chosen, allowed)]
    assert pairs[0] == pairs[1]
    assert set(chosen) <= set(allowed)


def test_rows_that_cannot_exist_are_left_out(plan):
    document = plan("""
        platforms = ["linux-x86_64", "windows-x86_64"]
        python = "3.12"
        cuda = ["12.6", "13.0"]
        gpus = ["v100", "h100"]
        [tool.gpuwheel.test-matrix]
        cuda = ["12.9", "13.1"]
        driver-mode = ["tcc", "mcdm"]
        gpu-count = [1, 2]
        exclude = [{ gpu = "V100", gpu-count = 2 }, { platform = "windows-x86_64", gpu = "h100" }]
    """)
    assert [test["id"] for test in document["tests"]] == [
        "test-linux-x86_64-py3.12-cuda12.6-rt12.9-v100",
        "test-linux-x86_64-py3.12-cuda12.6-rt12.9-h100",
        "test-linux-x86_64-py3.12-cuda12.6-rt12.9-2x-h100",
        "test-linux-x86_64-py3.12-cuda13.0-rt13.1-h100",
        "test-linux-x86_64-py3.12-cuda13.0-rt13.1-2x-h100",
        "test-windows-x86_64-py3.12-cuda12.6-rt12.9-tcc-v100",
        "test-windows-x86_64-py3.12-cuda12.6-rt12.9-mcdm-v100",
    ]


def test_the_plan_says_what_is_shipped_untested(plan, tmp_path):
    table = 'cuda = "13.0"\nrocm = "6.4"\ngpus = ["t4", "h100", "h200", "mi300x", "rx7900"]\n'
    document = plan(table + 'test-matrix.gpu = ["h100", "mi300x"]')
    assert document["untested_gpus"] == ["t4", "rx7900"]
    assert document["untested_warp_widths"] == ["32 lanes on AMD"]
    assert "touched by no test: t4, rx7900" in gpuwheel("-C", tmp_path, "plan").out


@pytest.mark.parametrize(
    ("matrix", "key", "words"),
    [
        ('rows = [{ gpu = "v100", cuda = "13.0" }]', "rows[0]", "CUDA 13.0 does not run on v100"),
        ('rows = [{ driver-mode = "TCC" }]', "rows[0]", "only Windows"),
        ('rows = [{ platform = "macos-arm64" }]', "rows[0]", "not in `platforms`"),
        ('rows = [{ python = "3.9" }]', "rows[0]", "no wheel for Python 3.9"),
        ('exclude = [{ gpus = "h100" }]', "exclude[0]", "Did you mean 'gpu'?"),
        ('cuda = ["12.4", "13.0"]', "cuda", "no test can run with 12.4"),
        ('gpu = ["b200"]', "gpu", "no test can run with b200"),
        ('axes.numpy = ["a b"]', "axes.numpy", "cannot be part of"),
        ('pull-request = "pairwse"', "pull-request", "Did you mean 'pairwise'?"),
        ('select = "rows"', "select", "no rows"),
        ('axes.gpu = ["x"]', "axes.gpu", "uses itself"),
    ],
)
def test_a_matrix_that_cannot_run_is_refused(plan, matrix, key, words):
    table = f'cuda = ["12.8", "13.0"]\ngpus = ["v100", "h100"]\n[tool.gpuwheel.test-matrix]\n{matrix}'
    error = plan(table, expect=2)["error"]
    assert error["where"].endswith(f"test-matrix.{key}")
    assert words in error["message"] + error["remedy"]


def planned_tests(folder, keys):
    table = f'[tool.gpuwheel]\npython = "3.12"\nplatforms = "linux-x86_64"\ngpus = "h100"\ntest.command = "x"\n{keys}'
    plan = make_plan(load_config(write_files(folder, {"pyproject.toml": table})))
    return {test.id.removeprefix("test-linux-x86_64-py3.12-"): test for test in plan.tests}


def test_torch_is_an_axis_of_a_wheel_that_is_not_built_against_it(tmp_path):
    keys = 'cuda = ["11.8", "12.6", "13.0"]\nlibrary.package = "demo"\ntest-matrix.torch = ["2.3", "2.10"]\n'
    tests = planned_tests(tmp_path, keys)
    assert {name: test.environment.framework.index for name, test in tests.items()} == {
        "torch2.3-cpu": "",
        "torch2.10-cpu": "",
        "torch2.3-cuda11.8-h100": "cu118",
        "torch2.3-cuda12.6-h100": "",
        "torch2.10-cuda12.6-h100": "cu126",
        "torch2.10-cuda13.0-h100": "cu130",
    }


def test_a_row_with_a_torch_that_has_no_build_for_its_toolkit_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"PyTorch 2\.3 has no build for CUDA 13\.0"):
        planned_tests(tmp_path, 'cuda = ["13.0"]\ntest-matrix.rows = [{ torch = "2.3" }]')


def test_pushes_and_pull_requests_each_have_their_tier(tmp_path):
    keys = 'cuda = ["12.8", "13.0"]\ntest-matrix = { pull-request = ["*13.0*", "!*12.8*"], push = ["!*12.8-h100"] }'
    tests = planned_tests(tmp_path, keys)
    assert [name for name, test in tests.items() if test.on_pull_requests] == ["cuda13.0-cpu", "cuda13.0-h100"]
    assert [name for name, test in tests.items() if not test.on_pushes] == ["cuda12.8-h100"]
