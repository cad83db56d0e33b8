"""The types of workflows, jobs, steps and actions, and the functions that load them from YAML.

A value that contains `${{ }}` is a `Template`, which is rendered later, when its contexts exist.
"""

import graphlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from msgspec import Struct

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError, suggest
from gpuwheel.runner.language import schema, validation
from gpuwheel.runner.language.shapes import PlacedMapping, read_yaml
from gpuwheel.runner.language.templates import ALWAYS, Template

SAME_REPOSITORY = ("./", "$/")
"""The prefixes of a `uses` that points into the repository of its own file. A step's `./` is the workspace."""

Text = str | Template
"""A string, as it is written: with or without expressions."""
TextMapping = Mapping[Text, Text] | Template
"""A mapping of strings, such as `env`, or one expression that gives the whole mapping."""

_DEFAULT_TIMEOUT_MINUTES = 360


class Step(Struct, frozen=True, kw_only=True):
    """One step of a job or of a composite action. It has either `run` or `uses`."""

    id: str = ""
    name: Text = ""
    condition: Template | None = None
    """The step's `if`."""
    run: Text | None = None
    shell: Text | None = None
    working_directory: Text | None = None
    uses: str = ""
    inputs: TextMapping = {}
    """The step's `with`."""
    env: TextMapping = {}
    continue_on_error: bool | Template = False
    timeout_minutes: float | Template = 0
    """Zero means that the step has no limit of its own."""
    unsupported_keys: tuple[str, ...] = ()
    """The keys in use that GitHub knows and gpuwheel cannot run, such as `background`."""
    where: str = ""
    """The step's file, line and column."""
    places: Mapping[str, str] = {}
    """The file, line and column of each of its YAML keys."""


class Strategy(Struct, frozen=True, kw_only=True):
    """A job's `strategy`."""

    has_matrix: bool
    matrix: Any
    """The matrix as it is written. It is checked when it is expanded."""
    fail_fast: bool | Template
    max_parallel: float | Template
    """Zero means no limit."""

    @classmethod
    def from_mapping(cls, mapping: Mapping[Any, Any]) -> Self:
        """Build it from the YAML, or from the result of an expression."""
        return cls(
            has_matrix="matrix" in mapping,
            matrix=mapping.get("matrix"),
            fail_fast=mapping.get("fail-fast", True),
            max_parallel=mapping.get("max-parallel", 0),
        )


class JobContainer(Struct, frozen=True, kw_only=True):
    """A job's `container`."""

    image: Text
    options: Text = ""
    volumes: Sequence[Text] | Template = ()
    env: TextMapping = {}
    credentials: TextMapping | None = None

    @classmethod
    def from_value(cls, value: Any) -> Self:
        """Build it from a mapping, or from the short form, which is only the image."""
        if not isinstance(value, dict):
            return cls(image=value)
        return cls(
            image=value.get("image", ""),
            options=value.get("options", ""),
            volumes=value.get("volumes", ()),
            env=value.get("env", {}),
            credentials=value.get("credentials"),
        )


class Concurrency(Struct, frozen=True, kw_only=True):
    """The `concurrency` of a workflow or a job."""

    group: Text
    cancel_in_progress: bool | Template = False
    queue: Text = ""

    @classmethod
    def from_value(cls, value: Any) -> Self:
        """Build it from a mapping, or from the short form, which is only the group."""
        if not isinstance(value, dict):
            return cls(group=value)
        return cls(
            group=value.get("group", ""),
            cancel_in_progress=value.get("cancel-in-progress", False),
            queue=value.get("queue", ""),
        )


class Job(Struct, frozen=True, kw_only=True):
    """One job of a workflow. It either has `steps`, or calls the workflow that `uses` names."""

    name: Text
    needs: tuple[str, ...]
    """The jobs that it waits for, as they are written. `Workflow.needs` has their true ids."""
    condition: Template | None
    """The job's `if`."""
    strategy: Strategy | Template | None
    concurrency: Concurrency | Template | None

    runs_on: list[Text] | Template
    """The runner's labels. A runner group counts as a label."""
    container: JobContainer | Template | None
    env: TextMapping
    run_defaults: TextMapping
    """The job's `defaults.run`."""
    steps: tuple[Step, ...]
    outputs: Mapping[str, Text]
    timeout_minutes: float | Template
    continue_on_error: bool | Template
    has_environment: bool
    """Whether it names a deployment `environment`."""
    unsupported_keys: tuple[str, ...]
    """The keys in use that GitHub knows and gpuwheel cannot run, such as `services`."""

    uses: str
    inputs: Mapping[str, Text | float | bool | None]
    """The job's `with`."""
    secrets: Mapping[str, Text]
    inherits_secrets: bool

    where: str
    """The job's file, line and column."""
    places: Mapping[str, str]
    """The file, line and column of each of its YAML keys."""


