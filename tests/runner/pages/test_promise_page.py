"""The promise on a run's page and in its reports."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from gpuwheel.core.promise import Note, Promise, Proof, WheelProofs
from gpuwheel.runner.store.runs import Store
from support.cli import gpuwheel
from support.stored_runs import job, record, serving_runs

MARKUP = "<b class=planted>"
PROOFS = {
    "t4": Proof("loaded", notes=(Note("A test did not run", "no runner", "test-t4"),)),
    "a100": Proof("test failed", notes=(Note("test-a100 failed", MARKUP, "test-a100"),)),
    "h100": Proof("kernels launched", models=("NVIDIA H200",), kernels="3 of 4 kernels launched"),
    "rtx5090": Proof("tested", models=("NVIDIA GeForce RTX 5090",), reused_from=("1",)),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Run 1 has no promise, and run 2 has one of 40 wheels."""
    names = [f"demo-1.0+cu{number}-cp312-cp312-manylinux_2_28_x86_64.whl" for number in range(40)]
    wheels = tuple(WheelProofs(name, "0" * 64, Proof("tested"), PROOFS) for name in names)
    jobs = [
        job("gpu-tests", name="test-t4", conclusion="not-run", reason="needs 1 sm_75 GPU"),
        job("gpu-tests", name="test-a100", conclusion="failure", log="a100.log"),
        job("status", conclusion="failure", promise=Promise(tuple(PROOFS), wheels, ("gpu-tests did not succeed",))),
    ]
    folder = tmp_path_factory.mktemp("data")
    with closing(Store(folder)) as store:
        (store.root / "a100.log").write_text("")
        record(store, [job("build")])
        record(store, jobs, conclusion="failure")
    return folder


@pytest.fixture(scope="module")
def page(browser, data):
    with serving_runs(GPUWHEEL_DATA_DIR=data) as (url, _), browser.new_context(base_url=url) as context:
        page = context.new_page()
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto("/runs/2")
        yield page


def cell(page, gpu):
    return page.locator(f'#promise td[data-device="{gpu}"]').first


def test_it_is_the_first_section(page):
    expect(page.locator("main h2").first).to_contain_text("Promise")


@pytest.mark.parametrize(
    ("gpu", "words"),
    [("t4", "loaded"), ("a100", "test failed"), ("h100", "3 of 4 kernels launched"), ("h100", "on NVIDIA H200")],
)
def test_a_cell_says_how_far_its_wheel_got(page, gpu, words):
    expect(cell(page, gpu)).to_contain_text(words)


def test_a_reused_result_links_to_its_run(page):
    expect(cell(page, "rtx5090").get_by_role("link", name="run 1")).to_have_attribute("href", "/runs/1")


def test_a_failure_links_to_its_job(page):
    expect(page.locator("#promise").get_by_role("link", name="test-a100", exact=True)).to_be_visible()


def test_all_wheels_share_the_footnote_that_says_why_a_test_did_not_run(page):
    expect(page.locator("#promise li", has_text="A test did not run: needs 1 sm_75 GPU")).to_have_count(1)


def test_the_verdict_has_its_reason(page):
    expect(page.locator("#promise .release")).to_have_text("Cannot be released gpu-tests did not succeed")


def test_markup_in_a_reason_stays_text(page):
    expect(page.locator("#promise")).to_contain_text(MARKUP)


def test_the_last_gpu_is_on_a_narrow_screen(page):
    box = cell(page, "rtx5090").bounding_box()
    assert box["x"] + box["width"] <= 390


@pytest.mark.parametrize(
    ("options", "words"), [([], "3 of 4 kernels launched"), (["--markdown"], "| tested, reused (5,6) |")]
)
def test_a_report_has_it(data, options, words):
    assert words in gpuwheel("runs", "report", 2, "--out", "-", *options, GPUWHEEL_DATA_DIR=data).out
