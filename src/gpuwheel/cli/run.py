"""The `run` command, and the parts of it that `runs rerun` also uses."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gpuwheel.cli.completion import workflow_names
from gpuwheel.cli.context import Context, json_option, print_json, strict_option, verbose_option
from gpuwheel.core import debug
from gpuwheel.core.errors import InputError

if TYPE_CHECKING:
    from gpuwheel.runner.placement.local import Placement
    from gpuwheel.runner.request import RunRequest
    from gpuwheel.runner.store.records import RunRecord
    from gpuwheel.wheels.plan.cells import Plan

Command = TypeVar("Command", bound=Callable[..., Any])
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def secret_options(command: Command) -> Command:
    """Add --secret and --secret-file to a command."""
    command = click.option("--secret-file", type=_FILE, help="A file of NAME=VALUE secrets.")(command)
    return click.option(
        "--secret", multiple=True, metavar="NAME[=VALUE]", help="A secret; without a value, from the environment."
    )(command)


@click.command()
@click.argument("workflow", required=False, shell_complete=workflow_names)
@click.option("--event", metavar="NAME", help="The event.  [default: push, or else one that the workflow has]")
@click.option("--ref", help="The branch or tag.  [default: the current one]")
@click.option("--repository", metavar="OWNER/NAME", help="[default: from the remote `origin`]")
@click.option("--payload", type=_FILE, help="A JSON file with the event's payload.")
@click.option("--input", "inputs", multiple=True, metavar="NAME=VALUE", help="An input of the workflow.")
@click.option("--var", multiple=True, metavar="NAME=VALUE", help="A value for the `vars` context.")
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="A variable for every step.")
@secret_options
@click.option("--ignore-filters", is_flag=True, help="Run even if `on` says otherwise.")
@click.option("--job", multiple=True, metavar="ID", help="Only this job, and those that it needs.")
@click.option("--matrix", multiple=True, metavar="KEY=VALUE", help="Only the cells with this value.")
@click.option("--dry-run", is_flag=True, help="List the jobs, their artifacts and what would stop them; run nothing.")
@click.option("--output", multiple=True, metavar="JOB.NAME=VALUE", help="In a dry run, assume this output.")
@click.option("--cores", type=click.IntRange(min=1), help="How many cores to share out; a job takes one by default.")
@click.option(
    "--label", multiple=True, metavar="NAME[=cores:N,memory:GIB,gpus:N]", help="Give this machine a runner label."
)
@click.option("--ray", metavar="ADDRESS", help="Run the jobs on the fleet whose head is at ADDRESS.")
@click.option("--wait-for-nodes", is_flag=True, help="Let a job that no node can take wait for one to join.")
@click.option(
    "--like-github",
    is_flag=True,
    help="Run the committed tree with every step, cold caches and a hosted runner's disk.",
)
@click.option("--host", is_flag=True, help="No sandbox: steps can read and change all that you can.")
@click.option("--root", is_flag=True, help="Make every job root in a throwaway system, not only those seen to need it.")
@click.option(
    "--allow-docker",
    is_flag=True,
    help="Let steps run docker, through which they can read and change all that you can.",
)
@click.option("--no-containers", is_flag=True, help="Run the steps of `container:` jobs without their container.")
@click.option("--skip-action", multiple=True, metavar="GLOB", help="Leave out the steps that use this action.")
@click.option(
    "--replace-action", multiple=True, metavar="ACTION=FOLDER", help="Take an action, or a repository, from a folder."
)
@click.option("--allow-publish", is_flag=True, help="Run release and publish actions for real.")
@strict_option
@verbose_option
@json_option
@click.pass_obj
def run(context: Context, /, workflow: str | None, **options: Any) -> int:
    """Run the table's whole pipeline here, or a GitHub Actions WORKFLOW: a path, or a name in .github/workflows."""
    from gpuwheel.runner.request import request_for

    _refuse_conflicting_options(options)
    if context.debug:  # A gpuwheel that runs inside a job then shows its commands too, in the job's log.
        options["env"] = (f"{debug.VARIABLE}=1", *options["env"])

    own_pipeline = _own_pipeline(context, workflow, options)
    if own_pipeline:
        from gpuwheel.pipeline.local import prepared

        plan, request = own_pipeline
        request = prepared(plan, _with_options(request, options))
    else:
        request = _with_options(request_for(workflow), options)
    return watch_run(context, request, options, dry=options["dry_run"])


