"""What gpuwheel leaves on the disk, and how that is bounded."""

import os
import signal
import subprocess
import time
from contextlib import nullcontext

import pytest

from gpuwheel.core import progress
from gpuwheel.core.files import disk_usage
from gpuwheel.core.locks import mark_in_use
from gpuwheel.core.platforms import this_platform
from gpuwheel.toolkits.prefix import RECEIPT
from gpuwheel.toolkits.providers import conda
from gpuwheel.toolkits.pruning import prune_toolkits
from gpuwheel.toolkits.recipes import tool_recipe
from gpuwheel.toolkits.store import solve_once
from support.cli import COMMAND, environment, gpuwheel, write_files
from support.projects import TABLE, make_project

PURE = TABLE + 'kernels = false\nwheel.abi = "pure"\n'
MIB = 2**20


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("GPUWHEEL_BUILD_CACHE_DIR")
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)
    return tmp_path / "cache"


def add_toolkit(cache, name, days_unused):
    package = f"{name}-1-0"
    files = {RECEIPT: "", "bin/tool": bytes(MIB), f"conda-meta/{package}.json": "{}"}
    prefix = write_files(cache / "toolkits" / name, files)
    write_files(cache / "conda/packages" / package, {"info/index.json": "{}"})
    os.utime(prefix / RECEIPT, (0, time.time() - days_unused * 86400))
    return prefix


def names_in(folder):
    return sorted(path.name for path in folder.iterdir() if path.is_dir())


def test_pruning_removes_old_toolkits_with_their_packages_but_none_that_is_in_use(cache):
    add_toolkit(cache, "recent", days_unused=1)
    add_toolkit(cache, "old", days_unused=20)
    busy = add_toolkit(cache, "busy", days_unused=20)
    mark_in_use(busy / RECEIPT)
    assert gpuwheel("cache", "show", "--json").json["parts"]["toolkits"] // MIB == 3

    assert gpuwheel("cache", "prune", "--json").json["freed_bytes"] == pytest.approx(MIB, rel=0.01)
    assert names_in(cache / "toolkits") == ["busy", "recent"]
    assert names_in(cache / "conda/packages") == ["busy-1-0", "recent-1-0"]
    assert "Freed" in gpuwheel("cache", "prune", "--older-than", 0).out
    assert names_in(cache / "toolkits") == ["busy"]


def test_pruning_spares_the_packages_of_an_installation_that_it_has_not_seen_begin(tmp_path, monkeypatch):
    class PrunesAtEachStep(progress.Reporter):
        def task(self, title, total_bytes):
            return nullcontext(lambda _done: prune_toolkits(unused_seconds=0, most_bytes=0))

    solution = solve_once(tool_recipe(this_platform(), "bubblewrap"))
    monkeypatch.setenv("GPUWHEEL_CACHE_DIR", str(tmp_path / "cache"))
    unlisted_prefix = tmp_path / "prefix"
    with progress.reporting_to(PrunesAtEachStep()):
        conda.install(solution, unlisted_prefix)
    assert (unlisted_prefix / "bin/bwrap").is_file()
    assert len(names_in(tmp_path / "cache/conda/packages")) == len(solution.packages)


def test_a_limit_that_is_no_size_is_named(cache):
    assert "GPUWHEEL_MAX_DOWNLOADS" in gpuwheel("cache", "prune", expect=2, GPUWHEEL_MAX_DOWNLOADS="lots").err


@pytest.mark.slow
def test_a_build_keeps_the_toolkits_within_their_limit_and_leaves_no_wheel_with_uv(cache, tmp_path):
    for days in (1, 2, 3):
        add_toolkit(cache, f"unused-for-{days}", days)
    project = make_project(tmp_path / "demo", PURE, "pure", {"demo/__init__.py": "", "demo/marker.txt": ""})
    gpuwheel("build", cwd=project, GPUWHEEL_MAX_DOWNLOADS="1 GiB")
    assert list(cache.glob("uv/**/hatchling")) != []
    assert list(cache.rglob("marker.txt")) == []

    (cache / "pruned").unlink()
    gpuwheel("build", cwd=project, GPUWHEEL_MAX_DOWNLOADS="2.5 MiB")
    assert names_in(cache / "toolkits") == ["unused-for-1", "unused-for-2"]


@pytest.mark.slow
def test_the_next_build_removes_the_folders_of_a_killed_one(cache, tmp_path):
    started = tmp_path / "started"
    for key in ("build.before", "test.command"):
        table = PURE + f'{key} = "touch {started}; sleep 5"'
        project = make_project(tmp_path / "killed", table, "pure", {"demo/__init__.py": ""})
        child = subprocess.Popen([*COMMAND, "build"], cwd=project, env=environment())
        while not started.exists():
            assert child.poll() is None
            time.sleep(0.05)
        child.send_signal(signal.SIGKILL)
        child.wait()
        started.unlink()
        assert list(cache.rglob("pyvenv.cfg")) != []

        renamed = {"pyproject.toml": (project / "pyproject.toml").read_text().replace('"demo"', '"other"')}
        renamed["pyproject.toml"] = renamed["pyproject.toml"].partition(key)[0]
        gpuwheel("build", cwd=write_files(tmp_path / "other", renamed | {"other/__init__.py": ""}))
        assert list(cache.rglob("pyvenv.cfg")) == []


@pytest.mark.slow
def test_fifty_builds_leave_the_disk_no_fuller_than_five(cache, tmp_path):
    project = make_project(tmp_path / "demo", PURE + 'cache.max-size = "4 MiB"', "pure", {"demo/__init__.py": ""})
    sizes = []
    for _ in range(50):
        gpuwheel("build", cwd=write_files(project, {"demo/data.bin": os.urandom(MIB)}))
        sizes.append(disk_usage(cache, set()))
    assert sizes[4] > sizes[0] + MIB
    assert max(sizes[5:]) < sizes[4] + MIB  # The cache is within one wheel of its limit by then.
