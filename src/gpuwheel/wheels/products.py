"""Finds the files that a plan's cells have made."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from packaging.tags import compatible_tags, cpython_tags

from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Python
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.formats.wheels import WheelName
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.plan.cells import BuildCell
from gpuwheel.wheels.stamp import Stamp, read_stamp


def find_wheels(cells: Iterable[BuildCell], files: Iterable[Path]) -> dict[str, Path]:
    """Return the wheel of each cell that has one, by id. A py3 or abi3 wheel is that of every Python that it serves."""
    stamps = {file: stamp for file in sorted(files) if WheelName.parse(file.name) and (stamp := read_stamp(file))}
    found = {}
    for cell in cells:
        fitting = [file for file, stamp in stamps.items() if _serves(file, stamp, cell)]
        own = [file for file in fitting if stamps[file].coordinates == cell.coordinates] or fitting[:1]
        if len(own) > 1:
            raise InputError(
                f"{own[0].name} and {own[1].name} are both wheels of {cell.id}",
                where=str(own[0].parent),
                remedy="Remove the one that is out of date.",
            )
        if own:
            found[cell.id] = own[0]
    return found


def installs_on(wheel: Path, python: Python) -> bool:
    name = WheelName.parse(wheel.name)
    assert name is not None
    version = (3, python.minor)
    accepted = {
        *cpython_tags(version, [python.abi_tag], name.platforms),
        *compatible_tags(version, None, name.platforms),
    }
    return not accepted.isdisjoint(name.tags)


def _serves(wheel: Path, stamp: Stamp, cell: BuildCell) -> bool:
    if stamp.project != cell.package.name or cell.kind != "wheel":
        return False
    if cell.python is None:
        return stamp.coordinates == cell.coordinates
    differs_only_by_python = replace(stamp.coordinates, python=cell.python) == cell.coordinates
    return stamp.python is not None and differs_only_by_python and installs_on(wheel, cell.python)


def project_of(name: str) -> str:
    """Return what the names of all of a project's wheels have in common, whatever their toolkit and framework."""
    toolkits = "|".join([*VENDORS, *(vendor.abbreviation for vendor in VENDORS.values() if vendor.abbreviation)])
    frameworks = "|".join(FRAMEWORKS)
    return re.sub(rf"(-({toolkits})-?\d+x?)?(-({frameworks})\d+)?$", "", normalised(name))
