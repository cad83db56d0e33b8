"""Simulates the event that starts a run: builds the `github` context from the state of the working tree."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from gpuwheel.core.digests import short_digest
from gpuwheel.core.errors import InputError, suggest
from gpuwheel.core.git import ask_git, commit_of
from gpuwheel.runner.language.model import Workflow
from gpuwheel.runner.language.schema import EVENTS
from gpuwheel.runner.language.triggers import activity_types
from gpuwheel.runner.request import RunRequest

PULL_REQUESTS = ("pull_request", "pull_request_target")
DETACHED = "refs/heads/HEAD"
"""Stands for a commit that is on no branch. git allows no branch of this name."""
MARKED_UNTRUSTED = "gpuwheel_untrusted"
"""The key of the `github` context that says that the workflow has declared this run untrusted."""
_NO_COMMIT = "0" * 40
_USUAL_ACTIONS = {"release": "published", **dict.fromkeys(PULL_REQUESTS, "opened")}


class Trigger(Struct, frozen=True):
    """The event that starts a run."""

    context: dict[str, Any]
    """The `github` context, without what differs between jobs and attempts."""
    filtered_ref: str
    """The ref that branch and tag filters are applied to. For a pull request, that is its base."""
    title: str
    """The subject of the commit."""
    source_ref: str
    """The branch or tag that is being tried, which a rerun keeps."""


class _Commit(Struct, frozen=True):
    """The commit that is checked out. An id is all zeros where there is no such commit, as on GitHub."""

    sha: str
    parent: str
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


def server_url() -> str:
    return os.environ.get("GITHUB_SERVER_URL", "https://github.com").rstrip("/")


def untrusted_scope(context: Mapping[str, Any]) -> str:
    """Return the name under which a run of code that has not been merged keeps what it writes to any cache.

    It is empty for a trusted event. `context` is the `github` context.
    """
    event = context["event_name"]
    if event.startswith("pull_request") or event == "merge_group" or context.get(MARKED_UNTRUSTED):
        return "pull-" + short_digest(context["repository"], context["ref"], context["head_ref"])
    return ""


def describe(request: RunRequest, workflow: Workflow) -> Trigger:
    """Make up the event that starts a run from the git checkout. The request's own payload overrides any part of it."""
    folder = Path(request.folder)
    event = _event_name(request, workflow)
    commit = _head_commit(folder)
    default_branch = _default_branch(folder)
    given_ref = request.ref or request.payload.get("ref")
    source_ref = _full_ref(folder, given_ref, default_branch, is_release=event == "release")
    repository = _repository_name(request)
    owner, _, name = repository.partition("/")

    payload: dict[str, Any] = {
        "repository": {
            "full_name": repository,
            "name": name,
            "default_branch": default_branch,
            "owner": {"login": owner},
            "fork": False,
        }
    }
    if action := _activity_type(workflow, event):
        payload["action"] = action

    ref = source_ref
    head_ref = base_ref = ""
    if event in PULL_REQUESTS:
        pull_request = _pull_request_payload(request, commit, source_ref, payload["repository"])
        payload |= {"number": pull_request["number"], "pull_request": pull_request}
        head_ref = pull_request["head"]["ref"]
        base_ref = pull_request["base"]["ref"]
        if event == "pull_request":
            ref = f"refs/pull/{pull_request['number']}/merge"
        else:
            ref = f"refs/heads/{base_ref}"
    elif event == "release":
        payload["release"] = {"tag_name": _short_name(ref), "prerelease": False, "draft": False}
    elif event == "push":
        head_commit = {"id": commit.sha, "message": commit.message}
        payload |= {"ref": ref, "before": commit.parent, "after": commit.sha, "head_commit": head_commit}

    context = {
        "event_name": event,
        "event": _deep_merge(payload, request.payload),
        "sha": commit.sha,
        "head_ref": head_ref,
        "base_ref": base_ref,
        "ref": ref,
        "ref_name": _short_name(ref),
        "ref_type": "tag" if ref.startswith("refs/tags/") else "branch",
        "ref_protected": False,
        "repository": repository,
        "repository_owner": owner,
        "workflow": workflow.name,
        "workflow_sha": commit.sha,
        "workflow_ref": f"{repository}/{workflow.file}@{ref}",
        "retention_days": "90",
        "actor": owner,
        "triggering_actor": owner,
        "server_url": server_url(),
        "api_url": "https://api.github.com",
        "graphql_url": "https://api.github.com/graphql",
    }

    filtered_ref = ref
    if base_ref:
        filtered_ref = f"refs/heads/{base_ref}"
    if filtered_ref == DETACHED and not request.ref:
        # A detached commit starts what the default branch would start, but its jobs do not take it for that branch.
        filtered_ref = f"refs/heads/{default_branch}"
    return Trigger(context, filtered_ref, commit.subject, source_ref)


