"""The `generate`, `receipts` and `check` commands, and the `ci` commands that the generated workflow calls."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuwheel.cli.build import report_outcome
from gpuwheel.cli.context import Context, from_option, json_option, print_json, strict_option, verbose_option

if TYPE_CHECKING:
    from gpuwheel.pipeline.change import Change
    from gpuwheel.pipeline.jobs import PlannedJobs
    from gpuwheel.wheels.plan.cells import Plan


@click.command()
@click.option("--check", is_flag=True, help="Change nothing; fail with a diff if the file is out of date.")
@click.option("--stdout", is_flag=True, help="Print the workflow, and change nothing.")
@json_option
@click.pass_obj
def generate(context: Context, check: bool, stdout: bool) -> int:
    """Write the GitHub Actions workflow that the table stands for."""
    from gpuwheel.core.terminal import show
    from gpuwheel.pipeline import installing, workflow
    from gpuwheel.pipeline.views import show_unmatched_runners, show_what_github_lacks

    plan = context.plan()
    generated = workflow.generate(plan)
    installing.check_source_is_there(plan.config, generated.root)
    show_unmatched_runners(plan)
    show_what_github_lacks(plan)

    changes_nothing = check or stdout
    drift = generated.drift()
    if drift and not changes_nothing:
        generated.write()
    kept_wheel = None
    is_wheel_stale = False
    if generated.keeps_wheel:
        kept_wheel = generated.root / installing.KEPT_WHEEL
        is_wheel_stale = installing.keep_wheel(generated.root, only_check=changes_nothing)
    is_stale = bool(drift) or is_wheel_stale

    if context.json:
        file = generated.root / generated.file
        print_json({"file": file, "changed": is_stale, "diff": drift, "text": generated.text, "wheel": kept_wheel})
    elif stdout:
        click.echo(generated.text, nl=False)
    elif check and is_stale:
        stale_file = generated.file if drift else installing.KEPT_WHEEL
        show(drift, f"{stale_file} is out of date. Run `gpuwheel generate`.")
    elif drift:
        show(f"Wrote {generated.file}")
        if plan.config.table.release is None:
            show("It publishes nothing. For that, add [tool.gpuwheel.release] and generate it again.", stderr=True)
    else:
        show(f"Up to date: {generated.file}")

    if is_wheel_stale and not check:
        advice = "Without --stdout, it is written to" if stdout else "Commit"
        folder = Path(installing.KEPT_WHEEL).parent
        show(f"The jobs install gpuwheel from the repository. {advice} {folder}.", stderr=True)
    return 1 if check and is_stale else 0


@click.command()
@from_option
def receipts(folder: Path) -> None:
    """Print the receipts of GPU tests as the text that a release on GitHub takes as its input."""
    from gpuwheel.pipeline.carried_receipts import as_text

    click.echo(as_text(folder))


@click.command()
@click.argument("name")
@from_option
@strict_option
@verbose_option
@json_option
@click.pass_obj
def check(context: Context, name: str, folder: Path, strict: bool) -> int:
    """Run the table's check or benchmark NAME here, without its container."""
    from gpuwheel.wheels.plan.checks import find_check
    from gpuwheel.wheels.test.check import run_check

    plan = context.plan()
    with context.reporting():
        outcome = run_check(plan, find_check(plan, name), list(folder.glob("*.whl")))
    return report_outcome(context, outcome, strict=strict)


@click.group()
def ci() -> None:
    """The jobs that hold the generated workflow together."""


def _plan_for_event(context: Context) -> "tuple[Plan, Change, PlannedJobs]":
    """Return the whole plan, what the event at hand has changed, and the jobs that follow from both."""
    from gpuwheel.core.ci_event import on_own_runners
    from gpuwheel.pipeline import jobs
    from gpuwheel.pipeline.change import read_change

    plan = context.plan()
    change = read_change(plan.config)
    return plan, change, jobs.plan_jobs(plan, change, is_local=on_own_runners())


