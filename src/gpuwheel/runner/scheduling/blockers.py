"""Says what would stop a job on this machine, and which option helps."""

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
from gpuwheel.runner.scheduling.support import unsupported_in
from gpuwheel.runner.store.records import Blocker


def find_blockers(cell: JobCell, expander: Expander) -> list[Blocker]:
    """Return what would stop a cell. If its runner or its matrix is not known yet, its steps are read all the same."""
    job, request, sources = cell.node.job, expander.request, expander.sources
    blockers = []
    demand = cell.spec.demand if cell.spec else _partial_demand(cell, expander)
    if demand.obstacle and demand.system != "Linux":
        return [Blocker("runner", demand.obstacle)]
    if demand.obstacle:
        lacks_gpus = len(demand.devices) < demand.gpus and not request.fleet
        blockers.append(Blocker("runner", demand.obstacle + ("; --ray ADDRESS uses a fleet's" if lacks_gpus else "")))
    blockers += [Blocker("unsupported", problem) for problem in unsupported_in(job, sources.own_files(), sources)]
    if cell.spec and cell.spec.container:
        blockers += _blockers_in_container(cell.spec.container, request)
    in_container = job.container is not None and request.containers
    secrets = cell.scope["secrets"]
    blockers += _blockers_in_steps(expander.requirements(cell), request, secrets, in_container=in_container)
    return blockers or list(_blocked_needs(cell.node))


def _partial_demand(cell: JobCell, expander: Expander) -> ResourceRequest:
    """Return what can be told of a runner from labels that wait on a job's outputs, such as `linux-${{ ... }}-gpu`."""
    labels = []
    for label in as_list(cell.node.job.runs_on):
        if isinstance(label, Template):
            fixed_text = " ".join(part for part in label.parts if isinstance(part, str))
            labels += [word for word in re.findall(r"[a-z0-9]+", fixed_text) if word in ("gpu", "windows", "macos")]
        else:
            labels.append(source_of(label))
    return expander.pool.demand(labels)


def _blocked_needs(node: JobNode) -> Iterator[Blocker]:
    """Yield a blocker if the job waits for one of which no cell could run, and would then be skipped."""
    if "always()" in source_of(node.job.condition):
        return
    for need in node.needs:
        cells: list[JobCell] = []
        for cell in need.cells:
            cells += cells_under(cell.called) if cell.called else [cell]
        planned = [cell for cell in cells if not cell.called and cell.record.conclusion == "planned"]
        if planned and all(cell.record.blockers for cell in planned):
            yield Blocker("needs", f"needs {need.id}, which would not run")
            return


def _blockers_in_container(container: ContainerSpec, request: RunRequest) -> Iterator[Blocker]:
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

    yield from (Blocker("unsupported", each.evidence) for each in by_kind["unsupported"])
    is_sandboxed_here = not (in_container or request.host or request.fleet)
    if by_kind["root"] and is_sandboxed_here and (reason := why_unavailable()):
        yield Blocker("root", f"{by_kind['root'][0].evidence}, and cannot be root here: {reason}")
    if by_kind["docker"] and not (request.allow_docker or request.host):
        remedy = "--allow-docker lets it, and with that gives it all your files"
        yield Blocker("docker", f"{by_kind['docker'][0].evidence}, which needs a container engine; {remedy}")
    elif by_kind["docker"] and not can_run_containers():
        yield Blocker("docker", f"{by_kind['docker'][0].evidence}, which needs podman or docker to be installed")
    if by_kind["github"] and not secrets.get("GITHUB_TOKEN"):
        yield _github_blocker(by_kind["github"])
    missing = list(dict.fromkeys(each.evidence for each in by_kind["secret"] if not lookup(secrets, each.evidence)))
    if missing:
        options = " ".join(f"--secret {name}" for name in missing)
        yield Blocker("secret", f"needs {' and '.join(missing)}; {options} takes that from your environment")


def _github_blocker(requirements: Sequence[Requirement]) -> Blocker:
    scripts = [each for each in requirements if not each.action]
    if scripts:
        remedy = "--secret GITHUB_TOKEN lets it act on the real repository"
        return Blocker("github", f"{scripts[0].evidence}, which needs GitHub's API; {remedy}")
    options = " ".join(dict.fromkeys(f"--skip-action {shlex.quote(each.action)}" for each in requirements))
    return Blocker("github", f"{requirements[0].evidence}, which needs GitHub's API; {options} leaves that out")
