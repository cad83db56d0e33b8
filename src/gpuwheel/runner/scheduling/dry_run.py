"""Predicts a cell's contexts, artifacts and outputs without running its steps."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from gpuwheel.runner.language.expressions.values import NotKnownError, Unknown, is_truthy
from gpuwheel.runner.language.model import Step, TextMapping
from gpuwheel.runner.language.templates import ON_SUCCESS
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.scheduling.graph import JobCell, JobNode, render_or_unknown


class _PartlyKnown(dict[str, Any]):
    """A context to which running steps may add. Any key that it does not have yet gives an `Unknown`."""

    def __init__(self, name: str, known: Mapping[str, Any]) -> None:
        super().__init__(known)
        self._name = name

    def __contains__(self, key: object) -> bool:
        return True

    def __missing__(self, key: str) -> Unknown:
        return Unknown(f"{self._name}.{key}")


def scope_before_steps(cell: JobCell, request: RunRequest) -> dict[str, Any]:
    """Return the contexts of a cell's steps, with an `Unknown` for all that only running them would tell.

    Every step is assumed to succeed.
    """
    runner: Mapping[str, Any] = {}
    if cell.spec:
        runner = cell.spec.demand.runner_context
    scope = cell.scope | {
        "runner": _PartlyKnown("runner", runner),
        "steps": _PartlyKnown("steps", {}),
        "job": {"status": "success"},
        "hashfiles": Unknown("hashFiles()"),
        "always": lambda: True,
        "success": lambda: True,
        "failure": lambda: False,
        "cancelled": lambda: False,
    }

    env: dict[str, Any] = {"GPUWHEEL": "" if request.like_github else "true"}
    env |= request.env
    env |= _render_known_values(cell.node.call.workflow.env, scope)
    env |= _render_known_values(cell.node.job.env, scope)
    return scope | {"env": _PartlyKnown("env", env)}


def note_planned_artifacts(cell: JobCell, scope: dict[str, Any]) -> None:
    """Add the names of the artifacts that a cell would upload to its record, or else what such a name depends on."""
    names = []
    waits_on = list(cell.record.waits_on)
    for step in cell.node.job.steps:
        if not step.uses.lower().startswith("actions/upload-artifact@"):
            continue
        env = scope["env"] | _render_known_values(step.env, scope)
        step_scope = scope | {"env": _PartlyKnown("env", env)}
        may_run = _may_run(step, step_scope)
        name = _render_known_values(step.inputs, step_scope).get("name") or "artifact"
        if not may_run:
            continue

        if isinstance(name, Unknown):
            waits_on.append(f"{name.source} (an artifact's name)")
        else:
            names.append(name)
    cell.record = replace(cell.record, planned_artifacts=tuple(names), waits_on=tuple(dict.fromkeys(waits_on)))


def predict_outputs(node: JobNode, scope: dict[str, Any], assumed: Mapping[str, str]) -> dict[str, Any]:
    """Return a job's outputs as far as they are known. The user's `assumed` values, by `job.output`, come first."""
    outputs = _render_known_values(node.job.outputs, scope)
    for name, value in outputs.items():
        full_name = f"{node.path}.{name}"
        short_name = f"{node.id}.{name}"
        if full_name in assumed:
            outputs[name] = assumed[full_name]
        elif short_name in assumed:
            outputs[name] = assumed[short_name]
        elif isinstance(value, Unknown):
            outputs[name] = Unknown(full_name)
    return outputs


def unknown_outputs(node: JobNode) -> dict[str, Any]:
    """Return the outputs of a job that could not be expanded, in which every name gives an `Unknown`."""
    return _PartlyKnown(f"{node.id}.outputs", {})


def _may_run(step: Step, scope: Mapping[str, Any]) -> bool:
    """Say whether a step's condition is true, or depends on something unknown."""
    condition = step.condition or ON_SUCCESS
    try:
        return is_truthy(condition.evaluate(scope))
    except NotKnownError:
        return True


def _render_known_values(mapping: TextMapping | Mapping[str, Any], scope: Mapping[str, Any]) -> dict[str, Any]:
    """Render each value of a mapping, or leave an `Unknown`. It is empty if one expression stands for all of it."""
    if not isinstance(mapping, dict):
        return {}
    return {key: render_or_unknown(value, scope) for key, value in mapping.items()}