class Workflow(Struct, frozen=True, kw_only=True):
    """A workflow file that has been read and checked."""

    file: str
    name: str
    run_name: Text
    events: Mapping[str, Any]
    """The settings of each event under `on`."""
    env: TextMapping
    run_defaults: TextMapping
    """The workflow's `defaults.run`."""
    concurrency: Concurrency | Template | None
    jobs: Mapping[str, Job]
    needs: dict[str, list[str]]
    """The ids of each job's direct needs. Every job comes after those that it needs."""
    remarks: Sequence[str]
    """Warnings about what GitHub accepts, but the author can hardly have meant."""
    origin: str = ""
    """For a workflow of another repository, the `uses` that names it."""


class Action(Struct, frozen=True, kw_only=True):
    """An action.yml that has been read and checked."""

    folder: Path
    input_defaults: Mapping[str, Text | None]
    """The default of each declared input."""
    outputs: Mapping[str, Text | None]
    """The `value` of each declared output."""
    using: str
    """`composite`, `docker`, or a version of Node.js such as `node24`."""
    steps: tuple[Step, ...]
    scripts: Mapping[str, str]
    """The files of a JavaScript action, by phase: `pre`, `main` and `post`."""
    pre_if: Template
    post_if: Template


def as_list(value: Any) -> list[Any]:
    """Return a YAML value as a list: None is an empty one, and a single value is its only item."""
    if value is None:
        return []
    if isinstance(value, list):
        return value
    return [value]


def runner_labels(runs_on: Any) -> list[Any]:
    """Return the labels in any form of `runs-on`: one label, a list, or a mapping with a group and labels."""
    if isinstance(runs_on, dict):
        return as_list(runs_on.get("group")) + as_list(runs_on.get("labels"))
    return as_list(runs_on)


def in_repository_of(origin: str, uses: str) -> str:
    """Turn `./PATH` or `$/PATH` into a full `uses`, with the repository and version that `origin` names."""
    name, _, ref = origin.partition("@")
    owner, repository, *_ = name.split("/")
    return f"{owner}/{repository}/{uses[2:]}@{ref}"


