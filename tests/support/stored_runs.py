"""Runs that are written straight into a store, and a server for them."""

import json
import re
import shutil
import sqlite3
import subprocess
import time
import urllib.request
import uuid
from contextlib import closing, contextmanager

from msgspec.structs import replace

from gpuwheel.runner.pages.render import job_id
from gpuwheel.runner.store.records import JobRecord, RunRecord
from support.cli import COMMAND, REPOSITORY, environment, git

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


def record_again(store, run, jobs, started):
    """Store a successful further attempt of a run, which starts some seconds after the first."""
    attempt = store.begin(replace(run, started=START + started), "us/demo", b"{}")
    for each in jobs:
        store.save_job(attempt, each)
    attempt = replace(attempt, conclusion="success", seconds=max(each.ended for each in jobs) - attempt.started)
    store.update(attempt)
    return attempt


def job_with_log(store, path, lines, **fields):
    log = f"{uuid.uuid4().hex}.log"
    (store.root / log).write_text("".join(f"{line}\n" for line in lines))
    return job(path, log=log, **fields)


def job_address(run, record):
    return f"/runs/{run.id}/jobs/{job_id(record)}"


@contextmanager
def serving_runs(*arguments, **env):
    """Yield the address that the server prints, and its process."""
    command = [*COMMAND, "serve", "--port", "0", *arguments]
    with subprocess.Popen(command, env=environment(**env), stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip(), server
        finally:
            server.terminate()


def press(url, run_id, action):
    """Send the form of a run's page, as its buttons do."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = f"{url.rstrip('/')}/runs/{run_id}"
    token = re.search(r'name="csrf" value="(.+?)"', opener.open(page).read().decode())[1]
    opener.open(f"{page}/{action}", f"csrf={token}".encode()).close()


def restore(repo, version):
    """Give a repository the store that gpuwheel wrote at a format version, and return its folder."""
    stored = REPOSITORY / "tests/formats" / version
    data = shutil.copytree(stored / "data", repo.env["GPUWHEEL_DATA_DIR"])
    script = (stored / "runs.sql").read_text().replace("REPOSITORY", str(repo.root))
    script = script.replace("HEAD_SHA", git(repo.root, "rev-parse", "HEAD").strip())
    with closing(sqlite3.connect(data / "runs.sqlite")) as database:
        database.executescript(script)
    repo.write({".github/workflows/ci.yml": (stored / "ci.yml").read_text()})
    return data


def restore_pipeline_of_version_1(repo, **options):
    """Store a request whose workflow is its own text. Its job prints `déjà shared` if it has the cache."""
    text = "on: push\njobs: {a: {runs-on: linux, steps: [run: test -w $GPUWHEEL_CACHE_DIR/uv && echo déjà shared]}}"
    request = {"folder": str(repo.root), "workflow": ".github/workflows/gpuwheel.yml", "own_text": text, **options}
    with closing(sqlite3.connect(restore(repo, "1") / "runs.sqlite")) as database, database:
        database.execute("UPDATE runs SET request = ?", [json.dumps(request, ensure_ascii=False).encode()])
