"""The command line: parse, call one function, render. Each command imports what it needs, so that all start fast."""

import gc
import io
import os
import signal
import sys
from pathlib import Path

import click

from gpuwheel import __version__
from gpuwheel.cli import (
    api_check,
    audit,
    build,
    cache,
    completion,
    fleet,
    pipeline,
    project,
    publish,
    run,
    runs,
    toolkit,
)
from gpuwheel.cli.context import Context, print_json
from gpuwheel.core import debug
from gpuwheel.core.errors import GpuwheelError


class _Commands(click.Group):
    """Lists commands in the order of a project's work, each with the whole first line of its help."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [(name, command.get_short_help_str(limit=200)) for name, command in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option(
    "-C",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Act as if started in DIR.",
)
@click.option(
    "--config",
    type=click.Path(dir_okay=False, resolve_path=True, path_type=Path),
    metavar="FILE",
    help="Read [tool.gpuwheel] from FILE, not from pyproject.toml.",
)
@click.option(
    "--debug",
    "is_debug",
    is_flag=True,
    envvar=debug.VARIABLE,
    help="Print each command that gpuwheel starts, on standard error.",
)
@click.version_option(__version__, prog_name="gpuwheel")
@click.pass_obj
def gpuwheel(context: Context, folder: Path | None, config: Path | None, is_debug: bool) -> None:
    """Build, audit and test wheels for the GPUs that you promise."""
    context.config_file = config
    context.debug = is_debug
    if is_debug:
        debug.send_commands_to(_print_command)
    if folder:
        os.chdir(folder)


def _print_command(line: str) -> None:
    from gpuwheel.core.terminal import one_line

    click.echo(f"+ {one_line(line)}", err=True)


for command in (
    project.init,
    project.plan,
    run.run,
    pipeline.generate,
    build.build,
    audit.audit,
    build.test,
    pipeline.receipts,
    pipeline.check,
    api_check.api_check,
    publish.publish,
    runs.runs,
    runs.serve,
    fleet.fleet,
    project.lock,
    toolkit.toolkit,
    cache.cache,
    toolkit.engine,
    toolkit.doctor,
    completion.completion,
    pipeline.ci,
):
    gpuwheel.add_command(command)


def main() -> None:
    """Run the command that the process's arguments name, and exit with its status."""
    # A cancelled CI job gets SIGTERM, and a closed terminal SIGHUP. Both must end our children too.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A pipe on Windows would have a code page that lacks most characters.
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    # Start-up makes many objects and no garbage, and at exit none needs collecting.
    gc.set_threshold(50_000)
    status = _run()
    gc.freeze()
    if "rattler" in sys.modules:
        # Its threads still touch Python just after they answer, and crash an interpreter that is shutting down.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


def _run() -> int:
    """Run the command, turn expected failures into messages, and return the exit status."""
    context = Context()
    try:
        return gpuwheel.main(prog_name="gpuwheel", standalone_mode=False, obj=context) or 0
    except click.Abort:
        click.echo("Interrupted.", err=True)
        return 130
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except GpuwheelError as error:
        return _report(error, context)
    except OSError as error:
        return _report(GpuwheelError(str(error), remedy="Check the path, its permissions and the free space."), context)


def _report(error: GpuwheelError, context: Context) -> int:
    """Print an error, also as JSON if that was asked for, and return its exit status."""
    from gpuwheel.core.terminal import show_error

    show_error(error)
    if context.json:
        print_json({"error": error.to_json()})
    return error.exit_code
