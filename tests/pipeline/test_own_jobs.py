"""Steps and jobs of a project's own, and docs that get deployed."""

import pytest
import yaml

from gpuwheel.core.errors import InputError
from gpuwheel.pipeline.workflow import generate
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.plan.planner import make_plan
from support.cli import write_files
from support.projects import TABLE, pyproject
from support.releases import commit, files_in, pattern, released_project, run_pipeline

ON_CPU_ONLY = 'skip = ["test-*-h100"]\n'
ON_LINUX = 'runs-on = "ubuntu-24.04"'


def jobs_of(folder, keys):
    write_files(folder, {"pyproject.toml": pyproject(f'{TABLE}test.command = "pytest"\n{keys}')})
    return yaml.safe_load(generate(make_plan(load_config(folder))).text)["jobs"]


def test_the_manuals_gpu_tests_get_a_container_and_system_packages(tmp_path):
    job = jobs_of(tmp_path, pattern("pipeline.md", "workflow.jobs"))["gpu-tests"]
    assert job["container"] == {"image": "ubuntu:24.04", "options": "--gpus all"}
    steps = [step.get("run") or step["uses"] for step in job["steps"]]
    wanted = ["install -y git", "actions/checkout", "uv pip install", "libgl1", "gpuwheel test"]
    places = [next(index for index, step in enumerate(steps) if words in step) for words in wanted]
    assert places == sorted(places)


def test_permissions_are_added_to_those_that_the_job_needs(tmp_path):
    jobs = jobs_of(tmp_path, 'release.github = true\nworkflow.jobs.publish.permissions.attestations = "write"')
    assert jobs["publish"]["permissions"] == {"contents": "write", "attestations": "write"}


def test_the_gate_waits_for_the_own_jobs_that_do_not_wait_for_it(tmp_path):
    keys = ""
    for name, needs in (("last", "later"), ("later", "status"), ("early", "wheels")):
        keys += f'workflow.jobs.{name} = {{ {ON_LINUX}, needs = "{needs}", steps = [{{ run = "true" }}] }}\n'
    assert {"last", "later", "early"} & set(jobs_of(tmp_path, keys)["status"]["needs"]) == {"early"}


@pytest.mark.parametrize(
    ("keys", "place", "words"),
    [
        ("workflow.jobs.gpu-test.env.A = 'b'", "jobs.gpu-test", "gpu-tests"),
        ("workflow.jobs.tests.if = 'false'", "jobs.tests.if", "does not take this key"),
        ("workflow.jobs.tests.steps = [{ run = 'a' }]", "jobs.tests.steps", "does not take this key"),
        ("workflow.jobs.tests.before = 'make'", "jobs.tests.before", "not a list of steps"),
        ("workflow.jobs.tests.after = [{ name = 'a' }]", "jobs.tests.after[0]", "either `run` or `uses`"),
        ("workflow.jobs.tests.after = [{ run = 'a', shel = 'sh' }]", "workflow.jobs", "shell"),
        ("workflow.jobs.tests.env.A = '${{ nothing.here }}'", "workflow.jobs", "A: ${{ nothing.here }}"),
        ("workflow.jobs.tests.env.A = 12:30:00", "jobs.tests.env.A", "date or a time"),
        ("workflow.jobs.publish.env.A = 'b'", "jobs.publish", "no such job"),
        ("workflow.jobs.mine.steps = [{ run = 'a' }]", "workflow.jobs", "runs-on"),
        ("workflow.jobs.My_Job.steps = [{ run = 'a' }]", "jobs.My_Job", "small letters"),
        ("workflow.schedule = 'nightly'", "workflow.schedule", "five fields"),
        ("workflow.pull-request-branches = 'pr/[0-9]+'", "pull-request-branches", "pull-request/*"),
        ("workflow.pull-request-branches = 'ma*'", "pull-request-branches", "selects main"),
        ("workflow.paths.dmeo = 'src/*'", "paths.dmeo", "no package is named"),
        ("checks.docs = { command = 'make', pages = true }", "checks.docs.pages", "nothing to deploy"),
        ("release.tags.demo = 'demo'", "release.tags.demo", "{version}"),
        ("release = { index = 'http://a/', trial-index = 'http://a' }", "release.trial-index", "the same as"),
    ],
)
def test_a_mistake_is_refused_with_its_key(tmp_path, keys, place, words):
    with pytest.raises(InputError) as refusal:
        jobs_of(tmp_path, keys)
    assert refusal.value.where.endswith(place)
    assert words in str(refusal.value.to_json())


@pytest.mark.slow
def test_own_steps_run_and_an_own_job_that_fails_stops_the_release(tmp_path):
    keys = """
workflow.jobs.tests.before = [{ run = 'echo "MARK=set-$WHO" >> "$GITHUB_ENV"' }]
workflow.jobs.tests.after = [{ run = 'echo "the mark is $MARK"' }]
workflow.jobs.tests.env.WHO = "before"
workflow.jobs.mine = { runs-on = "ubuntu-24.04", steps = [{ run = "false" }] }
"""
    result = run_pipeline(released_project(tmp_path / "demo", ON_CPU_ONLY + keys), "--ref", "v1.0", expect=1)
    assert "the mark is set-before" in result.err
    assert "mine did not succeed" in result.err
    assert result.jobs["publish"]["conclusion"] == "skipped"


@pytest.mark.parametrize(("branch", "files"), [("main", ["artifact.tar"]), ("master", [])])
def test_a_change_to_the_docs_deploys_them_from_the_default_branch(tmp_path, branch, files):
    project = released_project(tmp_path / "demo", pattern("pipeline.md", "pages = true"))
    commit(project, {"README.md": "News"})
    result = run_pipeline(project, "--event", "push", "--ref", branch, "--allow-publish")
    assert files_in(project, result, "github-pages") == files
    assert ("./index.html" in result.err) == bool(files)
