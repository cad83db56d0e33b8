"""Finds out which commit a project is checked out at, and which files differ from it."""

from collections.abc import Iterable
from pathlib import Path

from gpuwheel.core.git import commit_of, git, repository_of
from gpuwheel.wheels.receipts.records import CheckoutState

_MAX_CHANGED_FILES = 20


def read_source(project: Path, untracked: Iterable[Path] = ()) -> CheckoutState:
    """Return the checkout's commit, with the tracked files that differ from it.

    A file that git does not track counts as a change only if it is among `untracked`, which are those that were used.
    """
    root = repository_of(project)
    if root is None:
        return CheckoutState(None)
    commit = commit_of(root, "HEAD")
    if commit is None:
        return CheckoutState(None)

    options = ["--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=untracked"]
    used = set(untracked)
    changed = []
    for entry in git(root, "--no-optional-locks", "status", *options).split("\0")[:-1]:
        state, name = entry[:2], entry[3:]
        if state != "??" or root / name in used:
            changed.append(name.encode(errors="replace").decode())
    return CheckoutState(commit, not changed, tuple(changed[:_MAX_CHANGED_FILES]))


def source_throughout(before: CheckoutState, after: CheckoutState) -> CheckoutState:
    """Merge the states of a checkout before and after some work. It is clean only if it stayed unchanged."""
    changed = [*before.changed, *after.changed]
    if before.commit != after.commit:
        changed.append("HEAD")
    return CheckoutState(before.commit, not changed, tuple(dict.fromkeys(changed)))
