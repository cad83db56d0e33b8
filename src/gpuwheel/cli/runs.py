"""`runs`."""

import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuwheel.cli.context import Context, json_option, print_json, strict_option, verbose_option
from gpuwheel.cli.run import render_run, secret_options, watch_run
from gpuwheel.errors import InputError

if TYPE_CHECKING:
    from gpuwheel.store.runs import Store

_id_argument = click.argument("run_id", metavar="ID", type=click.IntRange(1, 2**62))
_attempt_option = click.option("--attempt", type=click.IntRange(1, 2**62), help="[default: the last]")


def _store() -> "Store":
    from gpuwheel.folders import data_dir
    from gpuwheel.store.runs import Store

    return Store(data_dir())


@click.group()
def runs() -> None:
    """Look at, cancel and repeat stored runs."""


@runs.command("list")
@click.option("--limit", type=click.IntRange(1, 2**62), default=20, show_default=True)
@json_option
@click.pass_obj
def list_runs(context: Context, limit: int) -> None:
    """Show the latest runs."""
    from gpuwheel.views.runs import run_json, show_runs

    recent = _store().recent(limit)
    if context.json:
        details = ("jobs", "artifacts", "annotations")
        print_json(
            {"runs": [{key: value for key, value in run_json(run).items() if key not in details} for run in recent]}
        )
    else:
        show_runs(recent)


@runs.command()
@_id_argument
@_attempt_option
@json_option
@click.pass_obj
def show(context: Context, run_id: int, attempt: int | None) -> None:
    """Show a run's jobs, artifacts and annotations."""
    render_run(context, _store().run(run_id, attempt))


@runs.command()
@_id_argument
@click.option("--job", metavar="GLOB", default="*", help="Only the jobs whose id or name matches.")
@click.option("--failed", is_flag=True, help="Only the jobs that failed.")
@_attempt_option
def logs(run_id: int, job: str, failed: bool, attempt: int | None) -> None:
    """Print a run's logs."""
    from gpuwheel.views.live import print_log

    store = _store()
    jobs = store.run(run_id, attempt).jobs
    chosen = [each for each in jobs if job == each.name or fnmatchcase(each.id, job) or fnmatchcase(each.name, job)]
    if not chosen:
        raise InputError(f"run {run_id} has no job {job!r}", remedy=f"See `gpuwheel runs show {run_id}`.")
    for each in chosen:
        if each.log and (each.conclusion == "failure" or not failed):
            print_log(each, store.root / each.log, sys.stdout.buffer)


@runs.command()
@_id_argument
@click.argument("names", nargs=-1, metavar="[GLOB]...")
@click.option(
    "-o",
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(),
    help="Where the artifacts' folders go.",
)
def download(run_id: int, names: tuple[str, ...], out: Path) -> None:
    """Verify a run's artifacts, and write each into a folder of its name."""
    from gpuwheel.views import terminal

    store = _store()
    artifacts = store.run(run_id).artifacts
    for pattern in names or ("*",):
        chosen = [artifact for artifact in artifacts if artifact.name == pattern or fnmatchcase(artifact.name, pattern)]
        if not chosen:
            raise InputError(f"run {run_id} has no artifact {pattern!r}", remedy=f"See `gpuwheel runs show {run_id}`.")
        for artifact in chosen:
            store.artifacts.extract(artifact, out / artifact.name)
            terminal.show(str(out / artifact.name))


@runs.command()
@_id_argument
def cancel(run_id: int) -> None:
    """Ask a running run to stop."""
    _store().request_cancel(run_id)


@runs.command()
@_id_argument
@click.option(
    "--failed", is_flag=True, help="Keep the jobs that succeeded, and their artifacts. This resumes an interrupted run."
)
@secret_options
@strict_option
@verbose_option
@json_option
@click.pass_obj
def rerun(context: Context, /, run_id: int, failed: bool, **options: Any) -> int:
    """Run it again, with the same options and the working tree as it is now. Secrets must be given again."""
    import msgspec

    from gpuwheel.engine.request import Request

    store = _store()
    request = msgspec.json.decode(store.request(run_id), type=Request)
    return watch_run(context, request, options, again=store.run(run_id), keep_successes=failed)


@runs.command()
@click.option(
    "--older-than",
    type=click.FloatRange(min=0),
    metavar="DAYS",
    help="Also forget such runs, with their logs and artifacts.",
)
@json_option
@click.pass_obj
def gc(context: Context, older_than: float | None) -> None:
    """Delete the contents of expired artifacts."""
    store = _store()
    forgotten = 0 if older_than is None else store.forget_older_than(older_than)
    freed = store.artifacts.collect_garbage()
    if context.json:
        print_json({"forgotten_runs": forgotten, "freed_bytes": freed})
    else:
        click.echo(f"Forgot {forgotten} runs, and freed {freed} bytes of artifacts.")
