"""Expands a job into the cells of its matrix, and works out how each cell runs or which workflow it calls."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gpuwheel.core.errors import InputError
from gpuwheel.runner.context import ContainerSpec, JobSpec
from gpuwheel.runner.language.expressions.values import NotKnownError, Unknown, to_text
from gpuwheel.runner.language.inputs import resolve_inputs
from gpuwheel.runner.language.matrix import Combination, expand_matrix
from gpuwheel.runner.language.model import (
    SAME_REPOSITORY,
    Job,
    JobContainer,
    Strategy,
    Workflow,
    as_list,
    in_repository_of,
    load_workflow,
    runner_labels,
)
from gpuwheel.runner.language.templates import Template, render, render_flag, render_number, render_texts, source_of
from gpuwheel.runner.machine.capacity import Pool
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.requirements.steps import Requirement, RequirementFinder
from gpuwheel.runner.scheduling.dry_run import scope_before_steps
from gpuwheel.runner.scheduling.graph import JobCell, JobNode, WorkflowCall, render_or_unknown
from gpuwheel.runner.scheduling.selection import MatrixSelection
from gpuwheel.runner.scheduling.support import check_call, unsupported_features
from gpuwheel.runner.sources import RunSources


def unexpanded_cell(node: JobNode) -> JobCell:
    """Return the one cell that stands for a whole job when its matrix is not expanded, as when it is skipped."""
    name = source_of(node.job.name) or node.id
    # A name such as `${{ matrix.name || 'wheels' }}` says itself what to show without a matrix.
    if fallback := re.fullmatch(r"\$\{\{ *matrix\.[\w-]+ *\|\| *'([^']+)' *\}\}", name):
        name = fallback[1]

    scope = node.scope()
    if node.job.strategy is not None:
        scope |= {"matrix": Unknown("the matrix"), "strategy": Unknown("the matrix")}
    return JobCell(node, node.new_record(0, node.full_name(name), {}), scope)


class Expander(Struct, frozen=True):
    """Renders the settings of a run's jobs, once the jobs that they need have ended."""

    request: RunRequest
    pool: Pool
    sources: RunSources
    finder: RequirementFinder
    selection: MatrixSelection

    def expand(self, node: JobNode) -> Iterator[JobCell]:
        """Yield the cells of a job that --matrix selects.

        This also sets the node's `fail_fast` and `max_parallel`, and adds the other cells' names to its `not_run`.
        """
        scope = node.scope()
        strategy = _strategy_of(node, scope)
        combinations = [Combination({}, "")]
        if strategy.has_matrix:
            combinations = expand_matrix(render(strategy.matrix, scope))

        node.fail_fast = render_flag(strategy.fail_fast, scope)
        limit = render_number(strategy.max_parallel, scope)
        node.max_parallel = limit if limit >= 1 else len(combinations)
        context = {"fail-fast": node.fail_fast, "max-parallel": node.max_parallel, "job-total": len(combinations)}

        for index, (values, label) in enumerate(combinations):
            if not self.selection.selects(values):
                node.not_run.append(node.full_name(label))
                continue
            cell_scope = scope | {"matrix": values or None, "strategy": context | {"job-index": index}}
            name = node.full_name(_cell_name(node, label, cell_scope))
            yield JobCell(node, node.new_record(index, name, values), cell_scope)

    def assign_spec(self, cell: JobCell) -> None:
        """Work out a cell's runner, its container and whether it is root, and set `cell.spec`."""
        job, scope = cell.node.job, cell.scope
        cell.record = replace(cell.record, continue_on_error=render_flag(job.continue_on_error, scope))
        labels = _render_labels(job, scope)
        container = None
        if self.request.containers:
            container = _render_container(job.container, scope)

        demand = self.pool.demand(labels, in_container=container is not None)
        cell.record = replace(cell.record, runner=", ".join(labels), gpus=demand.gpus)
        cell.spec = JobSpec(cell.record, job, cell.node.call.workflow, scope, demand, container)
        if container is None and not self.request.host:
            as_root = self.request.root or self._needs_root(cell)
            cell.spec = replace(cell.spec, as_root=as_root)

    def why_cannot_run(self, cell: JobCell) -> str:
        """Return what keeps a cell that has its spec from running here, or an empty string if nothing does."""
        assert cell.spec is not None
        if cell.spec.demand.obstacle:
            return cell.spec.demand.obstacle
        return next(unsupported_features(cell.node.job, self.sources.own_files(), self.sources), "")

    def requirements(self, cell: JobCell) -> list[Requirement]:
        """Return what a cell's steps need, as far as reading them tells."""
        node = cell.node
        env = [node.call.workflow.env, node.job.env]
        return self.finder.find(node.job.steps, scope_before_steps(cell, self.request), env)

    def _needs_root(self, cell: JobCell) -> bool:
        return any(requirement.kind == "root" for requirement in self.requirements(cell))

    def prepare_call(self, cell: JobCell) -> WorkflowCall:
        """Load the reusable workflow that a cell calls, and give it the cell's inputs and secrets."""
        outer, job = cell.node.call, cell.node.job
        workflow = self._load_called_workflow(job.uses, outer.workflow)
        check_call(job, workflow, len(outer.callers))

        given = {}
        for name, value in job.inputs.items():
            try:
                given[name] = render(value, cell.scope)
            except NotKnownError as error:
                given[name] = error.unknown
        declared = workflow.events["workflow_call"].get("inputs") or {}
        inputs = resolve_inputs(declared, given, outer.contexts, from_text=False)

        secrets = outer.contexts["secrets"]
        if not job.inherits_secrets:
            secrets = {"GITHUB_TOKEN": secrets["GITHUB_TOKEN"], **render_texts(job.secrets, cell.scope)}
        return WorkflowCall(workflow, outer.contexts | {"inputs": inputs, "secrets": secrets}, caller=cell)

    def _load_called_workflow(self, uses: str, caller: Workflow) -> Workflow:
        """Load the workflow that `uses` names. A relative one is in the same repository as the calling workflow."""
        if uses.startswith(SAME_REPOSITORY):
            if not caller.origin:
                path = uses[2:]
                return load_workflow(self.sources.own_files() / path, path)
            uses = in_repository_of(caller.origin, uses)
        workflow = load_workflow(self.sources.locate(uses), uses)
        return replace(workflow, origin=uses)


