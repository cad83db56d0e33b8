"""Gives a job's checkout as much history as actions/checkout would fetch, and a remote from which to get more."""

import shutil
from pathlib import Path

from gpuwheel.core.git import ask_git, git

_TRACKING = "refs/remotes/origin/"


def make_origin(copy: Path, origin: Path) -> None:
    """Make a bare repository with the branches and tags of the repository from which `copy` was cloned."""
    shutil.copytree(copy / ".git", origin, symlinks=True, ignore=shutil.ignore_patterns("index", "modules"))
    git(origin, "config", "core.bare", "true")
    git(origin, "fetch", "--quiet", "--update-head-ok", ".", f"+{_TRACKING}*:refs/heads/*", f"^{_TRACKING}HEAD")


def connect(copy: Path, origin: Path, url: str) -> None:
    """Have a checkout's remote show GitHub's URL, and lead to `origin`."""
    git(copy, "config", "remote.origin.url", url)
    git(copy, "config", f"url.{origin.as_uri()}.insteadOf", url)


def make_shallow(copy: Path, depth: int, ref: str, *, keeps_tags: bool) -> None:
    """Cut a checkout's history off after some commits, and delete the refs that would not have been fetched."""
    generation = git(copy, "rev-parse", "HEAD").split()
    fetched = set(generation)
    for _ in range(depth - 1):
        parents = ask_git(copy, "rev-parse", *(f"{commit}^@" for commit in generation)).split() if generation else []
        generation = [commit for commit in dict.fromkeys(parents) if commit not in fetched]
        fetched.update(generation)
    current = ask_git(copy, "symbolic-ref", "--quiet", "HEAD")
    kept = {ref, current, _TRACKING + ref.removeprefix("refs/heads/")}
    lines = git(copy, "for-each-ref", "--format=%(refname) %(objectname) %(*objectname)").splitlines()
    packed = []
    for name, target, *commit in map(str.split, lines):
        if name in kept or (keeps_tags and name.startswith("refs/tags/") and fetched.intersection([target, *commit])):
            packed.append(f"{target} {name}\n")
    # A project may have thousands of tags, so they are replaced all at once.
    shutil.rmtree(copy / ".git" / "refs")
    (copy / ".git" / "refs").mkdir()
    (copy / ".git" / "packed-refs").write_text("".join(packed), encoding="utf-8")
    if generation:
        (copy / ".git" / "shallow").write_text("".join(f"{commit}\n" for commit in generation), encoding="ascii")
