"""Finds the baseline's commit, and gets its files without touching the user's checkout."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from gpuwheel.core.ci_event import in_actions
from gpuwheel.core.errors import InputError, UnavailableError
from gpuwheel.core.git import commit_of, git, git_succeeds, repository_of
from gpuwheel.core.process import CommandError
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.config.tags import version_in, version_text

DEFAULT_TAG = ReleaseSettings().tag
_FETCH_ALL = "Run `git fetch --unshallow --tags`, or give actions/checkout `fetch-depth: 0`."
_CHOICES = "Give --against release, merge-base, index, a git ref, a wheel or name==version."
_USUAL_BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


@dataclass(frozen=True)
class Commit:
    """A commit to compare with, and what to call it in messages."""

    id: str
    title: str


@dataclass(frozen=True)
class NoBaseline:
    """The answer that there is nothing to compare with, as before a first release. That is no error."""

    reason: str


def find_commit(project: Path, against: str, tag_pattern: str, *, takes_bare_tags: bool = True) -> Commit | NoBaseline:
    """Return the commit that `against` names: `release`, `merge-base` or a git ref.

    With `takes_bare_tags`, a tag such as `1.0` may count as a release whatever the pattern.
    """
    if repository_of(project) is None:
        if against == "release":
            return NoBaseline("this is not a git checkout, so it has no release tag")
        raise InputError(
            f"is not in a git checkout, so there is no {against!r} to compare with",
            where=str(project),
            remedy="Give --against index, a wheel or name==version.",
        )
    if against in ("release", "merge-base") and not commit_of(project, "HEAD"):
        return NoBaseline("the repository has no commit yet")
    if against == "release":
        return _last_release(project, tag_pattern, takes_bare_tags=takes_bare_tags)
    if against == "merge-base":
        return _merge_base(project)
    if commit := commit_of(project, against):
        return Commit(commit, against)
    raise InputError(f"{against!r} is no commit of this repository", remedy=_CHOICES)


def check_out(project: Path, commit: str, destination: Path) -> Path:
    """Clone the repository at a commit, with history and tags, and return the project's folder in the clone."""
    root = repository_of(project)
    assert root is not None
    try:
        _clone(root, commit, destination)
    except CommandError as error:
        raise UnavailableError(
            f"git cannot check out {commit[:12]}",
            detail=error.detail,
            remedy="Fetch that commit and its submodules in full, or give its wheel with --against.",
        ) from error
    return destination / project.relative_to(root)


def _clone(root: Path, commit: str, destination: Path) -> None:
    """Check out a commit of a local repository in a new clone, with its submodules, from local copies if it can."""
    git(root, "clone", "--quiet", "--shared", "--no-checkout", "--", str(root), str(destination))
    if not commit_of(destination, commit):  # A shallow repository shares nothing, and hands over only its branches.
        git(destination, "fetch", "--quiet", "--update-shallow", "origin", commit)
    git(destination, "checkout", "--quiet", "--detach", commit)

    entries = git(destination, "ls-tree", "-r", "-z", commit)
    for pinned, path in re.findall(r"(?:^|\0)160000 commit (\w+)\t([^\0]+)", entries):
        local = root / path
        if (local / ".git").exists() and commit_of(local, pinned):
            _clone(local, pinned, destination / path)
            git_succeeds(destination, "submodule", "init", "--", path)
        elif (local / ".git").exists() or not local.exists():  # One that today's build does without is left out.
            git(destination, "submodule", "update", "--init", "--recursive", "--", path)


def _last_release(project: Path, pattern: str, *, takes_bare_tags: bool) -> Commit | NoBaseline:
    """Return the commit of the highest release tag in HEAD's history. HEAD's own tags do not count if it is clean."""
    tags = set(git(project, "tag", "--no-column", "--merged", "HEAD").split())
    if _is_head(project):
        tags -= set(git(project, "tag", "--no-column", "--points-at", "HEAD").split())

    releases = _versions_by_tag(tags, pattern)
    # Tags such as `1.0` count beside those of the default pattern, and for another pattern only if it matches none.
    if takes_bare_tags and (pattern == DEFAULT_TAG or not releases):
        releases = _versions_by_tag(tags, "{version}") | releases
    if not releases:
        _refuse_shallow(project, "the last release")
        return NoBaseline(f"no commit before HEAD has a release tag ({pattern})")

    # Users upgrade from a final release, so a break must not slip in by way of a release candidate.
    tag = max(releases, key=lambda tag: (not releases[tag].is_prerelease, releases[tag], tag))
    return Commit(git(project, "rev-parse", f"refs/tags/{tag}^{{commit}}").strip(), tag)


def _versions_by_tag(tags: Iterable[str], pattern: str) -> dict[str, Version]:
    """Return the version of each tag that fits a pattern such as `v{version}`."""
    version_start = r"\d"
    if pattern.startswith("{version}"):
        # Without a prefix, a plain number is more likely a date or a build.
        version_start = r"\d+\."

    versions = {}
    for tag in tags:
        if re.match(version_start, version_text(tag, pattern) or "") and (version := version_in(tag, pattern)):
            versions[tag] = version
    return versions


def _find_base_branch(project: Path) -> str:
    """Return the ref of the pull request's base branch, or else of the repository's default branch."""
    candidates: tuple[str, ...] = _USUAL_BASES
    if named := os.environ.get("GITHUB_BASE_REF"):
        candidates = (f"origin/{named}", named)

    for ref in candidates:
        if commit_of(project, ref):
            return ref
    raise InputError(
        f"the base branch is not in this checkout; tried {', '.join(candidates)}",
        remedy="Fetch it (`fetch-depth: 0` in actions/checkout), or give a git ref with --against.",
    )


def _merge_base(project: Path) -> Commit | NoBaseline:
    """Return the commit at which HEAD left the base branch."""
    base = _find_base_branch(project)
    try:
        commit = git(project, "merge-base", "HEAD", base).strip()
    except CommandError:
        _refuse_shallow(project, f"the merge base with {base}")
        return NoBaseline(f"HEAD shares no history with {base}")

    if commit == commit_of(project, "HEAD") and _is_head(project):
        return NoBaseline(f"HEAD is already part of {base}")
    return Commit(commit, f"the merge base with {base}")


def _is_head(project: Path) -> bool:
    """Say whether the sources stand for HEAD itself, not for uncommitted work on top of it."""
    if in_actions():
        return True  # A job's edits, such as a stamped version, are part of building that commit.
    return not git(project, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no", "--", ".")


def _refuse_shallow(project: Path, wanted: str) -> None:
    """Raise UnavailableError if the clone is shallow, since `wanted` may be in the history that it lacks."""
    if git(project, "rev-parse", "--is-shallow-repository").strip() == "true":
        raise UnavailableError(f"this clone is shallow, so {wanted} cannot be found", remedy=_FETCH_ALL)