def _head_commit(folder: Path) -> _Commit:
    ids, _, message = ask_git(folder, "log", "-1", "--format=%H %P%n%B").partition("\n")
    sha, parent, *_ = [*ids.split(), _NO_COMMIT, _NO_COMMIT]
    return _Commit(sha, parent, message)


def _pull_request_payload(
    request: RunRequest, commit: _Commit, source_ref: str, repository: dict[str, Any]
) -> dict[str, Any]:
    """Return `github.event.pull_request`. Unless the request says otherwise, it merges into the default branch."""
    given = request.payload
    head_ref = _value_at(given, "pull_request", "head", "ref") or _short_name(source_ref)
    base_ref = _value_at(given, "pull_request", "base", "ref") or repository["default_branch"]
    base_sha = _fork_point(Path(request.folder), base_ref) or commit.sha
    return {
        "number": _value_at(given, "pull_request", "number") or given.get("number", 1),
        "title": commit.subject,
        "draft": False,
        "head": {"ref": head_ref, "sha": commit.sha, "repo": repository},
        "base": {"ref": base_ref, "sha": base_sha, "repo": repository},
    }


def _event_name(request: RunRequest, workflow: Workflow) -> str:
    """Return the event that the request names, or else the most common one that starts the workflow."""
    event = request.event or _default_event(workflow)
    if event not in EVENTS:
        remedy = suggest(event, EVENTS, otherwise="Try push.")
        raise InputError(f"unknown event {event!r}", where="--event", remedy=remedy)
    return event


def _default_event(workflow: Workflow) -> str:
    for event in ("push", "workflow_dispatch", "pull_request"):
        if event in workflow.events:
            return event
    return next(iter(workflow.events))


def _activity_type(workflow: Workflow, event: str) -> str | None:
    """Return the event's usual type, such as `opened`, unless the workflow runs only on others."""
    usual = _USUAL_ACTIONS.get(event)
    accepted = activity_types(workflow, event)
    if accepted and usual not in accepted:
        return accepted[0]
    return usual


def _repository_name(request: RunRequest) -> str:
    """Return OWNER/NAME from the request, or from the address of `origin`, or else made up from the folder's name."""
    if given := request.repository or _value_at(request.payload, "repository", "full_name"):
        return str(given)

    folder = Path(request.folder)
    origin = ask_git(folder, "config", "remote.origin.url")
    if match := re.search(r"([^/:]+/[^/]+?)(\.git)?/?$", origin):
        return match[1]
    # The name ends up in the workspace's path, which scripts seldom quote, since GitHub's names have no spaces.
    return "local/" + "-".join(folder.name.split())


