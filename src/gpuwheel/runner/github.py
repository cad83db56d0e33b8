"""The `github` context, made from the state of the working tree."""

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
    context: dict[str, Any]
    filtered_ref: str
    """What branch and tag filters look at: the ref, or a pull request's base."""
    title: str
    source_ref: str
    """The branch or tag that is being tried, which a rerun keeps."""


def server_url() -> str:
    return os.environ.get("GITHUB_SERVER_URL", "https://github.com").rstrip("/")


def untrusted_scope(context: Mapping[str, Any]) -> str:
    """Return the name under which a run of code that has not been merged keeps what it writes to any cache.

    It is empty for a trusted event. `context` is the `github` context.
    """
    event = context["event_name"]
    if not (event.startswith("pull_request") or event == "merge_group" or context.get(MARKED_UNTRUSTED)):
        return ""
    return "pull-" + short_digest(context["repository"], context["ref"], context["head_ref"])


def describe(request: RunRequest, workflow: Workflow) -> Trigger:
    folder, given = Path(request.folder), request.payload
    event = _event_name(request, workflow)
    commits, _, message = ask_git(folder, "log", "-1", "--format=%H %P%n%B").partition("\n")
    sha, parent, *_ = [*commits.split(), _NO_COMMIT, _NO_COMMIT]
    title = message.partition("\n")[0]
    default_branch = _default_branch(folder)
    source_ref = _full_ref(folder, request.ref or given.get("ref"), default_branch, is_release=event == "release")
    repository = _repository_name(request)
    owner, _, name = repository.partition("/")

    about = {"full_name": repository, "name": name, "default_branch": default_branch}
    payload: dict[str, Any] = {"repository": about | {"owner": {"login": owner}, "fork": False}}
    if action := _activity_type(workflow, event):
        payload["action"] = action
    ref, head, base = source_ref, "", ""
    if event in PULL_REQUESTS:
        head = _at(given, "pull_request", "head", "ref") or _short(ref)
        base = _at(given, "pull_request", "base", "ref") or default_branch
        number = _at(given, "pull_request", "number") or given.get("number", 1)
        payload["number"] = number
        payload["pull_request"] = {
            "number": number,
            "title": title,
            "draft": False,
            "head": {"ref": head, "sha": sha, "repo": payload["repository"]},
            "base": {"ref": base, "sha": _fork_point(folder, base) or sha, "repo": payload["repository"]},
        }
        ref = f"refs/pull/{number}/merge" if event == "pull_request" else f"refs/heads/{base}"
    elif event == "release":
        payload["release"] = {"tag_name": _short(ref), "prerelease": False, "draft": False}
    elif event == "push":
        payload |= {"ref": ref, "before": parent, "after": sha, "head_commit": {"id": sha, "message": message}}

    context = {
        "event_name": event,
        "event": _merged(payload, given),
        "sha": sha,
        "head_ref": head,
        "base_ref": base,
        "ref": ref,
        "ref_name": _short(ref),
        "ref_type": "tag" if ref.startswith("refs/tags/") else "branch",
        "ref_protected": False,
        "repository": repository,
        "repository_owner": owner,
        "workflow": workflow.name,
        "workflow_sha": sha,
        "workflow_ref": f"{repository}/{workflow.file}@{ref}",
        "retention_days": "90",
        "actor": owner,
        "triggering_actor": owner,
        "server_url": server_url(),
        "api_url": "https://api.github.com",
        "graphql_url": "https://api.github.com/graphql",
    }
    filtered_ref = f"refs/heads/{base}" if base else ref
    if filtered_ref == DETACHED and not request.ref:
        # It starts what the default branch would start, but its jobs do not take it for that branch.
        filtered_ref = f"refs/heads/{default_branch}"
    return Trigger(context, filtered_ref, title, source_ref)


def _event_name(request: RunRequest, workflow: Workflow) -> str:
    preferred = ("push", "workflow_dispatch", "pull_request", *workflow.events)
    event = request.event or next(name for name in preferred if name in workflow.events)
    if event not in EVENTS:
        remedy = suggest(event, EVENTS, otherwise="Try push.")
        raise InputError(f"unknown event {event!r}", where="--event", remedy=remedy)
    return event


