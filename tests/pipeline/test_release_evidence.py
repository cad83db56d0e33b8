"""Whatever one thing of a release is removed, emptied or swapped, nothing is published."""

import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.gate import judge, variable_of
from gpuwheel.pipeline.jobs import plan_jobs
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.plan.planner import make_plan
from gpuwheel.wheels.publish.run import publish
from gpuwheel.wheels.publish.settings import PublishOptions
from support.cli import git, gpuwheel, write_files
from support.driver import gpu_machine
from support.releases import MODULE, commit, released_project

WORKFLOW = ".github/workflows/gpuwheel.yml"
OF_FIRST_RELEASE = Path(__file__).parents[1] / "formats" / "1" / "gpuwheel.yml"
ON_CPU_ONLY = 'skip = ["test-*-h100"]\n'


@dataclass
class Release:
    project: Path
    artifacts: Path
    """A folder for each job's artifact."""
    earlier: Path
    """The same, from the commit before."""

    def plan(self):
        return make_plan(load_config(self.project))

    def outputs(self):
        jobs = plan_jobs(self.plan(), Change()).matrices
        return {"PLAN_RESULT": "success"} | {variable_of(job): '{"result": "success"}' for job in jobs}


def make_artifacts(project, folder, machine):
    """Run the commands that the workflow's jobs run."""
    gpuwheel("build", "--load-only", "--out", folder / "wheel", cwd=project)
    gpuwheel("build", "--load-only", "--sdist", "--out", folder / "sdist", cwd=project)
    (wheel,) = folder.glob("wheel/*.whl")
    for device in ("cpu", "h100"):
        gpuwheel("test", "--only", f"*-{device}", "--receipts", folder / device, wheel, cwd=project, **machine)
    return folder


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    project, machine = released_project(folder / "demo"), gpu_machine(folder, "NVIDIA H100", 90)
    earlier = make_artifacts(project, folder / "earlier", machine)
    commit(project, {"demo/__init__.py": MODULE + "# Mended\n"})
    git(project, "tag", "--force", "v1.0")
    return Release(project, make_artifacts(project, folder / "artifacts", machine), earlier)


def copy_of(release):
    copy = release.artifacts.with_name("copy")
    shutil.rmtree(copy, ignore_errors=True)
    return shutil.copytree(release.artifacts, copy)


def downloaded(artifacts):
    folder = artifacts.with_name("dist")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for artifact in sorted(artifacts.iterdir()):
        shutil.copytree(artifact, folder, dirs_exist_ok=True)
    return folder


def passes_the_gate(release, outputs, folder):
    try:
        return judge(outputs, plan_jobs(release.plan(), Change()), folder).conclusion == "success"
    except GpuwheelError:
        return False


def is_published(release, folder):
    shutil.rmtree(release.project / "site", ignore_errors=True)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("GPUWHEEL", "GITHUB_SHA", "GITHUB_EVENT_PATH"):
            patch.delenv(name, raising=False)
        for name, value in {"ACTIONS": "true", "EVENT_NAME": "push", "REF": "refs/tags/v1.0"}.items():
            patch.setenv(f"GITHUB_{name}", value)
        publish(release.plan().config, PublishOptions(folder, require_receipts=True))
    return (release.project / "site").exists()


def parts_of(artifacts):
    """Return the artifacts, and the wheels, sdists and receipts in them."""
    files = [path for path in sorted(artifacts.rglob("*")) if path.suffix in (".whl", ".gz", ".json")]
    return [*sorted(artifacts.iterdir()), *files]


def put(source, target):
    if target.is_dir():
        shutil.rmtree(target)
        shutil.copytree(source, target)
    else:
        shutil.copy(source, target)


def test_the_whole_release_is_published(release):
    folder = downloaded(copy_of(release))
    assert passes_the_gate(release, release.outputs(), folder)
    assert is_published(release, folder)


@settings(max_examples=150)
@given(data=st.data())
def test_no_release_is_published_with_one_artifact_file_or_receipt_spoilt(release, data):
    artifacts = copy_of(release)
    parts = parts_of(artifacts)
    index = data.draw(st.sampled_from(range(len(parts))))
    part = parts[index]
    harm = data.draw(st.sampled_from(["remove", "empty", "swap for another", "swap for the earlier commit's"]))
    if harm in ("remove", "empty"):
        is_folder = part.is_dir()
        shutil.rmtree(part) if is_folder else part.unlink()
        if harm == "empty":
            part.mkdir() if is_folder else part.touch()
    elif harm == "swap for another":
        others = [other for other in parts if other != part and other.is_dir() == part.is_dir()]
        put(others[data.draw(st.sampled_from(range(len(others))))], part)
    else:
        put(parts_of(release.earlier)[index], part)

    folder = downloaded(artifacts)
    assert not passes_the_gate(release, release.outputs(), folder)
    assert not is_published(release, folder)


