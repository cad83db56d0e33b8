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


class UpstreamResults(Struct, frozen=True):
    """The results of all the jobs that a job needs, directly or not. Status functions look at all of them."""

    results: frozenset[str] = frozenset()
    ran_afresh: bool = False
    """Whether any of them ran in this attempt, which makes the job's result from an earlier attempt stale."""

    def __or__(self, other: "UpstreamResults") -> "UpstreamResults":
        return UpstreamResults(self.results | other.results, self.ran_afresh or other.ran_afresh)


class WorkflowCall(Struct, eq=False):
    """The state of one workflow in a run: the run's own, or a reusable one that a job has called."""

    workflow: Workflow
    contexts: dict[str, Any]
    caller: "JobCell | None" = None
    """The cell that called it. It is None for the run's own workflow."""
    nodes: dict[str, "JobNode"] = {}
    unfinished_jobs: int = 0
    missed_its_turn: bool = False
    """Whether it was cancelled while it waited for its concurrency group. Not even always() runs then."""

    def __post_init__(self) -> None:
        for job_id, need_ids in self.workflow.needs.items():
            needs = [self.nodes[need_id] for need_id in need_ids]
            node = JobNode(self, job_id, self.workflow.jobs[job_id], needs, unfinished_needs=len(needs))
            self.nodes[job_id] = node
            for need in needs:
                need.dependents.append(node)
        self.unfinished_jobs = len(self.nodes)

        callers_path = 0
        if self.caller:
            callers_path = self.caller.node.longest_path
        for node in reversed(self.nodes.values()):
            paths = [dependent.longest_path for dependent in node.dependents]
            node.longest_path = 1 + max(paths, default=callers_path)

    @property
    def callers(self) -> tuple[str, ...]:
        """The ids of the jobs through which it was called, outermost first."""
        if self.caller is None:
            return ()
        return (*self.caller.node.call.callers, self.caller.node.id)

    def outputs(self) -> dict[str, Any]:
        """Render the outputs that a reusable workflow declares, from those of its jobs."""
        jobs = {node.id: node.as_context() for node in self.nodes.values()}
        scope = self.contexts | {"jobs": jobs}
        declared = self.workflow.events.get("workflow_call", {}).get("outputs", {})
        return {name: render_or_unknown(output["value"], scope) for name, output in declared.items()}


class JobNode(Struct, eq=False):
    """The state of one job of a workflow call, over all the cells of its matrix."""

    call: WorkflowCall
    id: str
    job: Job
    needs: list["JobNode"]
    dependents: list["JobNode"] = []
    unfinished_needs: int = 0
    longest_path: int = 0
    """The number of jobs on the longest path from here to the end of the run."""
    upstream: UpstreamResults = UpstreamResults()
    cells: list["JobCell"] = []
    unfinished_cells: int = 0
    active_cells: int = 0
    fail_fast: bool = True
    max_parallel: float = float("inf")
    ran: bool = False
    """Whether any of its cells ran in this attempt."""
    result: str = ""
    """Empty until all its cells have ended."""
    outputs: dict[str, Any] = {}
    not_run: list[str] = []
    """The names of the cells that GitHub would have run, and that did not run here."""

    @property
    def path(self) -> str:
        """Its id, after those of the jobs that called its workflow, as in `release/build`."""
        return "/".join([*self.call.callers, self.id])

    @property
    def need_paths(self) -> tuple[str, ...]:
        """The paths of the jobs that it needs. The first jobs of a called workflow have their caller's needs."""
        if self.needs or self.call.caller is None:
            return tuple(need.path for need in self.needs)
        return self.call.caller.node.need_paths

    def new_record(self, index: int, name: str, matrix: dict[str, Any]) -> JobRecord:
        """Return the record of one of its cells, which has not started yet."""
        key = self._cell_key(matrix, index)
        return JobRecord(key, self.id, name, matrix, "planned", self.call.callers, needs=self.need_paths)

    def scope(self) -> dict[str, Any]:
        """Return the contexts that the job's expressions may use before its matrix is expanded."""
        needs = {need.id: need.as_context() for need in self.needs}
        return self.call.contexts | {"needs": needs}

    def as_context(self) -> dict[str, Any]:
        """Return the job's entry in the `needs` and `jobs` contexts. Its key `not-run` is gpuwheel's own."""
        context: dict[str, Any] = {"result": self.result, "outputs": self.outputs}
        if self.result == "not-run":
            context["result"] = "skipped"
        if self.not_run:
            context["not-run"] = self.not_run
        return context

    def full_name(self, cell_name: str) -> str:
        """Return a cell's name as GitHub shows it, after the name of its workflow's caller."""
        if self.call.caller is None:
            return cell_name
        return f"{self.call.caller.record.name} / {cell_name}"

    def _cell_key(self, matrix: Mapping[str, Any], index: int) -> str:
        """Return the key that identifies a cell in every attempt of the run."""
        key = f"{self.id}#{index}"
        if matrix:
            key += json.dumps(matrix, sort_keys=True)
        if self.call.caller is None:
            return key
        return f"{self.call.caller.record.key}/{key}"


class JobCell(Struct, eq=False):
    """The state of one cell of a job's matrix. A job without a matrix has one cell."""

    node: JobNode
    record: JobRecord
    scope: dict[str, Any]
    spec: JobSpec | None = None
    """How it is to run. It stays None for a cell that calls a workflow."""
    called: WorkflowCall | None = None
    """The workflow that it has called, if any."""
    cancellation: Cancellation = field(default_factory=Cancellation)
    share: Reservation | None = None
    """The cores, memory and GPUs that are reserved for it while it runs."""
    is_active: bool = False
    result: str = ""
    """Empty until it has ended."""


def ancestors(inner: WorkflowCall | JobCell) -> Iterator[WorkflowCall | JobCell]:
    """Yield the workflow calls and calling cells that enclose a call or a cell, from the innermost outwards."""
    parent: WorkflowCall | JobCell | None
    if isinstance(inner, WorkflowCall):
        parent = inner.caller
    else:
        parent = inner.node.call
    if parent:
        yield parent
        yield from ancestors(parent)


def cells_under(call: WorkflowCall) -> Iterator[JobCell]:
    """Yield the cells that a workflow has so far, including those of the workflows that they call."""
    for node in call.nodes.values():
        for cell in node.cells:
            yield cell
            if cell.called:
                yield from cells_under(cell.called)


def combine_results(results: list[str]) -> str:
    """Return the overall result of several cells or jobs. One that could not run here does not spoil a success."""
    for result in ("failure", "cancelled", "success", "not-run"):
        if result in results:
            return result
    return "skipped"


def render_or_unknown(value: Any, scope: Mapping[str, Any]) -> str | Unknown:
    """Render a value as text, or return the `Unknown` that it depends on in a dry run."""
    try:
        return render_text(value, scope)
    except NotKnownError as error:
        return error.unknown
