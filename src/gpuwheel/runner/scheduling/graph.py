"""The jobs of a run as a tree: a workflow's jobs, each job's cells, and the workflow that a cell may call."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct, field

from gpuwheel.runner.context import Cancellation, JobSpec
from gpuwheel.runner.language.expressions.values import NotKnownError, Unknown
from gpuwheel.runner.language.model import Job, Workflow
from gpuwheel.runner.language.templates import render_text
from gpuwheel.runner.machine.capacity import Reservation
from gpuwheel.runner.store.records import JobRecord


class NeedsResults(Struct, frozen=True):
    """What a job's needs, and theirs, have come to. Status functions look at all of them."""

    results: frozenset[str] = frozenset()
    ran_afresh: bool = False
    """Whether any of them ran in this attempt, which makes an earlier attempt's result stale."""

    def __or__(self, other: "NeedsResults") -> "NeedsResults":
        return NeedsResults(self.results | other.results, self.ran_afresh or other.ran_afresh)


class WorkflowCall(Struct, eq=False):
    """One call of a workflow."""

    workflow: Workflow
    contexts: dict[str, Any]
    caller: "JobCell | None" = None
    nodes: dict[str, "JobNode"] = {}
    unfinished: int = 0
    missed_its_turn: bool = False
    """Cancelled while it waited for its concurrency group. Not even always() runs then."""

    def __post_init__(self) -> None:
        for job_id, needs in self.workflow.needs.items():
            node = self.nodes[job_id] = JobNode(
                self, job_id, self.workflow.jobs[job_id], [self.nodes[each] for each in needs]
            )
            node.unmet = len(needs)
            for need in node.needs:
                need.dependents.append(node)
        after = self.caller.node.remaining if self.caller else 0
        for node in reversed(self.nodes.values()):
            node.remaining = 1 + max((each.remaining for each in node.dependents), default=after)
        self.unfinished = len(self.nodes)

    @property
    def callers(self) -> tuple[str, ...]:
        return (*self.caller.node.flow.callers, self.caller.node.id) if self.caller else ()

    def outputs(self) -> dict[str, Any]:
        jobs = {node.id: node.as_context() for node in self.nodes.values()}
        declared = self.workflow.events.get("workflow_call", {}).get("outputs", {})
        return {name: or_unknown(each["value"], self.contexts | {"jobs": jobs}) for name, each in declared.items()}


class JobNode(Struct, eq=False):
    """One job of a flow."""

    flow: WorkflowCall
    id: str
    job: Job
    needs: list["JobNode"]
    dependents: list["JobNode"] = []
    unmet: int = 0
    remaining: int = 0
    """The length of the longest path from here to the end of the run."""
    history: NeedsResults = NeedsResults()
    cells: list["JobCell"] = []
    unfinished: int = 0
    active: int = 0
    fail_fast: bool = True
    max_parallel: float = float("inf")
    ran: bool = False
    """Whether any of its cells ran in this attempt."""
    result: str = ""
    outputs: dict[str, Any] = {}
    not_run: list[str] = []

    @property
    def waits_for(self) -> tuple[str, ...]:
        """The paths of its needs. The first jobs of a called workflow have their caller's."""
        if self.needs or self.flow.caller is None:
            return tuple("/".join([*self.flow.callers, need.id]) for need in self.needs)
        return self.flow.caller.node.waits_for

    def record(self, index: int, name: str, matrix: dict[str, Any]) -> JobRecord:
        return JobRecord(
            self.key(matrix, index), self.id, name, matrix, "planned", self.flow.callers, needs=self.waits_for
        )

    def scope(self) -> dict[str, Any]:
        return self.flow.contexts | {"needs": {need.id: need.as_context() for need in self.needs}}

    def as_context(self) -> dict[str, Any]:
        """`not-run` is gpuwheel's own: the cells that GitHub would have run, and that did not run here."""
        context = {"result": "skipped" if self.result == "not-run" else self.result, "outputs": self.outputs}
        return context | ({"not-run": self.not_run} if self.not_run else {})

    def name(self, own: str) -> str:
        return f"{self.flow.caller.record.name} / {own}" if self.flow.caller else own

    def key(self, matrix: Mapping[str, Any], index: int) -> str:
        own = f"{self.id}#{index}{json.dumps(matrix, sort_keys=True) if matrix else ''}"
        return f"{self.flow.caller.record.key}/{own}" if self.flow.caller else own


class JobCell(Struct, eq=False):
    node: JobNode
    record: JobRecord
    scope: dict[str, Any]
    spec: JobSpec | None = None
    """None for a cell that calls a workflow."""
    called: WorkflowCall | None = None
    cancellation: Cancellation = field(default_factory=Cancellation)
    share: Reservation | None = None
    """Set while it holds its share of the machine."""
    is_active: bool = False
    result: str = ""


def enclosing(inner: WorkflowCall | JobCell) -> Iterator[WorkflowCall | JobCell]:
    if outer := inner.caller if isinstance(inner, WorkflowCall) else inner.node.flow:
        yield outer
        yield from enclosing(outer)


def cells_under(flow: WorkflowCall) -> Iterator[JobCell]:
    for node in flow.nodes.values():
        for cell in node.cells:
            yield cell
            yield from cells_under(cell.called) if cell.called else ()


def combine(results: list[str]) -> str:
    """What could not run here does not spoil the result of what could."""
    return next((each for each in ("failure", "cancelled", "success", "not-run") if each in results), "skipped")


def or_unknown(value: Any, scope: Mapping[str, Any]) -> str | Unknown:
    try:
        return render_text(value, scope)
    except NotKnownError as error:
        return error.unknown
