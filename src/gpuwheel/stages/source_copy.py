"""Copies a project, so that nothing that builds or tests it can touch the original."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from gpuwheel import process
from gpuwheel.config.project import is_generated, walk_sources


def copy_project(project: Path, destination: Path) -> Path:
    """Return the project's folder in the copy.

    In a git checkout that is the working tree without ignored files, with the rest of the repository's
    tracked files around it, and with history, from which many packages take their version.
    """
    root = _repository_of(project)
    if root is None:
        _copy(project, destination, walk_sources(project))
        return destination

    _git(root, "clone", "--quiet", "--shared", "--no-checkout", "--", str(root), str(destination))
    if _succeeds(destination, "rev-parse", "--verify", "HEAD"):
        _git(destination, "read-tree", "HEAD")
    tracked = _listed(root, "--recurse-submodules")
    untracked = [path for path in _listed(project, "--others", "--exclude-standard") if _is_source(path, project)]
    # git lists a repository inside the project as one folder.
    nested = [file for path in untracked if path.is_dir() and not path.is_symlink() for file in walk_sources(path)]
    _copy(root, destination, [*tracked, *untracked, *nested])
    return destination / project.relative_to(root)


def _repository_of(project: Path) -> Path | None:
    try:
        root = Path(_git(project, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
    except process.CommandError:
        return None
    # An unpacked sdist in an ignored folder has nothing to do with the repository around it.
    return None if root != project and _succeeds(project, "check-ignore", "--quiet", ".") else root


def _is_source(path: Path, project: Path) -> bool:
    return not any(is_generated(project / folder) for folder in path.relative_to(project).parents[:-1])


def _listed(folder: Path, *options: str) -> list[Path]:
    return [folder / name for name in _git(folder, "ls-files", "-z", *options).split("\0") if name]


def _git(folder: Path, *arguments: str) -> str:
    return process.capture(["git", *arguments], env=process.clean_environment(), cwd=folder)


def _succeeds(folder: Path, *arguments: str) -> bool:
    try:
        _git(folder, *arguments)
    except process.CommandError:
        return False
    return True


def _copy(root: Path, destination: Path, files: Iterable[Path]) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    for file in dict.fromkeys(files):
        target = destination / file.relative_to(root)
        if not (file.is_symlink() or file.is_file()):
            continue  # A tracked file that was deleted.
        target.parent.mkdir(parents=True, exist_ok=True)
        if not file.is_symlink():
            shutil.copy2(file, target)
        elif (real := Path(os.path.realpath(file))).is_relative_to(root):
            target.symlink_to(os.path.relpath(real, file.parent))
        else:
            target.symlink_to(real)
