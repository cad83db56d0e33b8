"""Makes the request with which gpuwheel's own engine runs the generated workflow."""

import os
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpuwheel.core.locations import data_dir
from gpuwheel.pipeline.change import Change, change_of_event
from gpuwheel.pipeline.earlier_runs import COMPLETE_STEP, MOST_CANDIDATES, EarlierRun, holds_release_files
from gpuwheel.pipeline.histories import PAYLOAD_KEY
from gpuwheel.pipeline.jobs import PlannedJobs, plan_jobs
from gpuwheel.pipeline.runners import Runners
from gpuwheel.pipeline.workflow import GeneratedWorkflow, generate
from gpuwheel.runner.github import describe
from gpuwheel.runner.language.model import parse_workflow
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.store.artifacts import is_expired
from gpuwheel.runner.store.records import RunRecord
from gpuwheel.runner.store.run_filter import RunFilter
from gpuwheel.runner.store.runs import Store
from gpuwheel.wheels.config.load import load_config_if_any
from gpuwheel.wheels.plan.cells import Plan
from gpuwheel.wheels.plan.planner import make_plan

# Where trusted runs keep their builds: in a folder that is only a build cache, and in gpuwheel's whole cache.
_TRUSTED_BUILDS = ("trusted", "build-cache/trusted")


def local_request(plan: Plan, workflow: GeneratedWorkflow, event: str | None) -> RunRequest:
    """Return the request that runs the pipeline. By default it is a manual run, which nothing skips."""
    config = plan.config
    return RunRequest(
        folder=str(workflow.root),
        workflow=workflow.file,
        workflow_text=workflow.text,
        workflow_origin={
            "project": os.path.relpath(config.project, workflow.root),
            "table": os.path.relpath(config.file.resolve(), workflow.root),
        },
        event=event or "workflow_dispatch",
        labels=dict.fromkeys(Runners(config).default, ""),
        pass_env=_passed_variables(plan),
        shares_cache=True,
        trusted_cache_parts=_TRUSTED_BUILDS,
        sandbox_is_optional=True,
        needs_all_cells=True,
    )


def prepared(plan: Plan, request: RunRequest) -> RunRequest:
    """Return the pipeline's request, completed with what depends on its event, ref and inputs.

    It gets the outputs that the job `plan` will have, and the earlier runs that this job may have to choose from.
    """
    assert request.workflow_text is not None
    workflow = parse_workflow(request.workflow_text.encode(), request.workflow)
    github = describe(request, workflow).context
    inputs = request.payload.get("inputs", {}) | request.inputs
    change = change_of_event(plan.config, github["event_name"], github["ref"], inputs)
    jobs = plan_jobs(plan, change, is_local=True)

    if not request.like_github:  # In a run that imitates GitHub, the job `plan` has another Python and other runners.
        request = replace(request, outputs=_expected_outputs(plan, jobs) | request.outputs)
    if not (jobs.promoted_run or jobs.branches):
        return request

    runs = _earlier_runs(jobs, request.workflow, github["repository"], github["sha"])
    payload = request.payload | {PAYLOAD_KEY: msgspec.json.encode(runs).decode()}
    return replace(request, payload=payload)


def with_current_pipeline(stored: RunRequest) -> RunRequest:
    """Return a stored request for the pipeline with the workflow that its configuration gives today.

    Older requests do not say where their configuration is. They keep their workflow, unless the configuration is in the
    usual place.
    """
    project = Path(stored.folder, stored.workflow_origin.get("project", "."))
    table = Path(stored.folder, stored.workflow_origin.get("table", "pyproject.toml"))
    config = load_config_if_any(project, table)
    if config is None:
        return stored
    plan = make_plan(config)
    current = local_request(plan, generate(plan), stored.event)
    if current.workflow != stored.workflow:
        return stored
    updated = replace(
        stored,
        workflow_text=current.workflow_text,
        outputs={},
        labels=current.labels | stored.labels,
        pass_env=current.pass_env,
    )
    return prepared(plan, updated)


def _earlier_runs(jobs: PlannedJobs, workflow: str, repository: str, commit: str) -> list[EarlierRun]:
    """Return the stored runs among which the job `plan` may have to choose, newest first."""
    filters = []
    for branch in jobs.branches:
        filters.append(RunFilter("success", workflow, repository=repository, ref=f"refs/heads/{branch}"))
    if jobs.promoted_run:
        filters.append(RunFilter(workflow=workflow, repository=repository, text=commit))

    with closing(Store(data_dir())) as store:
        ids = set()
        for run_filter in filters:
            for run in store.recent(MOST_CANDIDATES, run_filter):
                ids.add(run.id or 0)
        if jobs.promoted_run.isascii() and jobs.promoted_run.isdigit():
            ids.add(int(jobs.promoted_run))
        return [_summarise(store.run(run_id), workflow, repository) for run_id in sorted(ids, reverse=True)]


def _summarise(run: RunRecord, workflow: str, repository: str) -> EarlierRun:
    """Return the facts about a stored run that decide whether its files may be used."""
    artifacts = [artifact for artifact in run.artifacts if holds_release_files(artifact.name)]
    is_complete = False
    for job in run.jobs:
        for step in job.steps:
            if job.id == "status" and step.name == COMPLETE_STEP and step.conclusion == "success":
                is_complete = True

    return EarlierRun(
        id=run.id or 0,
        commit=run.sha,
        event=run.event,
        ref_name=run.ref.split("/", 2)[-1],
        conclusion=run.conclusion,
        is_same_workflow=run.workflow == workflow and run.repository == repository,
        is_complete=is_complete,
        has_wheels=any(artifact.name.startswith("wheel-") for artifact in artifacts),
        has_expired_files=any(map(is_expired, artifacts)),
    )


def _expected_outputs(plan: Plan, jobs: PlannedJobs) -> dict[str, str]:
    """Return the outputs that the job `plan` will have, so that the runner knows every matrix before anything runs."""
    every_job = plan_jobs(plan, Change(), is_local=True).matrices
    outputs = dict.fromkeys(every_job, "")
    outputs |= jobs.outputs()
    return {f"plan.{name}": value for name, value in outputs.items()}


def _passed_variables(plan: Plan) -> tuple[str, ...]:
    """Return the globs of every `pass-env` in the configuration."""
    globs: list[str] = []
    for cell in plan.builds:
        globs += [*cell.settings.build.pass_env, *cell.settings.test.pass_env]
    for test in plan.tests:
        globs += test.settings.pass_env
    return tuple(dict.fromkeys(globs))
