"""A test passes only if tests really ran, and ran the wheel's own code."""

import json
import sys

import psutil
import pytest

from support.cli import gpuwheel, write_files
from support.wheels import make_wheel, stamped_wheel

PURE = "py3-none-any"
IS_THE_WHEEL = "python -c 'import demo; assert demo.ORIGIN == \"wheel\"'"
PYTEST = {"command": "pytest -q {project}/tests", "requires": ["pytest"]}


def on_cpu(wheel, *options, cwd, expect=0):
    """Return the result of a wheel's test on the CPU."""
    result = gpuwheel("test", wheel, "--offline", "--json", *options, cwd=cwd, expect=expect)
    return next(test for test in result.json["tests"] if test["kind"] == "cpu")


@pytest.fixture
def index(tmp_path):
    """A folder with an earlier release of the package, and a plugin that requires that release."""
    folder = tmp_path / "index"
    make_wheel(folder, {"demo/__init__.py": "ORIGIN = 'release'"}, version="0.9", tag=PURE)
    make_wheel(folder, {"plugin.py": ""}, name="plugin", tag=PURE, metadata=["Requires-Dist: demo<1"])
    return folder


@pytest.mark.parametrize("name", ["demo", "demo-cu13"])
def test_a_requirement_that_depends_on_the_package_does_not_replace_the_wheel(tmp_path, index, name):
    command = f"python -c 'import plugin' && {IS_THE_WHEEL}"
    wheel = stamped_wheel(tmp_path, name=name, command=command, requires=["plugin"])
    test = on_cpu(wheel, "--find-links", index, cwd=tmp_path)
    assert test["status"] == "passed"
    assert test["conditions"]["installed"] == {name: "1.0", "plugin": "1.0"}


def test_a_dependency_that_depends_on_the_plain_name_does_not_replace_the_wheel(tmp_path, index):
    wheel = stamped_wheel(tmp_path, name="demo-cu13", metadata=["Requires-Dist: plugin"], command=IS_THE_WHEEL)
    assert on_cpu(wheel, "--find-links", index, cwd=tmp_path)["status"] == "passed"


def test_a_requirement_on_the_package_itself_brings_the_wheels_extra(tmp_path, index):
    metadata = ["Provides-Extra: test", "Requires-Dist: plugin; extra == 'test'"]
    wheel = stamped_wheel(tmp_path, name="demo-cu13", metadata=metadata, command=IS_THE_WHEEL, requires=["demo[test]"])
    test = on_cpu(wheel, "--find-links", index, cwd=tmp_path)
    assert test["conditions"]["installed"] == {"demo-cu13": "1.0", "plugin": "1.0"}


def test_a_requirement_cannot_move_a_dependency_out_of_the_wheels_range(tmp_path, index):
    for version in ("1.0", "2.0"):
        make_wheel(index, {"base.py": ""}, name="base", version=version, tag=PURE)
        make_wheel(
            index, {"aid.py": ""}, name="aid", version=version, tag=PURE, metadata=[f"Requires-Dist: base=={version}"]
        )
    wheel = stamped_wheel(tmp_path, metadata=["Requires-Dist: base<2"], command="true", requires=["aid"])
    assert on_cpu(wheel, "--find-links", index, cwd=tmp_path)["conditions"]["installed"]["base"] == "1.0"


def test_a_requirement_of_another_name_that_overwrites_the_wheel_fails_the_test(tmp_path, index):
    make_wheel(index, {"demo/__init__.py": "ORIGIN = 'fork'"}, name="demo-fork", tag=PURE)
    wheel = stamped_wheel(tmp_path, command="true", requires=["demo-fork"])
    test = on_cpu(wheel, "--find-links", index, cwd=tmp_path, expect=1)
    assert "no longer had the wheel's own demo/__init__.py" in test["error"]["message"]


