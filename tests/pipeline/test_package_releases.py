"""Packages that have tags of their own."""

import pytest

from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.config.tags import packages_of_tag
from support.cli import git, gpuwheel
from support.releases import commit, files_in, pattern, run_pipeline, three_packages

OWN_TAG = '[tool.gpuwheel.release]\nstatic-index = "site"\n' + pattern("releases.md", "release.tags")
BARE = 'release = { tag = "{version}", rolling = "latest", tags.top = "top-v{version}" }'


@pytest.mark.parametrize(
    ("keys", "tag", "names"),
    [
        (OWN_TAG, "top-v2.0", {"top"}),
        (OWN_TAG, "v1.0", {"base", "other"}),
        (OWN_TAG, "top-v2.O", {"top"}),
        (OWN_TAG, "docs-1", set()),
        (BARE, "1.0", {"base", "other"}),
        (BARE, "top-v2.0", {"top"}),
        (BARE, "latest", set()),
        (BARE, "docs-1", set()),
    ],
)
def test_a_tag_stands_for_the_packages_whose_form_it_has(tmp_path, keys, tag, names):
    config = load_config(three_packages(tmp_path, keys))
    assert {package.name for package in packages_of_tag(tag, config.table.release, config.packages)} == names


@pytest.mark.slow
def test_a_packages_tag_builds_what_it_needs_and_publishes_it_alone(tmp_path):
    project = three_packages(tmp_path / "demo", OWN_TAG)
    git(project, "tag", "top-v2.0")
    result = run_pipeline(project, "--event", "push", "--ref", "top-v2.0", "--allow-publish")
    assert wheels_in(files_in(project, result, "wheel-any")) == ["base", "top"]
    assert result.jobs["tests"]["matrix"]["cells"].count("test-") == 1
    assert wheels_in(files_in(project, result, "static-index")) == ["top"]


@pytest.mark.slow
@pytest.mark.parametrize(("module", "audit"), [("", "success"), ("raise ImportError", "skipped")])
def test_a_job_with_nothing_to_build_holds_up_no_other_but_a_failed_one_does(tmp_path, module, audit):
    not_pure = 'overrides = [{ select = "wheel-other*", wheel.abi = "python" }]\n'
    project = three_packages(tmp_path / "demo", not_pure + OWN_TAG)
    commit(project, {"top/top/__init__.py": module})
    result = run_pipeline(project, "--ref", "refs/tags/top-v2.0", "--job", "audit", expect=1 if module else 0)
    assert result.jobs["wheels"]["conclusion"] == "skipped"
    assert result.jobs["audit"]["conclusion"] == audit


def wheels_in(paths):
    return sorted(path.rpartition("/")[2].partition("-")[0] for path in paths if path.endswith(".whl"))


@pytest.mark.slow
def test_by_hand_each_of_a_commits_tags_is_published_from_one_folder(tmp_path):
    project = three_packages(tmp_path / "demo", OWN_TAG)
    git(project, "tag", "top-v2.0")
    git(project, "tag", "v1.0")
    gpuwheel("build", "--no-test", cwd=project)
    assert "--tag" in gpuwheel("publish", "--dry-run", cwd=project, expect=2).err
    files = gpuwheel("publish", "--dry-run", "--tag", "v1.0", "--json", cwd=project).json["files"]
    assert {file["project"] for file in files} == {"base", "other"}
    assert "does not match top 2.0" in gpuwheel("publish", "--tag", "top-v3.0", cwd=project, expect=1).err


@pytest.mark.slow
def test_each_package_is_compared_with_its_own_last_release(tmp_path):
    project = three_packages(tmp_path / "demo", OWN_TAG)
    modules = ["base/base/__init__.py", "top/top/__init__.py"]
    git(project, "tag", "v1.0")
    commit(project, dict.fromkeys(modules, "def second(): ...\n"))
    git(project, "tag", "top-v2.0")
    commit(project, dict.fromkeys(modules, ""))
    report = gpuwheel("api-check", "--json", cwd=project, expect=1).json
    breaks = {each["name"] for package in report["packages"] for each in package["breaks"]}
    assert breaks == {"base.first", "top.second"}
