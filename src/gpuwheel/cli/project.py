"""The `init`, `plan` and `lock` commands."""

from pathlib import Path

import click

from gpuwheel.cli.completion import gpu_names
from gpuwheel.cli.context import Context, json_option, only_option, print_json

Words = tuple[str, ...]


@click.command()
@click.option("--cuda", multiple=True, metavar="VERSION", help="A toolkit to build with.")
@click.option("--gpu", multiple=True, metavar="NAME", shell_complete=gpu_names, help="A GPU to promise.")
@click.option("--python", multiple=True, metavar="VERSION", help="A Python to build for.")
@click.option("--torch", multiple=True, metavar="VERSION", help="A PyTorch release to build against or to test with.")
@click.option("--dry-run", is_flag=True, help="Print the table, and change nothing.")
@json_option
@click.pass_obj
def init(context: Context, cuda: Words, gpu: Words, python: Words, torch: Words, dry_run: bool) -> None:
    """Add a [tool.gpuwheel] table to this project."""
    from gpuwheel.core.terminal import show
    from gpuwheel.wheels.init.choices import InitOptions
    from gpuwheel.wheels.init.proposal import apply, propose

    proposal = propose(Path(), InitOptions(cuda, gpu, python, {"torch": torch}))
    if not dry_run:
        apply(proposal)
    if context.json:
        print_json({"file": proposal.file.resolve(), "written": not dry_run, **proposal.to_json()})
        return
    for package in proposal.packages:
        show(f"Found {package.description}.", stderr=True)
    show(proposal.table)
    if not dry_run:
        show(f"Added to {proposal.file}. Next: `gpuwheel plan`, then `gpuwheel build`.", stderr=True)


@click.command()
@only_option
@json_option
@click.pass_obj
def plan(context: Context, only: tuple[str, ...]) -> None:
    """Show the cells, the architectures chosen, and why."""
    from gpuwheel.pipeline.views import show_unmatched_runners
    from gpuwheel.wheels.plan.checks import plan_checks
    from gpuwheel.wheels.views.plan import plan_json, show_plan, show_unmatched_overrides

    whole = context.plan()
    plan_checks(whole)
    chosen = whole.only(only)
    if context.json:
        print_json(plan_json(chosen))
    else:
        show_plan(chosen)
    show_unmatched_overrides(whole)
    show_unmatched_runners(whole)


@click.command()
@click.option("--upgrade", is_flag=True, help="Solve everything again, not only what is missing.")
@click.option("--check", is_flag=True, help="Change nothing; fail if the lock is missing or out of date.")
@json_option
@click.pass_obj
def lock(context: Context, upgrade: bool, check: bool) -> None:
    """Pin the exact packages of the toolchains and the build requirements in gpuwheel.lock."""
    from gpuwheel.core.terminal import show
    from gpuwheel.core.wording import counted
    from gpuwheel.wheels.build.environments import check_lock, update_lock

    whole = context.plan()
    with context.reporting():
        if check:
            result = check_lock(whole)
        else:
            result = update_lock(whole, upgrade=upgrade)
    names = [f"{environment.name} for {environment.platform}" for environment in result.lock.environments]
    file = whole.config.lock_file
    if context.json:
        print_json(
            {"file": file.resolve(), "changed": result.changed, "environments": names, "unlocked": result.unlocked}
        )
        return
    verb = "Wrote" if result.changed else "Up to date:"
    show(f"{verb} {file}, with {counted(len(names), 'environment')}.")
    for reason in result.unlocked:
        show(f"Not locked: {reason}")
