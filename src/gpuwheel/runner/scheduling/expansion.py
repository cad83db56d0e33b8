"""Turns a job whose needs are done into cells, and a calling cell into a flow."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gpuwheel.core.errors import InputError
from gpuwheel.runner.context import ContainerSpec, JobSpec
from gpuwheel.runner.language.expressions.values import NotKnownError, Unknown, is_truthy, lookup, to_text
from gpuwheel.runner.language.matrix import Combination, expand_matrix
from gpuwheel.runner.language.model import (
    SAME_REPOSITORY,
    Container,
    Strategy,
    Workflow,
    in_repository_of,
    load_workflow,
    runner_labels,
)
from gpuwheel.runner.language.templates import (
    ON_SUCCESS,
    Template,
    render,
    render_flag,
    render_number,
    render_texts,
    source_of,
)
from gpuwheel.runner.language.triggers import resolve_inputs
from gpuwheel.runner.machine.capacity import Pool
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.requirements.steps import Requirement, RequirementFinder
from gpuwheel.runner.scheduling.dry_run import scope_before_steps
from gpuwheel.runner.scheduling.graph import JobCell, JobNode, WorkflowCall, or_unknown
from gpuwheel.runner.scheduling.support import check_call, unsupported_in
from gpuwheel.runner.sources import RunSources

_LONGEST_CONDITION = 70


def should_run(node: JobNode, *, is_cancelled: bool) -> bool:
    results = node.history.results
    functions = {
        "always": lambda: True,
        "success": lambda: not is_cancelled and results <= {"success"},
        "failure": lambda: "failure" in results,
        "cancelled": lambda: is_cancelled,
    }
    return is_truthy((node.job.condition or ON_SUCCESS).evaluate(node.scope() | functions))


def why_skipped(node: JobNode) -> str:
    if node.job.condition:
        condition = " ".join(source_of(node.job.condition).split())
        if len(condition) > _LONGEST_CONDITION:
            condition = condition[:_LONGEST_CONDITION] + "..."
        # Unless it calls a status function, a condition counts only once the needs have succeeded.
        if node.history.results <= {"success"} or node.job.condition.calls({"always", "failure", "cancelled"}):
            return f"its condition is false: {condition}"
    unsuccessful = ", ".join(need.id for need in node.needs if need.result != "success")
    return f"needs {unsuccessful or 'an earlier job'}, which did not succeed"


def whole_job(node: JobNode) -> JobCell:
    """Return the one cell that stands for a job that is not expanded."""
    written = source_of(node.job.name)
    fallback = re.fullmatch(r"\$\{\{ *matrix\.[\w-]+ *\|\| *'([^']+)' *\}\}", written)
    name = node.name(fallback[1] if fallback else written or node.id)
    unexpanded = {"matrix": Unknown("the matrix"), "strategy": Unknown("the matrix")} if node.job.strategy else {}
    return JobCell(node, node.record(0, name, {}), node.scope() | unexpanded)


class Expander(Struct, frozen=True):
    request: RunRequest
    pool: Pool
    sources: RunSources
    finder: RequirementFinder
    _seen: set[tuple[str, str]] = set()
    """The values that matrices have had for the keys of --matrix."""
    _matched: set[tuple[str, str]] = set()
    """Those of them that a selected cell has."""

    def cells(self, node: JobNode) -> Iterator[JobCell]:
        scope = node.scope()
        strategy = _strategy_of(node, scope)
        combinations = expand_matrix(render(strategy.matrix, scope)) if strategy.has_matrix else [Combination({}, "")]
        node.fail_fast = render_flag(strategy.fail_fast, scope)
        limit = render_number(strategy.max_parallel, scope)
        node.max_parallel = limit if limit >= 1 else len(combinations)
        shared = {"fail-fast": node.fail_fast, "max-parallel": node.max_parallel, "job-total": len(combinations)}
        for index, (values, label) in enumerate(combinations):
            if self._is_selected(values):
                own = scope | {"matrix": values or None, "strategy": shared | {"job-index": index}}
                name = node.name(_cell_name(node, label, own))
                yield JobCell(node, node.record(index, name, values), own)
            else:
                node.not_run.append(node.name(label))

    def specify(self, cell: JobCell) -> str:
        """Work out how a cell would run. Return what keeps it from running here, if anything does."""
        job, scope = cell.node.job, cell.scope
        cell.record = replace(cell.record, continue_on_error=render_flag(job.continue_on_error, scope))
        labels = list(filter(None, map(to_text, runner_labels(render(job.runs_on, scope)))))
        if not labels:
            remedy = "An input, a variable or a key of the matrix that it reads has no value."
            raise InputError("runs-on is empty", where=job.places["runs-on"], remedy=remedy)
        container = container_of(job.container, scope) if self.request.containers else None
        demand = self.pool.demand(labels, in_container=container is not None)
        cell.record = replace(cell.record, runner=", ".join(labels), gpus=demand.gpus)
        cell.spec = JobSpec(cell.record, job, cell.node.flow.workflow, scope, demand, container)
        if not container and not self.request.host:
            is_root = self.request.root or any(each.kind == "root" for each in self.requirements(cell))
            cell.spec = replace(cell.spec, as_root=is_root)
        return demand.obstacle or next(unsupported_in(job, self.sources.own_files(), self.sources), "")

    def requirements(self, cell: JobCell) -> list[Requirement]:
        """Return what a cell's steps are seen to need."""
        node = cell.node
        env = [node.flow.workflow.env, node.job.env]
        return self.finder.find(node.job.steps, scope_before_steps(cell, self.request), env)

    def called_flow(self, cell: JobCell) -> WorkflowCall:
        caller, job = cell.node.flow, cell.node.job
        workflow = self._called_workflow(job.uses, caller.workflow)
        check_call(job, workflow, len(caller.callers))
        given = {}
        for name, value in job.inputs.items():
            try:
                given[name] = render(value, cell.scope)
            except NotKnownError as error:
                given[name] = error.unknown
        declared = workflow.events["workflow_call"].get("inputs") or {}
        inputs = resolve_inputs(declared, given, caller.contexts, from_text=False)
        secrets = caller.contexts["secrets"]
        if not job.inherits_secrets:
            secrets = {"GITHUB_TOKEN": secrets["GITHUB_TOKEN"], **render_texts(job.secrets, cell.scope)}
        return WorkflowCall(workflow, caller.contexts | {"inputs": inputs, "secrets": secrets}, cell)

    def _called_workflow(self, uses: str, caller: Workflow) -> Workflow:
        if uses.startswith(SAME_REPOSITORY):
            if not caller.origin:
                return load_workflow(self.sources.own_files() / uses[2:], uses[2:])
            uses = in_repository_of(caller.origin, uses)
        return replace(load_workflow(self.sources.locate(uses), uses), origin=uses)

    def _is_selected(self, values: dict[str, Any]) -> bool:
        """Values given for one key are alternatives. A key that the matrix lacks selects all of it."""
        own = set()
        for key in {key for key, _ in self.request.matrix}:
            value: Any = values
            for part in key.split("."):
                value = lookup(value, part) if isinstance(value, dict) else None
            if value is not None:
                own.add((key, to_text(value)))
        self._seen.update(own)
        is_selected = own.issubset(self.request.matrix)
        if is_selected:
            self._matched.update(own)
        return is_selected

    def check_selection(self) -> None:
        """Refuse a --matrix that does not fit the matrices that have been expanded."""
        for key, value in set(self.request.matrix) - self._seen:
            values = ", ".join(sorted(each for name, each in self._seen if name == key))
            remedy = f"Its values are {values}." if values else "See the cells with --dry-run."
            raise InputError(f"no cell has {key}={value}", where="--matrix", remedy=remedy)
        if self.request.matrix and not self._matched:
            wanted = " and ".join(f"{key}={value}" for key, value in self.request.matrix)
            raise InputError(f"no cell has {wanted}", where="--matrix", remedy="See the cells with --dry-run.")


