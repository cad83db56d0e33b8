"""The `build` and `test` commands."""

import os
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuwheel.cli.completion import cell_ids
from gpuwheel.cli.context import (
    WHEELHOUSE,
    Context,
    built_wheels,
    json_option,
    only_option,
    print_json,
    strict_option,
    verbose_option,
)

if TYPE_CHECKING:
    from gpuwheel.wheels.config.matrix_keys import SanitizerTool
    from gpuwheel.wheels.results import Outcome


@click.command()
@only_option
@click.option(
    "-o",
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=WHEELHOUSE,
    show_default=True,
    help="Where the wheels go.",
)
@click.option("--no-test", is_flag=True, help="Neither load nor test the wheels.")
@click.option("--load-only", is_flag=True, help="Load the wheels, and leave their tests for later.")
@click.option(
    "--reuse",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Take the cells that are in DIR, the --out of earlier builds of the same sources.",
)
@click.option("--no-cache", is_flag=True, help="Neither read nor write the build cache.")
@click.option(
    "--time-limit",
    type=click.FloatRange(min=0, min_open=True),
    metavar="MINUTES",
    help="Stop in time for the cache to be saved. It counts from GPUWHEEL_STARTED, if that is set.",
)
@click.option("--sdist", is_flag=True, help="Make source distributions, and prove each by building a wheel from it.")
@strict_option
@verbose_option
@json_option
@click.pass_obj
def build(
    context: Context,
    only: tuple[str, ...],
    out: Path,
    no_test: bool,
    load_only: bool,
    reuse: Path | None,
    no_cache: bool,
    time_limit: float | None,
    sdist: bool,
    strict: bool,
) -> int:
    """Build, audit, load and test the wheels."""
    from gpuwheel.core.process import deadline
    from gpuwheel.wheels.build import run

    if sdist and reuse:
        raise click.UsageError("--sdist builds everything from the sdist, so it does not go with --reuse.")
    plan = context.plan().only(only)
    trial: run.Trial = "test"
    if no_test:
        trial = "none"
    elif load_only:
        trial = "load"
    ending = None
    if time_limit:
        ending = _start_of_job() + 60 * time_limit

    with context.reporting(), deadline(ending):
        if sdist:
            outcome = run.build_sdists(plan, out, trial=trial, cache=not no_cache)
        else:
            outcome = run.build(plan, out, trial=trial, reuse=reuse, cache=not no_cache)

    # With --load-only, a library that needs a GPU in order to load is left for the tests, and does not fail --strict.
    if load_only and all(cell.status != "not-run" for cell in outcome.cells):
        strict = False
    return report_outcome(context, outcome, strict=strict)


@click.command()
@click.argument("wheels", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--only", multiple=True, metavar="GLOB", shell_complete=cell_ids, help="Run the plan's tests whose id matches."
)
@click.option("--command", help="The test command, in place of the table's or the wheel's own.")
@click.option("--requires", multiple=True, metavar="REQUIREMENT", help="Something more that the tests need.")
@click.option(
    "--sanitizer",
    type=click.Choice(["memcheck", "racecheck", "initcheck", "synccheck"]),
    help="Run the GPU tests under this tool of compute-sanitizer.",
)
@click.option("--no-witness", is_flag=True, help="Do not watch GPU tests for kernel launches.")
@click.option("--python", multiple=True, metavar="VERSION", help="A Python to test with.")
@click.option("--offline", is_flag=True, help="Use no index: only wheels in folders, and this Python's own packages.")
@click.option(
    "--find-links",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of wheels to install from.",
)
@click.option(
    "--junit", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Write a report for each test."
)
@click.option(
    "--receipts",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the receipts to DIR/.receipts, and not beside the wheels.",
)
@click.option(
    "--earlier",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="With --only: leave out the tests for which a receipt in DIR/.receipts still holds.",
)
@strict_option
@verbose_option
@json_option
@click.pass_obj
def test(
    context: Context,
    wheels: tuple[Path, ...],
    only: tuple[str, ...],
    command: str | None,
    requires: tuple[str, ...],
    sanitizer: "SanitizerTool | None",
    no_witness: bool,
    python: tuple[str, ...],
    offline: bool,
    find_links: tuple[Path, ...],
    junit: Path | None,
    receipts: Path | None,
    earlier: Path | None,
    strict: bool,
) -> int:
    """Install built WHEELS in clean environments, and test them on this machine's GPUs."""
    from gpuwheel.core.junit import write_report
    from gpuwheel.core.platforms import Python
    from gpuwheel.wheels.config.load import load_config_if_any
    from gpuwheel.wheels.config.requires import parse_item
    from gpuwheel.wheels.config.values import parse_each
    from gpuwheel.wheels.plan.cells import matching
    from gpuwheel.wheels.test.groups import SettingChanges
    from gpuwheel.wheels.test.installation import PackageSources
    from gpuwheel.wheels.test.run import run_planned_tests, run_tests
    from gpuwheel.wheels.test.session import TestOptions

    if only and python:
        raise click.UsageError("A test's id names its Python, so --only does not go with --python.")
    if earlier and not only:
        raise click.UsageError("--earlier is for rows of the test matrix. Name them with --only.")
    parse_each(requires, parse_item, "--requires")
    pythons = parse_each(python, Python.parse, "--python")
    options = TestOptions(
        project=Path.cwd(),
        config=load_config_if_any(Path(), context.config_file),
        changes=SettingChanges(command, sanitizer, no_witness),
        requires=requires,
        sources=PackageSources(offline, find_links),
        receipts=receipts,
        earlier=earlier,
    )
    with context.reporting():
        if only:
            plan = context.plan()
            chosen = matching([cell.id for cell in plan.tests], only)
            cells = [cell for cell in plan.tests if cell.id in chosen]
            outcome = run_planned_tests(plan, cells, wheels or built_wheels(), options)
        else:
            outcome = run_tests(wheels or built_wheels(), pythons, options)
    for result in outcome.tests:
        if junit and result.cases:
            write_report(junit / f"{result.id}.xml", result.id, result.cases)
    return report_outcome(context, outcome, strict=strict)


def _start_of_job() -> float:
    """Return when the CI job started, as GPUWHEEL_STARTED says, or else the present time."""
    started = os.environ.get("GPUWHEEL_STARTED", "")
    if started.isdigit():
        return int(started)
    return time.time()


def report_outcome(context: Context, outcome: "Outcome", *, strict: bool) -> int:
    """Print the outcome of builds or tests, prune the cache, and return the exit status."""
    from gpuwheel.wheels.disk import tidy
    from gpuwheel.wheels.views.outcome import show_outcome

    if context.json:
        with redirect_stdout(sys.stderr):
            show_outcome(outcome)
        print_json(outcome.to_json())
    else:
        show_outcome(outcome)
    tidy()
    return outcome.exit_code(strict=strict)
