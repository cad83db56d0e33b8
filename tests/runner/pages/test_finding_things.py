"""Tests, reasons, files and runs can all be reached, also on a narrow screen and after a mistake."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from gpuwheel.core.junit import JunitCase
from gpuwheel.runner.store import records
from support.cli import write_files
from support.stored_runs import job, record

WHEEL = "demo-1.0-py3-none-any.whl"


def test_skipped_tests_and_their_reasons_are_reached_in_a_large_suite(tab, shared_store):
    tested = job("test", tests=records.TestTally(3000, 0, 1200), log="large")
    cases = [JunitCase(f"test_fine_{number}", "passed") for number in range(3000)]
    cases += [JunitCase(f"test_left_{number}", "skipped", "needs sm_100") for number in range(1200)]
    shared_store.save_cases(tested, cases)
    tab.goto(f"/runs/{record(shared_store, [tested]).id}")
    tab.get_by_role("link", name="1200 skipped").click()
    expect(tab.locator(".reasons")).to_contain_text("needs sm_100")
    tab.get_by_role("link", name="Later").click()
    expect(tab.get_by_text("test_left_1199")).to_be_visible()


def test_each_reason_for_not_running_is_shown(tab, shared_store):
    reasons = ["needs a Windows machine", "needs 1 h100 GPU"]
    jobs = [job("test", 0, conclusion="not-run", matrix={"n": n}, reason=text) for n, text in enumerate(reasons)]
    tab.goto(f"/runs/{record(shared_store, jobs).id}")
    expect(tab.locator(".reason")).to_contain_text(sorted(reasons))


@pytest.fixture(scope="module")
def with_files(shared_store, tmp_path_factory):
    file = write_files(tmp_path_factory.mktemp("files"), {"content": "a wheel"}) / "content"
    run = record(shared_store, [job("build", audits=(records.FileAudit(WHEEL, 7, {}, {}),))])
    shared_store.artifacts.add(run, "wheel-linux", {WHEEL: file, ".receipts/a.json": file}, 1, overwrite=False)
    shared_store.artifacts.add(run, "docs", {f"page{n:02}.html": file for n in range(45)}, 1, overwrite=False)
    return f"/runs/{run.id}"


@pytest.mark.parametrize("link", ["Download wheel-linux", WHEEL], ids=["row", "audit"])
def test_a_wheel_downloads_as_a_wheel(tab, with_files, link):
    tab.goto(with_files)
    with tab.expect_download() as download:
        tab.get_by_role("link", name=link).click()
    assert download.value.suggested_filename == WHEEL
    assert Path(download.value.path()).read_text() == "a wheel"


def test_all_files_of_an_artifact_are_listed(tab, with_files):
    tab.goto(with_files)
    tab.locator(".artifact .name", has_text="docs").click()
    tab.get_by_role("link", name="All 45 files").click()
    expect(tab.get_by_role("link", name="page44.html")).to_be_visible()


@pytest.mark.parametrize(("path", "selector"), [("", ".cell.failure"), ("/usage", ".timeline .bar")])
def test_failing_cells_and_the_timeline_fit_a_narrow_screen(tab, shared_store, path, selector):
    jobs = []
    for system in ("linux-x86_64-with-a-long-name", "linux-aarch64"):
        for minor in range(8, 16):
            conclusion = "failure" if minor == 15 else "success"
            jobs.append(job("test", 75, conclusion=conclusion, matrix={"system": system, "python": f"3.{minor}"}))
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.goto(f"/runs/{record(shared_store, jobs).id}{path}")
    box = tab.locator(selector).first.bounding_box()
    assert box["x"] + box["width"] <= 390


@pytest.fixture(scope="module")
def listed(shared_store):
    source = records.SourceState("", "refs/heads/mend-the-leak", "", "", "")
    record(shared_store, [], "From a pull request", ref="refs/pull/912/merge", source=source)
    record(shared_store, [], "On a branch", ref="refs/heads/feature/fast-gemm")
    record(shared_store, [], "Kein Überlauf mehr")
    record(shared_store, [], "Merged (#913)")
    for number in range(60):
        record(shared_store, [], f"Filler {number}")


@pytest.mark.parametrize(
    ("field", "typed", "title"),
    [
        ("Branch or tag", "gemm", "On a branch"),
        ("Branch or tag", "mend-the-leak", "From a pull request"),
        ("Title, commit", "#912", "From a pull request"),
        ("Title, commit", "#913", "Merged (#913)"),
        ("Title, commit", "überlauf", "Kein Überlauf mehr"),
    ],
)
def test_the_list_finds_a_run(tab, listed, field, typed, title):
    tab.goto("/")
    tab.get_by_label(field).fill(typed)
    tab.keyboard.press("Enter")
    expect(tab.locator(".runs a")).to_have_text([title])


def test_the_list_finds_a_run_by_its_number(tab, listed):
    tab.goto("/?text=%2312")
    expect(tab.locator(".runs a")).to_have_attribute("href", "/runs/12")


def test_the_list_leads_back_to_newer_runs(tab, listed):
    tab.goto("/?text=filler")
    tab.get_by_role("link", name="Older runs").click()
    tab.get_by_role("link", name="Newer runs").click()
    expect(tab.locator(".runs a").first).to_have_text("Filler 59")
    expect(tab.get_by_role("link", name="Newer runs")).to_have_count(0)


def test_a_stale_form_leads_back_to_its_run(tab, with_files):
    tab.goto(with_files)
    tab.locator("[name=csrf]").evaluate("field => field.value = 'of an earlier server'")
    tab.get_by_role("button", name="Rerun all").click()
    tab.get_by_role("link", name="Back to run").click()
    expect(tab.locator("h1")).to_contain_text("A change")


def test_a_bad_price_can_be_corrected_where_it_was_typed(tab, with_files):
    tab.goto(f"{with_files}/usage?rate=job=cheap")
    expect(tab.get_by_role("alert")).to_contain_text("is not a rate")
    expect(tab.get_by_label("Prices of a minute")).to_have_value("job=cheap")