def changed_files(folder: Path, trigger: Trigger) -> list[str] | None:
    """Return the files that a push from here would change, or else those that the last commit changed.

    A payload that lists its commits decides instead. The result is None in a folder without history.
    """
    commits = trigger.context["event"].get("commits")
    if isinstance(commits, list):
        paths: list[str] = []
        for commit in commits:
            for kind in ("added", "modified", "removed"):
                paths += _value_at(commit, kind) or ()
        return paths

    start = _fork_point(folder, trigger.context["base_ref"]) or "HEAD"
    listing = ask_git(folder, "diff", "--name-only", "--no-renames", "-z", start, "--")
    listing += ask_git(folder, "ls-files", "-z", "--others", "--exclude-standard")
    if not ask_git(folder, "rev-parse", "--verify", "HEAD"):
        return None
    if not listing:
        options = ("--format=", "--first-parent", "--name-only", "--no-renames", "-z")
        listing = ask_git(folder, "show", *options, "HEAD", "--")
    return [path for path in listing.split("\0") if path]


def _fork_point(folder: Path, base: str) -> str:
    """Return the commit at which this branch left a pull request's base, or else its upstream branch."""
    candidates = ["@{upstream}"]
    if base:
        candidates = [f"origin/{base}", base]
    for candidate in candidates:
        if commit := ask_git(folder, "merge-base", "HEAD", candidate):
            return commit
    return ""


def _deep_merge(defaults: Any, given: Any) -> Any:
    """Return `given`, with the keys that it lacks at any depth taken from `defaults`."""
    if not (isinstance(defaults, dict) and isinstance(given, dict)):
        return given
    return defaults | {key: _deep_merge(defaults.get(key), value) for key, value in given.items()}


def _value_at(document: Any, *keys: str) -> Any:
    """Return a nested value of a JSON document, or None if any key on the way is missing."""
    for key in keys:
        if not isinstance(document, dict):
            return None
        document = document.get(key)
    return document


def _short_name(ref: str) -> str:
    """Return a ref without its first two parts, such as `refs/heads/`."""
    return ref.split("/", 2)[-1]


def _default_branch(folder: Path) -> str:
    """Return the name of origin's default branch, or else whichever of main and master exists."""
    candidates = ("refs/remotes/origin/HEAD", "refs/heads/main", "refs/heads/master")
    targets = {}
    for line in ask_git(folder, "for-each-ref", "--format=%(refname) %(symref)", *candidates).splitlines():
        ref, _, target = line.partition(" ")
        targets[ref] = target or ref

    for ref in candidates:
        if ref in targets:
            return targets[ref].removeprefix("refs/remotes/origin/").removeprefix("refs/heads/")
    return "main"


def current_ref(folder: Path) -> str:
    """Return the branch that is checked out, or else a tag of the commit. Without either, return `DETACHED`."""
    if branch := ask_git(folder, "symbolic-ref", "--quiet", "HEAD"):
        return branch
    if tag := ask_git(folder, "describe", "--tags", "--exact-match"):
        return f"refs/tags/{tag}"
    return DETACHED


def _full_ref(folder: Path, given: str | None, default_branch: str, *, is_release: bool) -> str:
    """Return a run's ref as `refs/...`: the given one, or else the latest tag for a release, or what is checked out."""
    if given:
        if given.startswith("refs/"):
            return given
        if is_release or ask_git(folder, "show-ref", "--verify", f"refs/tags/{given}"):
            return f"refs/tags/{given}"
        return f"refs/heads/{given}"

    if is_release:
        if tag := ask_git(folder, "describe", "--tags", "--abbrev=0"):
            return f"refs/tags/{tag}"
        return f"refs/heads/{default_branch}"

    ref = current_ref(folder)
    if ref == DETACHED and _is_at_tip(folder, default_branch):
        return f"refs/heads/{default_branch}"
    return ref


def _is_at_tip(folder: Path, branch: str) -> bool:
    """Say whether HEAD is a branch's last commit. That is also true outside a checkout, where there is neither."""
    tip = commit_of(folder, f"refs/heads/{branch}") or commit_of(folder, f"refs/remotes/origin/{branch}")
    return commit_of(folder, "HEAD") == tip
