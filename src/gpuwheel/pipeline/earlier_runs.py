"""Chooses the earlier run whose files a release promotes, or from which a sibling's wheels come."""

from collections.abc import Iterable
from typing import Protocol

import msgspec

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.git import commit_of
from gpuwheel.pipeline.jobs import PlannedJobs
from gpuwheel.pipeline.triggers import LATEST, RUN_INPUT
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.tags import packages_of_tag

COMPLETE_STEP = "Mark the run as complete"
"""The name of the step that the gate runs only for a complete run. A green run without it left something out."""
MOST_CANDIDATES = 50
_TRUSTED_EVENTS = ("push", "schedule", "workflow_dispatch")


class EarlierRun(msgspec.Struct, frozen=True):
    """The facts about an earlier run that decide whether its files may be used."""

    id: int
    commit: str
    event: str
    ref_name: str
    """Its branch or tag. GitHub does not say which of the two it is."""
    conclusion: str
    is_same_workflow: bool
    """Whether it ran this workflow file, on this repository's own commits."""
    is_complete: bool
    has_wheels: bool
    has_expired_files: bool


class RunHistory(Protocol):
    """A source of the pipeline's earlier runs. Its lists have the newest run first."""

    def run(self, run_id: int) -> EarlierRun | None: ...

    def of_commit(self, commit: str) -> Iterable[EarlierRun]: ...

    def of_branch(self, branch: str) -> Iterable[EarlierRun]: ...


def holds_release_files(artifact: str) -> bool:
    """Say whether the artifact of this name has files that a release needs: sdists, wheels or receipts."""
    return artifact == "sdist" or artifact.startswith(("wheel-", "test-"))


def run_to_promote(history: RunHistory, jobs: PlannedJobs) -> int:
    """Return the id of the run whose files are released. If none can be, raise an error that says why for each."""
    config = jobs.work.config
    commit = commit_of(config.project, "HEAD") or ""
    if jobs.promoted_run == LATEST:
        candidates = history.of_commit(commit)
    else:
        candidates = [_find_named_run(history, jobs.promoted_run)]

    refusals = []
    for run in candidates:
        objection = _why_unusable(run, config) or _why_not_this_release(run, commit, jobs)
        if not objection:
            return run.id
        refusals.append(f"run {run.id} {objection}")
    raise GpuwheelError(
        f"no run of the commit {commit[:12]} can be promoted",
        detail="\n".join(refusals),
        remedy="Start the workflow by hand on a branch at this commit, and release once that run is green.",
    )


def last_green_run(history: RunHistory, branch: str, config: Config) -> int:
    """Return the id of the newest run on a branch whose wheels may be used as siblings."""
    refusals = []
    for run in history.of_branch(branch):
        objection = _why_unusable(run, config)
        if not objection:
            return run.id
        refusals.append(f"run {run.id} {objection}")
    raise GpuwheelError(
        f"`siblings` names the branch {branch}, which has no green run with wheels",
        detail="\n".join(refusals),
        remedy="Start the workflow by hand on that branch. If its file is from an older gpuwheel, generate it again.",
    )


def _find_named_run(history: RunHistory, run_id: str) -> EarlierRun:
    """Return the run whose id the user has given as the workflow's input."""
    remedy = f"Give a run's id, or {LATEST}."
    if not (run_id.isascii() and run_id.isdigit()):
        raise InputError(f"{run_id!r} names no run", where=RUN_INPUT, remedy=remedy)
    run = history.run(int(run_id))
    if run is None:
        raise InputError(f"there is no run {run_id}", where=RUN_INPUT, remedy=remedy)
    return run


def _why_unusable(run: EarlierRun, config: Config) -> str:
    """Return why a run's files must not be used, in words that follow "run N". It is empty if they may be."""
    if run.event.startswith("pull_request") or config.table.workflow.counts_as_pull_request(run.ref_name):
        return "is a pull request's, and so is not trusted"
    if run.event not in _TRUSTED_EVENTS:
        return f"was started by the event {run.event}, and so is not trusted"
    if not run.is_same_workflow:
        return "is of another workflow or repository"
    if run.conclusion != "success":
        return f"did not succeed ({run.conclusion})"
    if not run.is_complete:
        return "did not run the whole pipeline, as when only documentation or only some packages have changed"
    if run.has_expired_files:
        return "has artifacts that have expired"
    if not run.has_wheels:
        return "has no wheels: it built none, or they were deleted"
    return ""


def _why_not_this_release(run: EarlierRun, commit: str, jobs: PlannedJobs) -> str:
    """Return why a run cannot have built and tested what this release needs, or an empty string if it can have.

    The gate still checks the run's receipts against the plan.
    """
    if run.commit != commit:
        return f"is of the commit {run.commit[:12]}"
    config = jobs.work.config
    assert config.table.release is not None
    released = packages_of_tag(run.ref_name, config.table.release, config.packages, needs_version=True)
    if released and not set(jobs.released).issubset(released):
        return f"is of the tag {run.ref_name}, which releases other packages"
    if run.event == "push" and not released and not all(test.on_pushes for test in jobs.work.tests):
        return "ran only the tests for pushes, and a release needs all"
    return ""
