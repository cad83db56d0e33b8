"""Checks a workflow before it runs, for calls that GitHub would reject and features that gpuwheel does not have."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError
from gpuwheel.runner.language.inputs import check_input_names, convert_input
from gpuwheel.runner.language.model import (
    SAME_REPOSITORY,
    Action,
    Job,
    JobContainer,
    Step,
    Workflow,
    load_action,
    load_workflow,
)
from gpuwheel.runner.language.templates import Template, source_of
from gpuwheel.runner.sources import RunSources

_LINE_WITHOUT_EFFECT = r"echo\b[^>|]*|true|exit 0|"
_GATE_NAME = r"\b(gate|status|required|summary|all|passed|success|done|ok)\b"


def find_notices(workflow: Workflow, root: Path, sources: RunSources, depth: int = 0) -> Iterator[str]:
    """Check the workflow and the local ones that it calls, and yield a notice for all that will not work as written."""
    yield from workflow.remarks
    for job_id, job in workflow.jobs.items():
        for problem in unsupported_features(job, root, sources):
            yield f"{job_id} will not run: it {problem}."

        if job.uses.startswith(SAME_REPOSITORY):
            path = job.uses[2:]
            called = load_workflow(root / path, path)
            check_call(job, called, depth)
            yield from find_notices(called, root, sources, depth + 1)

        if job.condition is None and _looks_like_gate(job_id, job):
            yield (
                f"{job_id} looks like a required check. It is skipped when a job that it needs fails, and GitHub "
                "counts that as passed. Give it `if: always()`, and let it fail unless they all succeeded."
            )
        if job.has_environment:
            yield f"{job_id} has an environment, whose approvals, secrets and variables do not exist here."
        if isinstance(job.container, JobContainer) and job.container.credentials is not None:
            yield f"{job_id} has container credentials, which are not used; log in to the registry yourself."


def _looks_like_gate(job_id: str, job: Job) -> bool:
    """Recognise a job that only sums up those that it needs: by its name, and by steps that do nothing but print."""
    if "needs" not in job.places or not job.steps:
        return False
    if not re.search(_GATE_NAME, job_id.replace("_", "-")):
        return False
    return all(_only_prints(step) for step in job.steps)


def _only_prints(step: Step) -> bool:
    if step.run is None:
        return False
    return all(re.fullmatch(_LINE_WITHOUT_EFFECT, line.strip()) for line in source_of(step.run).splitlines())


def check_call(job: Job, called: Workflow, depth: int) -> None:
    """Check that a job may call a workflow, and gives it the inputs and secrets that it declares."""
    where = job.places["uses"]
    if depth + 1 >= limits.CALL_DEPTH:
        raise InputError(
            f"workflows are nested deeper than {limits.CALL_DEPTH}", where=where, remedy="Break the cycle."
        )
    if "workflow_call" not in called.events:
        raise InputError(f"{called.file} cannot be called", where=where, remedy="Add workflow_call to its `on`.")

    interface = called.events["workflow_call"]
    declared_inputs = interface.get("inputs") or {}
    inputs = {name.lower(): settings or {} for name, settings in declared_inputs.items()}
    try:
        check_input_names(inputs, job.inputs, "input", from_text=False)
        for name, value in job.inputs.items():
            # The type of an expression is checked when the job is reached.
            if value is not None and not isinstance(value, Template):
                kind = inputs[name.lower()].get("type", "string")
                convert_input(name, kind, value, from_text=False)
        if not job.inherits_secrets:
            check_input_names(interface.get("secrets") or {}, job.secrets, "secret", from_text=False)
    except InputError as error:
        error.where = where
        raise


def unsupported_features(job: Job, root: Path, sources: RunSources) -> Iterator[str]:
    """Yield each feature of a job that gpuwheel cannot run, as a clause that follows the job's name."""
    for key in job.unsupported_keys:
        yield f"has `{key}`, which is not supported ({job.places[key]})"
    yield from _unsupported_steps(job.steps, root, sources, frozenset())


def _unsupported_steps(steps: Sequence[Step], root: Path, sources: RunSources, seen: frozenset[str]) -> Iterator[str]:
    """Yield what is not supported in the steps, and in the local actions that they use which are not in `seen`."""
    for step in steps:
        for key in step.unsupported_keys:
            yield f"has a step with `{key}`, which is not supported ({step.places[key]})"

        uses = step.uses
        if not uses or uses in seen or sources.is_skipped(uses) or sources.replacement(uses):
            continue
        action = _load_local_action(uses, root)
        if uses.startswith("docker://") or (action and action.using == "docker"):
            yield f"uses the Docker action {uses}, which is not supported; --skip-action leaves it out ({step.where})"
        elif action:
            yield from _unsupported_steps(action.steps, root, sources, seen | {uses})


def _load_local_action(uses: str, root: Path) -> Action | None:
    """Load an action of this repository. Return None for any other, and for one that an earlier step has to write."""
    folder = root / uses[2:]
    if uses.startswith(SAME_REPOSITORY) and any(folder.glob("action.y*ml")):
        return load_action(folder, uses)
    return None