def _cell_name(node: JobNode, label: str, scope: dict[str, Any]) -> str:
    """Return a cell's name. As on GitHub, the matrix values are added only to a name that has no expression."""
    name = node.job.name or node.id
    if not isinstance(name, Template):
        return f"{name} ({label})" if label else name

    text = render_or_unknown(name, scope)
    if isinstance(text, Unknown):
        return name.source
    return text.strip() or node.id


def _render_labels(job: Job, scope: dict[str, Any]) -> list[str]:
    """Render a job's `runs-on` as a list of labels, without empty ones. At least one must be left."""
    texts = map(to_text, runner_labels(render(job.runs_on, scope)))
    labels = [text for text in texts if text]
    if not labels:
        remedy = "An input, a variable or a key of the matrix that it reads has no value."
        raise InputError("runs-on is empty", where=job.places["runs-on"], remedy=remedy)
    return labels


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


def _render_container(container: JobContainer | Template | None, scope: dict[str, Any]) -> ContainerSpec | None:
    """Render a job's `container`, except for its variables. An empty image means no container."""
    if container is None:
        return None
    if isinstance(container, Template):
        container = JobContainer.from_value(render(container, scope))

    image = render(container.image, scope)
    options = render(container.options, scope)
    volumes = render(container.volumes, scope)
    image_name = to_text(image).removeprefix("docker://")
    if not image_name:
        return None

    # An expression that has no value gives null, which means no options or no volumes.
    volume_texts = [to_text(volume) for volume in as_list(volumes) if volume]
    return ContainerSpec(image_name, to_text(options), volume_texts, container.env)
