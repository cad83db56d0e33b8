"""`build`, `test` and `publish` by hand: receipts tie a release to its commit and its tests."""

import hashlib
import json
import shutil

import pytest

from support.cli import git, gpuwheel, write_files
from support.driver import gpu_machine
from support.projects import TABLE
from support.releases import MODULE, commit, released_project

H100_TEST = "test-*-h100"


@pytest.fixture
def project(tmp_path):
    return released_project(tmp_path / "demo")


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return gpu_machine(tmp_path_factory.mktemp("machine"), "NVIDIA H100", 90)


def publish(project, *options, expect=0):
    result = gpuwheel("publish", *options, cwd=project, expect=expect)
    assert (project / "site").exists() == (expect == 0)
    shutil.rmtree(project / "site", ignore_errors=True)
    return result.text


def receipts(project):
    files = project.glob("wheelhouse/.receipts/*.json")
    return {receipt.get("kind", "build"): receipt for receipt in (json.loads(file.read_text()) for file in files)}


def test_receipts_say_what_was_built_and_tried_and_the_wheel_does_not(project, machine):
    gpuwheel("build", cwd=project)
    gpuwheel("test", "--only", H100_TEST, cwd=project, **machine)
    (wheel,) = project.glob("wheelhouse/*.whl")
    digest, found = hashlib.sha256(wheel.read_bytes()).hexdigest(), receipts(project)
    assert found["build"]["files"] == {wheel.name: digest}
    assert found["build"]["source"] == {
        "commit": git(project, "rev-parse", "HEAD").strip(),
        "clean": True,
        "changed": [],
    }
    assert found["load"]["conditions"]["installed"] == {"demo": "1.0"}
    assert found["cpu"]["cases"] == {"passed": 1, "failed": 0, "skipped": 0}
    assert found["gpu"]["conditions"]["sha256"] == digest
    gpu = {"model": "NVIDIA H100", "architecture": "sm_90", "count": 1, "driver": "580.65.06"}
    assert found["gpu"]["conditions"]["gpu"] == gpu

    git(project, "commit", "--allow-empty", "--message", "Another commit")
    assert gpuwheel("build", "--json", cwd=project).json["cells"][0]["status"] == "cached"
    assert receipts(project)["build"]["source"]["commit"] == git(project, "rev-parse", "HEAD").strip()


def test_the_wheel_that_a_failed_build_leaves_from_an_earlier_commit_is_refused(project):
    gpuwheel("build", cwd=project)
    assert "there is no receipt for test-" in publish(project)

    commit(project, {"demo/__init__.py": MODULE + "ANSWER = 0\n"})
    git(project, "tag", "--force", "v1.0")
    gpuwheel("build", cwd=project, expect=1)
    assert "was built from the commit" in publish(project, expect=1)


@pytest.mark.parametrize("name", ["demo/__init__.py", "demo/new.py"])
def test_a_wheel_with_uncommitted_changes_is_refused_unless_that_is_allowed(project, name):
    gpuwheel("build", "--no-test", cwd=write_files(project, {name: MODULE + "# Changed\n"}))
    assert f"changes that are not in the commit: {name}" in publish(project, expect=1)
    publish(project, "--allow-dirty")


@pytest.mark.slow
def test_a_failure_stands_until_the_real_tests_pass(project):
    gpuwheel("build", "--no-test", cwd=project)
    gpuwheel("build", cwd=project, expect=1, FAIL="yes")
    assert "failed: the test command exited" in publish(project, expect=1)
    gpuwheel("test", "--command", "true", cwd=project)
    publish(project, expect=1)
    gpuwheel("test", cwd=project)
    publish(project)


@pytest.mark.slow
def test_the_table_can_require_every_receipt(tmp_path, machine):
    project = released_project(tmp_path / "demo", "require-receipts = true\n")
    gpuwheel("build", cwd=project)
    assert "there is no receipt for test-" in publish(project, expect=1)
    gpuwheel("test", "--only", H100_TEST, "--no-witness", cwd=project, **machine)
    assert "it ran with other settings" in publish(project, expect=1)
    gpuwheel("test", "--only", H100_TEST, cwd=project, **machine)
    gpuwheel("build", cwd=project)  # A build without a GPU keeps the receipt from the machine that had one.
    assert "no receipt" not in publish(project)

    commit(project, {"tests/test_more.py": "def test_more(): assert False"})
    git(project, "tag", "--force", "v1.0")
    gpuwheel("build", "--no-test", cwd=project)
    assert "it ran the tests of the commit" in publish(project, expect=1)


def test_init_requires_receipts(tmp_path):
    write_files(tmp_path, {"pyproject.toml": "project.name = 'demo'"})
    assert "\nrequire-receipts = true\n" in gpuwheel("init", "--json", cwd=tmp_path).json["table"]


@pytest.mark.slow
def test_a_wheel_is_of_the_commit_of_the_libraries_that_it_reuses(tmp_path):
    compile_it = "$CC -shared -fPIC a.c -o libdemo.so"
    table = f'{TABLE}kernels = false\nlibrary = {{ package = "demo", cpu = false, command = "{compile_it}" }}\n'
    project = released_project(tmp_path / "demo", base=table, files={"a.c": "int a;"})
    gpuwheel("build", "--only", "lib-*", "--out", tmp_path / "libs", cwd=project)
    gpuwheel("build", "--reuse", tmp_path / "libs", cwd=project)
    publish(project, "--require-receipts")

    commit(project, {"a.c": "int b;"})
    git(project, "tag", "--force", "v1.0")
    gpuwheel("build", "--reuse", tmp_path / "libs", cwd=project)
    assert "which went into demo-1.0" in publish(project, expect=1)