def _refuse_conflicting_options(options: dict[str, Any]) -> None:
    """Raise a usage error for options of `run` that do not go together."""
    if options["output"] and not options["dry_run"]:
        raise click.UsageError("--output goes with --dry-run.")
    if options["ray"] and (options["host"] or options["cores"]):
        raise click.UsageError("A fleet's jobs always have a sandbox, and its nodes say how many cores they have.")
    if options["like_github"] and (options["ray"] or options["host"]):
        raise click.UsageError("--like-github needs this machine's sandbox, so it goes with neither --ray nor --host.")
    if options["allow_docker"] and options["ray"]:
        raise click.UsageError("A fleet's jobs cannot leave their sandbox, so --allow-docker does not go with --ray.")
    if options["root"] and options["host"]:
        raise click.UsageError("--root needs the sandbox, so it does not go with --host.")
    if options["wait_for_nodes"] and not options["ray"]:
        raise click.UsageError("--wait-for-nodes goes with --ray.")


def _with_options(request: "RunRequest", options: dict[str, Any]) -> "RunRequest":
    """Return a copy of a request with the values of `run`'s options in it."""
    from msgspec.structs import replace

    from gpuwheel.runner.machine.labels import split_label_option
    from gpuwheel.runner.request import parse_pairs

    replacements = parse_pairs(options["replace_action"], "--replace-action")
    for path in replacements.values():
        if not Path(path).is_dir():
            raise InputError(f"{path} is not a folder", where="--replace-action", remedy="Name the action's folder.")
    payload = {}
    if options["payload"]:
        payload = _read_payload(options["payload"])
    matrix: list[tuple[str, str]] = []
    for text in options["matrix"]:  # A key may be given several times, so each pair is parsed alone.
        matrix += parse_pairs((text,), "--matrix").items()

    return replace(
        request,
        event=options["event"] or request.event,
        ref=options["ref"],
        repository=options["repository"],
        payload=payload,
        inputs=parse_pairs(options["inputs"], "--input"),
        vars=parse_pairs(options["var"], "--var"),
        env=parse_pairs(options["env"], "--env"),
        ignore_filters=options["ignore_filters"],
        jobs=options["job"],
        matrix=tuple(matrix),
        outputs=request.outputs | parse_pairs(options["output"], "--output"),
        cores=options["cores"],
        labels=request.labels | dict(map(split_label_option, options["label"])),
        host=options["host"],
        root=options["root"],
        allow_docker=options["allow_docker"],
        like_github=options["like_github"],
        containers=not options["no_containers"],
        skip_actions=options["skip_action"],
        replace_actions={name: str(Path(path).resolve()) for name, path in replacements.items()},
        allow_publish=options["allow_publish"],
        fleet=options["ray"],
        waits_for_nodes=options["wait_for_nodes"],
    )


def _own_pipeline(context: Context, workflow: str | None, options: dict[str, Any]) -> "tuple[Plan, RunRequest] | None":
    """Return the plan and the request for the generated workflow, unless another one is named or there is no
    configuration.
    """
    if workflow and not Path(workflow).name.startswith("gpuwheel"):
        return None
    from gpuwheel.core.terminal import show, status
    from gpuwheel.pipeline.local import local_request
    from gpuwheel.pipeline.workflow import generate
    from gpuwheel.wheels.config.load import load_config_if_any

    if load_config_if_any(Path(), context.config_file) is None:
        return None
    plan = context.plan()
    generated = generate(plan)
    if workflow and (Path(workflow).stem != Path(generated.file).stem or generated.drift()):
        return None
    if generated.on_disk and generated.drift() and not options["like_github"]:
        show(status("warning"), f": {generated.file} is out of date, and is not what runs here.", stderr=True)
    return plan, local_request(plan, generated, options["event"])


