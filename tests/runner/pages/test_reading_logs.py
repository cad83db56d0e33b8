"""Searching a log, and following one that grows."""

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from gpuwheel.runner.store.records import Annotation, StepRecord
from support.stored_runs import job_address, job_with_log, record

GCC = "\x1b[01m\x1b[Ka.c:1:19:\x1b[m\x1b[K \x1b[01;31m\x1b[Kerror: \x1b[m\x1b[Kexpected ';'"


@pytest.fixture(scope="module")
def address(shared_store):
    lines = ["##[step]Build", GCC, "ÉCHEC du test", *(f"needle {number}" for number in range(1, 451)), "Warning: old"]
    finished = job_with_log(shared_store, "a", lines, annotations=(Annotation("warning", "a", "old"),))
    return job_address(record(shared_store, [finished]), finished)


def search(tab, address, text):
    tab.goto(address)
    tab.get_by_label("Search the whole log").fill(text)
    tab.keyboard.press("Enter")


@pytest.mark.parametrize(("typed", "marked"), [("a.c:1:19: error:", "a.c:1:19: error:"), ("échec", "ÉCHEC")])
def test_a_search_finds_and_marks_what_the_reader_sees(tab, address, typed, marked):
    search(tab, address, typed)
    expect(tab.get_by_role("heading", name="1 matching line")).to_be_visible()
    assert "".join(tab.locator("#log mark").all_text_contents()) == marked


def test_a_search_goes_to_the_next_and_the_previous_match_and_keeps_its_word(tab, address):
    search(tab, address, "needle")
    tab.get_by_role("link", name="Next").click()
    expect(tab.locator(".line.wanted code")).to_have_text("needle 2")
    tab.get_by_role("link", name="Previous").click()
    expect(tab.locator(".line.wanted code")).to_have_text("needle 1")
    expect(tab.get_by_label("Search the whole log")).to_have_value("needle")


def test_a_search_goes_past_two_hundred_matches(tab, address):
    search(tab, address, "needle")
    tab.get_by_role("link", name="Later matches").click()
    expect(tab.locator("#finder")).to_contain_text("201 of 450 matching lines")
    expect(tab.locator(".line.wanted", has_text="needle 201")).to_be_in_viewport()


def test_an_annotation_leads_to_its_line(tab, address):
    tab.goto(address)
    tab.locator("#job").get_by_role("link", name="old").click()
    expect(tab.locator(".line.wanted", has_text="Warning: old")).to_be_in_viewport()


def test_a_line_is_linked_by_keyboard(tab, address):
    tab.goto(address)
    tab.locator("#log summary").focus()
    tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    expect(tab.locator(".line:target")).to_contain_text("expected ';'")


def test_a_growing_log_gets_lines_below_and_nothing_else_moves(tab, shared_store):
    running = job_with_log(shared_store, "a", ["##[step]First", *map(str, range(1400))], conclusion="running")
    run = record(shared_store, [running], conclusion="running")
    tab.goto(job_address(run, running))
    being_read = tab.locator("#L300")
    being_read.scroll_into_view_if_needed()
    place = being_read.bounding_box()

    with (shared_store.root / running.log).open("a") as log:
        log.write("more\n" * 1600 + "##[step]Second\nError: the end\n")
    steps = (StepRecord("First", "success", 1), StepRecord("Second", "failure", 1))
    annotations = (Annotation("error", "a", "the end"),)
    shared_store.save_job(run, replace(running, conclusion="failure", steps=steps, annotations=annotations))
    shared_store.update(replace(run, conclusion="failure"))

    expect(tab.locator("#L3003")).to_be_visible()
    assert being_read.bounding_box() == pytest.approx(place, abs=1)
    assert tab.locator("#log .line").count() == 3001
    expect(tab.locator("#log summary", has_text="First")).to_be_in_viewport()
    expect(tab.locator("#result-1 .mark")).to_have_attribute("aria-label", "success")


def test_the_middle_of_a_long_step_has_its_heading(tab, shared_store):
    finished = job_with_log(shared_store, "a", ["##[step]Compile", *map(str, range(5000))])
    tab.goto(job_address(record(shared_store, [finished]), finished))
    expect(tab.locator("#log summary")).to_contain_text("Compile (continued)")
