"""Checks the rules of workflows and actions that a schema cannot express, such as keys that exclude each other."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gpuwheel.core.errors import InputError
from gpuwheel.runner.language import schema
from gpuwheel.runner.language.shapes import PlacedMapping

_ID = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_USES = re.compile(r"\./.*|\$/[^@]+|docker://.+|[\w-][\w.-]*/[\w.-]+(/[^@]*)?@[^\s@-][^\s@]*")
_SHELLS = ("bash", "sh", "python", "pwsh", "powershell", "cmd")


def check_workflow(document: PlacedMapping, events: Mapping[str, Any]) -> None:
    """Check a workflow's jobs, and `events`, which are the settings of each event under its `on`."""
    if not events:
        raise InputError("no event starts it", where=document.places["on"], remedy="Write `on: push`.")

    jobs = document["jobs"]
    if not jobs:
        raise InputError("there are no jobs", where=jobs.where, remedy="Add one.")
    for job_id, job in jobs.items():
        _check_id(job_id, jobs.places[job_id])
        _check_job(job)

    for event in events.values():
        for name in ("branches", "tags", "paths"):
            if name in event and f"{name}-ignore" in event:
                remedy = f"Keep {name}, and start the patterns to leave out with !."
                raise InputError(f"{name} and {name}-ignore exclude each other", where=event.where, remedy=remedy)


def check_action_runs(runs: PlacedMapping) -> None:
    """Check the `runs` of an action.yml."""
    using = runs["using"].lower()
    if not re.fullmatch(r"composite|docker|node\d+", using):
        remedy = "Write composite, docker, or a node such as node24."
        raise InputError(f"no action is of the kind {using!r}", where=runs.places["using"], remedy=remedy)

    required_key = "steps" if using == "composite" else "main"
    if using != "docker" and required_key not in runs:
        raise InputError(f"the key {required_key!r} is missing", where=runs.where, remedy="Add it.")

    steps = runs.get("steps", ())
    _check_steps(steps)
    for step in steps:
        if "run" in step and "shell" not in step:
            raise InputError(
                "a composite action's step must name its shell", where=step.where, remedy="Add `shell: bash`."
            )


def preview_keys_in_use(step: PlacedMapping) -> tuple[str, ...]:
    """Return the keys of GitHub's preview features that a step turns on. `background: false` turns nothing on."""
    return tuple(key for key in schema.PREVIEW_STEP_KEYS if step.get(key, False) is not False)


def _check_id(name: str, where: str) -> None:
    """Check the spelling of a job's or a step's id."""
    if not _ID.fullmatch(name):
        remedy = "Start with a letter or _, and go on with letters, digits, _ and -."
        raise InputError(f"{name!r} is not a valid id", where=where, remedy=remedy)
    if name.startswith("__"):
        raise InputError("GitHub keeps ids that start with __ for itself", where=where, remedy="Rename it.")


def _check_job(job: PlacedMapping) -> None:
    """Check that a job either calls a workflow or runs steps, and has only the keys for that."""
    if "uses" in job:
        _refuse_job_keys(job, schema.RUNNER_KEYS, "calls a workflow")
        if not (_USES.fullmatch(job["uses"]) and re.search(r"\.ya?ml(@|$)", job["uses"])):
            remedy = "Write ./.github/workflows/FILE.yml, or OWNER/REPOSITORY/.github/workflows/FILE.yml@REF."
            raise InputError(f"{job['uses']!r} does not name a workflow", where=job.places["uses"], remedy=remedy)
        return

    _refuse_job_keys(job, schema.CALLER_KEYS, "has no `uses`")
    for key in ("runs-on", "steps"):
        if not job.get(key):
            raise InputError(f"the job has no {key!r}", where=job.where, remedy="Add it.")
    if isinstance(job.get("container"), dict) and "image" not in job["container"]:
        raise InputError("the container has no 'image'", where=job.places["container"], remedy="Add it.")
    _check_steps(job["steps"])


def _refuse_job_keys(job: PlacedMapping, keys: Mapping[str, object], kind: str) -> None:
    for key in keys:
        if key in job:
            raise InputError(f"a job that {kind} cannot have {key!r}", where=job.places[key], remedy="Remove it.")


def _check_steps(steps: Sequence[PlacedMapping]) -> None:
    """Check each step, and that no two have the same id."""
    ids = set()
    for step in steps:
        _check_step(step)
        if "id" in step:
            _check_id(step["id"], step.places["id"])
            if step["id"].lower() in ids:
                raise InputError(f"two steps have the id {step['id']!r}", where=step.places["id"], remedy="Rename one.")
            ids.add(step["id"].lower())


def _check_step(step: PlacedMapping) -> None:
    """Check that a step either runs a script or uses an action, and has only the keys for that."""
    has_run_or_uses = ("run" in step) != ("uses" in step)
    if not has_run_or_uses and not preview_keys_in_use(step):
        raise InputError("a step needs either `run` or `uses`", where=step.where, remedy="Give it one of them.")

    if "uses" in step:
        forbidden_keys = ["shell", "working-directory"]
    else:
        forbidden_keys = ["with"]
    for key in forbidden_keys:
        if key in step:
            raise InputError(f"this kind of step cannot have {key!r}", where=step.places[key], remedy="Remove it.")

    if "uses" in step and not _USES.fullmatch(step["uses"]):
        remedy = "Write OWNER/REPOSITORY@REF, or ./FOLDER."
        raise InputError(f"{step['uses']!r} does not name an action", where=step.places["uses"], remedy=remedy)

    shell = step.get("shell")
    if isinstance(shell, str) and shell not in _SHELLS and "{0}" not in shell:
        remedy = f"Use one of {', '.join(_SHELLS)}, or a command with {{0}} for the script."
        raise InputError(f"unknown shell {shell!r}", where=step.places["shell"], remedy=remedy)