def watch_run(context: Context, request: "RunRequest", options: dict[str, Any], **how: Any) -> int:
    """Run a workflow while showing its progress, print its result, and return the exit status."""
    from gpuwheel.runner.run import run_workflow
    from gpuwheel.runner.views.live import watching

    secrets = _read_secrets(options["secret_file"], options["secret"])
    stream = sys.stderr if context.json else sys.stdout
    is_own_pipeline = request.workflow_text is not None
    with (
        context.reporting(),
        _placement(request) as placement,
        watching(stream.buffer, plain=context.verbose, only_failures=is_own_pipeline) as listener,
    ):
        record = run_workflow(request, secrets, listener, placement=placement, **how)
    # If the run has produced its table of proven GPUs, print that instead of the long lists of jobs and artifacts.
    has_promise = any(job.promise for job in record.jobs)
    render_run(context, record, brief=is_own_pipeline and has_promise and not context.verbose)
    return _exit_status(record, strict=options["strict"])


def _read_secrets(file: Path | None, texts: tuple[str, ...]) -> dict[str, str]:
    """Return the secrets of --secret-file and --secret. A name without a value is looked up in the environment."""
    from gpuwheel.runner.request import read_pairs

    secrets = {}
    if file:
        secrets = read_pairs(file)
    for text in texts:
        name, equals, value = text.partition("=")
        if equals:
            secrets[name] = value
        elif name in os.environ:
            secrets[name] = os.environ[name]
        else:
            raise InputError(f"the variable {name} is not set", where="--secret", remedy="Set it, or give NAME=VALUE.")
    return secrets


def _exit_status(record: "RunRecord", *, strict: bool) -> int:
    """Return the exit status for a finished run. A partial run fails only with --strict, or if no job could start."""
    from gpuwheel.runner.run import INTERRUPTED

    if record.reason == INTERRUPTED:
        return 130
    if record.conclusion in ("failure", "cancelled"):
        return 1
    nothing_started = not any(job.started for job in record.jobs)
    if record.conclusion == "partial" and (strict or nothing_started):
        return 3
    return 0


@contextmanager
def _placement(request: "RunRequest") -> Iterator["Placement | None"]:
    """Connect to the fleet that a request names, and yield its placement. Without a fleet, yield None."""
    if request.fleet is None:
        yield None
        return
    from gpuwheel.runner.placement.ray.connection import connected

    with connected(request.fleet):
        from gpuwheel.runner.placement.ray.coordinator import fleet_placement

        with fleet_placement(request) as fleet:
            yield fleet


def render_run(context: Context, record: "RunRecord", *, brief: bool = False) -> None:
    """Print a run's record, as JSON or as text."""
    from gpuwheel.runner.views.runs import run_json, show_run

    if context.json:
        print_json(run_json(record))
    else:
        show_run(record, brief=brief)


def _read_payload(path: Path) -> dict[str, Any]:
    """Read the JSON file of --payload, and check the types of the fields that the runner uses."""
    try:
        payload = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"is not JSON: {error}", where=str(path), remedy="Correct it, and save it as UTF-8."
        ) from error
    not_a_payload = InputError("is not an event's payload", where=str(path), remedy="Give an object like a webhook's.")
    if not isinstance(payload, dict):
        raise not_a_payload
    for key, kind in (("ref", str), ("inputs", dict), ("repository", dict)):
        if key in payload and not isinstance(payload[key], kind):
            raise not_a_payload
    return payload
