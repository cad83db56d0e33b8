"""The `audit` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuwheel.cli.completion import gpu_names
from gpuwheel.cli.context import Context, built_wheels, json_option, print_json

if TYPE_CHECKING:
    from gpuwheel.wheels.audit.report import AuditReport


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option(
    "--gpu", "gpus", multiple=True, metavar="NAME", shell_complete=gpu_names, help="A GPU that the files must run on."
)
@click.option("--driver", metavar="N", help="The oldest NVIDIA driver that they must run on.")
@click.option("--against", metavar="OLD", help="An earlier release to compare with.")
@click.option(
    "--waive",
    multiple=True,
    metavar="CODE[:GLOB]",
    help="Accept a finding, for all or for some binaries or GPUs.",
)
@click.option(
    "--alternatives",
    multiple=True,
    metavar="GLOB",
    help="Libraries of which only one has to run. Replaces detection by name.",
)
@click.option("--no-alternatives", is_flag=True, help="Every library has to run.")
@click.option("--optional", multiple=True, metavar="GLOB", help="Libraries that the package can do without.")
@click.option("--kernels", is_flag=True, help="List each kernel, and the architectures that have it.")
@click.option(
    "--offline", is_flag=True, envvar="UV_OFFLINE", help="Do not ask an index which libraries the dependencies bring."
)
@click.option("--system-library", multiple=True, metavar="GLOB", help="A library that users are known to have.")
@click.option("--max-size", metavar="SIZE", help="The largest wheel allowed.  [default: 100 MiB]")
@click.option("--match", metavar="GLOB", help="Which wheels of name==version to take.  [default: this machine's]")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--markdown", is_flag=True, help="Print Markdown.")
@json_option
@click.pass_obj
def audit(
    context: Context,
    files: tuple[str, ...],
    gpus: tuple[str, ...],
    driver: str | None,
    against: str | None,
    waive: tuple[str, ...],
    alternatives: tuple[str, ...],
    no_alternatives: bool,
    optional: tuple[str, ...],
    kernels: bool,
    offline: bool,
    system_library: tuple[str, ...],
    max_size: str | None,
    match: str | None,
    strict: bool,
    markdown: bool,
) -> int:
    """Say which GPUs and drivers files run on, and what would break their installation.

    FILE is a wheel, a binary, a folder, a URL or name==version. Nothing in it is loaded or run.
    """
    from gpuwheel import api

    if markdown and context.json:
        raise click.UsageError("Choose one of --json and --markdown.")
    alternative_globs = alternatives or None  # With None, the audit detects alternatives by their names.
    if no_alternatives:
        alternative_globs = ()
    with context.reporting():
        report = api.audit(
            *(files or built_wheels()),
            gpus=gpus,
            driver=driver,
            against=against,
            waive=waive,
            alternatives=alternative_globs,
            system_libraries=system_library,
            max_size=max_size,
            match=match,
            optional=optional,
            kernels=kernels,
            offline=offline,
            strict=strict,
            table=context.config_file or Path("pyproject.toml"),
        )
    _render(report, as_json=context.json, as_markdown=markdown)
    return 0 if report.ok else 1


def _render(report: "AuditReport", *, as_json: bool, as_markdown: bool) -> None:
    """Print a report in the chosen form, and pass its findings on to the CI system."""
    from gpuwheel.wheels.views.audit import show_audit
    from gpuwheel.wheels.views.audit_markdown import audit_markdown, report_to_ci

    if as_json:
        print_json(report.to_json())
    elif as_markdown:
        click.echo(audit_markdown(report), nl=False)
    else:
        show_audit(report)
    report_to_ci(report)
