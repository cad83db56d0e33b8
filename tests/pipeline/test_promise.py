"""From the receipts of real builds and tests to the table of the promise."""

import json
import os
import shutil

import pytest

from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.gate import judge, variable_of
from gpuwheel.pipeline.jobs import plan_jobs
from gpuwheel.pipeline.promise import promise_of
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.plan.planner import make_plan
from gpuwheel.wheels.publish.run import publish
from gpuwheel.wheels.publish.settings import PublishOptions
from support.cli import gpuwheel
from support.driver import gpu_machine
from support.releases import released_project
from support.stored_runs import job


class Run:
    """A project, with the folder that its gate would download."""

    def __init__(self, project, folder):
        self.project, self.folder = project, folder
        self.plan = make_plan(load_config(project))
        self.jobs = plan_jobs(self.plan, Change())
        self.env = {variable_of(name): '{"result": "success"}' for name in self.jobs.matrices}
        self.env["PLAN_RESULT"] = "success"

    def promise(self):
        verdict = judge(self.env, self.jobs, self.folder, takes_reused=True)
        return promise_of(self.plan, Change(), self.jobs, verdict, self.folder, self.env)

    def on_h100(self):
        return self.promise().wheels[0].gpus["h100"]

    def is_accepted_by_publish(self):
        request = PublishOptions(self.folder, require_receipts=True, dry_run=True)
        return not publish(self.plan.config, request).problems

    def receipt(self, glob="test-*-h100.*"):
        (file,) = self.folder.glob(f".receipts/{glob}")
        return file

    def edit(self, path, value, glob="test-*-h100.*"):
        file = self.receipt(glob)
        receipt = parent = json.loads(file.read_text())
        *keys, last = path.split(".")
        for key in keys:
            parent = parent[key]
        parent[last] = value
        file.write_text(json.dumps(receipt))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("promise")
    project = released_project(folder / "demo", "workflow.sdist = false\n")
    gpuwheel("build", "--load-only", "--out", folder / "dist", cwd=project)
    (wheel,) = folder.glob("dist/*.whl")
    options = ["--only", "test-*", "--receipts", folder / "dist", "--earlier", folder / "earlier"]
    machine = gpu_machine(folder, "NVIDIA H200", 90)
    gpuwheel("test", *options, wheel, cwd=project, GITHUB_RUN_ID=41, **machine)
    return folder


@pytest.fixture
def run(built, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        monkeypatch.delenv(name)
    return Run(built / "demo", shutil.copytree(built / "dist", tmp_path / "dist"))


def test_a_passed_receipt_makes_its_gpu_tested(run):
    assert run.on_h100().level == "tested"


def test_the_model_that_really_ran_is_named(run):
    assert run.on_h100().models == ("NVIDIA H200",)


@pytest.mark.parametrize(
    ("path", "value", "level"),
    [
        ("kernels.launched_count", 2, "kernels launched"),
        ("status", "failed", "test failed"),
        ("status", "not-run", "loaded"),
        ("conditions.gpu.architecture", "sm_80", "loaded"),
    ],
)
def test_the_level_follows_the_receipt(run, path, value, level):
    run.edit(path, value)
    assert run.on_h100().level == level


def test_the_receipts_of_another_file_prove_nothing(run):
    (wheel,) = run.folder.glob("*.whl")
    wheel.write_bytes(wheel.read_bytes() + b"\0")
    assert run.on_h100().level == "built"


def test_a_failed_load_outweighs_a_passed_test(run):
    run.edit("status", "failed", "load-*")
    assert run.on_h100().level == "load failed"


def test_launches_that_were_not_observed_are_noted(run):
    run.edit("kernels", {"observed": False, "problem": "it is turned off"})
    assert "Kernel launches were not observed: it is turned off" in run.on_h100().remarks()


def test_a_reused_result_names_its_run(run):
    run.edit("is_reused", True)
    assert run.on_h100().reused_from == ("41",)


def test_a_test_that_could_not_run_gets_the_reason_of_the_runner(run):
    run.receipt().unlink()
    (entry,) = run.jobs.matrices["gpu-tests"]
    promise = run.promise().explained_by([job("gpu-tests", name=entry.name, conclusion="not-run", reason="no GPU")])
    assert promise.wheels[0].gpus["h100"].remarks() == ["A test did not run: no GPU"]


def test_a_receipt_whose_job_has_failed_since_is_no_success(run):
    (entry,) = run.jobs.matrices["gpu-tests"]
    promise = run.promise().explained_by([job("gpu-tests", name=entry.name, conclusion="failure")])
    assert promise.wheels[0].gpus["h100"].conclusion == "partial"


@pytest.mark.parametrize(("result", "level"), [("failure", "build failed"), ("skipped", "not built")])
def test_a_missing_wheel_has_a_row(run, result, level):
    shutil.rmtree(run.folder)
    run.env[variable_of("libraries")] = json.dumps({"result": result})
    assert run.on_h100().level == level


def test_what_is_wholly_proven_can_be_released(run):
    assert run.promise().obstacles == ()


SPOILERS = {
    "nothing": lambda run: None,
    "a missing receipt": lambda run: run.receipt().unlink(),
    "a failed test": lambda run: run.edit("status", "failed"),
    "a reused result": lambda run: run.edit("is_reused", True),
    "uncommitted changes": lambda run: run.edit("source.clean", False, "wheel-*"),
    "a stray wheel": lambda run: (run.folder / "other-1.0-py3-none-any.whl").write_text(""),
}


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_the_verdict_is_that_of_publish(run, spoiler):
    SPOILERS[spoiler](run)
    assert (run.promise().verdict == "Can be released") == run.is_accepted_by_publish()


def test_a_pull_request_cannot_be_released(run, monkeypatch):
    monkeypatch.setenv("GITHUB_EVENT_NAME", "pull_request")
    assert run.promise().obstacles == ("a pull request never publishes",)


@pytest.mark.parametrize(("engine", "is_in_summary"), [({}, True), ({"GPUWHEEL": "true"}, False)])
def test_only_github_gets_the_table_in_the_summary(run, tmp_path, engine, is_in_summary):
    env = run.env | engine | {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    gpuwheel("ci", "status", "--from", run.folder, cwd=run.project, **env)
    assert ("| demo-1.0-py2.py3-none-any.whl | tested |" in (tmp_path / "summary").read_text()) == is_in_summary
