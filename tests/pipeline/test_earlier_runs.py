"""Releases that promote an earlier run, and siblings from another branch's run."""

import json

import pytest
from wheels.publish.github_stand_in import GitHub

from gpuwheel.pipeline.earlier_runs import COMPLETE_STEP
from support.cli import git, gpuwheel, write_files
from support.releases import commit, files_in, pattern, released_project, run_pipeline, three_packages
from support.servers import answering

ON_CPU_ONLY = 'skip = ["test-*-h100"]\n'
COMPLETE = {COMPLETE_STEP: "success"}
FILES = {"wheel-any": False, "sdist": False}
PROMOTING = pattern("releases.md", "promote =") + 'tags.top = "top-v{version}"\n'
FROM_STABLE = pattern("triggers.md", "branch:stable")


@pytest.fixture
def github():
    stand_in = GitHub()
    with answering(stand_in.answer) as stand_in.url:
        yield stand_in


@pytest.fixture
def project(tmp_path):
    return three_packages(tmp_path / "demo", 'workflow.pull-request-branches = "pull-request/*"\n' + PROMOTING)


def head_of(project):
    return git(project, "rev-parse", "HEAD").strip()


def plan_on_github(project, github, run="", expect=0):
    event = write_files(project.parent, {"event.json": json.dumps({"inputs": {"from-run": str(run)}})}) / "event.json"
    env = github.env | {"GITHUB_EVENT_NAME": "workflow_dispatch", "GITHUB_EVENT_PATH": event}
    env |= {"GITHUB_REF": "refs/tags/v1.0", "GITHUB_WORKFLOW_REF": "acme/demo/.github/workflows/gpuwheel.yml@refs/x"}
    return gpuwheel("ci", "plan", "--json", cwd=project, expect=expect, **env)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"event": "pull_request"}, "is a pull request's"),
        ({"head_branch": "pull-request/7"}, "is a pull request's"),
        ({"event": "merge_group"}, "is not trusted"),
        ({"head_repository": {"id": 2}}, "another workflow or repository"),
        ({"path": ".github/workflows/other.yml"}, "another workflow or repository"),
        ({"conclusion": "failure"}, "did not succeed"),
        ({"head_sha": "1" * 40}, "is of the commit 1111"),
        ({"head_branch": "top-v2.0"}, "releases other packages"),
        ({"gate_steps": {COMPLETE_STEP: "skipped"}}, "did not run the whole pipeline"),
        ({"artifacts": {f"test-{n}": False for n in range(120)} | {"wheel-any": True}}, "have expired"),
        ({"artifacts": {}}, "has no wheels"),
    ],
)
def test_a_run_that_does_not_qualify_is_refused_with_the_reason(project, github, changes, words):
    run = github.add_run(**{"gate_steps": COMPLETE, "artifacts": FILES, "head_sha": head_of(project)} | changes)
    assert words in plan_on_github(project, github, run, expect=1).text


@pytest.mark.parametrize(("run", "words"), [("404", "there is no run 404"), ("yesterday", "names no run")])
def test_an_input_that_names_no_run_is_refused(project, github, run, words):
    assert words in plan_on_github(project, github, run, expect=2).text


def test_the_latest_run_that_qualifies_is_found(project, github):
    runs = [github.add_run(COMPLETE, FILES, head_sha=head_of(project)) for _ in range(2)]
    github.add_run(COMPLETE, FILES, head_sha=head_of(project), event="pull_request")
    github.add_run(COMPLETE, FILES, head_sha="1" * 40)
    planned = plan_on_github(project, github).json
    assert planned["promoted"] == str(runs[-1])
    assert planned["jobs"] == {}


def test_a_siblings_branch_gives_its_last_complete_run(tmp_path, github):
    project = three_packages(tmp_path / "demo", FROM_STABLE)
    assert "has no green run" in plan_on_github(project, github, expect=1).text
    complete = github.add_run(COMPLETE, FILES, head_sha="1" * 40, head_branch="stable")
    github.add_run({COMPLETE_STEP: "skipped"}, FILES, head_sha="2" * 40, head_branch="stable")
    github.add_run(COMPLETE, FILES, head_sha="3" * 40)
    assert json.loads(plan_on_github(project, github).json["runs"]) == {"stable": str(complete)}


@pytest.mark.slow
def test_a_tag_publishes_the_files_of_the_branchs_run(tmp_path):
    project = released_project(tmp_path / "demo", ON_CPU_ONLY + 'release.promote = "always"')
    tag = ("--event", "push", "--ref", "v1.0", "--allow-publish")
    assert "can be promoted" in run_pipeline(project, *tag, expect=1).err
    built = run_pipeline(project)
    promotion = run_pipeline(project, *tag)
    assert promotion.jobs["plan"]["outputs"]["promoted"] == str(built.json["id"])
    assert promotion.artifacts == ["static-index"]
    assert "files/demo-1.0-py2.py3-none-any.whl" in files_in(project, promotion, "static-index")


@pytest.mark.slow
def test_a_promoted_runs_receipts_are_held_to_the_plan(tmp_path):
    project = released_project(tmp_path / "demo", ON_CPU_ONLY + 'release.promote = "on-request"\n')
    table = (project / "pyproject.toml").read_text()
    write_files(project, {"pyproject.toml": table.replace("test-*-h100", "test-*")})
    untested = run_pipeline(project).json["id"]
    write_files(project, {"pyproject.toml": table})
    result = run_pipeline(project, "--ref", "v1.0", "--input", f"from-run={untested}", expect=1)
    assert "the promoted run's receipts do not prove the plan" in result.err
    assert result.jobs["publish"]["conclusion"] == "skipped"


@pytest.mark.slow
def test_a_branchs_wheels_reach_the_jobs_and_no_artifact(tmp_path):
    quick = "workflow.sdist = false\napi.check = false\n"
    project = three_packages(tmp_path / "demo", quick)
    run_pipeline(project, "--ref", "stable", "--job", "status")
    table = (project / "pyproject.toml").read_text()
    table += "workflow.jobs.tests.after = [{ run = 'ls $RUNNER_TEMP/dist/branches/stable/base-*.whl' }]\n"
    commit(project, {"pyproject.toml": table + FROM_STABLE})
    result = run_pipeline(project)
    assert "branches/stable/base-1.0" in result.err
    assert not [path for path in files_in(project, result, "wheel-any") if path.startswith("branches")]
