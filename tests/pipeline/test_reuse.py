"""A push or a pull request does not run a test again whose inputs are all the same. Nothing else leaves one out."""

import json
import shutil
import uuid

import pytest

from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.earlier_results import may_reuse_results, save_receipts_for_next_run
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.plan.planner import make_plan
from gpuwheel.wheels.products import find_files
from gpuwheel.wheels.receipts.evidence import gather_evidence
from support.cli import REPOSITORY, git, gpuwheel, write_files
from support.nvml import machine_with
from support.projects import TABLE, make_project

PURE = TABLE + 'kernels = false\nwheel.abi = "pure"\nworkflow.sdist = false\napi.check = false\n'
TESTING = 'test.command = "python {project}/tests/check.py"\ntest.requires = "helper"\ntest.witness = false\n'
FILES = {"demo/__init__.py": "", "tests/check.py": "import demo, helper", "notes.txt": ""}
A_PULL_REQUEST = {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_REF": "refs/pull/7/merge"}


class Tester:
    """Runs what the job `gpu-tests` and the gate run, for one project."""

    __test__ = False

    def __init__(self, folder):
        self.folder = folder
        self.project = make_project(folder / "demo", PURE + TESTING, "pure", FILES)
        self.release_helper("1.0")
        self.build()

    def release_helper(self, version):
        metadata = f"Metadata-Version: 2.1\nName: helper\nVersion: {version}\n"
        files = {"METADATA": metadata, "WHEEL": "Wheel-Version: 1.0\nTag: py3-none-any\n", "RECORD": ""}
        tree = write_files(self.folder / version, {f"helper-{version}.dist-info/{k}": v for k, v in files.items()})
        archive = shutil.make_archive(self.folder / "helper", "zip", write_files(tree, {"helper.py": ""}))
        (self.folder / "links").mkdir(exist_ok=True)
        shutil.move(archive, self.folder / f"links/helper-{version}-py3-none-any.whl")

    def build(self):
        gpuwheel("build", "--no-test", cwd=self.project)

    def test(self, *, driver="580.65.06", model="NVIDIA H100", expect=0, **env):
        arguments = ["test", "--json", "--only", "*-h100", "--earlier", self.folder / "earlier"]
        arguments += ["--offline", "--find-links", self.folder / "links"]
        machine = machine_with(self.folder, model, 90, driver)
        result = gpuwheel(*arguments, cwd=self.project, expect=expect, **machine, **env)
        save_receipts_for_next_run(self.project / "wheelhouse", self.folder / "earlier")
        return result.json["tests"][-1]


@pytest.fixture
def tester(tmp_path):
    return Tester(tmp_path)


def test_a_row_with_the_same_inputs_says_whose_result_it_shows_and_proves_no_release(tester):
    assert tester.test(GITHUB_RUN_ID=41)["reused_from"] is None
    write_files(tester.project, {"notes.txt": "No test reads this."})
    again = tester.test(GITHUB_RUN_ID=42)
    assert again["status"] == "passed"
    assert "it passed in run 41" in again["reason"]
    assert tester.test(GITHUB_RUN_ID=43)["reused_from"]["run"] == "41"

    plan, folder = make_plan(load_config(tester.project)), tester.project / "wheelhouse"
    evidence = gather_evidence(plan, find_files(plan.wheels, folder.glob("*.whl")), [], folder, None)
    assert f"{again['id']} (its result was taken from an earlier run)" in evidence.missing

    write_files(tester.project, {"tests/check.py": "import demo  # Edited"})
    assert tester.test()["reused_from"] is None


def edit_wheel(tester):
    write_files(tester.project, {"demo/__init__.py": "# Edited"})
    tester.build()


CHANGES = {
    "a new test": lambda tester: write_files(tester.project, {"tests/more.py": ""}),
    "the wheel": edit_wheel,
    "a dependency's version": lambda tester: tester.release_helper("1.1"),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_an_input_runs_the_row_again(tester, change):
    tester.test()
    assert tester.test()["reused_from"]
    CHANGES[change](tester)
    assert tester.test()["reused_from"] is None


@pytest.mark.slow
@pytest.mark.parametrize("machine", [{"driver": "590.44.01"}, {"model": "NVIDIA H200"}])
def test_another_driver_or_model_runs_the_row_again(tester, machine):
    tester.test()
    assert tester.test(**machine)["reused_from"] is None
    assert tester.test(**machine)["reused_from"]


@pytest.mark.slow
def test_a_failure_always_runs_again(tester):
    write_files(tester.project, {"tests/check.py": "raise SystemExit(1)"})
    tester.test(expect=1)
    assert tester.test(expect=1)["reused_from"] is None


@pytest.mark.slow
def test_the_receipt_of_a_pull_request_serves_that_pull_request_alone(tester):
    tester.test(**A_PULL_REQUEST)
    assert tester.test(**A_PULL_REQUEST)["reused_from"]
    assert tester.test(**A_PULL_REQUEST | {"GITHUB_REF": "refs/pull/8/merge"})["reused_from"] is None
    assert tester.test()["reused_from"] is None
    assert tester.test(**A_PULL_REQUEST)["reused_from"]["scope"] == "trusted"


@pytest.mark.parametrize(
    ("release", "change", "expected"),
    [
        ("", Change(is_pull_request=True), True),
        ("", Change(is_push_to_branch=True), True),
        ("", Change(), False),
        ('release.rolling = "nightly"', Change(is_push_to_branch=True), False),
        ('release.rolling = "nightly"', Change(is_pull_request=True), True),
        ('release = { index = "pypi", promote = "always" }', Change(is_push_to_branch=True), False),
    ],
)
def test_no_run_whose_files_can_be_released_reuses_results(tmp_path, monkeypatch, release, change, expected):
    (tmp_path / "event.json").write_text(json.dumps({"repository": {"default_branch": "main"}}))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    monkeypatch.setenv("GITHUB_REF", "refs/heads/main")
    config = load_config(make_project(tmp_path / "demo", PURE + release, "pure"))
    assert may_reuse_results(config, change) == expected


def test_the_driver_of_the_runners_has_to_be_a_whole_version(tmp_path):
    project = make_project(tmp_path, PURE + 'workflow.gpu-driver = "580"', "pure")
    assert "not the whole version" in gpuwheel("plan", cwd=project, expect=2).err


def run_pipeline(repo, event, **env):
    """Return the run, and the ids of the tests that it did not run again."""
    result = repo.gpuwheel("run", "--event", event, "--json", "-v", **env)
    lines = [line for line in result.err.splitlines() if "not run again" in line]
    return result, sorted({word for line in lines for word in line.split() if word.startswith("test-")})


def commit_as_new_repository(repo):
    """The engine keeps its caches by the repository's name, which comes from its remote."""
    git(repo.root, "remote", "add", "origin", f"https://example.invalid/tests/{uuid.uuid4().hex}")
    repo.commit()


@pytest.mark.slow
def test_a_change_to_the_dependent_package_builds_and_tests_nothing_of_the_other(repo):
    example = REPOSITORY / "examples/batchcopy"
    shutil.copytree(example, repo.root, ignore=shutil.ignore_patterns("wheelhouse"), dirs_exist_ok=True)
    table = (repo.root / "pyproject.toml").read_text().partition("[tool.gpuwheel.checks")[0]
    repo.write({"pyproject.toml": table.replace("kernels =", "workflow.sdist = false\napi.check = false\nkernels =")})
    commit_as_new_repository(repo)
    assert run_pipeline(repo, "push")[1] == []

    repo.write({"copy/src/batchcopy/extra.py": "", "copy/tests/test_extra.py": "import batchcopy.extra"})
    repo.commit()
    result, reused = run_pipeline(repo, "push")
    assert [test.split("-")[1] for test in reused] == ["driver"]
    assert [line for line in result.err.splitlines() if "wheel-driver" in line and "not cached" in line] == []
    assert run_pipeline(repo, "workflow_dispatch")[1] == []


@pytest.mark.slow
def test_with_a_stated_driver_an_unchanged_row_asks_for_no_gpu(repo, tmp_path):
    def gpu_jobs(result):
        return [job["conclusion"] for job in result.json["jobs"] if job["id"] == "gpu-tests"]

    table = PURE + 'test = { command = "true", witness = false, needs-gpu = true, pass-env = "LD_LIBRARY_PATH" }\n'
    make_project(repo.root, table + 'workflow.gpu-driver = "580.65.06"', "pure", {"demo/__init__.py": ""})
    commit_as_new_repository(repo)
    machine = machine_with(repo.root / ".git", "NVIDIA H100", 90)
    machine["LD_LIBRARY_PATH"] = shutil.copytree(machine["LD_LIBRARY_PATH"], tmp_path / "driver")
    arguments = ["run", "--event", "push", "--json", "--host"]
    assert gpu_jobs(repo.gpuwheel(*arguments, **machine)) == ["success"]

    repo.write({"notes.txt": ""})
    repo.commit()
    assert gpu_jobs(repo.gpuwheel(*arguments, **machine)) == ["success"], "a new file may be a new test"
    repo.write({"notes.txt": "No test reads this."})
    repo.commit()
    result = repo.gpuwheel(*arguments, **machine)
    assert gpu_jobs(result) == ["skipped"]
    assert result.json["conclusion"] == "success"

    make_project(repo.root, table + 'workflow.gpu-driver = "590.44.01"', "pure", {"demo/__init__.py": ""})
    repo.commit()
    assert gpu_jobs(repo.gpuwheel(*arguments, **machine)) == ["success"]
