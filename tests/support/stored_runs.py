"""Runs that are written straight into a store, and a server for them."""

import re
import subprocess
import time
from contextlib import contextmanager

from msgspec.structs import replace

from gpuwheel.runner.store.records import JobRecord, RunRecord
from support.cli import COMMAND, environment

START = time.time() - 86400


def job(path, seconds=1, started=0, conclusion="success", matrix=None, name=None, **fields):
    *callers, job_id = path.split("/")
    matrix = matrix or {}
    name = name or " ".join([job_id, *map(str, matrix.values())])
    times = {"started": START + started, "seconds": seconds}
    return JobRecord(f"{path} {name}", job_id, name, matrix, conclusion, tuple(callers), **times | fields)


def record(store, jobs, title="A change", conclusion="success", **fields):
    facts = {"workflow": ".github/workflows/ci.yml", "event": "push", "ref": "refs/heads/main", "sha": "1f2e3d4c" * 5}
    run = store.begin(
        RunRecord(None, 1, title, started=START, repository="us/demo", **facts | fields), "us/demo", b"{}"
    )
    for each in jobs:
        store.save_job(run, each)
    run = replace(run, conclusion=conclusion, seconds=max((each.ended for each in jobs), default=START) - START)
    store.update(run)
    return run


def times_on_usage_page(text):
    """Read the jobs and their seconds from the text of GitHub's page of a run's usage."""
    rows = re.findall(r"^(.+)\n(?:(\d+)m )?(\d+)s$", text, re.MULTILINE)
    return {name: 60 * int(minutes or 0) + int(seconds) for name, minutes, seconds in rows}


@contextmanager
def serving_runs(*arguments, **env):
    """Yield the address that the server prints, and its process."""
    command = [*COMMAND, "serve", "--port", "0", *arguments]
    with subprocess.Popen(command, env=environment(**env), stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip(), server
        finally:
            server.terminate()
