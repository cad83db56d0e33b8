"""What users have stored opens whole in every later release.

Each folder here was written by gpuwheel at that format version, and is never edited. A new version adds a folder.
"""

from pathlib import Path

import pytest

from support.cli import gpuwheel, write_files
from support.projects import pyproject
from support.stored_runs import press, restore, restore_pipeline_of_version_1, serving_runs

HERE = Path(__file__).parent
VERSIONS = sorted(folder.name for folder in HERE.glob("[0-9]*"))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_run_opens(repo, version):
    restore(repo, version)
    run = repo.gpuwheel("runs", "show", 1, "--json").json
    make, use = run["jobs"]
    assert make["outputs"] == {"word": "hello"}
    assert make["summary"] == "# Made\n"
    assert make["tests"]["passed"] == 1
    assert use["matrix"] == {"n": 1}
    assert use["conclusion"] == "failure"
    assert run["annotations"][0]["file"] == "a.cu"
    assert [artifact["name"] for artifact in run["artifacts"]] == ["thing"]
    assert "hello made" in repo.gpuwheel("runs", "logs", 1).out


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_a_stored_run_resumes(repo, version):
    restore(repo, version)
    resumed = repo.gpuwheel("runs", "rerun", 1, "--failed", "--json")
    assert resumed.json["conclusion"] == "success"
    assert "hello made" in resumed.err
    assert "Uploaded" not in resumed.err


def test_a_run_of_version_1_runs_again_in_full_since_its_source_is_unknown(repo):
    restore(repo, "1")
    again = repo.gpuwheel("runs", "rerun", 1, "--failed", "--json")
    assert again.json["conclusion"] == "success"
    assert "hello made" in again.err
    assert "Uploaded" in again.err
    assert "does not record its source" in again.err


def test_a_pipeline_of_version_1_is_repeated_from_its_page_with_its_text_and_its_cache(repo):
    restore_pipeline_of_version_1(repo)
    with serving_runs(**repo.env) as (url, _):
        press(url, 1, "rerun")
    repo.wait_for(lambda: repo.gpuwheel("runs", "show", 1, "--json").json["conclusion"] != "running")
    assert "[a] déjà shared\n" in repo.gpuwheel("runs", "logs", 1).out


@pytest.mark.parametrize("lock", sorted(HERE.glob("*/gpuwheel.lock")), ids=lambda path: path.parent.name)
def test_a_lock_still_serves_its_table(lock, tmp_path):
    table = "platforms = 'linux-x86_64'\ncuda = 13.0\ngpus = 'h100'"
    project = write_files(tmp_path, {"pyproject.toml": pyproject(table), "gpuwheel.lock": lock.read_bytes()})
    assert "Up to date" in gpuwheel("lock", "--check", cwd=project).out
