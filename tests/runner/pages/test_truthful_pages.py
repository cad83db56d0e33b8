"""What the pages state is true, also after a rerun, a crash or the loss of the server."""

import re
import time

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from gpuwheel.core.junit import JunitCase
from gpuwheel.runner.store import records
from support.cli import write_files
from support.repository import Repository
from support.stored_runs import START, job, job_address, job_with_log, record, record_again, serving_runs


@pytest.fixture(scope="module")
def failed_run(shared_store, tmp_path_factory):
    """A real run in which several jobs fail without an `::error::` of their own."""
    repo = Repository(tmp_path_factory.mktemp("failing"))
    repo.env["GPUWHEEL_DATA_DIR"] = shared_store.root
    repo.workflow("""
        twins:
          RUNNER
          steps:
            - run: "set -e\\nexit 3"
            - {run: "set -e\\ntrue", if: always()}
        lint:
          RUNNER
          strategy: {fail-fast: false, matrix: {python: [11, 12]}}
          steps:
            - {name: Check, run: "echo 'a.py:${{ matrix.python }}:1: F401 unused import'; seq 3000; false"}
            - {name: Tidy, run: seq 3000, if: always()}
        docs:
          RUNNER
          steps: [{name: Check, run: "echo 'make: no rule for html'; false"}]
    """)
    return repo.run(expect=1).json["id"]


def test_two_steps_of_one_name_each_have_their_own_result(tab, failed_run):
    tab.goto(f"/runs/{failed_run}")
    tab.get_by_role("link", name="twins: failure").click()
    marks = tab.locator("#log summary .mark").all()
    assert [mark.get_attribute("aria-label") for mark in marks] == ["failure", "success"]


def test_plain_failures_are_told_apart_by_their_last_telling_lines(tab, failed_run):
    tab.goto(f"/runs/{failed_run}")
    expect(tab.get_by_role("heading", name="Annotations")).to_contain_text("4, from 3 causes")
    expect(tab.locator("#problems")).to_contain_text("make: no rule for html")


@pytest.mark.parametrize("link", ["F401 unused import", "lint (11): failure"])
def test_a_cause_and_a_failed_job_open_at_the_error_under_its_heading(tab, failed_run, link):
    tab.goto(f"/runs/{failed_run}")
    tab.get_by_role("link", name=link).click()
    expect(tab.locator("#log .line", has_text="F401 unused import")).to_be_in_viewport()
    expect(tab.locator("#log summary", has_text="Check")).to_be_in_viewport()


def test_a_test_that_is_past_a_cells_first_hundred_failures_still_counts(tab, shared_store):
    jobs = []
    for python in ("3.11", "3.12", "3.13"):
        others = [f"test_{number}" for number in range(150 if python == "3.11" else 0)]
        names = [*others, "test_everywhere"]
        tally = records.TestTally(0, len(names), 0, dict.fromkeys(names[:100], "no"))
        cell = job("test", matrix={"python": python}, conclusion="failure", tests=tally, log=f"many-{python}")
        shared_store.save_cases(cell, [JunitCase(name, "failed", "no") for name in names])
        jobs.append(cell)
    tab.goto(f"/runs/{record(shared_store, jobs).id}")
    expect(tab.locator("li", has_text="test_everywhere").locator(".pattern")).to_have_text("fails everywhere")


@pytest.fixture(scope="module")
def rerun(shared_store, tmp_path_factory):
    """A run that failed in 12 s, and then passed in 1.2 s with another log and another artifact."""
    files = write_files(tmp_path_factory.mktemp("files"), {"first": "first", "second": "second"})
    record(shared_store, [job("a", 11)], workflow="again.yml")
    failed = job_with_log(shared_store, "a", ["of the first attempt"], seconds=12, conclusion="failure")
    first = record(shared_store, [failed], conclusion="failure", workflow="again.yml")
    shared_store.artifacts.add(first, "out", {"file": files / "first"}, 1, overwrite=False)
    passed = job_with_log(shared_store, "a", ["of the second attempt"], seconds=1.2, started=100)

    def run_again():
        if shared_store.last_attempt(first.id) == 1:
            second = record_again(shared_store, first, [passed], started=100)
            shared_store.artifacts.add(second, "out", {"file": files / "second"}, 1, overwrite=False)

    return first, failed, run_again