def _activity_type(workflow: Workflow, event: str) -> str | None:
    """Return the event's usual type, unless the workflow runs only on others."""
    usual, wanted = _USUAL_ACTIONS.get(event), activity_types(workflow, event)
    return wanted[0] if wanted and usual not in wanted else usual


def _repository_name(request: RunRequest) -> str:
    if given := request.repository or _at(request.payload, "repository", "full_name"):
        return str(given)
    folder = Path(request.folder)
    origin = re.search(r"([^/:]+/[^/]+?)(\.git)?/?$", ask_git(folder, "config", "remote.origin.url"))
    # The name ends up in the workspace's path, which scripts seldom quote, since GitHub's names have no spaces.
    return origin[1] if origin else "local/" + "-".join(folder.name.split())


def changed_files(folder: Path, trigger: Trigger) -> list[str] | None:
    """Return what a push from here would change, or else what the last commit did. None without history."""
    commits = trigger.context["event"].get("commits")
    if isinstance(commits, list):
        return [path for each in commits for kind in ("added", "modified", "removed") for path in _at(each, kind) or ()]
    start = _fork_point(folder, trigger.context["base_ref"]) or "HEAD"
    listing = ask_git(folder, "diff", "--name-only", "--no-renames", "-z", start, "--")
    listing += ask_git(folder, "ls-files", "-z", "--others", "--exclude-standard")
    last_commit = ("show", "--format=", "--first-parent", "--name-only", "--no-renames", "-z", "HEAD", "--")
    if not ask_git(folder, "rev-parse", "--verify", "HEAD"):
        return None
    return list(filter(None, (listing or ask_git(folder, *last_commit)).split("\0")))


def _fork_point(folder: Path, base: str) -> str:
    """Return where this branch left a pull request's base, or else its upstream branch."""
    others = [f"origin/{base}", base] if base else ["@{upstream}"]
    return next(filter(None, (ask_git(folder, "merge-base", "HEAD", other) for other in others)), "")


def _merged(made: Any, given: Any) -> Any:
    if not (isinstance(made, dict) and isinstance(given, dict)):
        return given
    return made | {key: _merged(made.get(key), value) for key, value in given.items()}


def _at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _short(ref: str) -> str:
    return ref.split("/", 2)[-1]


def _default_branch(folder: Path) -> str:
    refs = ("refs/remotes/origin/HEAD", "refs/heads/main", "refs/heads/master")
    listed = dict(
        line.partition(" ")[::2]
        for line in ask_git(folder, "for-each-ref", "--format=%(refname) %(symref)", *refs).splitlines()
    )
    found = next((listed[ref] or ref for ref in refs if ref in listed), "main")
    return found.removeprefix("refs/remotes/origin/").removeprefix("refs/heads/")


def current_ref(folder: Path) -> str:
    """Return the branch that is checked out, or else a tag of the commit. Without either, return `DETACHED`."""
    if branch := ask_git(folder, "symbolic-ref", "--quiet", "HEAD"):
        return branch
    tag = ask_git(folder, "describe", "--tags", "--exact-match")
    return f"refs/tags/{tag}" if tag else DETACHED


def _full_ref(folder: Path, given: str | None, default_branch: str, *, is_release: bool) -> str:
    if given and given.startswith("refs/"):
        return given
    if given:
        is_tag = is_release or ask_git(folder, "show-ref", "--verify", f"refs/tags/{given}")
        return f"refs/{'tags' if is_tag else 'heads'}/{given}"
    if is_release:
        tag = ask_git(folder, "describe", "--tags", "--abbrev=0")
        return f"refs/tags/{tag}" if tag else f"refs/heads/{default_branch}"
    ref = current_ref(folder)
    if ref == DETACHED and _is_at_tip(folder, default_branch):
        return f"refs/heads/{default_branch}"
    return ref


def _is_at_tip(folder: Path, branch: str) -> bool:
    """Say whether HEAD is a branch's last commit. That also holds outside a checkout, where there is neither."""
    tip = commit_of(folder, f"refs/heads/{branch}") or commit_of(folder, f"refs/remotes/origin/{branch}")
    return commit_of(folder, "HEAD") == tip
