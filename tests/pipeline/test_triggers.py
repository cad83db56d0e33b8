"""Which packages and which tests each event runs."""

import json
import os
from dataclasses import replace

import pytest
import yaml

from gpuwheel.core.ci_event import trust_scope
from gpuwheel.pipeline.change import read_change
from gpuwheel.pipeline.jobs import plan_jobs
from gpuwheel.pipeline.workflow import generate
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.plan.planner import make_plan
from gpuwheel.wheels.publish import file_set
from gpuwheel.wheels.publish.run import publish
from gpuwheel.wheels.publish.settings import PublishOptions
from support.cli import git, gpuwheel, write_files
from support.releases import commit, files_in, pattern, released_project, run_pipeline, three_packages

PATHS = pattern("triggers.md", "workflow.paths")
BRANCHES = pattern("triggers.md", "pull-request-branches")
ON_CPU_ONLY = 'skip = ["test-*-h100"]\n'


@pytest.fixture
def event(tmp_path, monkeypatch):
    """Set GitHub's variables for an event."""
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        monkeypatch.delenv(name)

    def set_up(name, ref="refs/heads/main", **payload):
        write_files(tmp_path, {"event.json": json.dumps({"repository": {"default_branch": "main"}, **payload})})
        for variable, value in {"EVENT_NAME": name, "REF": ref, "EVENT_PATH": tmp_path / "event.json"}.items():
            monkeypatch.setenv(f"GITHUB_{variable}", str(value))

    return set_up


def jobs_of(project):
    plan = make_plan(load_config(project))
    return plan_jobs(plan, read_change(plan.config))


def push(project, event, *paths):
    before = git(project, "rev-parse", "HEAD").strip()
    commit(project, dict.fromkeys(paths, "changed"))
    event("push", before=before)
    return jobs_of(project)


def packages_of(cells):
    return {cell.package.name for cell in cells}


@pytest.mark.parametrize(
    ("paths", "tested", "built"),
    [
        (["top/a.py"], {"top"}, {"top", "base"}),
        (["examples/a.py", "README.md"], {"top"}, {"top", "base"}),
        (["base/a.py"], {"top", "base"}, {"top", "base"}),
        (["top/a.py", "ci/script.sh"], {"top", "base", "other"}, {"top", "base", "other"}),
        (["top/README.md"], set(), set()),
    ],
)
def test_a_change_runs_what_it_touches_and_what_depends_on_that(tmp_path, event, paths, tested, built):
    work = push(three_packages(tmp_path / "demo", PATHS), event, *paths).work
    assert packages_of(test.build for test in work.tests) == tested
    assert packages_of(work.wheels) == built


@pytest.mark.slow
def test_a_filtered_run_passes_and_publishes_nothing(tmp_path):
    project = three_packages(tmp_path / "demo", 'release.rolling = "nightly"\n' + PATHS)
    commit(project, {"top/top/more.py": ""})
    result = run_pipeline(project, "--event", "push")
    assert result.gate == "skipped"
    assert result.jobs["rolling"]["conclusion"] == "skipped"
    assert not [name for name in files_in(project, result, "sdist") if "other" in name]


@pytest.mark.parametrize(
    ("name", "ref", "count"),
    [
        ("push", "refs/heads/pull-request/7", 1),
        ("push", "refs/heads/main", 2),
        ("push", "refs/tags/v1.0", 3),
        ("schedule", "refs/heads/main", 3),
        ("workflow_dispatch", "refs/heads/main", 3),
    ],
)
def test_each_event_has_its_tier_of_tests(tmp_path, event, name, ref, count):
    plan = make_plan(load_config(three_packages(tmp_path / "demo", BRANCHES)))
    always, pushed, nightly = plan.tests
    tests = (always, replace(pushed, on_pull_requests=False), replace(nightly, on_pull_requests=False, on_pushes=False))
    event(name, ref)
    assert len(plan_jobs(replace(plan, tests=tests), read_change(plan.config)).work.tests) == count


@pytest.mark.parametrize(("name", "is_asked_for"), [("push", False), ("schedule", True)])
def test_a_rolling_release_needs_the_receipts_of_its_events_tier(tmp_path, event, monkeypatch, name, is_asked_for):
    project = released_project(tmp_path / "demo", 'release.rolling = "nightly"')
    gpuwheel("build", "--load-only", cwd=project)
    config = load_config(project)
    plan = make_plan(config)
    nightly = replace(plan.tests[0], on_pushes=False)
    monkeypatch.setattr(file_set, "make_plan", lambda _config: replace(plan, tests=(nightly,)))
    event(name)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    report = publish(config, PublishOptions(project / "wheelhouse", dry_run=True))
    assert (nightly.id in report.unproven) == is_asked_for


@pytest.mark.slow
def test_a_schedule_runs_everything_and_publishes_no_tag(tmp_path):
    project = released_project(tmp_path / "demo", ON_CPU_ONLY + pattern("triggers.md", "schedule"))
    result = run_pipeline(project, "--event", "schedule", "--ref", "v1.0", "--allow-publish")
    assert result.gate == "success"
    assert result.jobs["publish"]["conclusion"] == "skipped"


def test_a_pull_requests_branch_is_compared_with_the_default_branch(tmp_path):
    project = three_packages(tmp_path / "demo", BRANCHES + PATHS)
    git(project, "switch", "-c", "pull-request/7")
    commit(project, {"top/top/more.py": ""})
    commit(project, {"README.md": ""}, "Only words [no-ci]")
    result = run_pipeline(project, "--event", "push", "--job", "plan")
    assert "the change affects only top" in result.jobs["plan"]["summary"]


def test_a_pull_requests_branch_replaces_the_trigger(tmp_path):
    text = generate(make_plan(load_config(three_packages(tmp_path, BRANCHES)))).text
    events = yaml.safe_load(text)[True]
    assert "pull_request" not in events
    assert events["push"]["branches"] == ["main", "master", "pull-request/*"]


def test_a_pull_requests_branch_never_publishes(tmp_path):
    project = released_project(tmp_path / "demo", BRANCHES)
    git(project, "switch", "-c", "pull-request/7")
    assert "a pull request never publishes" in gpuwheel("publish", cwd=project, expect=1).err


def test_an_untrusted_push_has_a_build_cache_of_its_own(event, monkeypatch):
    event("push")
    monkeypatch.setenv("GPUWHEEL_UNTRUSTED", "false")
    assert trust_scope() == "trusted"
    monkeypatch.setenv("GPUWHEEL_UNTRUSTED", "true")
    assert trust_scope().startswith("pull-")


@pytest.mark.parametrize(("commit_name", "ref"), [("main~", "refs/heads/HEAD"), ("main", "refs/heads/main")])
def test_a_detached_commit_is_the_default_branch_only_at_its_tip(repo, commit_name, ref):
    repo.workflow("a:\n  RUNNER\n  steps:\n    - run: echo on-$GITHUB_REF\n", head="on:\n  push:\n    branches: [main]")
    repo.commit()
    commit(repo.root, {"later": ""})
    git(repo.root, "switch", "--detach", commit_name)
    assert f"on-{ref}" in repo.run().err