def test_links_from_before_a_rerun_keep_their_meaning(tab, rerun):
    first, failed, run_again = rerun
    tab.goto(f"/runs/{first.id}")
    download = tab.get_by_role("link", name="Download out").evaluate("link => link.href")
    tab.goto(job_address(first, failed))
    line = tab.locator("#L1 a").evaluate("link => link.href")
    run_again()
    tab.goto(line)
    expect(tab.locator("#log")).to_contain_text("of the first attempt")
    expect(tab.locator("#heading")).to_contain_text("This is attempt 1 of 2")
    tab.goto(download)
    expect(tab.locator("h1")).to_contain_text("is now that of attempt 2")


def test_an_earlier_attempt_offers_no_file_of_a_later_one(tab, rerun):
    first, _, run_again = rerun
    run_again()
    tab.goto(f"/runs/{first.id}?attempt=1")
    expect(tab.locator("#artifacts")).to_contain_text("out is now that of attempt 2")
    expect(tab.get_by_role("link", name="Download out")).to_have_count(0)


@pytest.mark.parametrize(("attempt", "conclusion", "took"), [(1, "failure", "12s"), (2, "success", "13s")])
def test_the_trend_has_a_run_as_it_was_after_the_attempt_in_view(tab, rerun, attempt, conclusion, took):
    first, _, run_again = rerun
    run_again()
    tab.goto(f"/runs/{first.id}/usage?attempt={attempt}")
    row = tab.locator(".trend .critical")
    expect(row.locator(".mark")).to_have_attribute("aria-label", conclusion)
    expect(row.locator(".number").first).to_have_text(took)


def test_a_run_is_seen_to_end_while_text_is_selected(tab, shared_store):
    run = record(shared_store, [job("a")], conclusion="running")
    tab.goto(f"/runs/{run.id}")
    tab.locator("h1").select_text()
    shared_store.update(replace(run, conclusion="success"))
    expect(tab.locator("#conclusion")).to_contain_text("success")
    assert tab.evaluate("getSelection().toString()").startswith("A change")


def test_a_page_whose_server_is_gone_no_longer_says_running(tab, shared_store):
    run = record(shared_store, [job("a")], conclusion="running")
    with serving_runs(GPUWHEEL_DATA_DIR=shared_store.root) as (url, _):
        tab.goto(f"{url}runs/{run.id}")
    expect(tab.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(tab.locator("#conclusion")).to_contain_text("unknown")


def test_a_killed_run_has_the_time_that_it_lived(tab, shared_store, repo):
    repo.env["GPUWHEEL_DATA_DIR"] = shared_store.root
    repo.workflow("a:\n  RUNNER\n  steps: [{run: sleep 1.5; echo begun; sleep 60}]")
    child = repo.start(until="begun")
    child.kill()
    child.communicate()
    tab.goto(f"/runs/{shared_store.recent(1)[0].id}")
    expect(tab.locator("#heading .facts")).not_to_contain_text(re.compile(r"\s0s"))
    tab.get_by_role("link", name="a: interrupted").click()
    expect(tab.locator("#job .facts")).to_contain_text(re.compile(r"interrupted\s+[0-9.]+s"))


def test_cancel_shows_that_it_is_cancelling(tab, shared_store):
    run = record(shared_store, [job("a", conclusion="running", started=time.time() - START)], conclusion="running")
    tab.goto(f"/runs/{run.id}")
    tab.get_by_role("button", name="Cancel").click()
    expect(tab.locator("#conclusion")).to_contain_text("cancelling")
    expect(tab.get_by_role("button", name="Cancelling")).to_be_disabled()


def test_gpu_time_nodes_and_small_costs_are_those_that_were_stored(tab, shared_store):
    on_gpus = job("test", 90, gpus=2, node="rack-7", runner="gpu")
    run = record(shared_store, [on_gpus])
    tab.goto(f"/runs/{run.id}/usage?rate=job=0.0006")
    expect(tab.locator(".figures div", has_text="GPU time")).to_contain_text("3m 0s")
    expect(tab.locator(".figures div", has_text="Cost")).to_contain_text("0.00090")
    expect(tab.locator(".timeline")).to_contain_text("on rack-7")
    tab.goto(job_address(run, on_gpus))
    expect(tab.locator("#job")).to_contain_text("on rack-7, as gpu")
