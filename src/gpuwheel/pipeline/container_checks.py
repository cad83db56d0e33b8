"""Writes the shell script of a check that runs in a container image, where gpuwheel is not installed."""

import shlex
from collections.abc import Sequence

from gpuwheel.core import process
from gpuwheel.wheels.config.requires import DependencyGroup, OwnExtras, RequirementFile, parse_item
from gpuwheel.wheels.plan.cells import BuildCell
from gpuwheel.wheels.plan.checks import Check


def container_script(check: Check) -> str:
    """Return the script that sets a check's variables, installs its wheels and requirements, and runs its command."""
    settings = check.settings
    placeholders = {"project": ".", "junit": "junit.xml"}

    lines = []
    for name, value in settings.env.items():
        assignment = f"{name}={process.fill(value, placeholders)}"
        lines.append(f"export {shlex.quote(assignment)}")

    own_names = [_distribution_name(cell) for cell in check.wheels]
    if own_names:  # The run's own wheels are first installed alone, so that no index can stand in for them.
        lines.append(
            f'python3 -m pip install --no-index --no-deps --find-links "$RUNNER_TEMP/dist" {shlex.join(own_names)}'
        )
    if own_names or settings.requires:
        arguments = list(own_names)
        for item in settings.requires:
            arguments += _pip_arguments(item, own_names)
        lines.append(f"python3 -m pip install {shlex.join(arguments)}")

    lines.append(process.fill(settings.command, placeholders))
    return "\n".join(lines)


def _distribution_name(cell: BuildCell) -> str:
    """Return the name by which pip installs a cell's wheel. A variant such as `-cu12` is part of that name."""
    if "-" in cell.variant:
        return f"{cell.package.name}{cell.variant}"
    return str(cell.package.name)


def _pip_arguments(text: str, own_names: Sequence[str]) -> list[str]:
    """Return pip's arguments for an item of `requires`. Extras are those of the first of `own_names`."""
    item = parse_item(text)
    if isinstance(item, OwnExtras):
        if not own_names:
            return []
        return [f"{own_names[0]}[{','.join(item.names)}]"]
    if isinstance(item, DependencyGroup):
        return ["--group", item.name]
    if isinstance(item, RequirementFile):
        return ["--requirement", item.path]
    return [text]
