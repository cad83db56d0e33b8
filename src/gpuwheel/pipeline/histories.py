"""Looks up earlier runs, either through GitHub's API or in the list that `gpuwheel run` hands to its jobs."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpuwheel.core.ci_event import event_field, in_own_engine
from gpuwheel.pipeline.earlier_runs import (
    COMPLETE_STEP,
    MOST_CANDIDATES,
    EarlierRun,
    RunHistory,
    holds_release_files,
    last_green_run,
    run_to_promote,
)
from gpuwheel.pipeline.jobs import PlannedJobs
from gpuwheel.wheels.publish.github_api import Repository, WorkflowRun

PAYLOAD_KEY = "gpuwheel_earlier_runs"
"""The key of the event's payload under which `gpuwheel run` lists the runs of its store, which a job cannot read."""


def look_up_runs(jobs: PlannedJobs) -> dict[str, str]:
    """Return the outputs of the job `plan` that name earlier runs: the promoted one, and each sibling branch's."""
    if not (jobs.promoted_run or jobs.branches):
        return {}
    config = jobs.work.config
    history = _current_history(config.project)
    if jobs.promoted_run:
        return {"promoted": str(run_to_promote(history, jobs))}

    run_ids = {}
    for branch in jobs.branches:
        run_ids[branch] = str(last_green_run(history, branch, config))
    return {"runs": json.dumps(run_ids)}


def _current_history(project: Path) -> RunHistory:
    """Return the history that the current job can read, which depends on the engine that runs it."""
    if in_own_engine():
        return ListedRuns(msgspec.json.decode(event_field(PAYLOAD_KEY) or "[]", type=list[EarlierRun]))

    # The variable's value is like owner/repo/.github/workflows/gpuwheel.yml@refs/heads/main.
    workflow_path = os.environ.get("GITHUB_WORKFLOW_REF", "").partition("@")[0]
    file_name = workflow_path.rpartition("/")[2]
    return GitHubRuns(Repository.of(project, "looking up an earlier run", "actions: read"), file_name)


@dataclass(frozen=True)
class ListedRuns:
    """A history whose runs are all in a list, which `gpuwheel run` has made from its store."""

    runs: Sequence[EarlierRun]

    def run(self, run_id: int) -> EarlierRun | None:
        for run in self.runs:
            if run.id == run_id:
                return run
        return None

    def of_commit(self, commit: str) -> list[EarlierRun]:
        return [run for run in self.runs if run.commit == commit]

    def of_branch(self, branch: str) -> list[EarlierRun]:
        return [run for run in self.runs if run.ref_name == branch]


@dataclass(frozen=True)
class GitHubRuns:
    """A history that asks GitHub's API for the runs of one workflow."""

    repository: Repository
    workflow: str
    """The name of the workflow's file."""

    def run(self, run_id: int) -> EarlierRun | None:
        found = self.repository.workflow_run(run_id)
        if found is None:
            return None
        return self._summarise(found)

    def of_commit(self, commit: str) -> Iterator[EarlierRun]:
        runs = self.repository.workflow_runs(self.workflow, MOST_CANDIDATES, head_sha=commit, status="completed")
        return map(self._summarise, runs)

    def of_branch(self, branch: str) -> Iterator[EarlierRun]:
        runs = self.repository.workflow_runs(self.workflow, MOST_CANDIDATES, branch=branch, status="success")
        return map(self._summarise, runs)

    def _summarise(self, run: WorkflowRun) -> EarlierRun:
        """Fetch a run's artifacts and jobs, and return the facts that decide whether its files may be used."""
        artifacts = [artifact for artifact in self.repository.artifacts_of(run) if holds_release_files(artifact.name)]
        is_complete = False
        for job in self.repository.jobs_of(run):
            for step in job.steps:
                if job.name == "status" and step.name == COMPLETE_STEP and step.conclusion == "success":
                    is_complete = True

        is_own = run.head_repository is not None and run.head_repository.id == run.repository.id
        return EarlierRun(
            id=run.id,
            commit=run.head_sha,
            event=run.event,
            ref_name=run.head_branch or "",
            conclusion=run.conclusion or "it has not ended",
            is_same_workflow=is_own and run.path.partition("@")[0] == f".github/workflows/{self.workflow}",
            is_complete=is_complete,
            has_wheels=any(artifact.name.startswith("wheel-") for artifact in artifacts),
            has_expired_files=any(artifact.expired for artifact in artifacts),
        )
