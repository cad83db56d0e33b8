"""What the pipeline asks of the workflow runner."""

import os
import shutil
from pathlib import Path

import pytest

from gpuwheel.toolkits.programs import RECEIPT, conda_program
from support.cli import gpuwheel, write_files
from support.projects import TABLE, make_project

PURE = TABLE + 'kernels = false\nwheel.abi = "pure"\nworkflow.sdist = false\ntest.command = "true"\n'


def add_project(repo, table=""):
    make_project(repo.root, PURE + table, "pure", {"demo/__init__.py": ""})
    repo.commit()


@pytest.mark.parametrize(
    ("selection", "words"),
    [
        ("id=test", "no cell has id=test"),
        ("gpu=t4", "Its values are h100"),
    ],
)
def test_a_matrix_that_matches_nothing_is_refused_before_anything_runs(repo, selection, words):
    add_project(repo, 'release.static-index = "site"')
    assert words in repo.gpuwheel("run", "--matrix", selection, expect=2).err
    assert repo.gpuwheel("runs", "list", "--json").json["runs"] == []


def test_a_matrix_that_matches_a_cell_is_accepted(repo):
    add_project(repo, 'release.static-index = "site"')
    jobs = repo.gpuwheel("run", "--matrix", "gpu=h100", "--dry-run", "--json").json["jobs"]
    assert [job["matrix"]["gpu"] for job in jobs if job["id"] == "gpu-tests"] == ["h100"]


def test_a_rerun_has_the_jobs_that_the_table_gives_now(repo):
    folder = make_project(repo.root / "sub", PURE + 'checks.old.command = "false"', "pure")
    repo.commit()
    gpuwheel("run", "--job", "plan", cwd=folder, **repo.env)
    make_project(folder, PURE + 'checks.new.command = "true"', "pure")
    jobs = {job["id"] for job in repo.gpuwheel("runs", "rerun", 1, "--failed", "--json").json["jobs"]}
    assert jobs & {"check-old", "check-new"} == {"check-new"}


WRITE_EVERYWHERE = """
cat "$TOOLKIT/file" "$BUILDS/trusted/entry" "$SHARED/trusted/entry" "$CACHE/build-cache/trusted/entry" || exit
test -e "$CACHE/uv/planted" && echo found what was planted
for folder in "$TOOLKIT" "$BUILDS/trusted" "$SHARED/trusted" "$SHARED" \\
    "$CACHE"/{build-cache/trusted,toolkits/new,solved,conda,uv,actions,action-cache,fleet}; do
  mkdir -p "$folder" && touch "$folder/planted"
done
touch "$CACHE/pruned"  # Or else the toolkit that is only half there would go.
true
"""


@pytest.fixture
def caches(repo, tmp_path):
    """A project whose check writes to every part of three caches, which are returned."""
    root = tmp_path / "caches"
    toolkit = "cache/toolkits/some-0123"
    entries = [f"{folder}/trusted/entry" for folder in ("builds", "shared", "cache/build-cache")]
    write_files(root, dict.fromkeys([*entries, f"{toolkit}/file", f"{toolkit}/{RECEIPT}"], ""))
    places = {"CACHE": "cache", "BUILDS": "builds", "SHARED": "shared", "TOOLKIT": toolkit}
    repo.write({"write.sh": "".join(f"{name}={root / path}\n" for name, path in places.items()) + WRITE_EVERYWHERE})
    add_project(repo, 'checks.write.command = "bash write.sh"')
    sandbox = shutil.which("bwrap") or conda_program("bubblewrap", "bwrap")
    repo.env |= {
        "PATH": f"{Path(sandbox).parent}:{os.environ['PATH']}",
        "GPUWHEEL_CACHE_DIR": root / "cache",
        "GPUWHEEL_BUILD_CACHE_DIR": root / "builds",
        "GPUWHEEL_SHARED_CACHE": root / "shared",
    }
    return root


def planted_in(caches):
    found = [file.parent.relative_to(caches).as_posix() for file in caches.rglob("planted")]
    return [folder for folder in found if not folder.startswith("cache/untrusted/")]


def run_check(repo, event, *options):
    result = repo.gpuwheel("run", "--event", event, "--job", "check-write", "--json", "-v", *options)
    assert [job["conclusion"] for job in result.json["jobs"] if job["id"] == "check-write"] == ["success"]
    return result.err


@pytest.mark.parametrize("event", ["pull_request", "merge_group"])
def test_an_untrusted_run_reads_the_caches_and_writes_to_none(repo, caches, event):
    run_check(repo, event)
    assert planted_in(caches) == []


def test_a_branch_that_counts_as_a_pull_request_writes_to_no_cache(repo, caches):
    add_project(repo, 'checks.write.command = "bash write.sh"\nworkflow.pull-request-branches = "pull-request/*"')
    run_check(repo, "push", "--ref", "pull-request/7")
    assert planted_in(caches) == []


def test_a_trusted_run_writes_to_them_all(repo, caches):
    run_check(repo, "workflow_dispatch")
    assert len(planted_in(caches)) == 12


@pytest.mark.slow
def test_only_the_same_pull_request_finds_what_it_wrote(repo, caches):
    run_check(repo, "pull_request")
    assert "found what was planted" in run_check(repo, "pull_request")
    assert "found what was planted" not in run_check(repo, "pull_request", "--ref", "other")
    assert "found what was planted" not in run_check(repo, "workflow_dispatch")


def test_without_a_sandbox_only_a_trusted_run_goes_on(repo, tmp_path):
    write_files(tmp_path, {"bin/bwrap": "#!/bin/sh\nexit 1"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    add_project(repo)
    repo.env["PATH"] = f"{tmp_path}/bin:/usr/bin:/bin"
    assert "--host" in repo.gpuwheel("run", "--job", "plan", "--event", "pull_request", expect=3).err
    assert "the jobs run without one" in repo.gpuwheel("run", "--job", "plan").err
