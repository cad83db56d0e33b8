"""Runs git, and answers the usual questions about a checkout."""

import os
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import InputError

_SUBMODULE_MODE = "160000 "


def git(folder: Path, *arguments: str) -> str:
    """Run git in a folder, and return its standard output. Raises CommandError if it fails."""
    return process.capture(
        ["git", *arguments], env=process.clean_environment(["GIT_CONFIG_*"]) | {"LC_ALL": "C"}, cwd=folder
    )


def ask_git(folder: Path, *arguments: str) -> str:
    """Return git's output without its final newline, or an empty string if git fails, as outside a checkout."""
    try:
        return git(folder, *arguments).rstrip("\n")
    except process.CommandError:
        return ""


def git_succeeds(folder: Path, *arguments: str) -> bool:
    """Run git in a folder, and say whether it succeeded."""
    try:
        git(folder, *arguments)
    except process.CommandError:
        return False
    return True


def repository_of(project: Path) -> Path | None:
    """Return the root of the git checkout that a project belongs to, or None if there is none."""
    try:
        root = Path(git(project, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
    except process.CommandError as error:
        if error.status == 127 or "not a git repository" in error.output:
            return None
        # Going on would quietly build without the history, and with the ignored files.
        raise InputError(
            "git refuses this checkout", where=str(project), detail=error.detail, remedy="Do as it says."
        ) from error
    # An unpacked sdist in an ignored folder has nothing to do with the repository around it.
    if root != project and git_succeeds(project, "check-ignore", "--quiet", "."):
        return None
    return root


def submodules(repository: Path) -> list[str]:
    """Return the paths of a repository's submodules."""
    entries = git(repository, "ls-files", "-z", "--stage").split("\0")
    return [entry.partition("\t")[2] for entry in entries if entry.startswith(_SUBMODULE_MODE)]


def empty_submodules(repository: Path) -> list[str]:
    """Return the submodules that are not checked out, and so are missing from a copy."""
    return [name for name in submodules(repository) if not any((repository / name).glob("*"))]


def repositories_in(repository: Path) -> list[Path]:
    """Return a repository and all its checked-out submodules, nested ones too, with parents before children."""
    repositories = [repository]
    for name in submodules(repository):
        if (repository / name / ".git").exists():
            repositories += repositories_in(repository / name)
    return repositories


def history_folders(project: Path) -> list[Path]:
    """Return the git object folders of a project's checkout, from which copies of it borrow their history."""
    folders = []
    try:
        root = Path(git(project, "rev-parse", "--show-toplevel").rstrip("\n"))
        for repository in repositories_in(root):
            folders.append(repository / git(repository, "rev-parse", "--git-path", "objects").rstrip("\n"))
    except process.CommandError:
        return []

    # The list grows during the loop, since an alternate may have alternates of its own.
    for folder in folders:
        for alternate in _alternates_of(folder):
            if alternate.is_dir() and alternate not in folders:
                folders.append(alternate)
    return [folder.resolve() for folder in folders]


def _alternates_of(objects: Path) -> list[Path]:
    """Return the object folders from which an object folder borrows, as after `git clone --reference`."""
    listing = objects / "info" / "alternates"
    if not listing.is_file():
        return []
    lines = os.fsdecode(listing.read_bytes()).splitlines()
    return [(objects / line).resolve() for line in lines]


def commit_of(folder: Path, ref: str) -> str | None:
    """Return the id of the commit that a ref names, or None if there is no such commit."""
    return ask_git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}") or None
