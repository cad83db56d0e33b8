"""The generated workflow, run from source to its last job."""

import json
import shlex

import pytest

from support.cli import git, gpuwheel, write_files
from support.projects import CMAKE, SETUP, TABLE, copy_example, make_project, pyproject

CHECKS = """
test.command = "python -c 'import demo; assert demo.double(2) == 4'"
workflow.sdist = false
checks.docs = { command = "mkdir html && echo '${{ x }}' > html/index", artifact = "html" }
benchmarks.speed.command = "python -c 'import demo; exit(7)'"
"""
MODULE = "def double(x):\n    return 2 * x\n"


def commit(project, files, message="A change"):
    git(write_files(project, files), "add", ".")
    git(project, "commit", "-m", message)


def run(project, *arguments, expect=0):
    result = gpuwheel(
        "run", "--json", *arguments, cwd=project, expect=expect, GPUWHEEL_DATA_DIR=project.with_name("data")
    )
    result.jobs = {job["id"]: job["conclusion"] for job in result.json["jobs"]}
    result.gate = next(job["outputs"].get("conclusion") for job in result.json["jobs"] if job["id"] == "status")
    return result


@pytest.fixture
def project(tmp_path):
    """It has nothing to compile. The examples' tests take compiled code through the same jobs."""
    table = TABLE + CHECKS + 'kernels = false\nwheel.abi = "pure"\n'
    folder = make_project(tmp_path / "demo", table, "pure", {"demo/__init__.py": MODULE})
    git(folder, "init", "--initial-branch=main")
    commit(folder, {})
    return folder


@pytest.mark.slow
def test_blockquant_goes_from_source_to_the_gate(tmp_path):
    project = copy_example("blockquant", tmp_path)
    result = run(project)
    assert result.json["conclusion"] == "partial"
    assert result.gate == "partial"
    assert {job for job, conclusion in result.jobs.items() if conclusion != "success"} == {"gpu-tests"}
    summaries = [job["summary"] for job in result.json["jobs"] if job["id"] == "tests"]
    assert "passed, 0 failed" in summaries[0]
    names = [artifact["name"] for artifact in result.json["artifacts"]]
    assert {"lib-linux-x86_64-cuda12.8", "wheel-linux-x86_64", "sdist"} <= set(names)


@pytest.mark.slow
def test_batchcopy_goes_from_source_to_the_gate(tmp_path):
    """Its tests import a module that was compiled beside one wheel, and the second wheel builds against the first."""
    result = run(copy_example("batchcopy", tmp_path))
    assert {job for job, conclusion in result.jobs.items() if conclusion != "success"} == {"gpu-tests"}
    assert result.gate == "partial"


@pytest.mark.slow
def test_extensions_get_the_wheel_of_a_library_from_an_earlier_job(tmp_path):
    table = f"""[tool.gpuwheel]\n{TABLE}
        packages = ["core", "top"]
        python = ["3.12", "3.13"]
        workflow.sdist = false
        overrides = [{{ select = "*-core-*", library = {{ package = "demo", cpu = false }} }}]
    """
    project = write_files(tmp_path / "two", {"pyproject.toml": table})
    make_project(project / "core", None, "pure", {"CMakeLists.txt": CMAKE})
    top = pyproject(None, "setuptools").replace('"demo"', '"top"') + 'dependencies = ["demo"]'
    files = {"pyproject.toml": top, "setup.py": SETUP.replace("demo", "top"), "top/__init__.py": "import demo"}
    write_files(project / "top", files | {"kernel.cu": (project / "core/kernel.cu").read_text()})
    result = run(project)
    assert [job["id"] for job in result.json["jobs"]].count("wheels") == 2
    assert result.jobs["base-wheels"] == "success"
    assert result.gate == "success"


@pytest.mark.slow
def test_a_failing_test_and_an_api_break_each_turn_the_gate_red(project):
    git(project, "tag", "v1.0")
    commit(project, {"demo/__init__.py": "def double(x, /):\n    return 3 * x\n"})
    result = run(project, expect=1)
    failed = [job for job, conclusion in result.jobs.items() if conclusion == "failure"]
    assert sorted(failed) == ["api", "benchmark-speed", "status", "tests"]
    assert result.gate == "failure"
    assert "api, tests did not succeed" in result.err
    assert "[api] failure. The whole log: gpuwheel runs logs 1 --job api\n" in result.err
    assert "test failed" in gpuwheel("runs", "show", 1, GPUWHEEL_DATA_DIR=project.with_name("data")).out


@pytest.mark.slow
def test_a_broken_promise_turns_the_gate_red(tmp_path):
    cmake = CMAKE + "set_target_properties(demo PROPERTIES CUDA_ARCHITECTURES 80-real)"
    table = TABLE + 'test.command = "true"\nworkflow.sdist = false\nbuild.replace-architectures = false'
    project = make_project(tmp_path / "demo", table, files={"CMakeLists.txt": cmake})
    result = run(project, expect=1)
    assert result.jobs["wheels"] == "failure"
    assert result.jobs["tests"] == "skipped"
    assert result.gate == "failure"
    assert any("gpu-unsupported" in each["title"] for each in result.json["annotations"])


