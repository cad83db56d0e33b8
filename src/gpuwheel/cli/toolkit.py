"""The `toolkit`, `engine` and `doctor` commands."""

import click

from gpuwheel.cli.context import Context, json_option, print_json

_library_option = click.option(
    "--library", "libraries", multiple=True, metavar="NAME", help="A CUDA library to include, such as cublas."
)


@click.group()
def toolkit() -> None:
    """List, install and use toolkits, with no project."""


@toolkit.command("list")
@json_option
@click.pass_obj
def list_toolkits(context: Context) -> None:
    """Show the installed toolkits."""
    from gpuwheel.toolkits.store import installed_environments
    from gpuwheel.toolkits.views import show_toolkits, toolkit_json

    if context.json:
        print_json({"toolkits": [toolkit_json(environment) for environment in installed_environments()]})
    else:
        show_toolkits(installed_environments())


@toolkit.command()
@click.argument("name")
@_library_option
@json_option
@click.pass_obj
def install(context: Context, name: str, libraries: tuple[str, ...]) -> None:
    """Install NAME, such as 12.8, cpu or python3.14t, and print its folder."""
    from gpuwheel.toolkits.standalone import recipe_named
    from gpuwheel.toolkits.store import obtain
    from gpuwheel.toolkits.views import toolkit_json

    with context.reporting():
        installed = obtain(recipe_named(name, libraries))
    if context.json:
        print_json(toolkit_json(installed))
    else:
        click.echo(installed.prefix)


@toolkit.command("exec", context_settings={"allow_interspersed_args": False})
@_library_option
@click.argument("name")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_obj
def execute(context: Context, libraries: tuple[str, ...], name: str, command: tuple[str, ...]) -> int:
    """Run COMMAND with the toolkit NAME, as in: gpuwheel toolkit exec 12.8 nvcc --version"""
    from gpuwheel.toolkits import standalone

    if command[0] == "--":
        command = command[1:]
    if not command:
        raise click.UsageError("Missing a command after --.")
    with context.reporting():
        return standalone.execute(standalone.recipe_named(name, libraries), command)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_obj
def engine(context: Context, arguments: tuple[str, ...]) -> int:
    """Run the podman or docker that jobs use, as in: gpuwheel engine login REGISTRY"""
    from gpuwheel.core import process
    from gpuwheel.runner.machine.engine import obtain_engine

    with context.reporting():
        found = obtain_engine()
    return process.run_on_terminal([found.program, *arguments], env=found.env)


@click.command()
@json_option
@click.pass_obj
def doctor(context: Context) -> None:
    """Say what this machine has."""
    from gpuwheel.toolkits.doctor import examine
    from gpuwheel.toolkits.views import machine_json, show_machine

    if context.json:
        print_json(machine_json(examine()))
    else:
        show_machine(examine())
