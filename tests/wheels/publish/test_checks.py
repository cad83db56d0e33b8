"""What stops a release before any server hears of it."""

import json
import re

import pytest
from wheels.publish.releases import (
    ONE_TOOLKIT,
    OTHER_PYTHON,
    TWO_TOOLKITS,
    actions,
    build,
    commit,
    make_project,
    publish,
    sdist,
    stamped,
    statuses,
    wheel,
)

from support.cli import git, write_files
from support.wheels import make_wheel

LOCAL = {"12.8": "+cu128", "13.0": "+cu130"}

FLAWS = {
    "1 of 2 planned wheels missing": lambda _project, files: files[1].unlink(),
    "demo has no sdist": lambda _project, files: files[2].unlink(),
    "is not a sound sdist": lambda _project, files: files[2].write_bytes(files[2].read_bytes()[:60]),
    "is damaged": lambda _project, files: files[0].write_bytes(files[0].read_bytes()[:300]),
    "gpuwheel did not build it": lambda project, _files: make_wheel(project / "dist", {}, name="other"),
    "is the wheel of no planned cell": lambda project, _files: wheel(project, cuda="12.8", name="demo-cu12"),
    "is the sdist of no planned package": lambda project, _files: sdist(project, "other"),
    "are both wheels of": lambda project, _files: wheel(project, version="0.9"),
    "has several versions": lambda project, files: (files[1].unlink(), wheel(project, OTHER_PYTHON, version="1.1")),
    "the tag v1.0 does not match demo 1.0.post1": lambda project, _files: build(project, "1.0.post1"),
    "is not named as": lambda project, _files: build(project, variants={"13.0": "-cu13"}),
    "has to be named demo-1.0-cp": lambda project, files: (files[0].unlink(), wheel(project, name="Demo")),
    "has to be named demo-1.0.tar.gz": lambda project, files: (files[2].unlink(), sdist(project, version="1.00")),
    "[record-mismatch]": lambda project, _files: wheel(project, unrecorded={"demo/extra.py": b""}),
}


@pytest.mark.parametrize("message", FLAWS)
def test_a_flawed_set_is_not_published(tmp_path, index, message):
    project = make_project(tmp_path / "demo", {"index": index.url, "static-index": "site"})
    FLAWS[message](project, build(project))
    result = publish(project, "--json", expect=1, **actions(project))
    assert result.json["conclusion"] == "failure"
    assert any(message in problem["message"] for problem in result.json["problems"]), result.err
    assert index.requests == []
    assert not (project / "site").exists()


def test_each_wheel_is_held_to_its_cell(tmp_path, index):
    table = ONE_TOOLKIT.replace("kernels = false", 'audit.max-size = "100 B"')
    project = make_project(tmp_path / "demo", {"index": index.url}, table)
    build(project)
    refusal = publish(project, expect=1).err
    assert "[no-device-code]" in refusal
    assert "[size-limit]" in refusal
    assert re.search(r"demo-1.0.tar.gz: is \d+ bytes, over the limit of 100 bytes", refusal)
    assert index.requests == []


def test_local_versions_are_kept_from_pypi(tmp_path, index):
    project = make_project(tmp_path / "demo", {"index": "pypi"}, TWO_TOOLKITS + 'wheel.naming = "local"\n')
    build(project, variants=LOCAL)
    refusal = publish(project, "--dry-run", expect=1, UV_PUBLISH_URL=index.url)
    assert "PyPI would refuse the local version 1.0+cu128" in refusal.err
    both = ["--index", "pypi", "--static-index", "site"]
    split = publish(project, *both, "--dry-run", "--json", UV_PUBLISH_URL=index.url)
    assert [len(each["files"]) for each in split.json["destinations"]] == [1, 4]
    assert index.requests == []


@pytest.mark.parametrize("event", ["pull_request", "pull_request_target", "workflow_run"])
def test_pull_requests_never_publish(tmp_path, index, event):
    project = make_project(tmp_path / "demo", {"index": index.url})
    build(project)
    payload = {"workflow_run": {"event": "pull_request"}} if event == "workflow_run" else {}
    write_files(tmp_path, {"event.json": json.dumps(payload)})
    env = actions(project) | {"GITHUB_EVENT_NAME": event, "GITHUB_EVENT_PATH": tmp_path / "event.json"}
    assert "a pull request never publishes" in publish(project, "--tag", "v1.0", expect=1, **env).err
    assert index.requests == []


