"""After an edit to a Python file that the build only packed, the backend does not run. After any other, it does."""

from pathlib import Path

import pytest

from support.cli import gpuwheel, write_files
from support.projects import BACKENDS, LOADER, TABLE, make_project, pyproject

PURE = TABLE + 'kernels = false\nwheel.abi = "pure"\n'
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_BUILD_CACHE_DIR", str(tmp_path / "cache"))


def build(project, *options, expect=0):
    result = gpuwheel("build", "--no-test", "--json", *options, cwd=project, expect=expect)
    (cell,) = result.json["cells"]
    return cell | {"bytes": Path(cell["files"][0]).read_bytes(), "is_repacked": "the earlier wheel" in result.err}


@pytest.mark.parametrize("backend", [name if name == "pure" else pytest.param(name, marks=slow) for name in BACKENDS])
def test_an_edited_python_file_goes_into_the_earlier_wheel(tmp_path, backend):
    project = make_project(tmp_path / "demo", PURE if backend == "pure" else TABLE, backend)
    first = build(project)
    write_files(project, {"demo/__init__.py": LOADER + "EDITED = True\n"})
    edited = build(project)
    assert edited["is_repacked"]
    assert edited["miss"] == "changed: demo/__init__.py"
    assert edited["bytes"] != first["bytes"]
    assert edited["bytes"] == build(project, "--no-cache")["bytes"]
    assert build(project)["status"] == "cached"


@slow
def test_a_manifest_that_walks_the_package_does_not_use_its_files(tmp_path):
    files = {"pyproject.toml": pyproject(PURE, "setuptools"), "MANIFEST.in": "recursive-include demo *"}
    project = write_files(tmp_path / "demo", files | {"demo/__init__.py": ""})
    build(project)
    assert build(write_files(project, {"demo/__init__.py": "EDITED = True"}))["is_repacked"]


SETUP = """
import pathlib, runpy, shutil
from setuptools import setup
from setuptools.command.build_py import build_py

class Build(build_py):
    def run(self):
        super().run()
        source, copy = pathlib.Path("demo/values.py"), pathlib.Path(self.build_lib, "demo/values.py")
        ACTION

setup(packages=["demo"], cmdclass={"build_py": Build})
"""
USES = {
    "read": 'copy.with_name("size.txt").write_text(str(len(source.read_text())))',
    "run from its copy": 'copy.with_name("value.txt").write_text(runpy.run_path(str(copy))["VALUE"])',
    "filled in": 'copy.write_text(copy.read_text().replace("@NAME@", "demo"))',
    "overwritten": "copy.write_text('VALUE = \"first\"')",
    "copied twice": 'shutil.copyfile(source, copy.with_name("twin.py"))',
}


@pytest.mark.parametrize("use", [use if use == "copied twice" else pytest.param(use, marks=slow) for use in USES])
def test_a_python_file_that_the_build_uses_in_another_way_is_built_again(tmp_path, use):
    files = {"pyproject.toml": pyproject(PURE, "setuptools"), "setup.py": SETUP.replace("ACTION", USES[use])}
    project = write_files(tmp_path / "demo", files | {"demo/__init__.py": "", "demo/values.py": 'VALUE = "first"'})
    build(project)
    assert build(write_files(project, {"demo/__init__.py": "# Only packed"}))["is_repacked"]
    edited = build(write_files(project, {"demo/values.py": 'VALUE = "second @NAME@"'}))
    assert not edited["is_repacked"]
    assert edited["bytes"] == build(project, "--no-cache")["bytes"]


@slow
def test_a_version_that_the_backend_reads_from_a_python_file_follows_it(tmp_path):
    table = pyproject(PURE, "pure").replace('version = "1.0"', 'dynamic = ["version"]')
    table += '[tool.hatch.version]\npath = "demo/__init__.py"\n'
    project = write_files(tmp_path / "demo", {"pyproject.toml": table, "demo/__init__.py": '__version__ = "1.0"'})
    build(project)
    assert "demo-2.0-" in build(write_files(project, {"demo/__init__.py": '__version__ = "2.0"'}))["files"][0]


@slow
def test_a_repacked_wheel_is_searched_again_for_sources_that_it_lacks(tmp_path):
    table = PURE + '[tool.hatch.build]\nexclude = ["*.cu"]\n'
    project = make_project(tmp_path / "demo", table, "pure", {"demo/__init__.py": "", "demo/late.cu": ""})
    build(project)
    edited = build(write_files(project, {"demo/__init__.py": 'SOURCE = "late.cu"'}), expect=1)
    assert edited["is_repacked"]
    assert "source-missing" in [finding["code"] for finding in edited["findings"]]
