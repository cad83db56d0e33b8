"""Workflows and actions, read and checked. Values may be templates, to be rendered when their contexts exist."""

import graphlib
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError, suggest
from gpuwheel.runner.language import schema
from gpuwheel.runner.language.shapes import PlacedMapping, read_yaml

Step = PlacedMapping
Job = PlacedMapping

SAME_REPOSITORY = ("./", "$/")
"""Both mean the repository of the file that has the `uses`, except that a step's `./` is the workspace."""

_ID = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_USES = re.compile(r"\./.*|\$/[^@]+|docker://.+|[\w-][\w.-]*/[\w.-]+(/[^@]*)?@[^\s@-][^\s@]*")
_SHELLS = ("bash", "sh", "python", "pwsh", "powershell", "cmd")


class Workflow(Struct, frozen=True, dict=True):
    file: str
    document: PlacedMapping
    remarks: Sequence[str] = ()
    origin: str = ""
    """For a workflow of another repository, the `uses` that names it."""

    @property
    def name(self) -> str:
        return str(self.document.get("name") or self.file)

    @cached_property
    def jobs(self) -> Mapping[str, Job]:
        return dict(self.document["jobs"])

    @cached_property
    def events(self) -> dict[str, Any]:
        on = self.document["on"]
        if isinstance(on, dict):
            return {name: settings or {} for name, settings in on.items()}
        return {name: {} for name in as_list(on)}

    @cached_property
    def needs(self) -> dict[str, list[str]]:
        """Each job's direct needs, with jobs in an order in which needs come first."""
        ids = {job_id.lower(): job_id for job_id in self.jobs}
        needs = {}
        for job_id, job in self.jobs.items():
            for name in as_list(job.get("needs")):
                if name.lower() not in ids:
                    remedy = suggest(name, ids, otherwise="Name a job of this workflow.")
                    raise InputError(
                        f"{job_id} needs the unknown job {name!r}", where=job.places["needs"], remedy=remedy
                    )
            needs[job_id] = list(dict.fromkeys(ids[name.lower()] for name in as_list(job.get("needs"))))
        try:
            return {job_id: needs[job_id] for job_id in graphlib.TopologicalSorter(needs).static_order()}
        except graphlib.CycleError as error:
            cycle = error.args[1]
            where = self.jobs[cycle[0]].places["needs"]
            raise InputError(
                f"jobs need each other: {' > '.join(cycle)}", where=where, remedy="Break the cycle."
            ) from None


class Action(Struct, frozen=True):
    folder: Path
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    runs: PlacedMapping


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def in_repository_of(origin: str, uses: str) -> str:
    """Spell out `./PATH` or `$/PATH` for the repository and version that `origin`, another `uses`, names."""
    name, _, ref = origin.partition("@")
    owner, repository, *_ = name.split("/")
    return f"{owner}/{repository}/{uses[2:]}@{ref}"


def load_workflow(path: Path, label: str) -> Workflow:
    return parse_workflow(read_source(path, label), label)


def parse_workflow(source: bytes, label: str) -> Workflow:
    workflow = Workflow(label, *read_yaml(source, label, schema.WORKFLOW))
    if not workflow.events:
        raise InputError("no event starts it", where=workflow.document.places["on"], remedy="Write `on: push`.")
    jobs = workflow.document["jobs"]
    if not jobs:
        raise InputError("there are no jobs", where=jobs.where, remedy="Add one.")
    for job_id, job in jobs.items():
        _check_id(job_id, jobs.places[job_id])
        _check_job(job)
    for event in workflow.events.values():
        for name in ("branches", "tags", "paths"):
            if name in event and f"{name}-ignore" in event:
                remedy = f"Keep {name}, and start the patterns to leave out with !."
                raise InputError(f"{name} and {name}-ignore exclude each other", where=event.where, remedy=remedy)
    assert workflow.needs  # Computing them checks them.
    return workflow


