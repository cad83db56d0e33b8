"""Adds `workflow.jobs` to the generated workflow: steps and keys for its jobs, and whole new jobs."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuwheel.core.errors import InputError
from gpuwheel.pipeline.steps import YamlMapping
from gpuwheel.pipeline.yaml_text import ShellScript, to_yaml
from gpuwheel.runner.language.model import as_list, parse_workflow
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.pipeline import STEP_LISTS, WorkflowSettings, is_whole_job

_GATE_AND_LATER_JOBS = ("status", "trial", "publish", "rolling", "pages")
# A container's user does not own the workspace, and git refuses a checkout of someone else's.
_TRUST_WORKSPACE = {"run": 'if command -v git; then git config --global --add safe.directory "$GITHUB_WORKSPACE"; fi'}


def gated_own_jobs(settings: WorkflowSettings) -> list[str]:
    """Return the project's own jobs that the gate waits for, which are all that do not wait for the gate."""
    own = {name: job for name, job in settings.jobs.items() if is_whole_job(job)}
    later = set(_GATE_AND_LATER_JOBS)
    for _ in own:  # No chain of `needs` among them is longer than this.
        for name, job in own.items():
            needs = as_list(job.get("needs"))
            if later.intersection(map(str, needs)):
                later.add(name)
    return [name for name in own if name not in later]


def with_own_jobs(document: YamlMapping, config: Config, set_up: Sequence[YamlMapping]) -> YamlMapping:
    """Return the generated workflow with the jobs and steps that the user has added in `workflow.jobs`.

    `set_up` has the steps with which each generated job starts. The user's `before` steps are put after those.
    """
    additions = config.table.workflow.jobs
    jobs = dict(document["jobs"])
    for name, addition in additions.items():
        if is_whole_job(addition):
            jobs[name] = _mark_scripts(addition)
        elif name in jobs:
            jobs[name] = _extend_job(jobs[name], _mark_scripts(addition), set_up)
        else:
            remedy = f"Its jobs are {', '.join(document['jobs'])}."
            raise InputError("this table has no such job", where=config.where(f"workflow.jobs.{name}"), remedy=remedy)
    whole = document | {"jobs": jobs}
    if additions:
        _check_syntax(whole, config)
    return whole


def _extend_job(job: YamlMapping, addition: Mapping[str, Any], set_up: Sequence[YamlMapping]) -> YamlMapping:
    """Return a generated job with the keys, and the `first`, `before` and `after` steps, that the user adds."""
    extended = {key: value for key, value in job.items() if key != "steps"}
    for key, value in addition.items():
        if key == "permissions" and isinstance(value, dict):
            permissions = job.get(key, {"contents": "read", "actions": "read"})
            extended[key] = {**permissions, **value}
        elif key not in STEP_LISTS:
            extended[key] = value

    steps = job["steps"]
    set_up_end = 0
    for index, step in enumerate(steps):
        if step in set_up:
            set_up_end = index + 1

    first = [_before_checkout(step) for step in addition.get("first", ())]
    if "container" in addition:
        first.append(_before_checkout(_TRUST_WORKSPACE))
    extended["steps"] = [
        *first,
        *steps[:set_up_end],
        *addition.get("before", ()),
        *steps[set_up_end:],
        *addition.get("after", ()),
    ]
    return extended


def _before_checkout(step: YamlMapping) -> YamlMapping:
    """Make a step run in the workspace, since the project's folder, which is the default, does not exist yet."""
    if "run" in step:
        return {"working-directory": ".", **step}
    return step


def _mark_scripts(value: Any) -> Any:
    """Copy a table's value, and mark each text of several lines to be written as a block."""
    if isinstance(value, dict):
        return {key: _mark_scripts(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_mark_scripts(item) for item in value]
    if isinstance(value, str) and "\n" in value:
        return ShellScript(value)
    return value


def _check_syntax(document: YamlMapping, config: Config) -> None:
    """Parse the workflow as the runner would.

    Any error is reported against the configuration, with the offending line.
    """
    text = to_yaml(document)
    try:
        parse_workflow(text.encode(), "workflow")
    except InputError as error:
        position = (error.where or "").partition(":")[2]  # The place is like workflow:LINE:COLUMN.
        line_number = position.partition(":")[0]
        if line_number.isdigit():
            error.detail = text.splitlines()[int(line_number) - 1].strip()
        error.where = config.where("workflow.jobs")
        raise
