"""The two places that know earlier runs: GitHub's API, and the list that `gpuwheel run` hands to its jobs."""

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
"""Where in the event's payload `gpuwheel run` lists the runs of its store, which a job cannot read."""


def look_up_runs(jobs: PlannedJobs) -> dict[str, str]:
    """Return the outputs of the job `plan` that name earlier runs: the promoted one, and each sibling branch's."""
    if not (jobs.promoted_run or jobs.branches):
        return {}
    config = jobs.work.config
    history = _history_of_job(config.project)
    if jobs.promoted_run:
        return {"promoted": str(run_to_promote(history, jobs))}
    return {"runs": json.dumps({branch: str(last_green_run(history, branch, config)) for branch in jobs.branches})}


def _history_of_job(project: Path) -> RunHistory:
    if in_own_engine():
        return ListedRuns(msgspec.json.decode(event_field(PAYLOAD_KEY) or "[]", type=list[EarlierRun]))
    workflow = os.environ.get("GITHUB_WORKFLOW_REF", "").partition("@")[0].rpartition("/")[2]
    return GitHubRuns(Repository.of(project, "looking up an earlier run", "actions: read"), workflow)


@dataclass(frozen=True)
class ListedRuns:
    runs: Sequence[EarlierRun]

    def run(self, run_id: int) -> EarlierRun | None:
        return next((run for run in self.runs if run.id == run_id), None)

    def of_commit(self, commit: str) -> list[EarlierRun]:
        return [run for run in self.runs if run.commit == commit]

    def of_branch(self, branch: str) -> list[EarlierRun]:
        return [run for run in self.runs if run.ref_name == branch]


@dataclass(frozen=True)
class GitHubRuns:
    repository: Repository
    workflow: str
    """The name of its file."""

    def run(self, run_id: int) -> EarlierRun | None:
        found = self.repository.workflow_run(run_id)
        return self._described(found) if found else None

    def of_commit(self, commit: str) -> Iterator[EarlierRun]:
        runs = self.repository.workflow_runs(self.workflow, MOST_CANDIDATES, head_sha=commit, status="completed")
        return map(self._described, runs)

    def of_branch(self, branch: str) -> Iterator[EarlierRun]:
        runs = self.repository.workflow_runs(self.workflow, MOST_CANDIDATES, branch=branch, status="success")
        return map(self._described, runs)

    def _described(self, run: WorkflowRun) -> EarlierRun:
        artifacts = [each for each in self.repository.artifacts_of(run) if holds_release_files(each.name)]
        gate_steps = [step for job in self.repository.jobs_of(run) if job.name == "status" for step in job.steps]
        is_own = run.head_repository is not None and run.head_repository.id == run.repository.id
        return EarlierRun(
            id=run.id,
            commit=run.head_sha,
            event=run.event,
            ref_name=run.head_branch or "",
            conclusion=run.conclusion or "it has not ended",
            is_same_workflow=is_own and run.path.partition("@")[0] == f".github/workflows/{self.workflow}",
            is_complete=any(step.name == COMPLETE_STEP and step.conclusion == "success" for step in gate_steps),
            has_wheels=any(each.name.startswith("wheel-") for each in artifacts),
            has_expired_files=any(each.expired for each in artifacts),
        )
