"""Memory, cores and disk."""

import subprocess

import pytest

from gpuwheel.core.locations import cache_dir
from gpuwheel.core.resources import usable_cores, usable_memory
from support.cli import COMMAND, environment, write_files
from support.libraries import GCC, build_library, library_project

SOURCE = {"a.c": "int a;"}


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/memory.max": "1000000\n",
            "sys/fs/cgroup/job/step/memory.max": "max\n",
            "sys/fs/cgroup/cpu.max": "max 100000\n",
            "sys/fs/cgroup/job/step/cpu.max": "50000 100000\n",
        },
        {
            "proc/self/cgroup": "3:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_a_containers_limits_count(tmp_path, files):
    assert usable_memory(write_files(tmp_path, files)) == 1000000
    assert usable_cores(tmp_path) == 1


def test_jobs_times_threads_fit_the_memory(tmp_path):
    show = 'echo "knobs $CMAKE_BUILD_PARALLEL_LEVEL $MAX_JOBS $(env | sed -n s/^MAKE.*=//p) $NVCC_THREADS" && ' + GCC
    for table, expected in (
        (f'build.memory-per-job = "{usable_memory() * 2 // 3}"', "1 1 -j1 1"),
        ("build.jobs = 8\nbuild.env.NVCC_THREADS = 4", "2 2 -j2 4"),
        ("build.jobs = 2\nbuild.env.NVCC_THREADS = 8", "1 1 -j1 2"),
    ):
        assert f"| knobs {expected}\n" in build_library(library_project(tmp_path, SOURCE, show, table), "-v")["err"]


@pytest.mark.slow
def test_a_backend_that_obeys_no_knob_is_held_to_the_limit_all_the_same(tmp_path):
    """gcc's -wrapper runs a script around each of its passes, and two that overlap fail."""
    files = {f"{name}.c": f"int {name};" for name in "abc"} | {"alone": 'mkdir busy && sleep 0.2 && "$@" && rmdir busy'}
    command = "for c in *.c; do gcc -fPIC -wrapper sh,alone -c $c -o $c.o & done; wait; gcc -shared ?.c.o -o liba.so"
    assert build_library(library_project(tmp_path, files, command, "build.jobs = 1"))["compiled"] == [
        "a.c",
        "b.c",
        "c.c",
    ]


def test_a_killed_compiler_is_named_and_tried_again_with_fewer_jobs(tmp_path):
    for most, expect in (("2", 0), ("0", 1)):
        files = SOURCE | {"killer": f'if [ "$MAX_JOBS" -gt {most} ]; then kill -9 $$; fi; exec "$@"'}
        project = library_project(tmp_path, files, table="build.jobs = 8", flags="-wrapper sh,killer")
        cell = build_library(project, expect=expect)
        assert "probably for lack of memory; trying 2 at a time" in cell["err"]
    assert "even when it ran alone" in cell["error"]["message"]


def test_space_is_checked_before_a_download(tmp_path):
    (tmp_path / "cache").mkdir()
    script = f'mount -t tmpfs -o size=50m none cache && ln -s {cache_dir()}/conda cache && exec "$@"'
    isolate = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*isolate, "true"], cwd=tmp_path, check=False).returncode:
        pytest.skip("a small disk cannot be mounted here")
    env = environment(GPUWHEEL_CACHE_DIR=tmp_path / "cache")
    done = subprocess.run(
        [*isolate, *COMMAND, "toolkit", "install", "13.0"],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    assert "installing cuda13.0 needs about" in done.stderr
