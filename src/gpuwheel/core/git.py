"""Runs git, and answers the usual questions about a checkout."""

import os
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import InputError

_SUBMODULE_MODE = "160000 "


def git(folder: Path, *arguments: str) -> str:
    return process.capture(
        ["git", *arguments], env=process.clean_environment(["GIT_CONFIG_*"]) | {"LC_ALL": "C"}, cwd=folder
    )


def ask_git(folder: Path, *arguments: str) -> str:
    """Return an empty answer where git has none, as outside a checkout."""
    try:
        return git(folder, *arguments).rstrip("\n")
    except process.CommandError:
        return ""


def git_succeeds(folder: Path, *arguments: str) -> bool:
    try:
        git(folder, *arguments)
    except process.CommandError:
        return False
    return True


def repository_of(project: Path) -> Path | None:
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
    return None if root != project and git_succeeds(project, "check-ignore", "--quiet", ".") else root


def submodules(repository: Path) -> list[str]:
    """Return the paths of a repository's submodules."""
    entries = git(repository, "ls-files", "-z", "--stage").split("\0")
    return [entry.partition("\t")[2] for entry in entries if entry.startswith(_SUBMODULE_MODE)]


def empty_submodules(repository: Path) -> list[str]:
    """Return the submodules that are not checked out, and so are missing from a copy."""
    return [name for name in submodules(repository) if not any((repository / name).glob("*"))]


def repositories_in(repository: Path) -> list[Path]:
    """Return a repository, and then its submodules that are checked out, each before its own."""
    inner = (repository / name for name in submodules(repository))
    return [repository, *(each for folder in inner if (folder / ".git").exists() for each in repositories_in(folder))]


def history_folders(project: Path) -> list[Path]:
    """Return the folders from which copies of a project borrow their git objects."""
    try:
        repositories = repositories_in(Path(git(project, "rev-parse", "--show-toplevel").rstrip("\n")))
        folders = [each / git(each, "rev-parse", "--git-path", "objects").rstrip("\n") for each in repositories]
    except process.CommandError:
        return []
    for folder in folders:  # A clone that was made with --reference borrows in its turn.
        if (alternates := folder / "info" / "alternates").is_file():
            lenders = ((folder / line).resolve() for line in os.fsdecode(alternates.read_bytes()).splitlines())
            folders += [lender for lender in lenders if lender.is_dir() and lender not in folders]
    return [folder.resolve() for folder in folders]


def commit_of(folder: Path, ref: str) -> str | None:
    return ask_git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}") or None
