"""Versions that come from git."""

import os
import subprocess

import pytest
from uv import find_uv_bin

from gpuwheel.core.source_tree import copy_project
from gpuwheel.wheels.build.variables import base_variables, version_variables
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.plan.planner import make_plan
from support.cli import git, write_files
from support.projects import make_project
from support.wheels import audited, finding, make_wheel


def commit(project):
    git(project, "add", ".")
    git(project, "commit", "-m", "Change")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2024-05-06T12:00:00Z")
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)
    folder = make_project(tmp_path / "demo", files={"notes.txt": "One line\n"})
    git(folder, "init")
    commit(folder)
    git(folder, "tag", "v1.1")
    return folder


def add_a_link_to_a_link(project):
    (project / "first").symlink_to("notes.txt")
    (project / "second").symlink_to("first")
    commit(project)


def add_an_empty_submodule(project):
    (project / "vendor").mkdir()
    git(project, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    git(project, "commit", "-m", "Add a submodule")


def convert_line_ends(project):
    git(project, "config", "core.autocrlf", "true")
    (project / "notes.txt").unlink()
    git(project, "checkout", "notes.txt")


def check_out_a_part(project):
    git(project, "sparse-checkout", "set", "other")


def ignore_file_modes(project):
    git(project, "config", "core.fileMode", "false")
    (project / "notes.txt").chmod(0o755)


@pytest.mark.parametrize(
    "prepare", [add_a_link_to_a_link, add_an_empty_submodule, convert_line_ends, check_out_a_part, ignore_file_modes]
)
def test_the_copy_of_a_clean_checkout_is_clean(project, tmp_path, prepare):
    prepare(project)
    assert git(project, "status", "--porcelain") == ""
    copy = copy_project(project, tmp_path / "copy")
    assert git(copy, "describe", "--tags", "--dirty") == git(project, "describe", "--tags")


def test_the_copy_of_a_changed_checkout_shows_only_the_real_change(project, tmp_path):
    add_a_link_to_a_link(project)
    write_files(project, {"notes.txt": "Another line\n"})
    assert git(copy_project(project, tmp_path / "copy"), "status", "--porcelain") == " M notes.txt\n"


def test_uncommitted_changes_are_dated_by_the_last_commit(project, tmp_path):
    write_files(project, {"notes.txt": "Another line\n"})
    (cell,) = make_plan(load_config(project)).builds
    env = base_variables(cell.settings.build, tmp_path) | version_variables(cell)
    script = "import setuptools_scm; print(setuptools_scm.get_version())"
    command = [find_uv_bin(), "run", "--no-project", "--with", "setuptools-scm", "python", "-c", script]
    # uv needs the caller's own cache and settings.
    env = {**os.environ, **env, "HOME": os.environ["HOME"]}
    assert subprocess.check_output(command, cwd=project, env=env, text=True).endswith(".d20240506\n")


def test_the_callers_own_date_is_kept(project, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    (cell,) = make_plan(load_config(project)).builds
    assert version_variables(cell) == {}


@pytest.mark.parametrize(
    ("version", "remedy"),
    [
        ("1.2.dev3+gabc123", "tag the commit"),
        ("1.2.dev3+gabc123.cu128", "tag the commit"),
        ("1.2.dev3+gabc123.d20240506", "uncommitted changes"),
        ("1.2+3.gabc123.dirty", "uncommitted changes"),
        ("1.2+cu128", "put the toolkit in the name"),
        ("1.2.dev0+rocm6.4", "put the toolkit in the name"),
        ("1.2+acme", "no + in it"),
    ],
)
def test_the_remedy_for_a_local_version_fits_its_cause(tmp_path, version, remedy):
    assert remedy in finding(audited(make_wheel(tmp_path, {"demo.py": ""}, version=version)), "pypi-refuses").remedy