@given(data=st.data())
def test_the_gate_fails_with_the_result_of_one_job_spoilt(release, data):
    outputs = release.outputs()
    name = data.draw(st.sampled_from(sorted(outputs)))
    other_values = [
        "",
        "{}",
        "null",
        '{"result": ""}',
        '{"result": "skipped"}',
        *sorted(set(outputs.values()) - {outputs[name]}),
    ]
    value = data.draw(st.sampled_from([None, *other_values]))
    if value is None:
        del outputs[name]
    else:
        outputs[name] = value
    assert not passes_the_gate(release, outputs, downloaded(release.artifacts))


def run_release(project, *arguments, expect):
    """Run a tag's pipeline, and return what became of each job."""
    options = ["--event", "push", "--ref", "v1.0", "--allow-publish", "--json"]
    result = gpuwheel(
        "run", *arguments, *options, cwd=project, expect=expect, GPUWHEEL_DATA_DIR=project.parent / "data"
    )
    return {job["id"]: job["conclusion"] for job in result.json["jobs"]}


@pytest.fixture(params=["today's workflow", "the first release's workflow"])
def project_and_arguments(request, tmp_path):
    if request.param == "today's workflow":
        return released_project(tmp_path / "demo", ON_CPU_ONLY), []
    return released_project(tmp_path / "demo", ON_CPU_ONLY, files={WORKFLOW: OF_FIRST_RELEASE.read_text()}), [WORKFLOW]


@pytest.mark.slow
def test_a_secret_that_makes_the_runner_drop_the_plans_outputs_stops_the_release(project_and_arguments):
    project, arguments = project_and_arguments
    assert run_release(project, *arguments, "--secret", "WORD=unheard-of", expect=0)["publish"] == "success"
    jobs = run_release(project, *arguments, "--secret", "WORD=test", expect=1)
    assert jobs["status"] == "failure"
    assert jobs["publish"] == "skipped"


@pytest.mark.parametrize(("repository", "is_skipped"), [("us/demo", True), ("them/demo", False)])
def test_only_the_repositorys_own_pull_requests_can_ask_for_no_ci(tmp_path, repository, is_skipped):
    event = {"pull_request": {"title": "Tidy [no-ci]", "head": {"repo": {"full_name": repository}}}}
    write_files(tmp_path, {"event.json": json.dumps(event)})
    env = {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_EVENT_PATH": tmp_path / "event.json"}
    env |= {"GITHUB_REPOSITORY": "us/demo", "PLAN_RESULT": "success"}
    env |= {variable_of(job): '{"result": "skipped"}' for job in ("libraries", "audit", "sdist", "tests")}
    project = released_project(tmp_path / "demo")
    gpuwheel("ci", "status", "--from", tmp_path, cwd=project, expect=0 if is_skipped else 1, **env)


@pytest.mark.slow
@pytest.mark.parametrize("random_seed", range(12))
def test_no_release_is_published_with_one_output_of_the_real_workflow_spoilt(tmp_path, random_seed):
    project = released_project(tmp_path / "demo", ON_CPU_ONLY)
    workflow = yaml.safe_load(gpuwheel("generate", "--stdout", cwd=project).out)
    workflow["on"] = workflow.pop(True)
    jobs = workflow["jobs"]
    outputs = [(job, name) for job in ("plan", "status") for name in jobs[job]["outputs"]]
    choose = random.Random(random_seed).choice
    job, name = outputs[random_seed % len(outputs)]
    # Swapping the matrix of `audit` or `sdist` for another would only have that job do its work under another name.
    swaps = [jobs["plan"]["outputs"][other] for other in ("audit", "sdist")] if name not in ("audit", "sdist") else []
    jobs[job]["outputs"][name] = choose(["", "{}", '{"include": []}', *swaps])
    commit(project, {WORKFLOW: json.dumps(workflow)})
    git(project, "tag", "--force", "v1.0")
    conclusions = run_release(project, WORKFLOW, expect=0 if job == "status" else 1)
    assert conclusions["publish"] == "skipped"
