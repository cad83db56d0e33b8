"""The `runs` and `serve` commands."""

import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuwheel.cli.context import Context, json_option, print_json, strict_option, verbose_option
from gpuwheel.cli.run import render_run, secret_options, watch_run
from gpuwheel.core.errors import GpuwheelError, InputError

if TYPE_CHECKING:
    from gpuwheel.runner.store.runs import Store

_id_argument = click.argument("run_id", metavar="ID", type=click.IntRange(1, 2**62))
_attempt_option = click.option("--attempt", type=click.IntRange(1, 2**62), help="[default: the last]")
_rate_option = click.option(
    "--rate",
    "rates",
    multiple=True,
    envvar="GPUWHEEL_RATES",
    metavar="KIND=PRICE",
    help="The price of a minute: of a job, of a gpu on top, or of a job on runners whose label matches a glob.",
)


def _store(*, alone: bool = False) -> "Store":
    """Open the user's run store."""
    from gpuwheel.core.locations import data_dir
    from gpuwheel.runner.store.runs import Store

    return Store(data_dir(), alone=alone)


@click.group()
def runs() -> None:
    """Look at, cancel and repeat stored runs."""


@runs.command("list")
@click.option("--limit", type=click.IntRange(1, 2**62), default=20, show_default=True)
@click.option("--conclusion", default="", help="Only the runs with this one.")
@click.option("--workflow", default="", metavar="PATH", help="Only the runs of this file.")
@click.option("--event", default="", metavar="NAME", help="Only the runs of this event.")
@click.option("--ref", default="", help="Only the runs of this branch or tag.")
@click.option("--text", default="", help="Only the runs with this in their title, commit id or branch; or #NUMBER.")
@json_option
@click.pass_obj
def list_runs(context: Context, /, limit: int, **wanted: Any) -> None:
    """Show the latest runs."""
    from gpuwheel.runner.store.run_filter import RunFilter
    from gpuwheel.runner.views.runs import runs_json, show_runs

    recent = _store().recent(limit, RunFilter(**wanted))
    if context.json:
        print_json(runs_json(recent))
    else:
        show_runs(recent)


@runs.command()
@_id_argument
@_attempt_option
@json_option
@click.pass_obj
def show(context: Context, run_id: int, attempt: int | None) -> None:
    """Show a run's jobs, artifacts, annotations and promise."""
    render_run(context, _store().run(run_id, attempt))


@runs.command()
@_id_argument
@click.option("--job", metavar="GLOB", default="*", help="Only the jobs whose id or name matches.")
@click.option("--failed", is_flag=True, help="Only the jobs that failed.")
@_attempt_option
def logs(run_id: int, job: str, failed: bool, attempt: int | None) -> None:
    """Print a run's logs."""
    from gpuwheel.runner.views.live import print_log

    store = _store()
    chosen = []
    for record in store.run(run_id, attempt).jobs:
        if job == record.name or fnmatchcase(record.id, job) or fnmatchcase(record.name, job):
            chosen.append(record)
    if not chosen:
        raise InputError(f"run {run_id} has no job {job!r}", remedy=f"See `gpuwheel runs show {run_id}`.")
    for record in chosen:
        if record.log and (record.conclusion == "failure" or not failed):
            print_log(record, store.root / record.log, sys.stdout.buffer)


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
    from gpuwheel.core import terminal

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
@_attempt_option
@_rate_option
@json_option
@click.pass_obj
def usage(context: Context, run_id: int, attempt: int | None, rates: tuple[str, ...]) -> None:
    """Show where a run's time went, and what it cost."""
    from gpuwheel.runner.insight.usage import parse_rates, trend_of, usage_of
    from gpuwheel.runner.views.usage import show_usage, usage_json

    store = _store()
    run = store.run(run_id, attempt)
    run_usage = usage_of(run, parse_rates(rates))
    trend = trend_of(store, run)
    if context.json:
        print_json(usage_json(run_usage, trend))
    else:
        show_usage(run_usage, trend)


@runs.command()
@_id_argument
@_attempt_option
@_rate_option
@click.option("--markdown", is_flag=True, help="Write Markdown. So does a name that ends in .md.")
@click.option("-o", "--out", type=click.Path(dir_okay=False, allow_dash=True), help="[default: run-ID.html or .md]")
def report(run_id: int, attempt: int | None, rates: tuple[str, ...], markdown: bool, out: str | None) -> None:
    """Write a run's pages as one file that needs no other."""
    from gpuwheel.runner.insight.usage import parse_rates, usage_of
    from gpuwheel.runner.pages import render
    from gpuwheel.runner.views.run_markdown import run_markdown

    store = _store()
    prices = parse_rates(rates)
    run = store.with_all_failures(store.run(run_id, attempt))
    if not out:
        suffix = "md" if markdown else "html"
        out = f"run-{run_id}.{suffix}"
    if markdown or out.endswith(".md"):
        text = run_markdown(usage_of(run, prices))
    else:
        text = render.report(store, run, prices)
    with click.open_file(out, "w", encoding="utf-8") as file:
        file.write(text)
    if out != "-":
        click.echo(out)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8473, show_default=True, help="0 takes a free one.")
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="A further name that leads to the server.")
@_rate_option
def serve(host: str, port: int, hosts: tuple[str, ...], rates: tuple[str, ...]) -> None:
    """Serve web pages of the stored runs."""
    from gpuwheel.runner.pages import server

    server.serve(_store(), host, port, hosts, rates, click.echo)


@runs.command()
@_id_argument
def cancel(run_id: int) -> None:
    """Ask a running run to stop."""
    _store().request_cancel(run_id)


@runs.command()
@_id_argument
@click.option(
    "--failed", is_flag=True, help="Keep the jobs that succeeded, unless the source has changed. This resumes a run."
)
@secret_options
@strict_option
@verbose_option
@json_option
@click.pass_obj
def rerun(context: Context, /, run_id: int, failed: bool, **options: Any) -> int:
    """Run it again, with the same options and the working tree as it is now. Secrets must be given again."""
    import msgspec

    from gpuwheel.runner.request import RunRequest

    store = _store()
    request = msgspec.json.decode(store.request(run_id), type=RunRequest)
    if request.workflow_text is not None:
        from gpuwheel.pipeline.local import with_current_pipeline

        request = with_current_pipeline(request)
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
    try:
        store = _store()
    except GpuwheelError:
        store = _store(alone=True)  # The disk may be full.
    forgotten, freed = store.collect_garbage(older_than)
    if context.json:
        print_json({"forgotten_runs": forgotten, "freed_bytes": freed})
    else:
        click.echo(f"Forgot {forgotten} runs, and freed {freed} bytes of artifacts.")
