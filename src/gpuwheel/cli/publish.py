"""The `publish` command."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from gpuwheel.cli.context import Context, from_option, json_option, print_json, verbose_option


@click.command()
@from_option
@click.option("--index", metavar="URL", help="Upload to this URL, or to `pypi`.")
@click.option("--check-url", metavar="URL", help="Where installers read that index.")
@click.option("--github", is_flag=True, help="Make a GitHub release.")
@click.option("--rolling", metavar="TAG", help="On the default branch, replace the pre-release with this tag.")
@click.option("--static-index", metavar="DIR", help="Add the wheels to a PEP 503 index in DIR.")
@click.option("--tag", metavar="TAG", help="The release's tag, in place of the checkout's.")
@click.option("--require-receipts", is_flag=True, help="Refuse unless receipts show every planned build and test.")
@click.option("--allow-dirty", is_flag=True, help="Publish files that were built with uncommitted changes.")
@click.option("--trial-only", is_flag=True, help="Stop after release.trial-index has the release.")
@click.option("--dry-run", is_flag=True, help="Make the offline checks, and say what would be published.")
@verbose_option
@json_option
@click.pass_obj
def publish(
    context: Context,
    folder: Path,
    index: str | None,
    check_url: str | None,
    github: bool,
    rolling: str | None,
    static_index: str | None,
    tag: str | None,
    require_receipts: bool,
    allow_dirty: bool,
    trial_only: bool,
    dry_run: bool,
) -> int:
    """Check a whole release, publish it and verify it. Run it again to resume.

    The destinations are those of [tool.gpuwheel.release], unless options name some. Credentials come from
    UV_PUBLISH_TOKEN or trusted publishing, and from GITHUB_TOKEN.
    """
    from gpuwheel.wheels.config.load import load_config
    from gpuwheel.wheels.publish import run
    from gpuwheel.wheels.publish.settings import PublishOptions
    from gpuwheel.wheels.views.publish import show_publication

    request = PublishOptions(
        folder, index, check_url, github, rolling, static_index, tag, dry_run, require_receipts, allow_dirty, trial_only
    )
    with context.reporting():
        report = run.publish(load_config(Path(), context.config_file), request)
    with redirect_stdout(sys.stderr if context.json else sys.stdout):
        show_publication(report)
    if context.json:
        print_json(report.to_json())
    return report.exit_code
