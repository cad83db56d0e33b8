"""No process of a build outlives it, and the tracer changes nothing else about how processes behave."""

import subprocess
import time

import psutil
import pytest

from support.cli import COMMAND, environment
from support.libraries import GCC, build_library, library_project
from support.ptrace import without_ptrace

SOURCE = {"a.c": '#include "b.h"\nint value(void) { return VALUE; }', "b.h": "#define VALUE 1"}


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("is_traced", [True, False], ids=["traced", "where tracing is forbidden"])
def test_the_orphans_of_a_killed_build_do_not_write_into_the_next(tmp_path, is_traced):
    """The first build leaves a process that keeps rewriting a header, by the path that the next build has too."""
    mark = tmp_path / "pid"
    vandal = f'echo $$ > {mark}.part; mv {mark}.part {mark}; while :; do echo "#define VALUE 2" > $0; sleep 0.01; done'
    command = f"if [ $UV_FIRST ]; then setsid sh -c '{vandal}' $PWD/b.h >/dev/null 2>&1 & wait; fi; sleep 0.1; {GCC}"
    project = library_project(tmp_path / "demo", SOURCE, command)
    clean = build_library(project, "--no-cache")["bytes"]

    words = [*([] if is_traced else [without_ptrace(tmp_path)]), *COMMAND, "build", "--only", "lib-*", "--no-cache"]
    first = subprocess.Popen(words, cwd=project, env=environment(UV_FIRST=1), stderr=subprocess.DEVNULL)
    while not mark.exists():
        assert first.poll() is None
        time.sleep(0.05)
    orphan = psutil.Process(int(mark.read_text()))
    first.kill()
    first.wait()
    try:
        assert build_library(project, "--no-cache")["bytes"] == clean
        assert has_ended(orphan)
    finally:
        if not has_ended(orphan):
            orphan.kill()


def test_a_server_that_a_build_starts_lasts_until_the_build_ends(tmp_path):
    before = f'build.before = "sleep 600 >/dev/null 2>&1 & echo $! > {tmp_path}/pid"'
    project = library_project(tmp_path / "demo", SOURCE, f"kill -0 $(cat {tmp_path}/pid) && {GCC}", before)
    build_library(project)
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or has_ended(psutil.Process(pid))


@pytest.mark.parametrize(
    "script",
    [
        "test \"$(sh -c 'yes; echo $? > status' | head -1; cat status)\" = \"$(printf 'y\\n141')\"",
        "sleep 600 & kill -STOP $!; kill -CONT $!; kill -TERM $!; wait $! || test $? = 143",
        "trap 'touch caught' USR1; kill -USR1 $$; test -e caught",
    ],
    ids=["a broken pipe", "stop and continue", "a handler"],
)
def test_signals_reach_a_builds_processes(tmp_path, script):
    assert build_library(library_project(tmp_path / "demo", SOURCE, f"{script} && {GCC}"))["status"] == "built"


def test_a_failed_command_is_named_and_not_the_tracer(tmp_path):
    cell = build_library(library_project(tmp_path / "demo", SOURCE, "exit 7"), expect=1)
    assert cell["error"]["message"] == "sh exited with status 7"
