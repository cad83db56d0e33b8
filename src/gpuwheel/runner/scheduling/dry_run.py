"""What can be known of a cell without running it."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from gpuwheel.runner.language.expressions.values import NotKnownError, Unknown, is_truthy
from gpuwheel.runner.language.templates import ON_SUCCESS
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.scheduling.graph import JobCell, JobNode, or_unknown


class _Open(dict[str, Any]):
    """A context to which earlier steps may have added."""

    def __init__(self, name: str, known: Mapping[str, Any]) -> None:
        super().__init__(known)
        self._name = name

    def __contains__(self, key: object) -> bool:
        return True

    def __missing__(self, key: str) -> Unknown:
        return Unknown(f"{self._name}.{key}")


def scope_before_steps(cell: JobCell, request: RunRequest) -> dict[str, Any]:
    """Return the contexts of a cell's steps, with an Unknown for all that only running them would tell."""
    node = cell.node
    scope = cell.scope | {"runner": _Open("runner", cell.spec.demand.runner_context if cell.spec else {})}
    scope |= {"steps": _Open("steps", {}), "job": {"status": "success"}, "hashfiles": Unknown("hashFiles()")}
    scope |= {"always": lambda: True, "success": lambda: True, "failure": lambda: False, "cancelled": lambda: False}
    env = {"GPUWHEEL": "" if request.like_github else "true", **request.env}
    own = _values(node.flow.workflow.env, scope) | _values(node.job.env, scope)
    return scope | {"env": _Open("env", env | own)}


def foresee(cell: JobCell, request: RunRequest) -> dict[str, Any]:
    """Note the cell's artifacts and what they wait on in its record, and return its outputs."""
    node = cell.node
    scope = scope_before_steps(cell, request)
    names, waits_on = [], list(cell.record.waits_on)
    for step in node.job.steps:
        if step.uses.lower().startswith("actions/upload-artifact@"):
            own = scope | {"env": _Open("env", scope["env"] | _values(step.env, scope))}
            try:
                happens = is_truthy((step.condition or ON_SUCCESS).evaluate(own))
            except NotKnownError:
                happens = True
            name = _values(step.inputs, own).get("name") or "artifact"
            if happens and isinstance(name, Unknown):
                waits_on.append(f"{name.source} (an artifact's name)")
            elif happens:
                names.append(name)
    cell.record = replace(cell.record, planned_artifacts=tuple(names), waits_on=tuple(dict.fromkeys(waits_on)))
    outputs = _values(node.job.outputs, scope)
    return {name: _assumed(node, name, value, request.outputs) for name, value in outputs.items()}


def unknown_outputs(node: JobNode) -> dict[str, Any]:
    return _Open(f"{node.id}.outputs", {})


def _values(mapping: Any, scope: Mapping[str, Any]) -> dict[str, Any]:
    return {key: or_unknown(value, scope) for key, value in mapping.items()} if isinstance(mapping, dict) else {}


def _assumed(node: JobNode, name: str, value: Any, assumed: Mapping[str, str]) -> Any:
    spellings = ["/".join([*node.flow.callers, node.id]) + f".{name}", f"{node.id}.{name}"]
    given = next((assumed[each] for each in spellings if each in assumed), None)
    if given is not None:
        return given
    return Unknown(spellings[0]) if isinstance(value, Unknown) else value