def _cell_name(node: JobNode, label: str, scope: dict[str, Any]) -> str:
    name = node.job.name or node.id
    if not isinstance(name, Template):
        return f"{name} ({label})" if label else str(name)
    text = or_unknown(name, scope)
    return name.source if isinstance(text, Unknown) else text.strip() or node.id


def _strategy_of(node: JobNode, scope: dict[str, Any]) -> Strategy:
    """Return a job's strategy. If one expression stands for all of it, that is rendered first."""
    strategy = node.job.strategy
    if strategy is None:
        return Strategy.from_mapping({})
    if isinstance(strategy, Strategy):
        return strategy

    rendered = render(strategy, scope)
    if not isinstance(rendered, dict):
        raise InputError("the strategy is not a mapping", remedy="fromJSON() makes one of text.")
    return Strategy.from_mapping(rendered)


def container_of(container: Container | Template | None, scope: dict[str, Any]) -> ContainerSpec | None:
    """Render a job's `container`, except for its variables. An empty image means no container."""
    if container is None:
        return None
    if isinstance(container, Template):
        container = Container.from_value(render(container, scope))

    image = render(container.image, scope)
    options = render(container.options, scope)
    volumes = render(container.volumes, scope)
    image_name = to_text(image).removeprefix("docker://")
    if not image_name:
        return None
    return ContainerSpec(image_name, options, volumes, container.env)
