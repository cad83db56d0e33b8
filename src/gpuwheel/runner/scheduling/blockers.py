"""Finds, for a dry run, what would stop each job from running here, and which option helps."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuwheel.core.errors import InputError
from gpuwheel.runner.context import ContainerSpec
from gpuwheel.runner.job.container_settings import container_options, container_volumes
from gpuwheel.runner.language.expressions.values import lookup
from gpuwheel.runner.language.model import as_list
from gpuwheel.runner.language.templates import Template, source_of
from gpuwheel.runner.machine.capacity import ResourceRequest
from gpuwheel.runner.machine.engine import can_run_containers
from gpuwheel.runner.machine.throwaway_system import why_unavailable
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.requirements.steps import Requirement
from gpuwheel.runner.scheduling.expansion import Expander
from gpuwheel.runner.scheduling.graph import JobCell, JobNode, cells_under
from gpuwheel.runner.scheduling.support import unsupported_features
from gpuwheel.runner.store.records import Blocker


def find_blockers(cell: JobCell, expander: Expander) -> list[Blocker]:
    """Return what would stop a cell. If its runner or its matrix is not known yet, its steps are read all the same."""
    job, request, sources = cell.node.job, expander.request, expander.sources
    if cell.spec:
        demand = cell.spec.demand
    else:
        demand = _demand_of_unrendered_labels(cell, expander)
    if demand.obstacle and demand.system != "Linux":
        return [Blocker("runner", demand.obstacle)]

    blockers = []
    if demand.obstacle:
        message = demand.obstacle
        if len(demand.devices) < demand.gpus and not request.fleet:
            message += "; --ray ADDRESS uses a fleet's"
        blockers.append(Blocker("runner", message))
    for problem in unsupported_features(job, sources.own_files(), sources):
        blockers.append(Blocker("unsupported", problem))
    if cell.spec and cell.spec.container:
        blockers += _blockers_in_container(cell.spec.container, request)

    in_container = job.container is not None and request.containers
    secrets = cell.scope["secrets"]
    blockers += _blockers_in_steps(expander.requirements(cell), request, secrets, in_container=in_container)
    return blockers or list(_blockers_in_needs(cell.node))


def _demand_of_unrendered_labels(cell: JobCell, expander: Expander) -> ResourceRequest:
    """Guess a job's runner from the fixed text of labels that are not known yet, such as `linux-${{ ... }}-gpu`."""
    labels = []
    for label in as_list(cell.node.job.runs_on):
        if isinstance(label, Template):
            fixed_text = " ".join(part for part in label.parts if isinstance(part, str))
            labels += [word for word in re.findall(r"[a-z0-9]+", fixed_text) if word in ("gpu", "windows", "macos")]
        else:
            labels.append(source_of(label))
    return expander.pool.demand(labels)


def _blockers_in_needs(node: JobNode) -> Iterator[Blocker]:
    """Yield a blocker if the job would be skipped because every cell of a job that it needs is blocked."""
    if "always()" in source_of(node.job.condition):
        return
    for need in node.needs:
        planned = _planned_cells(need)
        if planned and all(cell.record.blockers for cell in planned):
            yield Blocker("needs", f"needs {need.id}, which would not run")
            return


def _planned_cells(node: JobNode) -> list[JobCell]:
    """Return the cells that a job would run: its own, or those of the workflow that it calls."""
    cells: list[JobCell] = []
    for cell in node.cells:
        if cell.called:
            cells += cells_under(cell.called)
        else:
            cells.append(cell)
    return [cell for cell in cells if not cell.called and cell.record.conclusion == "planned"]


def _blockers_in_container(container: ContainerSpec, request: RunRequest) -> Iterator[Blocker]:
    """Yield a blocker if the container has an option or a volume that this run does not allow."""
    is_trusted = request.host or request.allow_docker
    try:
        container_options(container.options, is_trusted=is_trusted)
        container_volumes(container.volumes, "", is_trusted=is_trusted)
    except InputError as error:
        yield Blocker("container", f"{error.message}. {error.remedy}")


def _blockers_in_steps(
    requirements: Sequence[Requirement], request: RunRequest, secrets: Mapping[str, Any], *, in_container: bool
) -> Iterator[Blocker]:
    """Yield one blocker for each kind of requirement that this run does not meet."""
    by_kind: dict[str, list[Requirement]] = defaultdict(list)
    for requirement in requirements:
        if not requirement.may_fail:
            by_kind[requirement.kind].append(requirement)

    for requirement in by_kind["unsupported"]:
        yield Blocker("unsupported", requirement.evidence)

    is_sandboxed_here = not (in_container or request.host or request.fleet)
    if by_kind["root"] and is_sandboxed_here and (reason := why_unavailable()):
        yield Blocker("root", f"{by_kind['root'][0].evidence}, and cannot be root here: {reason}")
    if by_kind["docker"]:
        yield from _docker_blockers(by_kind["docker"][0], request)
    if by_kind["github"] and not secrets.get("GITHUB_TOKEN"):
        yield _github_blocker(by_kind["github"])
    yield from _secret_blockers(by_kind["secret"], secrets)


def _docker_blockers(requirement: Requirement, request: RunRequest) -> Iterator[Blocker]:
    """Yield a blocker if jobs may not use a container engine, or if there is none."""
    if not (request.allow_docker or request.host):
        remedy = "--allow-docker lets it, and with that gives it all your files"
        yield Blocker("docker", f"{requirement.evidence}, which needs a container engine; {remedy}")
    elif not can_run_containers():
        yield Blocker("docker", f"{requirement.evidence}, which needs podman or docker to be installed")


def _github_blocker(requirements: Sequence[Requirement]) -> Blocker:
    """Return the blocker for steps that need GitHub's API. Actions can be skipped, but a script needs a token."""
    scripts = [requirement for requirement in requirements if not requirement.action]
    if scripts:
        remedy = "--secret GITHUB_TOKEN lets it act on the real repository"
        return Blocker("github", f"{scripts[0].evidence}, which needs GitHub's API; {remedy}")

    actions = dict.fromkeys(requirement.action for requirement in requirements)
    options = " ".join(f"--skip-action {shlex.quote(action)}" for action in actions)
    return Blocker("github", f"{requirements[0].evidence}, which needs GitHub's API; {options} leaves that out")


def _secret_blockers(requirements: Sequence[Requirement], secrets: Mapping[str, Any]) -> Iterator[Blocker]:
    """Yield one blocker that names all the required secrets that the run does not have, if there are any."""
    names = dict.fromkeys(requirement.evidence for requirement in requirements)
    missing = [name for name in names if not lookup(secrets, name)]
    if missing:
        options = " ".join(f"--secret {name}" for name in missing)
        yield Blocker("secret", f"needs {' and '.join(missing)}; {options} takes that from your environment")