def load_action(folder: Path, label: str) -> Action:
    file = next((folder / name for name in ("action.yml", "action.yaml") if (folder / name).is_file()), None)
    if file is None and folder.is_dir():
        remedy = "It must be action.yml or action.yaml, in lower case. A Dockerfile alone is not supported."
        raise InputError("has no action.yml", where=label, remedy=remedy)
    if file is None:
        raise InputError("does not exist", where=label, remedy="A local action needs actions/checkout before it.")
    label = f"{label}/{file.name}"
    document, _remarks = read_yaml(read_source(file, label), label, schema.ACTION)
    runs = document["runs"]
    using = runs["using"] = runs["using"].lower()
    if not re.fullmatch(r"composite|docker|node\d+", using):
        remedy = "Write composite, docker, or a node such as node24."
        raise InputError(f"no action is of the kind {using!r}", where=runs.places["using"], remedy=remedy)
    for key in {"composite": ["steps"], "docker": []}.get(using, ["main"]):
        if key not in runs:
            raise InputError(f"the key {key!r} is missing", where=runs.where, remedy="Add it.")
    _check_steps(runs.get("steps", ()))
    for step in runs.get("steps", ()):
        if "run" in step and "shell" not in step:
            raise InputError(
                "a composite action's step must name its shell", where=step.where, remedy="Add `shell: bash`."
            )
    return Action(folder, document.get("inputs") or {}, document.get("outputs") or {}, runs)


def read_source(path: Path, label: str) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limits.YAML_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", where=label, remedy="Check the path.") from error


def _check_id(name: str, where: str) -> None:
    if not _ID.fullmatch(name):
        remedy = "Start with a letter or _, and go on with letters, digits, _ and -."
        raise InputError(f"{name!r} is not a valid id", where=where, remedy=remedy)
    if name.startswith("__"):
        raise InputError("GitHub keeps ids that start with __ for itself", where=where, remedy="Rename it.")


def _check_job(job: Job) -> None:
    calls = "uses" in job
    for key in schema.RUNNER_KEYS if calls else schema.CALLER_KEYS:
        if key in job:
            kind = "calls a workflow" if calls else "has no `uses`"
            raise InputError(f"a job that {kind} cannot have {key!r}", where=job.places[key], remedy="Remove it.")
    if calls and not (_USES.fullmatch(job["uses"]) and re.search(r"\.ya?ml(@|$)", job["uses"])):
        remedy = "Write ./.github/workflows/FILE.yml, or OWNER/REPOSITORY/.github/workflows/FILE.yml@REF."
        raise InputError(f"{job['uses']!r} does not name a workflow", where=job.places["uses"], remedy=remedy)
    for key in () if calls else ("runs-on", "steps"):
        if not job.get(key):
            raise InputError(f"the job has no {key!r}", where=job.where, remedy="Add it.")
    if isinstance(job.get("container"), dict) and "image" not in job["container"]:
        raise InputError("the container has no 'image'", where=job.places["container"], remedy="Add it.")
    _check_steps(job.get("steps", ()))


def _check_steps(steps: Sequence[Step]) -> None:
    ids = set()
    for step in steps:
        if ("run" in step) == ("uses" in step) and not any(key in step for key in schema.PREVIEW_STEP_KEYS):
            raise InputError("a step needs either `run` or `uses`", where=step.where, remedy="Give it one of them.")
        for key in ("shell", "working-directory") if "uses" in step else ("with",):
            if key in step:
                raise InputError(f"this kind of step cannot have {key!r}", where=step.places[key], remedy="Remove it.")
        if "uses" in step and not _USES.fullmatch(step["uses"]):
            remedy = "Write OWNER/REPOSITORY@REF, or ./FOLDER."
            raise InputError(f"{step['uses']!r} does not name an action", where=step.places["uses"], remedy=remedy)
        if isinstance(shell := step.get("shell"), str) and shell not in _SHELLS and "{0}" not in shell:
            remedy = f"Use one of {', '.join(_SHELLS)}, or a command with {{0}} for the script."
            raise InputError(f"unknown shell {shell!r}", where=step.places["shell"], remedy=remedy)
        if "id" in step:
            _check_id(step["id"], step.places["id"])
            if step["id"].lower() in ids:
                raise InputError(f"two steps have the id {step['id']!r}", where=step.places["id"], remedy="Rename one.")
            ids.add(step["id"].lower())
