"""A small tagged project with tests for the CPU and for a GPU, which publishes to a static index in `site`."""

from support.cli import git, write_files
from support.driver import LAUNCHER
from support.projects import TABLE, make_project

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
