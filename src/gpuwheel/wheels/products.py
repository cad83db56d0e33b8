"""Finds the files that a plan's cells have made."""

import atexit
import itertools
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from packaging.tags import compatible_tags, cpython_tags

from gpuwheel.core.digests import short_digest
from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Python
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.gpus.models import Gpu
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.formats.variants import split_label
from gpuwheel.wheels.formats.wheels import WheelName
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.plan.cells import BuildCell
from gpuwheel.wheels.stamp import Split, Stamp, read_stamp


def find_wheels(cells: Iterable[BuildCell], files: Iterable[Path], gpu: Gpu | None = None) -> dict[str, Path]:
    """Return the wheel of each cell that has one, by id. Of a cell's variants, it is the one for `gpu`."""
    capability = gpu.capability if gpu and gpu.vendor == "nvidia" else None
    return {cell_id: best_for(own, capability) for cell_id, own in find_files(cells, files).items()}


def find_files(cells: Iterable[BuildCell], files: Iterable[Path]) -> dict[str, list[Path]]:
    """Return all the files of each cell that has any, by id. A py3 or abi3 wheel is that of every Python it serves."""
    stamps = {file: stamp for file in sorted(files) if WheelName.parse(file.name) and (stamp := read_stamp(file))}
    found = {}
    for cell in cells:
        fitting = [file for file, stamp in stamps.items() if _serves(file, stamp, cell)]
        if not fitting:
            continue
        places = [stamps[file].coordinates for file in fitting]
        place = cell.coordinates if cell.coordinates in places else places[0]
        own = [file for file in fitting if stamps[file].coordinates == place]
        for one, other in itertools.combinations(own, 2):
            if _are_twins(one, other, stamps):
                raise InputError(
                    f"{one.name} and {other.name} are both wheels of {cell.id}",
                    where=str(one.parent),
                    remedy="Remove the one that is out of date.",
                )
        found[cell.id] = own
    return found


def best_for(files: Sequence[Path], capability: int | None) -> Path:
    """Return the one of a cell's files that an installer takes for a GPU. Without one, return the most complete."""

    def rank(file: Path) -> tuple[int, int, str]:
        stamp = read_stamp(file)
        if stamp is None or stamp.split is None:
            return 1, not split_label(file.name)[1], file.name
        distance = stamp.split.distance_to(capability) if capability else None
        return (2, stamp.split != Split(), file.name) if distance is None else (0, distance, file.name)

    return files[0] if len(files) == 1 else min(files, key=rank)


def installable(wheel: Path) -> Path:
    """Return a path by which uv installs a wheel on any machine: for a variant, a link without its label."""
    plain, label = split_label(wheel.name)
    if not label:
        return wheel
    status = wheel.stat()
    link = _folder_for_links() / short_digest(str(wheel.resolve()), str(status.st_mtime_ns)) / plain
    if not link.exists():
        link.parent.mkdir(exist_ok=True)
        try:
            link.hardlink_to(wheel)
        except OSError:
            shutil.copy(wheel, link)  # It is on another disk.
    return link


@cache
def _folder_for_links() -> Path:
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    return until_exit.enter_context(scratch_folder())


def _are_twins(one: Path, other: Path, stamps: Mapping[Path, Stamp]) -> bool:
    """Say whether two files of one cell cannot come from one build of it."""
    (name, label), (other_name, other_label) = split_label(one.name), split_label(other.name)
    return name != other_name or (bool(label), stamps[one].split) == (bool(other_label), stamps[other].split)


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