@ci.command("plan")
@json_option
@click.pass_obj
def plan_jobs(context: Context) -> None:
    """Work out every job's matrix for the event at hand."""
    from gpuwheel.core.ci_event import on_own_runners
    from gpuwheel.core.ci_output import set_outputs
    from gpuwheel.pipeline.earlier_results import may_reuse_results
    from gpuwheel.pipeline.histories import look_up_runs
    from gpuwheel.pipeline.views import show_jobs

    plan, change, planned = _plan_for_event(context)
    if not on_own_runners():
        planned.check_size()
    if planned.work.tests and may_reuse_results(plan.config, change):
        set_outputs({"reuses": "true"})
    runs = look_up_runs(planned)
    if context.json:
        matrices = {}
        for job, entries in planned.matrices.items():
            matrices[job] = [entry.to_json() for entry in entries]
        print_json({"jobs": matrices, "skipped": planned.skipped, "withheld": planned.withheld, **runs})
    else:
        show_jobs(plan, planned, runs)


_folder = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@ci.command()
@click.option("--from", "folder", type=_folder, required=True, help="The folder of the run's wheels.")
@click.option("--earlier", type=_folder, required=True, help="The folder of the receipts of earlier runs.")
@click.option("--receipts", type=_folder, required=True, help="Where the receipts that still hold go.")
@click.pass_obj
def sift(context: Context, folder: Path, earlier: Path, receipts: Path) -> None:
    """Work out which GPU tests have to run, since no earlier result holds for them."""
    from gpuwheel.pipeline.earlier_results import without_proven_rows
    from gpuwheel.pipeline.views import show_reused_results

    _, _, planned = _plan_for_event(context)
    with context.reporting():
        entries, results = without_proven_rows(planned, folder, earlier, receipts)
    show_reused_results(entries, results)


@ci.command("trim-cache")
@click.argument("folder", type=_folder)
@click.pass_obj
def trim_cache(context: Context, folder: Path) -> None:
    """Cut a job's build cache in FOLDER down to its share of the repository's, and name it by its contents."""
    from gpuwheel.core.ci_output import set_outputs
    from gpuwheel.pipeline.cache_budget import share_of_a_job, trim

    set_outputs({"contents": trim(folder, share_of_a_job(context.plan()))})


@ci.command("take-receipts")
@click.option("--into", "folder", type=_folder, required=True, help="The folder of the promoted run's wheels.")
def take_receipts(folder: Path) -> None:
    """Put the receipts of GPU tests that the run has got as its input beside the wheels."""
    from gpuwheel.core.ci_event import event_field
    from gpuwheel.core.terminal import show_table
    from gpuwheel.pipeline.carried_receipts import unpack
    from gpuwheel.pipeline.triggers import RECEIPTS_INPUT

    taken = unpack(event_field(f"inputs.{RECEIPTS_INPUT}"), folder)
    show_table(["", ""], ([receipt.id, receipt.status] for receipt in taken))


@ci.command("status")
@click.option(
    "--from",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of the run's wheels and receipts, which then have to prove the plan.",
)
@click.option("--earlier", type=_folder, help="The folder of earlier receipts, which gets this run's for the next.")
@click.pass_obj
def decide_status(context: Context, folder: Path | None, earlier: Path | None) -> int:
    """Decide whether the run passes: every planned job must have succeeded, and left its receipt."""
    from gpuwheel.pipeline import gate
    from gpuwheel.pipeline.earlier_results import may_reuse_results, save_receipts_for_next_run
    from gpuwheel.pipeline.promise import promise_of
    from gpuwheel.pipeline.views import report_promise_to_ci, show_verdict
    from gpuwheel.wheels.config.load import load_config_if_any

    planned = None
    takes_reused = False
    if folder or load_config_if_any(Path(), context.config_file):
        plan, change, planned = _plan_for_event(context)
        takes_reused = may_reuse_results(plan.config, change)
    if folder and earlier:
        save_receipts_for_next_run(folder, earlier)
    verdict = gate.judge(os.environ, planned, folder, takes_reused=takes_reused)
    if planned and folder:
        report_promise_to_ci(promise_of(plan, change, planned, verdict, folder, os.environ))
    show_verdict(verdict)
    return 1 if verdict.conclusion == "failure" else 0
