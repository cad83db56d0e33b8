"""Who may ask, the API, usage, and reading long logs."""

import http.client
import json
import re
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.runner.insight import log_search, logs
from gpuwheel.runner.insight.causes import causes_of
from gpuwheel.runner.insight.grids import stages_of
from gpuwheel.runner.store.records import Annotation
from gpuwheel.runner.store.runs import Store
from support.cli import gpuwheel, write_files
from support.stored_runs import START, job, record, serving_runs


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_DATA_DIR", str(tmp_path / "data"))
    return Store(tmp_path / "data")


def ask(url, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", urlsplit(url).port)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    response.text = response.read().decode(errors="replace")
    connection.close()
    return response


def test_other_sites_get_nothing(store):
    record(store, [job("a")], conclusion="running")
    with serving_runs() as (url, _):
        assert url.startswith("http://127.0.0.1:")
        assert [ask(url, "/", Host=host).status for host in ("localhost:1", "example.invalid", "10.0.0.1")] == [
            200,
            421,
            421,
        ]
        assert ask(url, "/api/runs", Origin="http://example.invalid").status == 403
        form = "csrf=" + re.search(r'name="csrf" value="(.+?)"', ask(url, "/runs/1").text)[1]
        assert ask(url, "/runs/1/cancel?" + form).status == 405
        assert [ask(url, "/runs/1/cancel", "POST", body).status for body in ("", "csrf=é".encode())] == [403, 403]
        assert ask(url, "/runs/1/cancel", "POST", form, Origin="null").status == 403
        assert not store.is_cancel_requested(store.run(1))
        assert ask(url, "/runs/1/cancel", "POST", form).status == 303
        assert store.is_cancel_requested(store.run(1))


def test_a_server_that_others_can_reach_needs_a_token(store):
    with serving_runs("--allow-host", "ci.example.invalid") as (url, _):
        token = url.partition("token=")[2]
        assert [ask(url, path).status for path in ("/", "/api/runs", "/static/pages.css", "/?token=wrong")] == [401] * 4
        assert ask(url, "/api/runs", Authorization=f"Bearer {token}", Host="ci.example.invalid").status == 200
        response = ask(url, f"//elsewhere?token={token}")
        assert response.getheader("Location") == "/elsewhere"
        assert ask(url, "/", Cookie=response.getheader("Set-Cookie").partition(";")[0]).status == 200
    assert "will not do as a token" in gpuwheel("serve", expect=2, GPUWHEEL_SERVE_TOKEN="short").err


def test_an_artifact_is_never_shown_and_never_sent_damaged(store, tmp_path):
    run = record(store, [job("a")])
    files = {"index.html": write_files(tmp_path, {"page": "<script>"}) / "page"}
    _, artifact = store.artifacts.add(run, "docs", files, 1, overwrite=False)
    store.artifacts.add(run, "old", files, -1, overwrite=False)
    with serving_runs() as (url, _):
        response = ask(url, "/runs/1/artifact?name=docs&file=index.html")
        assert response.text == "<script>"
        assert response.getheader("Content-Type") == "application/octet-stream"
        assert response.getheader("Content-Disposition").startswith("attachment")
        assert "has expired" in ask(url, "/runs/1/artifact?name=old").text
        (store.root / "blobs" / artifact.files[0].sha256).write_text("other")
        assert ask(url, "/runs/1/artifact?name=docs").status == 409
        paths = (
            "/runs/1/artifact?name=docs&file=../runs.sqlite",
            "/runs/2",
            "/runs/x",
            "/runs/1?attempt=9",
            "/runs/1/jobs/x",
        )
        assert {ask(url, path).status for path in paths} == {404}


def test_the_api_mirrors_the_commands(store):
    record(store, [job("a")], "First")
    record(store, [job("a")], "Second", "failure", ref="refs/tags/v1")
    pairs = {
        "/api/runs/1": ["show", "1"],
        "/api/runs/2/usage?rate=job=2": ["usage", "2", "--rate", "job=2"],
        "/api/runs?conclusion=failure&ref=v1&text=SEC": [
            "list",
            "--conclusion",
            "failure",
            "--ref",
            "v1",
            "--text",
            "SEC",
        ],
    }
    with serving_runs() as (url, _):
        answers = [json.loads(ask(url, path).text) for path in pairs]
    assert answers == [gpuwheel("runs", *command, "--json").json for command in pairs.values()]
    assert [run["id"] for run in answers[2]["runs"]] == [2]


def test_usage(store):
    record(store, [job("a", 30)])
    jobs = [
        job("kept", 1000, started=-5000),
        job("plan", 60),
        job("build/compile", 600, 60, needs=("plan",), matrix={"x": 1}, saved_seconds=90, runner="windows-2025"),
        job("build/compile", 120, 60, needs=("plan",), matrix={"x": 2}),
        job("lint", 690),
        job("test", 60, 720, needs=("build",), gpus=2, queued=START + 660),
    ]
    record(store, jobs)
    usage = gpuwheel("runs", "usage", "2", "--json", GPUWHEEL_RATES="job=1 gpu=10 windows*=3").json
    figures = ("seconds", "wall_seconds", "critical_seconds", "gpu_seconds", "queue_seconds", "saved_seconds", "cost")
    assert [usage[name] for name in figures] == pytest.approx([1530, 780, 720, 120, 60, 90, 65.5])
    assert [each["name"] for each in usage["jobs"] if each["critical"]] == ["plan", "compile 1", "test"]
    assert [each["seconds"] for each in usage["trend"]] == [30, 1530]
    assert "not a rate" in gpuwheel("runs", "usage", "2", "--rate", "gpu=-1", expect=2).err
    assert "| Job time | 25m 30s |" in gpuwheel("runs", "report", "2", "--markdown", "-o", "-").out


def test_the_job_time_of_a_large_run_is_the_sum_of_seconds_that_are_not_rounded_to_minutes(store):
    record(store, [job("a", 410, name=f"job {number}") for number in range(61)])
    assert re.search("Job time +6h 56m 50s", gpuwheel("runs", "usage", "1").out)
    with serving_runs() as (url, _):
        assert "6h 56m 50s" in ask(url, "/runs/1/usage").text


def test_one_cancellation_is_one_cause(store):
    messages = ("Canceling since a higher priority waiting request for CI exists", "The operation was canceled.")
    jobs = [
        job("a", matrix={"n": n}, annotations=tuple(Annotation("error", "a", text) for text in messages))
        for n in range(25)
    ]
    record(store, jobs)
    assert [(cause.first.message, len(cause.jobs), len(cause.annotations)) for cause in causes_of(store.run(1))] == [
        (messages[0], 25, 50)
    ]


def test_a_grid_has_the_axes_and_not_what_follows_from_them(store):
    cells = [
        {"image": f"i{python}{cuda}", "python": python, "with": {"cuda": cuda}}
        for python in ("3.10", "3.9", "3.11")
        for cuda in (12, 13)
    ]
    record(store, [job("a", matrix=matrix) for matrix in cells])
    grid = stages_of(store.run(1))[0][0].grid
    assert grid.columns == ["3.9", "3.10", "3.11"]
    assert grid.row_axes == ["with.cuda"]
    assert list(grid.rows) == [("12",), ("13",)]


@given(lengths=st.lists(st.integers(0, 40), min_size=1, max_size=40), first=st.integers(1, 40))
def test_lines_keep_their_numbers_across_blocks(tmp_path_factory, lengths, first):
    lines = [f"{number}" + "x" * length for number, length in enumerate(lengths, 1)]
    file = write_files(tmp_path_factory.mktemp("log"), {"log": "".join(f"{line}\n" for line in lines)}) / "log"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logs, "_BLOCK", 48)
        patch.setattr(log_search, "_BLOCK", 48)
        patch.setattr(logs, "LINES_IN_A_WINDOW", 5)
        numbered = list(enumerate(lines, 1))
        assert logs.read_window(file, None) == logs.LogWindow(numbered[-5:], len(lines))
        assert logs.read_window(file, first).lines == numbered[min(first, len(lines)) - 1 :][:5]
        assert list(log_search.matching_lines(file, "1X")) == [pair for pair in numbered if "1x" in pair[1]]


@given(lines=st.lists(st.sampled_from(["", "x" * 7, "a ##[step]no", "##[step]one", "##[endgroup]"]), max_size=40))
def test_headings_are_found_across_blocks(tmp_path_factory, lines):
    file = write_files(tmp_path_factory.mktemp("log"), {"log": "".join(f"{line}\n" for line in lines)}) / "log"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logs, "_BLOCK", 16)
        found = [marker.number for marker in logs.read_outline(file)]
    assert found == [number for number, line in enumerate(lines, 1) if line.startswith("##[")]