@pytest.mark.slow
def test_the_output_is_the_promise_and_a_command_that_fetches_the_wheels(project):
    data = project.with_name("data")
    table = TABLE + 'test.command = "true"\nkernels = false\nwheel.abi = "pure"\n'
    make_project(project, table, "pure", {"demo/__init__.py": MODULE})
    commit(project, {})
    lines = gpuwheel("run", cwd=project, GPUWHEEL_DATA_DIR=data).out.splitlines()
    assert len(lines) < 25
    assert "demo-1.0-py2.py3-none-any.whl  tested  loaded (1)" in lines
    gpuwheel(*shlex.split(lines[-1])[1:], cwd=project, GPUWHEEL_DATA_DIR=data)
    assert (project / "run-1/wheel-any/demo-1.0-py2.py3-none-any.whl").is_file()


@pytest.mark.slow
def test_a_wheel_that_cannot_be_loaded_is_in_the_promise(project):
    commit(project, {"demo/__init__.py": "raise ImportError('no such luck')"})
    printed = gpuwheel("run", cwd=project, expect=1, GPUWHEEL_DATA_DIR=project.with_name("data")).out
    promise = printed.partition("\nPromise\n")[2]
    assert "build failed" in promise
    assert "No wheel: load-" in promise


@pytest.mark.slow
def test_a_run_of_some_cells_is_partial_as_its_gate_is(project):
    """Every selected cell can run here, so only the selection can make the run partial."""
    result = run(project, "--matrix", "toolkit=cpu")
    assert result.jobs["tests"] == "success"
    assert result.jobs["gpu-tests"] == "skipped"
    assert "not-run" not in result.jobs.values()
    assert result.json["conclusion"] == "partial"
    assert result.gate == "partial"


@pytest.mark.slow
def test_a_benchmark_does_not_block_and_a_partial_run_does_not_publish(project):
    table = (project / "pyproject.toml").read_text() + 'release.static-index = "site"\n'
    commit(project, {"pyproject.toml": table})
    git(project, "tag", "v1.0")
    result = run(project, "--ref", "v1.0", "--allow-publish")
    assert result.jobs["benchmark-speed"] == "failure"
    assert result.gate == "partial"
    assert result.jobs["publish"] == "not-run"


@pytest.mark.parametrize(
    ("files", "message", "ran"),
    [({"kernel.cu": ""}, "Tidy up\n\n[no-ci]", []), ({"docs/a/b.txt": "", "README.md": ""}, "Explain", ["check-docs"])],
)
def test_a_planned_skip_passes(project, files, message, ran):
    commit(project, files, message)
    result = run(project, "--event", "push")
    assert [job for job, conclusion in result.jobs.items() if conclusion == "success"] == ["plan", *ran, "status"]
    assert result.gate == "skipped"
    assert [artifact["name"] for artifact in result.json["artifacts"]] == ran
    assert "[plan] " not in result.err
    shown = gpuwheel("runs", "show", 1, GPUWHEEL_DATA_DIR=project.with_name("data")).out
    assert "\nPromise\nCannot be released:\n" in shown


@pytest.mark.parametrize(
    ("plan", "tests", "code", "words"),
    [
        ("success", {"result": "success"}, 0, "success"),
        ("success", {"result": "failure"}, 1, "tests did not succeed"),
        ("success", {"result": "cancelled"}, 1, "cancelled"),
        ("success", {"result": "skipped"}, 1, "although it was planned"),
        ("success", None, 1, "gpuwheel generate"),
        ("cancelled", {"result": "skipped"}, 1, "nothing was planned"),
    ],
)
def test_only_success_and_planned_skips_pass(plan, tests, code, words):
    env = {"PLAN_RESULT": plan, "GATED": "tests", "RESULT_OF_GPU_TESTS": '{"result": "skipped"}'}
    env |= {"RESULT_OF_TESTS": json.dumps(tests)} if tests else {}
    assert words in gpuwheel("ci", "status", expect=code, **env).out


def test_a_gate_that_would_be_skipped_gets_a_warning(tmp_path):
    jobs = {"test": {}, "all-green": {"needs": "test"}, "status": {"needs": "test", "if": "always()"}}
    jobs = {name: job | {"runs-on": "linux", "steps": [{"run": "echo ok"}]} for name, job in jobs.items()}
    write_files(tmp_path, {"ci.yml": json.dumps({"on": "push", "jobs": jobs})})
    (warning,) = gpuwheel("run", "ci.yml", "--dry-run", "--json", cwd=tmp_path).json["annotations"]
    assert warning["message"].startswith("all-green looks like a required check")
