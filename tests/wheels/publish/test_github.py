"""GitHub releases, against a stand-in for the API."""

import re
import shlex
import subprocess
import time

from wheels.publish.github_stand_in import TOKEN
from wheels.publish.releases import TWO_TOOLKITS, actions, build, commit, make_project, pip_install, publish, statuses

from support.cli import git, write_files
from support.servers import answering


def test_a_tag_gets_its_files_checksums_and_install_lines(tmp_path, github):
    project = make_project(tmp_path / "demo", {"github": True}, TWO_TOOLKITS + 'wheel.naming = "local"\n')
    files = build(project, variants={"12.8": "+cu128", "13.0": "+cu130"})
    env = actions(project) | github.env
    assert TOKEN not in publish(project, "-v", GITHUB_STEP_SUMMARY=tmp_path / "summary", **env).text
    release = github.release("v1.0")
    assert release["draft"] is False
    assert release["prerelease"] is False
    assert github.tags == {"v1.0": env["GITHUB_SHA"]}
    assert release["make_latest"] == "legacy"
    assert "Published 5 files as v1.0" in (tmp_path / "summary").read_text()

    downloads = write_files(tmp_path / "downloads", github.files("v1.0"))
    checked = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=downloads, text=True)
    assert sorted(checked.splitlines()) == sorted(f"{file.name}: OK" for file in files)
    link = shlex.split(re.findall(r"pip install (.+)", release["body"])[0])
    assert pip_install(tmp_path / "site", "--no-index", *link) == "VERSION = '1.0+cu128'"

    github.requests.clear()
    assert statuses(publish(project, "--json", **env), "github") == ["present"] * 5
    assert github.changes == []


def test_a_broken_release_stays_a_draft_and_is_resumed(tmp_path, github):
    project = make_project(tmp_path / "demo", {"github": True}, tag="v1.0rc1")
    files = build(project, "1.0rc1")
    for number in range(120):
        github.add_release(tag_name=f"v0.{number}")
    github.upload_fault = lambda name: 403 if name == files[1].name else None
    assert statuses(publish(project, "--json", expect=1, **github.env), "github") == ["sent", "failed", "not-sent"]
    assert github.release("v1.0rc1")["draft"]

    passing_faults = ["rate limit", None, 502]
    github.upload_fault = lambda _name: passing_faults.pop() if passing_faults else None
    assert statuses(publish(project, "--json", **github.env), "github") == ["present", "sent", "sent"]
    assert github.release("v1.0rc1")["draft"] is False
    assert github.release("v1.0rc1")["prerelease"] is True
    assert github.files("v1.0rc1")[files[1].name] == files[1].read_bytes()


def test_a_published_asset_never_changes_and_a_person_s_text_stays(tmp_path, github, index):
    project = make_project(tmp_path / "demo", {"github": True, "index": index.url})
    build(project, text="A = 1")
    github.states_digests = False
    github.add_release(tag_name="v1.0", body="Faster kernels.")
    publish(project, "--github", **github.env)
    assert github.release("v1.0")["body"].startswith("Faster kernels.\n\n")

    build(project, text="A = 2")
    github.requests.clear()
    assert (
        "the GitHub release has a file of this name with another hash" in publish(project, expect=1, **github.env).err
    )
    assert github.changes == []
    assert index.uploads == []


def test_bad_credentials_for_github_stop_the_upload_to_the_index(tmp_path, github, index):
    project = make_project(tmp_path / "demo", {"github": True, "index": index.url})
    build(project)
    assert "Set GITHUB_TOKEN" in publish(project, expect=2, **github.env | {"GITHUB_TOKEN": ""}).err
    assert "Bad credentials" in publish(project, expect=1, **github.env | {"GITHUB_TOKEN": "old"}).err
    assert index.uploads == []


def test_the_default_branch_replaces_the_rolling_pre_release_and_nothing_else(tmp_path, github, index):
    release = {"index": index.url, "github": True, "static-index": "site", "rolling": "nightly"}
    project = make_project(tmp_path / "demo", release)
    for version, text in (("1.1.dev1", ""), ("1.1.dev2", ""), ("1.1.dev2", "A = 1")):
        head, files = commit(project), build(project, version, text=text)
        publish(project, **actions(project, "refs/heads/main"), **github.env)
        assets = github.files("nightly")
        assert version.encode() in assets.pop("SHA256SUMS")
        assert assets == {file.name: file.read_bytes() for file in files}
        assert github.tags == {"nightly": head}
    (only,) = github.releases.values()
    assert only["prerelease"] is True
    assert only["draft"] is False
    assert only["body"].count("## Install") == 1
    assert "dev1" not in only["body"]
    assert index.requests == []
    assert (project / "site").exists() is False

    git(project, "tag", "nightly")
    git(project, "reset", "--hard", "HEAD~")
    late = publish(project, "--json", **actions(project, "refs/heads/main"), **github.env)
    assert late.json["reason"] == "nightly already has a later commit"
    assert github.tags == {"nightly": head}


def test_a_full_release_is_never_rolled_over(tmp_path, github):
    project = make_project(tmp_path / "demo", tag=None)
    git(project, "remote", "add", "origin", "git@127.0.0.1:acme/demo.git")
    build(project)
    github.add_release(tag_name="stable")
    result = publish(project, "--rolling", "stable", expect=1, **github.env | {"GITHUB_REPOSITORY": ""})
    assert "is a full release" in result.err
    assert github.changes == []


def test_a_tag_that_github_has_is_released_without_naming_its_commit(tmp_path, github):
    """A workflow's token may not name a commit whose workflows differ from the default branch's."""
    project = make_project(tmp_path / "demo", {"github": True})
    build(project)
    github.tags["v1.0"] = git(project, "rev-parse", "HEAD").strip()
    assert publish(project, "--json", **github.env).json["untested_gpus"] == ["h100"]
    assert github.release("v1.0")["target_commitish"] == "main"
    assert "not tested on: h100" in github.release("v1.0")["body"]


def test_a_rate_limit_is_not_taken_for_a_missing_permission(tmp_path, github):
    def answer(method, *request):
        headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3000}
        return (403, headers, b"{}") if method == "POST" else github.answer(method, *request)

    project = make_project(tmp_path / "demo", {"github": True})
    build(project)
    with answering(answer) as url:
        text = publish(project, expect=1, **github.env | {"GITHUB_API_URL": url}).err
    assert "rate limit" in text
    assert "permission" not in text
