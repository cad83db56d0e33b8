"""A rerun is of the same source, or else everything runs again."""

import pytest

from support.cli import git
from support.stored_runs import press, serving_runs

RELEASE = """
    build:
      RUNNER
      steps:
      - uses: actions/checkout@v4
      - run: echo "$(cat README) in attempt $GITHUB_RUN_ATTEMPT" > wheel
      - {uses: actions/upload-artifact@v4, with: {name: "wheel-${{ github.run_attempt }}", path: wheel}}
    check: {needs: build, runs-on: linux, steps: [run: test $GITHUB_RUN_ATTEMPT != 1]}
    release:
      needs: check
      RUNNER
      steps:
      - {uses: actions/download-artifact@v4, with: {pattern: "wheel-*"}}
      - run: echo released $(cat */wheel) from $GITHUB_REF
"""


def fail_once(repo, *arguments, head="on: push"):
    repo.workflow(RELEASE, head)
    repo.commit()
    git(repo.root, "tag", "v1")
    repo.run(*arguments, expect=1)


def fix(repo):
    repo.write({"README": "fixed"})
    repo.commit()
    return git(repo.root, "rev-parse", "HEAD").strip()


def rerun(repo):
    return repo.gpuwheel("runs", "rerun", 1, "--failed", "--json")


def test_the_same_source_keeps_its_wheel(repo):
    fail_once(repo, "--ref", "v1")
    (repo.root / "README").touch()
    result = rerun(repo)
    assert "released first in attempt 1 from refs/tags/v1\n" in result.err
    assert result.json["annotations"] == []


def test_after_a_fix_under_a_moved_tag_only_the_new_wheel_is_released(repo):
    fail_once(repo, "--ref", "v1")
    commit = fix(repo)
    git(repo.root, "tag", "--force", "v1")
    result = rerun(repo)
    assert "released fixed in attempt 2 from refs/tags/v1\n" in result.err
    assert result.json["ref"] == "refs/tags/v1"
    assert result.json["sha"] == commit
    assert "the commit has changed" in result.json["annotations"][0]["message"]


def test_a_fix_is_not_released_under_a_tag_that_was_not_moved(repo):
    fail_once(repo, "--ref", "v1")
    fix(repo)
    assert "released fixed in attempt 2 from refs/heads/main\n" in rerun(repo).err


def test_the_old_commit_is_not_released_under_a_tag_that_has_moved_on(repo):
    fail_once(repo, "--ref", "v1")
    fix(repo)
    git(repo.root, "tag", "--force", "v1")
    git(repo.root, "checkout", "HEAD~")
    assert rerun(repo).json["ref"] == "refs/heads/HEAD"


def test_a_workflow_for_tags_is_not_repeated_on_a_branch(repo):
    fail_once(repo, "--ref", "v1", head="on: {push: {tags: ['v*']}}")
    fix(repo)
    assert "does not run on refs/heads/main" in repo.gpuwheel("runs", "rerun", 1, "--failed", expect=2).err


def test_from_another_branch_the_attempt_has_that_branch(repo):
    fail_once(repo)
    git(repo.root, "checkout", "-b", "other")
    commit = fix(repo)
    result = rerun(repo)
    assert result.json["ref"] == "refs/heads/other"
    assert result.json["sha"] == commit
    assert "released fixed in attempt 2 from refs/heads/other\n" in result.err
    git(repo.root, "checkout", "main")
    assert "released first in attempt 3 from refs/heads/main\n" in rerun(repo).err


def test_a_ref_that_was_only_named_is_kept_while_nothing_changes(repo):
    fail_once(repo, "--ref", "refs/tags/v9")
    assert "released first in attempt 1 from refs/tags/v9\n" in rerun(repo).err


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda repo: repo.write({"README": "edited"}), "files of the working tree have changed"),
        (lambda repo: repo.write({"new.py": ""}), "files of the working tree have changed"),
        (lambda repo: (repo.root / "README").chmod(0o755), "files of the working tree have changed"),
        (lambda repo: repo.workflow(RELEASE, "name: Other\non: push"), "the workflow has changed"),
    ],
    ids=["edit", "new file", "mode", "workflow"],
)
def test_an_uncommitted_change_runs_everything_again(repo, change, words):
    fail_once(repo)
    change(repo)
    result = rerun(repo)
    assert [artifact["name"] for artifact in result.json["artifacts"]] == ["wheel-2"]
    assert words in result.json["annotations"][0]["message"]


def test_a_store_inside_the_repository_is_no_change(repo):
    repo.env["GPUWHEEL_DATA_DIR"] = repo.root / "data"
    fail_once(repo)
    assert "released first in attempt 1" in rerun(repo).err


def test_an_edit_during_a_run_reaches_none_of_its_jobs(repo):
    """Otherwise the source that the attempt records would not be the one that it built."""
    repo.workflow("b: {runs-on: linux, steps: [run: echo as committed]}", "on: workflow_call", name="inner")
    edit = f"echo edited > {repo.root}/README; sed -i s/committed/edited/ {repo.root}/.github/workflows/inner.yml"
    repo.workflow(f"""
        edit: {{runs-on: linux, steps: [run: "{edit}"]}}
        read: {{needs: edit, runs-on: linux, steps: [uses: actions/checkout@v4, run: cat README]}}
        call: {{needs: edit, uses: ./.github/workflows/inner.yml}}
    """)
    log = repo.run("--host").err
    assert "[read] first\n" in log
    assert "[call / b] as committed\n" in log


@pytest.mark.parametrize(("is_fixed", "released"), [(False, "first in attempt 1"), (True, "fixed in attempt 2")])
def test_the_button_on_the_page_follows_the_same_rule(repo, is_fixed, released):
    fail_once(repo, "--ref", "v1")
    if is_fixed:
        fix(repo)
        git(repo.root, "tag", "--force", "v1")
    with serving_runs(**repo.env) as (url, _):
        press(url, 1, "rerun?failed")
    repo.wait_for(lambda: repo.gpuwheel("runs", "show", 1, "--json").json["conclusion"] != "running")
    assert f"released {released} from refs/tags/v1\n" in repo.gpuwheel("runs", "logs", 1).out
