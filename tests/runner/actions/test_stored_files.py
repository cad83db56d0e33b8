"""What the actions for artifacts, caches and test reports keep and give."""

import uuid

import pytest

from support.action_cases import Results, before, output, show, uses
from support.repository import Repository

FILES = {"run": "mkdir -p out/empty; touch out/a out/b out/.hidden"}
REPORT = {"run": """echo '<testsuite><testcase name="a" time="1.5"/></testsuite>' > a.xml"""}
REPORTING = {"name": "tests", "reporter": "java-junit", "max-annotations": 0}
LIST = show("$(ls -A back)")


def upload(name, version="v4", **more):
    return uses(f"actions/upload-artifact@{version}", {"name": name, "path": "out", **more})


def download(**inputs):
    return before("actions/download-artifact@v5", {"path": "back", **inputs})


def through_cache(key, path, action="actions/cache/restore@v4"):
    inputs = {"key": key, "path": path}
    return [FILES, before("actions/cache/save@v4", inputs), {"run": "rm -r out"}, uses(action, inputs)]


URL = "${{ steps.it.outputs.artifact-url }}"
MERGE = before("actions/upload-artifact/merge@v4", {"name": "merged", "pattern": "part"})
CASES = {
    "hidden-once": ([FILES, upload("old", "v4.3.6"), download(name="old"), LIST], ".hidden a b"),
    "hidden-merged": (
        [FILES, upload("part", **{"include-hidden-files": True}), MERGE, download(name="merged"), LIST],
        "a b",
    ),
    "url": ([FILES, upload("url"), show(f"$(basename $(dirname {URL}))")], "artifacts"),
    "no-digest-yet": ([FILES, upload("digest", "v4.4.3"), output("artifact-digest")], "<>"),
    "ids-over-pattern": (
        [
            FILES,
            upload("ids"),
            download(pattern="other", **{"artifact-ids": "${{ steps.it.outputs.artifact-id }}"}),
            LIST,
        ],
        "a b",
    ),
    "whole-folder": ([*through_cache("whole", "out\n!out/b"), show("$(ls out)")], "a b empty"),
    "left-out": ([*through_cache("part", "out/*\n! out/b"), show("$(ls out)")], "a empty"),
    "matched-key": ([*through_cache("one", "out"), output("cache-matched-key")], "<one>"),
    "only-cache-hit": ([*through_cache("two", "out", "actions/cache@v4"), output("cache-matched-key")], "<>"),
    "report-time": (
        [REPORT, uses("dorny/test-reporter@v2", REPORTING | {"path": "${{ github.workspace }}/a.xml"}), output("time")],
        "<1500>",
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    cases = {name: steps for name, (steps, _shown) in CASES.items()}
    return Results(Repository(tmp_path_factory.mktemp("stored")), cases, "--repository", f"acme/{uuid.uuid4()}")


@pytest.mark.parametrize("name", CASES)
def test_files_and_outputs_are_as_on_github(results, name):
    assert results.shown(name) == CASES[name][1]