def read_source(path: Path, label: str) -> bytes:
    """Read a YAML file, up to one byte more than the limit, which is enough to refuse it. Errors name it `label`."""
    try:
        with path.open("rb") as file:
            return file.read(limits.YAML_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", where=label, remedy="Check the path.") from error


def load_workflow(path: Path, label: str) -> Workflow:
    return parse_workflow(read_source(path, label), label)


def parse_workflow(source: bytes, label: str) -> Workflow:
    """Parse a workflow, and refuse one that GitHub would refuse. Errors name the file `label`."""
    document, remarks = read_yaml(source, label, schema.WORKFLOW)
    events = _parse_events(document["on"])
    validation.check_workflow(document, events)

    jobs = {job_id: _parse_job(job) for job_id, job in document["jobs"].items()}
    return Workflow(
        file=label,
        name=document.get("name") or label,
        run_name=document.get("run-name", ""),
        events=events,
        env=document.get("env", {}),
        run_defaults=document.get("defaults", {}).get("run", {}),
        concurrency=_parse_concurrency(document.get("concurrency")),
        jobs=jobs,
        needs=_sorted_needs(jobs),
        remarks=remarks,
    )


def load_action(folder: Path, label: str) -> Action:
    """Read and check the action.yml in a folder. Errors name the folder `label`."""
    file = _find_action_file(folder, label)
    label = f"{label}/{file.name}"
    document, _remarks = read_yaml(read_source(file, label), label, schema.ACTION)
    runs = document["runs"]
    validation.check_action_runs(runs)

    return Action(
        folder=folder,
        input_defaults=_field_of_each(document.get("inputs"), "default"),
        outputs=_field_of_each(document.get("outputs"), "value"),
        using=runs["using"].lower(),
        steps=tuple(map(_parse_step, runs.get("steps", ()))),
        scripts={phase: runs[phase] for phase in ("pre", "main", "post") if phase in runs},
        pre_if=runs.get("pre-if", ALWAYS),
        post_if=runs.get("post-if", ALWAYS),
    )


def _find_action_file(folder: Path, label: str) -> Path:
    """Return the path of a folder's action.yml or action.yaml."""
    for name in ("action.yml", "action.yaml"):
        if (folder / name).is_file():
            return folder / name

    if folder.is_dir():
        remedy = "It must be action.yml or action.yaml, in lower case. A Dockerfile alone is not supported."
        raise InputError("has no action.yml", where=label, remedy=remedy)
    raise InputError("does not exist", where=label, remedy="A local action needs actions/checkout before it.")


def _field_of_each(declarations: Mapping[str, Any] | None, field: str) -> dict[str, Text | None]:
    """Return one field of each input or output that an action declares, or None where it is left out."""
    if not declarations:
        return {}
    return {name: (declaration or {}).get(field) for name, declaration in declarations.items()}


def _parse_events(on: Any) -> dict[str, Any]:
    """Return the settings of each event, whether `on` is a name, a list or a mapping."""
    if isinstance(on, dict):
        return {name: settings or {} for name, settings in on.items()}
    return {name: {} for name in as_list(on)}


def _parse_concurrency(value: Any) -> Concurrency | Template | None:
    """Parse a `concurrency`. An empty one is the same as none."""
    if not value:
        return None
    if isinstance(value, Template):
        return value
    return Concurrency.from_value(value)


def _parse_job(job: PlacedMapping) -> Job:
    """Convert the YAML of a job that has been checked."""
    # One expression may stand for the whole of any of these. It is then parsed when it is rendered.
    strategy = job.get("strategy")
    if isinstance(strategy, dict):
        strategy = Strategy.from_mapping(strategy)
    container = job.get("container")
    if isinstance(container, str | dict):
        container = JobContainer.from_value(container)
    runs_on = job.get("runs-on")
    if not isinstance(runs_on, Template):
        runs_on = runner_labels(runs_on)

    secrets = job.get("secrets", {})
    inherits_secrets = secrets == "inherit"
    return Job(
        name=job.get("name", ""),
        needs=tuple(as_list(job.get("needs"))),
        condition=job.get("if"),
        strategy=strategy,
        concurrency=_parse_concurrency(job.get("concurrency")),
        runs_on=runs_on,
        container=container,
        env=job.get("env", {}),
        run_defaults=job.get("defaults", {}).get("run", {}),
        steps=tuple(map(_parse_step, job.get("steps", ()))),
        outputs=job.get("outputs", {}),
        timeout_minutes=job.get("timeout-minutes", _DEFAULT_TIMEOUT_MINUTES),
        continue_on_error=job.get("continue-on-error", False),
        has_environment="environment" in job,
        unsupported_keys=tuple(key for key in ("services", "snapshot") if job.get(key)),
        uses=job.get("uses", ""),
        inputs=job.get("with", {}),
        secrets={} if inherits_secrets else secrets,
        inherits_secrets=inherits_secrets,
        where=job.where,
        places=job.places,
    )


def _parse_step(step: PlacedMapping) -> Step:
    """Convert the YAML of a step that has been checked."""
    return Step(
        id=step.get("id", ""),
        name=step.get("name", ""),
        condition=step.get("if"),
        run=step.get("run"),
        shell=step.get("shell"),
        working_directory=step.get("working-directory"),
        uses=step.get("uses", ""),
        inputs=step.get("with", {}),
        env=step.get("env", {}),
        continue_on_error=step.get("continue-on-error", False),
        timeout_minutes=step.get("timeout-minutes", 0),
        unsupported_keys=validation.preview_keys_in_use(step),
        where=step.where,
        places=step.places,
    )


def _sorted_needs(jobs: Mapping[str, Job]) -> dict[str, list[str]]:
    """Return the ids of each job's direct needs, with the jobs in topological order. Refuse a cycle."""
    ids = {job_id.lower(): job_id for job_id in jobs}
    needs = {}
    for job_id, job in jobs.items():
        for name in job.needs:
            if name.lower() not in ids:
                remedy = suggest(name, ids, otherwise="Name a job of this workflow.")
                raise InputError(f"{job_id} needs the unknown job {name!r}", where=job.places["needs"], remedy=remedy)
        needs[job_id] = list(dict.fromkeys(ids[name.lower()] for name in job.needs))

    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        where = jobs[cycle[0]].places["needs"]
        raise InputError(f"jobs need each other: {' > '.join(cycle)}", where=where, remedy="Break the cycle.") from None
    return {job_id: needs[job_id] for job_id in order}
