"""Gives a job's checkout as much history as actions/checkout would fetch, and a remote from which to get more."""

import re
import shutil
from pathlib import Path
from typing import Literal

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import remove_tree
from gpuwheel.core.git import ask_git, commit_of, git, git_succeeds
from gpuwheel.runner.github import DETACHED

Tags = Literal["none", "reachable", "all"]
"""The tags of a shallow checkout. `reachable` are those of the commits that it has anyway."""

_TRACKING = "refs/remotes/origin/"


def make_origin(copy: Path, origin: Path) -> None:
    """Make a bare repository with the branches and tags of the repository from which `copy` was cloned."""
    shutil.copytree(copy / ".git", origin, symlinks=True, ignore=shutil.ignore_patterns("index", "modules"))
    git(origin, "config", "core.bare", "true")
    git(origin, "fetch", "--quiet", "--update-head-ok", ".", f"+{_TRACKING}*:refs/heads/*", f"^{_TRACKING}HEAD")


def connect(copy: Path, origin: Path, url: str) -> None:
    """Make a checkout's remote show GitHub's URL, and lead to `origin`."""
    git(copy, "config", "remote.origin.url", url)
    git(copy, "config", f"url.{origin.as_uri()}.insteadOf", url)


def is_commit_id(text: str) -> bool:
    """Check whether a text is a full commit id, in SHA-1 or SHA-256."""
    return bool(re.fullmatch(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", text))


def resolve(copy: Path, ref: str) -> str:
    """Return the full name, on the server, of a branch or a tag. A whole commit id stands for itself."""
    if is_commit_id(ref) and commit_of(copy, ref):
        return ref
    for name in (ref, f"refs/heads/{ref}", f"refs/tags/{ref}"):
        is_on_server = name.startswith(("refs/heads/", "refs/tags/")) and name != DETACHED
        if is_on_server and git_succeeds(copy, "show-ref", "--verify", _fetched_name(name)):
            return name
    remedy = "Fetch it, and make a local branch or tag of it."
    if commit_of(copy, ref):
        remedy = "GitHub takes only the name of a branch or a tag, or a commit id with all its digits."
    raise GpuwheelError(f"this repository has no branch or tag {ref!r}", remedy=remedy)


def switch(copy: Path, ref: str) -> str:
    """Replace a checkout's files with those of a ref that `resolve` gave, and return its commit."""
    git(copy, "read-tree", "--empty")  # Otherwise git refuses to replace a file that it assumes to be unchanged.
    git(copy, "checkout", "--quiet", "--force", "--detach", _fetched_name(ref))
    git(copy, "clean", "--quiet", "-ffdx")
    # A submodule stays as it is if its own history lacks the commit.
    git_succeeds(copy, "submodule", "update", "--quiet", "--force", "--no-fetch", "--recursive")
    return git(copy, "rev-parse", "HEAD").strip()


def set_head(copy: Path, ref: str) -> None:
    """Put a checkout on the branch that `ref` names, or else detach HEAD, and delete its other local branches."""
    branches = git(copy, "for-each-ref", "--format=%(refname)", "refs/heads").split()
    git(copy, "update-ref", "--no-deref", "HEAD", "HEAD")
    for branch in branches:
        git(copy, "update-ref", "-d", branch)
    if ref.startswith("refs/heads/") and ref != DETACHED:
        git(copy, "update-ref", ref, "HEAD")
        git(copy, "symbolic-ref", "HEAD", ref)
        # These fail beside a branch whose name continues this one, such as main/old.
        git_succeeds(copy, "update-ref", _fetched_name(ref), "HEAD")
        git_succeeds(copy, "branch", "--quiet", f"--set-upstream-to={_fetched_name(ref)}")


def name_fetched_commit(copy: Path) -> str:
    """Return the full name of the branch or tag that was fetched first, or "" if a bare commit was fetched.

    For a tag, this also creates its ref.
    """
    record = (copy / ".git" / "FETCH_HEAD").read_text(encoding="utf-8", errors="replace")
    match = re.match(r"(\w+)\t\t(branch|tag) '(\S+)' of ", record)
    if not match:
        return ""
    target, kind, name = match.groups()
    if kind == "branch":
        return f"refs/heads/{name}"
    git(copy, "update-ref", f"refs/tags/{name}", target)
    return f"refs/tags/{name}"


def _fetched_name(ref: str) -> str:
    """Return the name that a ref of the server has in a clone."""
    return re.sub("^refs/heads/", _TRACKING, ref)


def make_shallow(copy: Path, depth: int, ref: str, tags: Tags) -> None:
    """Cut a checkout's history off after some commits, and delete the refs that would not have been fetched."""
    tips = ["HEAD"]
    if tags == "all":
        tips.append("--tags")
    generation = git(copy, "rev-list", "--no-walk", *tips, "--").split()
    fetched = set(generation)
    for _ in range(depth - 1):
        if not generation:
            break
        parents = ask_git(copy, "rev-parse", *(f"{commit}^@" for commit in generation)).split()
        generation = [commit for commit in dict.fromkeys(parents) if commit not in fetched]
        fetched.update(generation)

    _prune_refs(copy, ref, tags, fetched)
    if generation:
        (copy / ".git" / "shallow").write_text("".join(f"{commit}\n" for commit in generation), encoding="ascii")


def _prune_refs(copy: Path, ref: str, tags: Tags, fetched: set[str]) -> None:
    """Delete all refs but `ref` and, if tags are wanted, the tags of the `fetched` commits."""
    kept = {ref, _fetched_name(ref)}
    lines = git(copy, "for-each-ref", "--format=%(refname) %(objectname) %(*objectname)").splitlines()
    packed = []
    for name, target, *commit in map(str.split, lines):
        is_wanted_tag = tags != "none" and name.startswith("refs/tags/")
        if name in kept or (is_wanted_tag and fetched.intersection([target, *commit])):
            packed.append(f"{target} {name}\n")

    # A project may have thousands of tags, so they are replaced all at once.
    shutil.rmtree(copy / ".git" / "refs")
    (copy / ".git" / "refs").mkdir()
    (copy / ".git" / "packed-refs").write_text("".join(packed), encoding="utf-8")


def drop_unreachable_objects(copy: Path) -> None:
    """Pack the objects that a shallow checkout can reach, and stop it from borrowing the others."""
    remove_tree(copy / ".git" / "logs")
    # Searching for deltas would take most of the time. Packing fails if the original is a clone that lacks some files.
    if git_succeeds(copy, "-c", "pack.compression=1", "repack", "--quiet", "-a", "-d", "--window=0"):
        (copy / ".git" / "objects" / "info" / "alternates").unlink(missing_ok=True)
