"""Small projects that go through the whole pipeline quickly, and publish to a static index in `site`."""

import re

from gpuwheel.runner.store.runs import Store
from support.cli import REPOSITORY, git, gpuwheel, write_files
from support.driver import LAUNCHER
from support.projects import TABLE, make_project, pyproject

MODULE = LAUNCHER + "ANSWER = 42\n"
TESTS = """
import os, unittest, demo
class It(unittest.TestCase):
    def test_it(self):
        self.assertEqual(demo.ANSWER, 42)
        self.assertNotIn("FAIL", os.environ)
        if "GPUWHEEL_GPU" in os.environ:
            demo.launch("compiled_at_run_time")
"""
PURE_AND_TESTED = f"""{TABLE}kernels = false
wheel.abi = "pure"
test = {{ command = "python -m unittest discover -s {{project}}/tests", pass-env = "FAIL" }}
"""


def released_project(folder, keys="", *, base=PURE_AND_TESTED, files=None):
    table = f'{base}api.check = false\nrelease.static-index = "site"\n{keys}'
    make_project(folder, table, "pure", {"demo/__init__.py": MODULE, "tests/test_it.py": TESTS, **(files or {})})
    git(folder, "init", "--initial-branch=main")
    commit(folder, {})
    git(folder, "tag", "v1.0")
    return folder


def commit(project, files, message="A change"):
    git(write_files(project, files), "add", ".")
    git(project, "commit", "-m", message)


def pattern(page, key):
    """Return the one TOML example on a page of the manual that has some text."""
    examples = re.findall(r"```toml\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)
    (example,) = [each for each in examples if key in each]
    return example


def three_packages(folder, keys=""):
    """Commit the pure packages `base` 1.0, `top` 2.0, which needs it, and `other` 1.0. Each has one test on the CPU."""
    table = f'[tool.gpuwheel]\n{TABLE}packages = ["base", "top", "other"]\nkernels = false\nwheel.abi = "pure"\n'
    table += 'test.command = "true"\nskip = ["test-*-h100"]\n'
    files = {"pyproject.toml": table + keys}
    for name in ("base", "top", "other"):
        files[f"{name}/pyproject.toml"] = pyproject(None, "pure").replace("demo", name)
        files[f"{name}/{name}/__init__.py"] = "def first(): ...\n"
    files["top/pyproject.toml"] = files["top/pyproject.toml"].replace("1.0", "2.0") + 'dependencies = ["base"]\n'
    git(write_files(folder, files), "init", "--initial-branch=main")
    commit(folder, {})
    return folder


def run_pipeline(project, *arguments, expect=0):
    """Run the pipeline with a store beside the project. The result also has `jobs`, `artifacts` and `gate`."""
    data = project.with_name("data")
    result = gpuwheel("run", "--json", "-v", *arguments, cwd=project, expect=expect, GPUWHEEL_DATA_DIR=data)
    result.jobs = {job["id"]: job for job in result.json["jobs"]}
    result.artifacts = [artifact["name"] for artifact in result.json["artifacts"]]
    result.gate = result.jobs.get("status", {"outputs": {}})["outputs"].get("conclusion")
    return result


def files_in(project, run, artifact):
    """Return the paths in an artifact of a run of `run_pipeline`."""
    stored = Store(project.with_name("data")).run(run.json["id"]).artifacts
    return [file.path for each in stored if each.name == artifact for file in each.files]
