"""Steps that fail, or get a warning, with the real actions, and so must do the same with the built-in ones."""

import pytest

from gpuwheel.core.platforms import Python
from gpuwheel.pipeline.yaml_text import PINS
from gpuwheel.runner.actions.interfaces import ActionRelease, interfaces
from support.action_cases import Results, before, uses
from support.repository import Repository

CHECKOUT = before("actions/checkout@v4")
FILE = {"run": "touch file"}
UPLOAD, CUDA = "actions/upload-artifact@v4", "Jimver/cuda-toolkit@v0.2.29"
PYTHON = {"python-version": str(Python.running())}
REPORT = {"name": "tests", "path": "a.xml", "reporter": "java-junit"}
REPORTS = {"run": "echo '<testsuite><testcase name=\"a\"/></testsuite>' > a.xml"}


def cache(key, action="actions/cache@v4", **more):
    return uses(action, {"path": "file", "key": key, **more})


ERRORS = {
    "retired-upload": ([FILE, uses("actions/upload-artifact@v3", {"path": "file"})], "has retired"),
    "retired-download": ([uses("actions/download-artifact@v3.0.2")], "has retired"),
    "retired-cache": ([cache("k", "actions/cache@v4.1.2")], "has retired"),
    "retired-commit": ([cache("k", "actions/cache/restore@0c45773b623bea8c8e75f6c82b208c3cf94ea4f9")], "has retired"),
    "no-major-tag": ([uses("astral-sh/setup-uv@v8")], "all three numbers"),
    "no-merge-yet": ([uses("actions/upload-artifact/merge@v4.2.0")], "does not exist"),
    "boolean": ([FILE, uses(UPLOAD, {"path": "file", "overwrite": "yes"})], "'yes' for overwrite"),
    "empty-boolean": ([FILE, uses(UPLOAD, {"path": "file", "overwrite": "${{ vars.NO }}"})], "'' for overwrite"),
    "empty-name": ([FILE, uses(UPLOAD, {"path": "file", "name": ""})], "cannot name an artifact"),
    "compression": ([FILE, uses(UPLOAD, {"path": "file", "compression-level": 10})], "from 0 to 9"),
    "parent-folder": ([{"run": "touch ../file"}, uses(UPLOAD, {"path": "../file"})], "no . or .."),
    "unarchived-twice": (
        [
            {"run": "touch twice"},
            *[before("actions/upload-artifact@v7", {"path": "twice", "archive": False, "overwrite": True})] * 2,
        ],
        "already has an artifact",
    ),
    "artifact-id": ([uses("actions/download-artifact@v5", {"artifact-ids": "one"})], "whole number"),
    "comma": ([cache("a,b")], "has a comma"),
    "long-key": ([cache("k" * 513)], "513 characters"),
    "many-keys": ([cache("k", **{"restore-keys": "\n".join("0123456789")})], "10 restore-keys"),
    "repository": ([uses("actions/checkout@v4", {"repository": "lonely"})], "OWNER/NAME"),
    "revision": ([uses("actions/checkout@v4", {"ref": "HEAD"})], "only the name of a branch"),
    "cone": ([uses("actions/checkout@v4", {"sparse-checkout": "*.py"})], "cone-mode: false"),
    "architecture": ([uses("actions/setup-python@v6", PYTHON | {"architecture": "x86_64"})], "architecture 'x86_64'"),
    "python-comma": ([uses("actions/setup-python@v6", {"python-version": ">=3.9,<3.12"})], "with spaces"),
    "python-t": ([uses("actions/setup-python@v4", {"python-version": "3.14t"})], "end in t"),
    "manager": ([uses("actions/setup-python@v6", PYTHON | {"cache": "uv"})], "pip, pipenv, poetry"),
    "no-requirements": ([uses("actions/setup-python@v6", PYTHON | {"cache": "pip"})], "**/requirements.txt"),
    "unused-pip-cache": (
        [{"run": "touch pyproject.toml"}, uses("actions/setup-python@v5", PYTHON | {"cache": "pip"})],
        "nothing to save",
    ),
    "uv-file": ([uses("astral-sh/setup-uv@v7", {"version-file": "uv.toml"})], "gives no version"),
    "uv-folder": ([uses("astral-sh/setup-uv@v7", {"working-directory": "nowhere"})], "does not exist"),
    "uv-lock": ([uses("astral-sh/setup-uv@v4", {"enable-cache": True})], "**/uv.lock"),
    "unused-uv-cache": ([uses("astral-sh/setup-uv@v7", PYTHON | {"enable-cache": True})], "cannot be saved"),
    "cuda-short": ([uses("Jimver/cuda-toolkit@master", {"cuda": "12.8"})], "all three numbers"),
    "cuda-unknown": ([uses(CUDA, {"cuda": "12.8.7"})], "Write one of"),
    "cuda-too-new": ([uses("Jimver/cuda-toolkit@v0.2.16", {"cuda": "12.8.1"})], "Use v0.2.22 or later"),
    "cuda-method": ([uses(CUDA, {"method": "apt"})], "local, network"),
    "cuda-local": ([uses(CUDA, {"sub-packages": '["nvcc"]'})], "method: network"),
    "cuda-library": ([uses(CUDA, {"method": "network", "sub-packages": '["cublas"]'})], "List libcublas"),
    "cuda-windows": ([uses(CUDA, {"method": "network", "sub-packages": '["nvrtc_dev"]'})], "underscores"),
    "cuda-arguments": ([uses(CUDA, {"linux-local-args": "--toolkit"})], "is not JSON"),
    "reporter": ([uses("dorny/test-reporter@v3", REPORT | {"reporter": "pytest-junit"})], "not supported"),
    "reporter-too-new": ([uses("dorny/test-reporter@v1", REPORT | {"reporter": "python-xunit"})], "v2.3.0"),
    "annotations": ([uses("dorny/test-reporter@v2", REPORT | {"max-annotations": 51})], "from 0 to 50"),
    "report-without-git": ([REPORTS, uses("dorny/test-reporter@v2", REPORT)], "not in a checkout"),
    "report-lines": (
        [CHECKOUT, REPORTS, uses("dorny/test-reporter@v2", REPORT | {"path": "a.xml\nb.xml"})],
        "No test report files",
    ),
}
WARNINGS = {
    "misspelt": ([uses("actions/checkout@v4", {"fetch_depth": 0})], "Did you mean 'fetch-depth'?"),
    "too-new": ([FILE, uses(UPLOAD, {"path": "file", "archive": False})], "It came with v7.0.0"),
    "removed": ([uses("actions/setup-python@v7", {"pip-install": "nothing"})], "It went with v7"),
    "retention": ([FILE, uses(UPLOAD, {"name": "kept", "path": "file", "retention-days": 91})], "at most 90 days"),
    "saved-comma": ([FILE, cache("a,b", "actions/cache/save@v4")], "has a comma"),
    "saved-parent": ([uses("actions/cache/save@v4", {"path": "../file", "key": "k"})], "no . or .."),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    cases = {name: steps for name, (steps, _words) in (ERRORS | WARNINGS).items()}
    return Results(Repository(tmp_path_factory.mktemp("refusals")), cases, expect=1)


@pytest.mark.parametrize("name", ERRORS)
def test_what_fails_on_github_fails(results, name):
    assert ERRORS[name][1] in results.messages(name, "error")


@pytest.mark.parametrize("name", WARNINGS)
def test_what_github_goes_on_from_gets_a_warning(results, name):
    assert WARNINGS[name][1] in results.messages(name, "warning")


@pytest.mark.parametrize("name", sorted(PINS.keys() & interfaces().keys()))
def test_the_commits_of_generated_workflows_are_known_releases(name):
    commit, tag = PINS[name]
    assert ActionRelease.of(f"{name}@{commit}") == ActionRelease.of(f"{name}@{tag}")


def test_a_warning_fails_no_job(results):
    assert {results.run.conclusions[name] for name in WARNINGS} == {"success"}
