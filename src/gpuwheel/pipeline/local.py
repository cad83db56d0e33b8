"""The generated workflow as a request to gpuwheel's own engine."""

import os
from pathlib import Path

from msgspec.structs import replace

from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.jobs import plan_jobs
from gpuwheel.pipeline.runners import Runners
from gpuwheel.pipeline.workflow import Generated, generate
from gpuwheel.runner.request import Request
from gpuwheel.wheels.config.load import load_config_if_any
from gpuwheel.wheels.plan.cells import Plan
from gpuwheel.wheels.plan.planner import make_plan

# Where trusted runs keep their builds: in a folder that is only a build cache, and in gpuwheel's whole cache.
_TRUSTED_BUILDS = ("trusted", "build-cache/trusted")


def local_request(plan: Plan, made: Generated, event: str | None) -> Request:
    """Return the request that runs the pipeline. By default it is a manual run, which nothing skips."""
    config = plan.config
    return Request(
        folder=str(made.root),
        workflow=made.file,
        workflow_text=made.text,
        workflow_origin={
            "project": os.path.relpath(config.project, made.root),
            "table": os.path.relpath(config.file.resolve(), made.root),
        },
        event=event or "workflow_dispatch",
        outputs=_expected_outputs(plan, event),
        labels=dict.fromkeys(Runners(config).default, ""),
        pass_env=_passed_variables(plan),
        shares_cache=True,
        trusted_cache_parts=_TRUSTED_BUILDS,
        sandbox_is_optional=True,
        needs_all_cells=True,
    )


def with_current_pipeline(stored: Request) -> Request:
    """Return a stored request for the pipeline with the workflow that its table gives today.

    Older requests do not say where their table is. They keep their workflow, unless the table is in the usual place.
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
    return replace(
        stored,
        workflow_text=current.workflow_text,
        outputs=current.outputs,
        labels=current.labels | stored.labels,
        pass_env=current.pass_env,
    )


def _expected_outputs(plan: Plan, event: str | None) -> dict[str, str]:
    """Return what the job `plan` would find. With it, the runner knows every matrix before anything runs."""
    outputs = dict.fromkeys(plan_jobs(plan, Change()).matrices, "")
    outputs |= plan_jobs(plan, Change(is_pull_request=event == "pull_request"), is_local=True).outputs()
    return {f"plan.{name}": value for name, value in outputs.items()}


def _passed_variables(plan: Plan) -> tuple[str, ...]:
    """Return the globs of every `pass-env` in the table."""
    globs: list[str] = []
    for cell in plan.builds:
        globs += [*cell.settings.build.pass_env, *cell.settings.test.pass_env]
    for test in plan.tests:
        globs += test.settings.pass_env
    return tuple(dict.fromkeys(globs))
