"""The generated workflow as a request to gpuwheel's own engine."""

from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.jobs import plan_jobs
from gpuwheel.pipeline.runners import Runners
from gpuwheel.pipeline.workflow import Generated
from gpuwheel.runner.request import Request
from gpuwheel.wheels.plan.cells import Plan


def local_request(plan: Plan, made: Generated, event: str | None, *, dry: bool) -> Request:
    """By default it is a manual run, which nothing skips. A dry run is told what the job `plan` would find."""
    config = plan.config
    cells = [*(cell.id for cell in plan.builds), *(test.id for test in plan.tests)]
    passed = (config.settings_for(cell) for cell in cells)
    outputs = {}
    if dry:
        outputs = dict.fromkeys(plan_jobs(plan, Change()).matrices, "")
        outputs |= plan_jobs(plan, Change(is_pull_request=event == "pull_request"), is_local=True).outputs()
    return Request(
        folder=str(made.root),
        workflow=made.file,
        event="workflow_dispatch",
        outputs={f"plan.{name}": value for name, value in outputs.items()},
        labels=dict.fromkeys(Runners(config).default, ""),
        own_text=made.text,
        pass_env=tuple(dict.fromkeys(glob for each in passed for glob in (*each.build.pass_env, *each.test.pass_env))),
    )
