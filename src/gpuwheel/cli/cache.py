"""The `cache` commands."""

import click

from gpuwheel.cli.context import Context, json_option, print_json


@click.group()
def cache() -> None:
    """Show and prune what gpuwheel keeps on disk."""


@cache.command()
@json_option
@click.pass_obj
def show(context: Context) -> None:
    """Show how large each part of the cache is."""
    _show_sizes(context)


@cache.command()
@click.option(
    "--older-than",
    type=click.FloatRange(0),
    default=7,
    show_default=True,
    metavar="DAYS",
    help="Remove what has not been used for this long. 0 removes all that is not in use, Python packages too.",
)
@json_option
@click.pass_obj
def prune(context: Context, older_than: float) -> None:
    """Remove toolkits, cached builds and logs that have not been used lately."""
    from gpuwheel.wheels import disk

    before = sum(part.bytes for part in disk.measure())
    disk.prune(older_than)
    _show_sizes(context, before)


def _show_sizes(context: Context, bytes_before: int | None = None) -> None:
    """Print the size of each part of the cache, and how much was freed if `bytes_before` is given."""
    from gpuwheel.core import terminal
    from gpuwheel.core.locations import cache_dir
    from gpuwheel.core.wording import size_text
    from gpuwheel.wheels import disk

    parts = disk.measure()
    total = sum(part.bytes for part in parts)
    fields = {"folder": cache_dir(), "bytes": total, "parts": {part.name: part.bytes for part in parts}}
    summary = f"{cache_dir()} holds {size_text(total)}."
    if bytes_before is not None:
        freed = max(0, bytes_before - total)
        fields["freed_bytes"] = freed
        summary += f" Freed {size_text(freed)}."

    if context.json:
        print_json(fields)
        return
    terminal.show_table(["", ""], ([part.description, size_text(part.bytes)] for part in parts))
    terminal.show(f"\n{summary}")
