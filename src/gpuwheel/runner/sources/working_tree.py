"""The copy of the working tree from which a run's jobs check out."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.digests import file_digest, short_digest
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import remove_tree
from gpuwheel.core.git import ask_git, commit_of, git
from gpuwheel.core.locations import data_dir
from gpuwheel.core.process import CommandError
from gpuwheel.core.source_tree import copy_project

_COMPARISON_SETTINGS = r"^core\.(autocrlf|eol|filemode|symlinks)$"
_SUBMODULE_MODE = "160000"
_FILES_AT_ONCE = 500


def copy_working_tree(folder: Path, destination: Path) -> Path:
    """Copy a working tree with its history. `git status` is clean in the copy only if its files are those of HEAD."""
    copy = copy_project(folder, destination)
    if folder in data_dir().parents:
        remove_tree(copy / data_dir().relative_to(folder))  # Each run changes it, and no job may see it.
    if (copy / ".git").exists() and commit_of(copy, "HEAD"):
        _copy_comparison_settings(folder, copy)
        _match_status(folder, copy)
    return copy


def copy_committed_tree(folder: Path, destination: Path) -> Path:
    """Copy a repository with its history, and with the files of HEAD alone."""
    copy = copy_project(folder, destination)
    git(copy, "reset", "--quiet", "--hard", "HEAD")
    git(copy, "clean", "--quiet", "-ffdx")
    return copy


def committed_file(folder: Path, name: str) -> bytes:
    """Return the contents that a file has in HEAD, or fail if it is not committed."""
    try:
        return os.fsencode(git(folder, "show", f"HEAD:./{name}"))
    except CommandError as error:
        remedy = "Commit it. For the table's own workflow, run `gpuwheel generate` first."
        raise InputError("is not committed, so GitHub would not have it", where=name, remedy=remedy) from error


def tree_digest(tree: Path) -> str:
    """Return a digest of a tree's files, which depends neither on their times nor on where the tree is."""
    entries = []
    for parent, folders, files in os.walk(tree):
        if ".git" in folders:
            folders.remove(".git")
        for name in [*folders, *files]:
            path = Path(parent, name)
            relative = path.relative_to(tree).as_posix()
            if path.is_symlink():
                entries.append(f"link {path.readlink()} {relative}")
            elif path.is_file():
                entries.append(f"file {file_digest(path)} {path.stat().st_mode & stat.S_IXUSR} {relative}")
    return short_digest(*sorted(entries))


def _copy_comparison_settings(original: Path, copy: Path) -> None:
    """Copy the settings by which git compares files. A job sees neither the original's nor the user's."""
    for setting in ask_git(original, "config", "--get-regexp", _COMPARISON_SETTINGS).splitlines():
        name, _, value = setting.partition(" ")
        git(copy, "config", name, value or "true")


def _match_status(original: Path, copy: Path) -> None:
    """Adjust the copy's index, which starts as HEAD's tree, so that `git status` agrees with the original's."""
    changes = _changes(original)
    in_lfs = set(_ls_files(copy, ":(attr:filter=lfs)"))
    unchanged = []
    for entry in _ls_files(copy, "--stage"):
        details, _, name = entry.partition("\t")
        if details.startswith(_SUBMODULE_MODE):
            if name not in changes:
                (copy / name).mkdir(parents=True, exist_ok=True)  # One that is not checked out is an empty folder.
        elif name not in changes and (name in in_lfs or _is_rewritten_link(original / name, copy / name)):
            unchanged.append(name)
    added = [name for name, state in changes.items() if "A" in state and (copy / name).is_file()]

    git_on_files(copy, ["update-index", "--assume-unchanged"], unchanged)
    # A new file may have been added although it is ignored.
    git_on_files(copy, ["update-index", "--add", "--replace"], added)


def _changes(repository: Path) -> dict[str, str]:
    """Return the two letters of `git status` for each tracked path that has changed."""
    options = ["-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=untracked"]
    status = git(repository, "--no-optional-locks", "status", "--porcelain", *options)
    return {entry[3:]: entry[:2] for entry in status.split("\0") if entry}


def _ls_files(repository: Path, argument: str) -> list[str]:
    return [entry for entry in git(repository, "ls-files", "-z", argument).split("\0") if entry]


def _is_rewritten_link(original: Path, copy: Path) -> bool:
    """Check whether a link's target was rewritten in the copy, which is done to keep it pointing to the same file."""
    return copy.is_symlink() and original.is_symlink() and os.readlink(original) != os.readlink(copy)  # noqa: PTH115


def git_on_files(repository: Path, arguments: Sequence[str], names: Sequence[str]) -> None:
    """Run a git command on any number of files, as many times as the limit on a command's length needs."""
    for start in range(0, len(names), _FILES_AT_ONCE):
        git(repository, *arguments, "--", *names[start : start + _FILES_AT_ONCE])
