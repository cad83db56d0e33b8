"""The `completion` command, and the functions that complete values in a shell."""

from contextlib import suppress
from pathlib import Path

import click

from gpuwheel.core.errors import GpuwheelError


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's script for completing commands and their values.

    In ~/.bashrc: eval "$(gpuwheel completion bash)"
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None
    click.echo(script(context.find_root().command, {}, "gpuwheel", "_GPUWHEEL_COMPLETE").source())


def gpu_names(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    """Complete the name of a GPU."""
    from gpuwheel.gpus.catalogue import catalogue

    return [name for name in catalogue().gpus if name.startswith(start)]


def cell_ids(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    """Complete the id of one of the plan's builds or, for `gpuwheel test`, of one of its tests."""
    from gpuwheel.wheels.config.load import load_config
    from gpuwheel.wheels.plan.planner import make_plan

    with suppress(GpuwheelError):
        plan = make_plan(load_config(_project(context), context.find_root().params.get("config")))
        cells = plan.tests if context.command.name == "test" else plan.builds
        return [cell.id for cell in cells if cell.id.startswith(start)]
    return []


def workflow_names(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    """Complete the name of one of the project's workflows."""
    files = (_project(context) / ".github" / "workflows").glob("*.y*ml")
    return sorted(file.stem for file in files if file.stem.startswith(start))


def _project(context: click.Context) -> Path:
    """Return the project's folder. While a shell completes, no command runs, so -C has not changed the folder."""
    return context.find_root().params.get("folder") or Path()
