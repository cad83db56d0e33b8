"""Finds the tag or branch that is being published, and whether this run may publish at all."""

import os
from dataclasses import dataclass

from gpuwheel.core.ci_event import event_field, in_actions, in_own_engine, is_marked_untrusted
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.git import ask_git, commit_of
from gpuwheel.wheels.config.load import Config

_PULL_REQUEST_EVENTS = ("pull_request", "pull_request_target")


@dataclass(frozen=True)
class Ref:
    """The commit that is being published, with its tags or its branch."""

    commit: str | None
    tags: tuple[str, ...] = ()
    """The commit's tags. It may have several, such as a release candidate's and the release's."""
    branch: str | None = None
    is_default_branch: bool = False

    def __str__(self) -> str:
        if self.branch:
            return f"the branch {self.branch}"
        if self.tags:
            return f"the tag {self.tags[0]}"
        return "this checkout"


def is_rehearsal() -> bool:
    """Say whether this is a job of `gpuwheel run` that was not allowed to publish."""
    return in_own_engine() and os.environ.get("GPUWHEEL_ALLOW_PUBLISH") != "true"


def refuse_pull_requests(config: Config, ref: Ref) -> None:
    """Raise GpuwheelError if this run is for a pull request, follow one's run, or is marked as untrusted."""
    # A workflow that follows a pull request's run has the default branch as its ref, and that run's files.
    events = (os.environ.get("GITHUB_EVENT_NAME", ""), event_field("workflow_run.event"))
    own_branch = os.environ.get("GITHUB_REF", "").removeprefix("refs/heads/")
    branches = (ref.branch or "", own_branch, event_field("workflow_run.head_branch"))
    if (
        any(event in _PULL_REQUEST_EVENTS for event in events)
        or own_branch.startswith("refs/pull/")
        or any(map(config.table.workflow.counts_as_pull_request, branches))
        or is_marked_untrusted()
    ):
        raise GpuwheelError("a pull request never publishes", remedy="Run this job for tags and pushes only.")


def is_behind(config: Config, ref: Ref, tag: str) -> bool:
    """Say whether a tag in this checkout is at a later commit. The runs of two pushes may end in either order."""
    tagged = commit_of(config.project, f"refs/tags/{tag}")
    if tagged is None or ref.commit in (None, tagged):
        return False
    return ask_git(config.project, "merge-base", tagged, str(ref.commit)) == ref.commit


def find_ref(config: Config, tag: str | None) -> Ref:
    """Return what is being published: `tag` if the user gave one, else the workflow's ref, else git's HEAD."""
    project = config.project
    commit = os.environ.get("GITHUB_SHA") if in_actions() else None
    if not commit:
        commit = commit_of(project, "HEAD")

    if tag:
        return Ref(commit_of(project, f"refs/tags/{tag}") or commit, (tag,))
    if in_actions() and (name := os.environ.get("GITHUB_REF")):
        return _ref_of_workflow(config, name, commit)
    return _ref_of_checkout(config, commit)


def _ref_of_workflow(config: Config, name: str, commit: str | None) -> Ref:
    """Return the tag or the branch that a workflow runs for. `name` is the value of GITHUB_REF."""
    if name.startswith("refs/tags/") or os.environ.get("GITHUB_REF_TYPE") == "tag":
        if os.environ.get("GITHUB_EVENT_NAME") == "schedule":
            return Ref(commit)
        # `gpuwheel run --ref` builds the working tree, which need not be what an existing tag names.
        return Ref(commit_of(config.project, name) or commit, (name.removeprefix("refs/tags/"),))

    branch = name.removeprefix("refs/heads/")
    default_branch = event_field("repository.default_branch") or _assumed_default_branch(config)
    return Ref(commit, (), branch or None, branch == default_branch)


def _ref_of_checkout(config: Config, commit: str | None) -> Ref:
    """Return the tags and the branch of git's HEAD."""
    project = config.project
    tags = tuple(ask_git(project, "tag", "--points-at", "HEAD", "--no-column").split())
    branch = ask_git(project, "symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/")
    remote_head = ask_git(project, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
    default_branch = remote_head.removeprefix("refs/remotes/origin/") or _assumed_default_branch(config)
    return Ref(commit, tags, branch or None, branch == default_branch)


def _assumed_default_branch(config: Config) -> str:
    """Return the branch that counts as the default where neither GitHub nor git names one."""
    branches = config.table.workflow.branches
    return branches[0] if branches else "main"
