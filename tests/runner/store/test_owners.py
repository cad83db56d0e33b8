"""Runs that share a cache and a store, but cannot see each other's processes, as in two containers."""

import json
import os
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from support.cli import COMMAND, environment

WAITING = """
    a:
      RUNNER
      steps:
      - run: echo waiting; sleep 600
"""
OTHER_CONTAINER = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]


@pytest.fixture
def waiting(repo, tmp_path):
    """A run that holds the group `deploy`, with the folder of its job."""
    if subprocess.run([*OTHER_CONTAINER, "true"], check=False).returncode:
        pytest.skip("a namespace for process ids cannot be made here")
    repo.env["GPUWHEEL_CACHE_DIR"] = tmp_path / "cache"
    repo.workflow(WAITING, "on: push\nconcurrency: deploy")
    repo.workflow("a: {runs-on: linux, steps: [run: echo second]}", name="free")
    repo.workflow("a: {runs-on: linux, steps: [run: echo second]}", "on: push\nconcurrency: deploy", name="grouped")
    with repo.start("--host", until="waiting") as child:
        (child.temp,) = tmp_path.glob("cache/jobs/*/*/temp")
        yield child
        child.terminate()


def start_elsewhere(repo, *arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(
        [*OTHER_CONTAINER, *COMMAND, *arguments], cwd=repo.root, env=environment(**repo.env), **pipes
    )


def elsewhere(repo, *arguments):
    child = start_elsewhere(repo, *arguments)
    output = child.communicate()[0]
    assert child.returncode == 0, output
    return output


def kill(child):
    """End a run as `kill -9` does, and its job too, which has no sandbox to end it."""
    processes = psutil.Process(child.pid).children(recursive=True)
    child.kill()
    child.wait()
    for each in processes:
        with suppress(psutil.NoSuchProcess):
            each.kill()


def test_a_workspace_is_removed_only_once_its_run_is_dead(repo, waiting):
    elsewhere(repo, "run", "free", "--host")
    assert waiting.temp.exists()
    kill(waiting)
    elsewhere(repo, "run", "free", "--host")
    assert [path.name for path in (repo.env["GPUWHEEL_CACHE_DIR"] / "jobs").iterdir()] == ["CACHEDIR.TAG"]


def test_a_run_is_interrupted_only_once_it_is_dead(repo, waiting):
    assert json.loads(elsewhere(repo, "runs", "show", "1", "--json"))["conclusion"] == "running"
    kill(waiting)
    assert json.loads(elsewhere(repo, "runs", "show", "1", "--json"))["conclusion"] == "interrupted"


def test_a_concurrency_group_is_free_only_once_its_holder_is_dead(repo, waiting):
    with start_elsewhere(repo, "run", "grouped", "--host") as second:
        assert any("Waiting for the concurrency group deploy" in line for line in second.stdout)
        kill(waiting)
        assert "[a] second" in second.stdout.read()


@pytest.mark.parametrize(("days", "is_kept"), [(1, True), (8, False)])
def test_the_folder_of_an_older_gpuwheel_is_kept_for_a_week(repo, tmp_path, days, is_kept):
    folder = tmp_path / "cache/jobs/4000000-abcdefgh"
    folder.mkdir(parents=True)
    os.utime(folder, (0, time.time() - days * 86400))
    repo.workflow("a: {runs-on: linux, steps: [run: echo]}")
    repo.run("--host", GPUWHEEL_CACHE_DIR=tmp_path / "cache")
    assert folder.exists() == is_kept