def test_a_command_that_replaces_the_wheel_fails(tmp_path):
    command = 'python -c \'import demo; open(demo.__file__, "w").write("ORIGIN = 1")\''
    test = on_cpu(stamped_wheel(tmp_path, command=command), cwd=tmp_path, expect=1)
    assert test["error"]["message"].startswith("after the test command")


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize(
    ("root", "package", "inits"),
    [("lib", "demo", ["demo/__init__.py"]), ("src", "space", ["space/demo/__init__.py"]), (".", "space", [])],
    ids=["lib layout", "namespace above a package", "namespace alone"],
)
def test_a_subpackage_that_only_the_sources_have_cannot_be_imported(tmp_path, root, package, inits, is_whole):
    shipped = dict.fromkeys([*inits, f"{package}/base.py"], "")
    part = {f"{package}/part/__init__.py": ""}
    files = {f"{root}/{name}": "raise SystemError('imported from the sources')" for name in shipped}
    files |= {f"{root}/{name}": "" for name in part}
    files["pyproject.toml"] = f"project.name = 'demo'\ntool.pytest.ini_options.pythonpath = ['{root}']"
    files["tests/test_it.py"] = f"def test_it():\n    import {package}.base, {package}.part"
    project = write_files(tmp_path / "project", files)
    wheel = stamped_wheel(tmp_path, shipped | (part if is_whole else {}), with_init=False, **PYTEST)
    test = on_cpu(wheel, cwd=project, expect=0 if is_whole else 1)
    assert test["cases"] == {"passed": int(is_whole), "failed": int(not is_whole), "skipped": 0}


def test_tests_inside_the_package_get_the_wheel_and_their_own_helpers(tmp_path):
    files = {
        "pyproject.toml": "project.name = 'demo'",
        "lib/demo/__init__.py": "ORIGIN = 'source'",
        "lib/demo/tests/__init__.py": "",
        "lib/demo/tests/helper.py": "",
        "lib/demo/tests/test_it.py": "import demo\nfrom . import helper\ndef test_it(): assert demo.ORIGIN == 'wheel'",
    }
    wheel = stamped_wheel(tmp_path, command="pytest {project}/lib/demo/tests", requires=["pytest"])
    assert on_cpu(wheel, cwd=write_files(tmp_path / "project", files))["cases"]["passed"] == 1


@pytest.mark.parametrize(
    ("command", "body", "status", "words"),
    [
        ("pytest {project} | tee log", "pass", "passed", "1 passed"),
        ("pytest nowhere | tee log", "pass", "failed", "exited with status 4"),
        ("pytest {project} -k nothing || true", "pass", "failed", "found no test"),
        ("python -m unittest discover -s {project} -p 'none*' || true", "pass", "failed", "found no test"),
        ("pytest {project}", "self.skipTest('no GPU')", "not-run", "every test was skipped"),
        ("python -m unittest discover -s {project}", "self.skipTest('no GPU')", "not-run", "test.needs-gpu"),
    ],
)
def test_a_command_in_which_no_test_passed_has_not_passed(tmp_path, command, body, status, words):
    source = f"import unittest\nclass It(unittest.TestCase):\n    def test_it(self): {body}"
    project = write_files(tmp_path / "project", {"test_it.py": source})
    wheel = stamped_wheel(tmp_path, command=command, requires=["pytest"] * ("pytest" in command))
    test = on_cpu(wheel, cwd=project, expect=int(status == "failed"))
    assert test["status"] == status
    assert words in json.dumps(test)


def has_ended(pid_file):
    pid = int(pid_file.read_text())
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_command_is_stopped_at_its_timeout_with_all_that_it_started(tmp_path):
    command = f"sleep 900 & echo $! > {tmp_path}/pid; echo started; sleep 900"
    wheel = stamped_wheel(tmp_path, command=command, **{"timeout-minutes": 0.05})
    error = on_cpu(wheel, cwd=tmp_path, expect=1)["error"]
    assert "stopped after 0.05 minutes" in error["message"]
    assert error["detail"] == "started"
    assert has_ended(tmp_path / "pid")


@pytest.mark.skipif(sys.platform != "linux", reason="it uses setsid")
@pytest.mark.parametrize("start", ["sleep 900", "setsid sleep 900", "env -i sleep 900"])
def test_a_process_left_in_the_background_is_ended_and_does_not_hang_the_test(tmp_path, start):
    wheel = stamped_wheel(tmp_path, command=f"{start} & echo $! > {tmp_path}/pid; echo done")
    assert on_cpu(wheel, cwd=tmp_path)["reason"] == "done"
    assert has_ended(tmp_path / "pid")


def test_an_import_that_hangs_is_stopped(tmp_path):
    wheel = stamped_wheel(tmp_path, {"demo/__init__.py": "import time; time.sleep(900)"}, **{"timeout-minutes": 0.02})
    assert "importing demo was stopped" in gpuwheel("test", wheel, cwd=tmp_path, expect=1).out
