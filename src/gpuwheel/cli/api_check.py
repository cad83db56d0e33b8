"""The `api-check` command."""

from pathlib import Path

import click

from gpuwheel.cli.context import Context, from_option, json_option, print_json, verbose_option


@click.command("api-check")
@click.argument("wheels", nargs=-1, type=click.Path(path_type=Path))
@from_option
@click.option(
    "--against",
    metavar="BASELINE",
    help="release, merge-base, index, a git ref, a wheel or name==version.  [default: api.against, or release]",
)
@click.option("--accept", multiple=True, metavar="GLOB", help="A name whose break is intended, besides api.accept.")
@verbose_option
@json_option
@click.pass_obj
def api_check(
    context: Context, wheels: tuple[Path, ...], folder: Path, against: str | None, accept: tuple[str, ...]
) -> int:
    """Find what WHEELS break for the users of an earlier version, in Python, C and Cython."""
    from gpuwheel.wheels.api_check.run import ApiCheckOptions, check_api
    from gpuwheel.wheels.config.load import load_config_if_any
    from gpuwheel.wheels.views.api_check import report_to_ci, show_report

    config = load_config_if_any(Path(), context.config_file)
    with context.reporting():
        report = check_api(ApiCheckOptions(Path.cwd().resolve(), config, folder, wheels, against, accept))
    if context.json:
        print_json(report.to_json())
    else:
        show_report(report, everything=context.verbose)
    report_to_ci(report)
    return report.exit_code
