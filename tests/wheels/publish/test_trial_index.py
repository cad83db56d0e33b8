"""A trial index in front of the real one."""

import base64

import pytest
from wheels.publish.loopback import package_index
from wheels.publish.releases import TOKEN, build, make_project, publish, statuses

from support.releases import pattern, released_project, run_pipeline

TRIAL_TOKEN = "trial-secret-9012"


@pytest.fixture
def trial(tmp_path):
    with package_index(tmp_path / "trial") as gate:
        yield gate


@pytest.fixture
def project(tmp_path, index, trial):
    folder = make_project(tmp_path / "demo", {"index": index.url, "trial-index": trial.url})
    build(folder)
    return folder


def tokens_seen_by(server):
    logins = {headers["Authorization"] for _, _, headers in server.requests if "Authorization" in headers}
    return {base64.b64decode(login.removeprefix("Basic ")).decode().partition(":")[2] for login in logins}


def test_each_index_gets_every_file_and_only_its_own_token(project, index, trial):
    publish(project, TRIAL_PUBLISH_TOKEN=TRIAL_TOKEN)
    assert len(index.stored) == 3
    assert trial.stored == index.stored
    assert tokens_seen_by(trial) == {TRIAL_TOKEN}
    assert tokens_seen_by(index) == {TOKEN}


def test_a_refusal_by_the_trial_index_keeps_everything_from_the_real_one(project, index, trial):
    trial.intercept = lambda method, *_: (400, {}, b"No") if method == "POST" and len(trial.uploads) == 3 else False
    publish(project, expect=1, TRIAL_PUBLISH_TOKEN=TRIAL_TOKEN)
    assert index.uploads == []


def test_a_release_can_stop_after_the_trial_and_go_on_later(project, index):
    publish(project, "--trial-only", TRIAL_PUBLISH_TOKEN=TRIAL_TOKEN)
    assert index.requests == []
    rest = publish(project, "--json")
    assert statuses(rest, "trial-index") == ["present"] * 3
    assert statuses(rest) == ["sent"] * 3


def test_a_trial_needs_a_trial_index(project, index):
    assert "no trial index" in publish(project, "--trial-only", "--index", index.url + "other/", expect=2).err


@pytest.mark.slow
def test_the_pipeline_stops_after_the_trial_and_then_promotes_its_files(tmp_path, index, trial):
    table = pattern("releases.md", "trial-index").replace("https://trial.example.org/legacy/", trial.url)
    keys = [f"release.{line}" for line in table.replace("pypi", index.url).splitlines()[1:]]
    project = released_project(
        tmp_path / "demo", "\n".join([*keys, 'release.promote = "on-request"', 'skip = "test-*-h100"'])
    )
    options = ["--ref", "v1.0", "--allow-publish", "--secret", f"TRIAL_PUBLISH_TOKEN={TRIAL_TOKEN}"]
    options += ["--secret", f"UV_PUBLISH_TOKEN={TOKEN}"]
    run_pipeline(project, *options, "--input", "trial-only=true")
    assert len(trial.stored) == 2
    assert index.stored == {}
    run_pipeline(project, *options, "--input", "from-run=latest")
    assert index.stored == trial.stored
