"""Which files belong to a project."""

import os

import pytest

from gpuwheel.core.source_tree import copy_project, project_files
from support.cli import git, gpuwheel, write_files
from support.projects import make_project

USES_CUFFT = "#include <cufft.h>\n"


def committed(folder, files):
    write_files(folder, files)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First")
    return folder


def names(project):
    return [file.as_posix() for file in project_files(project)]


@pytest.fixture
def with_submodule(tmp_path):
    library = committed(tmp_path / "library", {".gitignore": "ignored.cu", "tracked.cu": ""})
    project = committed(tmp_path / "demo", {"main.cu": ""})
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "vendor")
    git(project, "commit", "-m", "Add a submodule")
    return write_files(project, {"vendor/ignored.cu": "", "vendor/new.cu": ""})


def test_a_checkout_has_its_tracked_files_and_the_untracked_ones_that_are_not_ignored(tmp_path):
    committed(tmp_path, {".gitignore": "scratch/", "tracked.cu": "", "deleted.cu": ""})
    write_files(tmp_path, {"new.cu": "", "scratch/try.cu": "", "env/pyvenv.cfg": "", "env/header.h": ""})
    (tmp_path / "deleted.cu").unlink()
    assert names(tmp_path) == [".gitignore", "new.cu", "tracked.cu"]


def test_a_tracked_file_counts_whatever_its_folder_is_called(tmp_path):
    assert names(committed(tmp_path, {"build/lib/kernel.cu": ""})) == ["build/lib/kernel.cu"]


def test_a_folder_in_place_of_a_tracked_file_follows_the_ignore_rules(tmp_path):
    committed(tmp_path, {".gitignore": "ignored.cu", "kernels": ""})
    (tmp_path / "kernels").unlink()
    write_files(tmp_path, {"kernels/ignored.cu": "", "kernels/new.cu": ""})
    assert names(tmp_path) == [".gitignore", "kernels/new.cu"]


def test_a_project_in_a_subfolder_has_only_its_own_files(tmp_path):
    committed(tmp_path, {"other/other.cu": "", "demo/main.cu": ""})
    assert names(tmp_path / "demo") == ["main.cu"]


def test_a_submodule_follows_its_own_ignore_rules(with_submodule):
    assert names(with_submodule) == [
        ".gitmodules",
        "main.cu",
        "vendor/.gitignore",
        "vendor/new.cu",
        "vendor/tracked.cu",
    ]


def test_an_untracked_repository_follows_its_own_ignore_rules(tmp_path):
    committed(tmp_path, {"main.cu": ""})
    committed(tmp_path / "clone", {".gitignore": "ignored.cu", "ignored.cu": "", "tracked.cu": ""})
    assert names(tmp_path) == ["clone/.gitignore", "clone/tracked.cu", "main.cu"]


def test_a_copy_has_the_same_files(with_submodule, tmp_path):
    assert names(copy_project(with_submodule, tmp_path / "copy")) == names(with_submodule)


def test_a_submodule_in_a_copy_has_its_history_and_needs_no_update(with_submodule, tmp_path):
    (with_submodule / "vendor/new.cu").unlink()
    (tmp_path / "library").rename(tmp_path / "out of reach")
    copy = copy_project(with_submodule, tmp_path / "copy")
    git(copy, "submodule", "update", "--init", "--recursive")
    assert git(copy / "vendor", "log", "--format=%H") == git(with_submodule / "vendor", "log", "--format=%H")
    assert git(copy, "status", "--porcelain") == ""


def test_a_link_keeps_its_text_unless_that_would_lead_elsewhere(tmp_path):
    project = write_files(tmp_path / "demo", {"shared/base.txt": "inside", "../outside.txt": "outside"})
    texts = {"dotted": "./shared/base.txt", "chain": "dotted", "out": "../outside.txt", "back": "../demo/dotted"}
    for name, text in texts.items():
        (project / name).symlink_to(text)
    copy = copy_project(committed(project, {}), tmp_path / "elsewhere/copy")
    assert {name for name, text in texts.items() if os.readlink(copy / name) == text} == {"dotted", "chain"}  # noqa: PTH115
    assert [(copy / name).read_text() for name in texts] == ["inside", "inside", "outside", "inside"]
    assert git(copy, "status", "--porcelain") == ""


def test_outside_git_only_generated_folders_are_left_out(tmp_path):
    write_files(tmp_path, {"scratch/try.cu": "", "env/pyvenv.cfg": "", "out/CMakeCache.txt": "", "out/probe.cu": ""})
    assert names(tmp_path) == ["scratch/try.cu"]


def test_an_ignored_source_does_not_reach_the_lock(tmp_path):
    project = committed(make_project(tmp_path / "demo"), {".gitignore": "scratch/", "scratch/try.cu": USES_CUFFT})
    gpuwheel("lock", cwd=project)
    assert "cufft" not in (project / "gpuwheel.lock").read_text()

    git(project, "add", "gpuwheel.lock")
    git(project, "commit", "-m", "Lock")
    git(tmp_path, "clone", "demo", "fresh")
    assert "Up to date" in gpuwheel("lock", "--check", cwd=tmp_path / "fresh").out

    write_files(project, {"not_ignored.cu": USES_CUFFT})
    assert "cufft" in gpuwheel("lock", "--check", cwd=project, expect=2).err


def test_an_ignored_source_does_not_make_a_pure_package_a_compiled_one(tmp_path):
    files = {".gitignore": "scratch/", "pure/pyproject.toml": '[project]\nname = "pure"', "pure/scratch/try.cu": ""}
    project = committed(make_project(tmp_path, 'cuda = "13.0"\ngpus = "h100"\npackages = ["pure"]'), files)
    assert [cell["id"] for cell in gpuwheel("plan", "--json", cwd=project).json["builds"]] == ["wheel-pure-any"]
