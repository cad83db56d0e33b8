"""Decides what a rerun may keep from the last attempt, by comparing their sources."""

from pathlib import Path

from msgspec.structs import replace

from gpuwheel.core.digests import short_digest
from gpuwheel.core.git import commit_of
from gpuwheel.runner import actions, github
from gpuwheel.runner.language.model import Workflow
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.sources import RunSources
from gpuwheel.runner.sources.working_tree import tree_digest
from gpuwheel.runner.store.records import RunRecord, SourceState


def with_checked_out_ref(request: RunRequest, last: RunRecord) -> RunRequest:
    """Return a stored request with the branch or tag that its next attempt will really run.

    That is the run's own ref if it points to what is checked out, and the last attempt's if nothing has moved since.
    Otherwise it is the current branch or tag, as for a new run.
    """
    folder = Path(request.folder)
    head = commit_of(folder, "HEAD")
    if head is None or request.ref is None or commit_of(folder, request.ref) == head:
        return request

    last_ref, last_ref_commit = request.ref, ""
    if last.source:
        last_ref, last_ref_commit = last.source.ref, last.source.ref_commit
    if last.sha == head and (commit_of(folder, last_ref) or "") == last_ref_commit:
        ref = last_ref
    else:
        ref = github.current_ref(folder)

    if ref == request.ref:
        return request
    payload = {key: value for key, value in request.payload.items() if key != "ref"}
    return replace(request, ref=ref, payload=payload)


def source_state(
    request: RunRequest, trigger: github.Trigger, workflow: Workflow, text: bytes, sources: RunSources
) -> SourceState:
    """Describe what an attempt is about to run. From here on, its jobs get the working tree as it is now."""
    ref_commit = commit_of(Path(request.folder), trigger.source_ref) or ""
    tree = ""
    if _may_read_tree(workflow, request, sources):
        tree = tree_digest(sources.working_tree())

    return SourceState(
        commit=trigger.context["sha"],
        ref=trigger.source_ref,
        ref_commit=ref_commit,
        tree=tree,
        workflow=short_digest(text.decode(errors="surrogateescape")),
    )


def what_changed(last: SourceState | None, now: SourceState) -> str:
    """Return how the source differs from the last attempt's, as a clause. It is empty if they are the same."""
    if last is None:
        return "the last attempt does not record its source"
    if last.ref != now.ref:
        return f"this is {now.ref} at {now.commit[:8]}, and the last attempt ran {last.ref} at {last.commit[:8]}"
    if last.commit != now.commit:
        return f"the commit has changed from {last.commit[:8]} to {now.commit[:8]}"
    if last.workflow != now.workflow:
        return "the workflow has changed"
    if last.tree != now.tree:
        return "files of the working tree have changed"
    if last != now:
        return f"{now.ref} has moved"
    return ""


def _may_read_tree(workflow: Workflow, request: RunRequest, sources: RunSources) -> bool:
    """Say whether a job may get the working tree. If none may, the run is spared copying it."""
    for job in workflow.jobs.values():
        if job.uses:
            return True
        for step in job.steps:
            if step.uses and actions.may_check_out(step.uses, request, sources):
                return True
    return False
