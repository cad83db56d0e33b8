"""The `fleet` commands."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from gpuwheel.cli.context import Context, json_option, print_json

Command = TypeVar("Command", bound=Callable[..., Any])


def _node_options(command: Command) -> Command:
    """Add the options that `fleet start` and `fleet join` share to a command."""
    options = (
        click.option(
            "--label", "labels", multiple=True, metavar="NAME", help="A runner label of your own for this node."
        ),
        click.option("--cores", type=click.IntRange(min=0), help="How many cores jobs get.  [default: all]"),
        click.option("--ip", help="The address under which other nodes reach this one.  [default: Ray's guess]"),
    )
    for option in options:
        command = option(command)
    return command


@click.group()
def fleet() -> None:
    """Join Linux machines into a fleet for `run --ray`."""


@fleet.command()
@click.option("--port", type=click.IntRange(1, 65535), default=6379, show_default=True)
@_node_options
@json_option
@click.pass_obj
def start(context: Context, port: int, ip: str | None, cores: int | None, labels: tuple[str, ...]) -> None:
    """Make this machine the head of a new fleet. It goes on in the background."""
    from gpuwheel.runner.placement.ray import membership
    from gpuwheel.runner.placement.ray.connection import token_file

    address = membership.start(port, ip, cores, labels)
    if context.json:
        print_json({"address": address, "token_file": token_file()})
        return
    click.echo(f"The fleet is at {address}. Copy {token_file()} to each other machine, and there run:")
    click.echo(f"  gpuwheel fleet join {address} --token-file token")
    click.echo(f"Then, on any node:\n  gpuwheel run --ray {address}")


@fleet.command()
@click.argument("address")
@click.option(
    "--token-file", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="A copy of the head's."
)
@_node_options
def join(address: str, token_file: Path | None, ip: str | None, cores: int | None, labels: tuple[str, ...]) -> None:
    """Make this machine a node of the fleet whose head is at ADDRESS. It goes on in the background."""
    from gpuwheel.runner.placement.ray import membership

    membership.join(address, token_file, ip, cores, labels)
    click.echo(f"This machine has joined {address}.")


@fleet.command()
@click.argument("address", default="127.0.0.1")
@json_option
@click.pass_obj
def status(context: Context, address: str) -> None:
    """Show the nodes of the fleet whose head is at ADDRESS, by default this machine."""
    from gpuwheel.runner.placement.ray.connection import connected

    with connected(address):
        from gpuwheel.runner.placement.ray.nodes import survey
        from gpuwheel.runner.views.fleet import node_json, show_nodes

        nodes = sorted(survey({}).values(), key=lambda node: node.name)
    if context.json:
        print_json({"nodes": [node_json(node) for node in nodes]})
    else:
        show_nodes(nodes)


@fleet.command()
def stop() -> None:
    """End this machine's node, and its jobs."""
    from gpuwheel.runner.placement.ray import membership

    if membership.stop():
        click.echo("The node has stopped.")
    else:
        click.echo("This machine is no node.")
