"""Defines the events that start the generated workflow, and the expressions that tell them apart."""

from fnmatch import fnmatchcase
from typing import Any

from gpuwheel.wheels.config.pipeline import WorkflowSettings
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.config.schema import Table

RUN_INPUT = "from-run"
"""The input of a manual run that names the run to promote."""
LATEST = "latest"
RECEIPTS_INPUT = "receipts"
"""The input of a manual run that brings the receipts of GPU tests from another machine."""
TRIAL_INPUT = "trial-only"
ON_DEFAULT_BRANCH = "github.ref == format('refs/heads/{0}', github.event.repository.default_branch)"


def takes_receipts(table: Table) -> bool:
    """Say whether a release's GPU tests run outside GitHub."""
    return table.release is not None and table.workflow.gpu_runners is False


def promotes(table: Table) -> bool:
    """Say whether a release may have the files of an earlier run."""
    return takes_receipts(table) or bool(table.release and table.release.promote)


def events(table: Table) -> dict[str, Any]:
    """Return the value of the workflow's `on` key."""
    settings = table.workflow
    release = table.release
    push: dict[str, Any] = {"branches": (*settings.branches, *settings.pull_request_branches)}
    if release:
        push["tags"] = _tag_filters(release)

    on: dict[str, Any] = {"push": push}
    if not settings.pull_request_branches:
        on["pull_request"] = None
    on["merge_group"] = None  # Without it, a merge queue would wait in vain for the required check.
    if settings.schedule:
        on["schedule"] = [{"cron": cron} for cron in settings.schedule]
    on["workflow_dispatch"] = None
    if release and (inputs := _dispatch_inputs(table, release)):
        on["workflow_dispatch"] = {"inputs": inputs}
    return on


def concurrency(settings: WorkflowSettings) -> dict[str, str]:
    """Return the value of the workflow's `concurrency` key, by which a newer run cancels an older one of its ref.

    Each push has a group of its own, since the next one may change only documentation, and so test nothing.
    """
    is_push = "github.event_name == 'push'"
    if settings.pull_request_branches:
        is_push += f" && !({on_pull_request_branch(settings)})"
    return {
        "group": f"${{{{ github.workflow }}}}-${{{{ github.ref }}}}-${{{{ {is_push} && github.sha }}}}",
        "cancel-in-progress": "${{ github.ref_type != 'tag' }}",
    }


def on_pull_request_branch(settings: WorkflowSettings) -> str:
    """Return the condition that a run is on a branch to which a bot copies pull requests."""
    prefixes = [pattern.removesuffix("*") for pattern in settings.pull_request_branches]
    return " || ".join(f"startsWith(github.ref, 'refs/heads/{prefix}')" for prefix in prefixes)


def _tag_filters(release: ReleaseSettings) -> tuple[str, ...]:
    """Return the globs of the tags that start a release. The rolling release's own tag is excluded."""
    forms = dict.fromkeys([release.tag, *release.tags.values()])
    filters = [form.replace("{version}", "*") for form in forms]
    if release.rolling and any(fnmatchcase(release.rolling, glob) for glob in filters):
        filters.append(f"!{release.rolling}")
    return tuple(filters)


def _dispatch_inputs(table: Table, release: ReleaseSettings) -> dict[str, Any]:
    """Return the inputs that a manual run takes."""
    inputs: dict[str, Any] = {}
    if promotes(table):
        description = f"Build nothing, and publish the files of this earlier run (its id, or {LATEST})"
        inputs[RUN_INPUT] = {"description": description, "type": "string", "required": False}
    if takes_receipts(table):
        description = "What `gpuwheel receipts` prints after that run's wheels were tested on a GPU"
        inputs[RECEIPTS_INPUT] = {"description": description, "type": "string", "required": False}
    if release.trial_index:
        inputs[TRIAL_INPUT] = {"description": "Stop after the trial index", "type": "boolean", "default": False}
    return inputs
