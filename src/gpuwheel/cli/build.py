"""`build` and `test`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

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
    from gpuwheel.stages.results import Outcome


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
@strict_option
@verbose_option
@json_option
@click.pass_obj
def build(context: Context, only: tuple[str, ...], out: Path, no_test: bool, strict: bool) -> int:
    """Build, audit, load and test the wheels."""
    from gpuwheel.stages.build import run

    with context.reporting():
        outcome = run.build(context.plan().only(only), out, test=not no_test)
    return _finish(context, outcome, strict=strict)


@click.command()
@click.argument("wheels", nargs=-1, type=click.Path(path_type=Path))
@click.option("--command", help="The test command, in place of the table's or the wheel's own.")
@click.option("--requires", multiple=True, metavar="REQUIREMENT", help="Something more that the tests need.")
@click.option("--python", multiple=True, metavar="VERSION", help="A Python to test with.")
@click.option("--offline", is_flag=True, help="Use no index: only wheels in folders, and this Python's own packages.")
@click.option(
    "--find-links",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of wheels to install from.",
)
@strict_option
@verbose_option
@json_option
@click.pass_obj
def test(
    context: Context,
    wheels: tuple[Path, ...],
    command: str | None,
    requires: tuple[str, ...],
    python: tuple[str, ...],
    offline: bool,
    find_links: tuple[Path, ...],
    strict: bool,
) -> int:
    """Install built WHEELS in clean environments, and test them on this machine's GPUs."""
    from gpuwheel.config.load import load_config_if_any
    from gpuwheel.config.values import check_requirement, parse_each
    from gpuwheel.platforms import Python
    from gpuwheel.stages.testing.run import TestOptions, run_tests

    parse_each(requires, check_requirement, "--requires")
    options = TestOptions(
        project=Path.cwd(),
        config=load_config_if_any(Path(), context.config_file),
        pythons=parse_each(python, Python.parse, "--python"),
        command=command,
        requires=requires,
        offline=offline,
        find_links=find_links,
    )
    with context.reporting():
        outcome = run_tests(wheels or built_wheels(), options)
    return _finish(context, outcome, strict=strict)


def _finish(context: Context, outcome: "Outcome", *, strict: bool) -> int:
    from gpuwheel.views.outcome import show_outcome

    if context.json:
        with redirect_stdout(sys.stderr):
            show_outcome(outcome)
        print_json(outcome.to_json())
    else:
        show_outcome(outcome)
    return outcome.exit_code(strict=strict)