def test_a_local_run_publishes_only_when_asked(tmp_path, index, github):
    project = make_project(tmp_path / "demo", {"index": index.url, "github": True, "static-index": "site"})
    build(project)
    env = actions(project) | github.env | {"GPUWHEEL": "true"}
    assert "Would publish 3 files as v1.0" in publish(project, **env).out
    assert index.requests == []
    assert github.requests == []
    assert (project / "site").exists() is False
    publish(project, GPUWHEEL_ALLOW_PUBLISH="true", **env)
    assert len(index.stored) == 3
    assert len(github.files("v1.0")) == 4
    assert (project / "site").exists() is True


@pytest.mark.parametrize("ref", ["refs/heads/main", "refs/heads/v1.0", "refs/tags/docs-3"])
def test_other_refs_publish_nothing(tmp_path, index, ref):
    project = make_project(tmp_path / "demo", {"index": index.url})
    build(project)
    result = publish(project, "--json", **actions(project, ref))
    assert result.json["conclusion"] == "skipped"
    assert index.requests == []
    assert "publishes nothing" in result.err


def test_by_hand_a_tag_is_needed_and_an_sdist_is_not(tmp_path, index):
    project = make_project(tmp_path / "demo")
    build(project)[-1].unlink()
    (project / "dist" / "logs.whl").mkdir()
    commit(project)
    assert "--tag" in publish(project, "--index", index.url, expect=2).err
    result = publish(project, "--index", index.url, "--tag", "v1.0.0", "--json")
    assert statuses(result) == ["sent", "sent"]
    assert "demo has no sdist" in result.json["notes"][0]


def test_a_table_without_pythons_or_platforms_takes_those_that_were_built(tmp_path):
    table = 'cuda = ["13.0"]\ngpus = ["h100"]\nkernels = false\n'
    project = make_project(tmp_path / "demo", {"static-index": "site"}, table)
    built = stamped(project, "wheel-linux-aarch64-py3.14t-cuda13.0", "cp314-cp314t-manylinux_2_28_aarch64")
    assert [file["name"] for file in publish(project, "--json").json["files"]] == [built.name]


def test_of_several_tags_that_of_the_files_counts(tmp_path):
    project = make_project(tmp_path / "demo", {"static-index": "site"})
    git(project, "tag", "v1.0-rc1")
    build(project, "1.0rc1")
    assert publish(project, "--dry-run", "--json").json["tag"] == "v1.0-rc1"


def test_a_destination_on_the_command_line_replaces_those_of_the_table(tmp_path, index):
    project = make_project(tmp_path / "demo", {"index": index.url})
    build(project)
    result = publish(project, "--static-index", "site", "--json")
    assert [each["kind"] for each in result.json["destinations"]] == ["static-index"]
    assert index.requests == []


@pytest.mark.parametrize(
    ("release", "message"),
    [
        ({}, "names no destination"),
        ({"index": "staging"}, "release.index: is neither `pypi` nor a URL"),
        ({"index": "http://me:hunter2@127.0.0.1:1/"}, "UV_PUBLISH_TOKEN"),
        ({"static-index": "site", "tag": "latest"}, "must hold {version} once"),
        ({"rolling": "v1.0"}, "must never move"),
        ({"static-index": "pyproject.toml"}, "cannot be written there"),
    ],
)
def test_bad_settings_are_named(tmp_path, release, message):
    project = make_project(tmp_path / "demo", release)
    build(project)
    result = publish(project, "--dry-run", expect=2)
    assert message in result.err
    assert "hunter2" not in result.text


def test_the_summary_keeps_names_as_text(tmp_path):
    project = make_project(tmp_path / "demo", {"static-index": "site"})
    build(project)
    (project / "dist" / "<img>|[a](b).whl").touch()
    result = publish(project, expect=1, GITHUB_STEP_SUMMARY=tmp_path / "summary", **actions(project))
    assert r"\<img\>\|\[a\](b).whl: is damaged" in (tmp_path / "summary").read_text()
    assert "::error title=gpuwheel publish::" in result.err
