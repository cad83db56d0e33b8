"""What can be said of a workflow before it runs: what GitHub would reject, and what gpuwheel cannot do."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError
from gpuwheel.runner.language.model import SAME_REPOSITORY, Container, Job, Step, Workflow, load_action, load_workflow
from gpuwheel.runner.language.templates import Template, source_of
from gpuwheel.runner.language.triggers import check_input_names, typed_input
from gpuwheel.runner.sources import RunSources


def survey(workflow: Workflow, root: Path, sources: RunSources, depth: int = 0) -> Iterator[str]:
    """Check the workflow and the local ones that it calls, and yield a line for each thing that is not supported."""
    yield from workflow.remarks
    for job_id, job in workflow.jobs.items():
        for problem in unsupported_in(job, root, sources):
            yield f"{job_id} will not run: it {problem}."
        if job.uses.startswith(SAME_REPOSITORY):
            path = job.uses[2:]
            called = load_workflow(root / path, path)
            check_call(job, called, depth)
            yield from survey(called, root, sources, depth + 1)
        if _is_gate(job_id, job) and job.condition is None:
            yield (
                f"{job_id} looks like a required check. It is skipped when a job that it needs fails, and GitHub "
                "counts that as passed. Give it `if: always()`, and let it fail unless they all succeeded."
            )
        if job.has_environment:
            yield f"{job_id} has an environment, whose approvals, secrets and variables do not exist here."
        if isinstance(job.container, Container) and job.container.credentials is not None:
            yield f"{job_id} has container credentials, which are not used; log in to the registry yourself."


def _is_gate(job_id: str, job: Job) -> bool:
    """Recognise a job that only sums others up: by its name, and by steps that do nothing but print."""
    scripts = ["uses" if step.run is None else source_of(step.run) for step in job.steps]
    only_prints = bool(scripts) and all(
        re.fullmatch(r"echo\b[^>|]*|true|exit 0|", line.strip()) for line in "\n".join(scripts).splitlines()
    )
    is_named_so = re.search(r"\b(gate|status|required|summary|all|passed|success|done|ok)\b", job_id.replace("_", "-"))
    return "needs" in job.places and only_prints and bool(is_named_so)


def check_call(job: Job, called: Workflow, depth: int) -> None:
    where = job.places["uses"]
    if depth + 1 >= limits.CALL_DEPTH:
        raise InputError(
            f"workflows are nested deeper than {limits.CALL_DEPTH}", where=where, remedy="Break the cycle."
        )
    if "workflow_call" not in called.events:
        raise InputError(f"{called.file} cannot be called", where=where, remedy="Add workflow_call to its `on`.")
    interface = called.events["workflow_call"]
    inputs = {name.lower(): each or {} for name, each in (interface.get("inputs") or {}).items()}
    try:
        check_input_names(inputs, job.inputs, "input", from_text=False)
        for name, value in job.inputs.items():
            if value is not None and not isinstance(value, Template):
                typed_input(name, inputs[name.lower()].get("type", "string"), value, from_text=False)
        if not job.inherits_secrets:
            check_input_names(interface.get("secrets") or {}, job.secrets, "secret", from_text=False)
    except InputError as error:
        error.where = where
        raise


def unsupported_in(job: Job, root: Path, sources: RunSources) -> Iterator[str]:
    for key in job.unsupported_keys:
        yield f"has `{key}`, which is not supported ({job.places[key]})"
    yield from _unsupported_steps(job.steps, root, sources, frozenset())


def _unsupported_steps(steps: Sequence[Step], root: Path, sources: RunSources, seen: frozenset[str]) -> Iterator[str]:
    for step in steps:
        for key in step.unsupported_keys:
            yield f"has a step with `{key}`, which is not supported ({step.places[key]})"
        uses = step.uses
        if not uses or uses in seen or sources.is_skipped(uses) or sources.replacement(uses):
            continue
        # A local action may also be one that an earlier step writes.
        folder = root / uses[2:]
        is_there = uses.startswith(SAME_REPOSITORY) and any(folder.glob("action.y*ml"))
        action = load_action(folder, uses) if is_there else None
        if uses.startswith("docker://") or (action and action.using == "docker"):
            yield f"uses the Docker action {uses}, which is not supported; --skip-action leaves it out ({step.where})"
        elif action:
            yield from _unsupported_steps(action.steps, root, sources, seen | {uses})
