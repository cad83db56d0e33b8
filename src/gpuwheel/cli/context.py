"""The state, options and helpers that all commands share."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuwheel.cli.completion import cell_ids
from gpuwheel.core import progress

if TYPE_CHECKING:
    from gpuwheel.wheels.plan.cells import Plan

WHEELHOUSE = Path("wheelhouse")


@dataclass
class Context:
    """The values of the options that many commands share."""

    config_file: Path | None = None
    json: bool = False
    verbose: bool = False
    debug: bool = False

    def plan(self) -> "Plan":
        """Load the configuration of the project in the current folder, and return its plan."""
        from gpuwheel.wheels.config.load import load_config
        from gpuwheel.wheels.plan.planner import make_plan

        return make_plan(load_config(Path(), self.config_file))

    def reporting(self) -> AbstractContextManager[None]:
        """Return a context manager that shows progress on the terminal."""
        from gpuwheel.core.terminal import TerminalReporter

        return progress.reporting_to(TerminalReporter(verbose=self.verbose))


def _remember(click_context: click.Context, parameter: click.Parameter, value: bool) -> None:
    """Store an option's value in the `Context`, instead of passing it to the command."""
    setattr(click_context.ensure_object(Context), str(parameter.name), value)


json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_remember, help="Print one JSON object."
)
verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_remember,
    help="Show the output of every tool.",
)
only_option = click.option(
    "--only",
    multiple=True,
    metavar="GLOB",
    shell_complete=cell_ids,
    help="Only the cells whose id matches, and those that they need.",
)
from_option = click.option(
    "--from",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=WHEELHOUSE,
    show_default=True,
    help="The folder of the built files.",
)
strict_option = click.option("--strict", is_flag=True, help="Exit with 3 if anything could not run here.")


def print_json(fields: dict[str, Any]) -> None:
    """Print a command's result as one JSON object, with the version of its schema."""
    click.echo(json.dumps({"schema": 1, **fields}, indent=2, default=str))


def built_wheels(folder: Path = WHEELHOUSE) -> list[Path]:
    """Return the wheels in a folder, for a command that was given no file. Raises InputError if there are none."""
    from gpuwheel.core.errors import InputError

    wheels = sorted(file for file in folder.glob("*") if file.suffix.lower() == ".whl")
    if wheels:
        return wheels
    raise InputError(f"no file was named, and {folder}/ holds no wheel", remedy="Name one, or run `gpuwheel build`.")
