"""Puts what `workflow.jobs` holds into the generated workflow: steps and keys for its jobs, and whole jobs."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuwheel.core.errors import InputError
from gpuwheel.pipeline.steps import YamlMapping
from gpuwheel.pipeline.yaml_text import ShellScript, to_yaml
from gpuwheel.runner.language.model import as_list, parse_workflow
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.pipeline import STEP_LISTS, WorkflowSettings, is_whole_job

_FROM_THE_GATE_ON = ("status", "trial", "publish", "rolling", "pages")
# A container's user does not own the workspace, and git refuses a checkout of someone else's.
_TRUST_WORKSPACE = {"run": 'if command -v git; then git config --global --add safe.directory "$GITHUB_WORKSPACE"; fi'}


def gated_own_jobs(settings: WorkflowSettings) -> list[str]:
    """Return the project's own jobs that the gate waits for, which are all that do not wait for the gate."""
    own = {name: job for name, job in settings.jobs.items() if is_whole_job(job)}
    later = set(_FROM_THE_GATE_ON)
    for _ in own:  # No chain of them is longer than this.
        for name, job in own.items():
            if later.intersection(map(str, as_list(job.get("needs")))):
                later.add(name)
    return [name for name in own if name not in later]


def with_own_jobs(document: YamlMapping, config: Config, set_up: Sequence[YamlMapping]) -> YamlMapping:
    """Return the workflow with the table's additions. `set_up` are the steps that `before` follows."""
    additions = config.table.workflow.jobs
    jobs = dict(document["jobs"])
    for name, written in additions.items():
        if is_whole_job(written):
            jobs[name] = _with_scripts(written)
        elif name in jobs:
            jobs[name] = _extended(jobs[name], _with_scripts(written), set_up)
        else:
            remedy = f"Its jobs are {', '.join(document['jobs'])}."
            raise InputError("this table has no such job", where=config.where(f"workflow.jobs.{name}"), remedy=remedy)
    whole = document | {"jobs": jobs}
    if additions:
        _check_syntax(whole, config)
    return whole


def _extended(job: YamlMapping, written: Mapping[str, Any], set_up: Sequence[YamlMapping]) -> YamlMapping:
    extended = {key: value for key, value in job.items() if key != "steps"}
    for key, value in written.items():
        if key == "permissions" and isinstance(value, dict):
            extended[key] = {**job.get(key, {"contents": "read", "actions": "read"}), **value}
        elif key not in STEP_LISTS:
            extended[key] = value

    steps = job["steps"]
    ready = max((index + 1 for index, step in enumerate(steps) if step in set_up), default=0)
    first = [_before_checkout(step) for step in written.get("first", ())]
    if "container" in written:
        first.append(_before_checkout(_TRUST_WORKSPACE))
    extended["steps"] = [*first, *steps[:ready], *written.get("before", ()), *steps[ready:], *written.get("after", ())]
    return extended


def _before_checkout(step: YamlMapping) -> YamlMapping:
    """The project's folder, in which steps run by default, is not there yet."""
    if "run" in step:
        return {"working-directory": ".", **step}
    return step


def _with_scripts(value: Any) -> Any:
    """Copy a table's value, and mark each text of several lines to be written as a block."""
    if isinstance(value, dict):
        return {key: _with_scripts(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_scripts(each) for each in value]
    if isinstance(value, str) and "\n" in value:
        return ShellScript(value)
    return value


def _check_syntax(document: YamlMapping, config: Config) -> None:
    """Read the workflow as the runner would, and blame the table for what is wrong in it."""
    text = to_yaml(document)
    try:
        parse_workflow(text.encode(), "workflow")
    except InputError as error:
        number = (error.where or "").partition(":")[2].partition(":")[0]
        if number.isdigit():
            error.detail = text.splitlines()[int(number) - 1].strip()
        error.where = config.where("workflow.jobs")
        raise
