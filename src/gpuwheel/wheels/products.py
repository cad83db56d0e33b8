"""Finds the wheels that a plan's cells have built, and chooses among the variants of a wheel."""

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
    """Return one wheel for each cell that has any, by cell id. Among variants, it takes the best for `gpu`."""
    capability = None
    if gpu and gpu.vendor == "nvidia":
        capability = gpu.capability
    return {cell_id: best_for(variants, capability) for cell_id, variants in find_files(cells, files).items()}


def find_files(cells: Iterable[BuildCell], files: Iterable[Path]) -> dict[str, list[Path]]:
    """Return all the wheels of each cell that has any, by cell id.

    A py3 or abi3 wheel counts for the cell of every Python that can install it.
    """
    stamps = _read_stamps(files)
    found = {}
    for cell in cells:
        candidates = [file for file, stamp in stamps.items() if _serves(file, stamp, cell)]
        if not candidates:
            continue

        # Prefer the wheels that this very cell built to those that were built with another Python.
        built_at = [stamps[file].coordinates for file in candidates]
        coordinates = cell.coordinates
        if coordinates not in built_at:
            coordinates = built_at[0]
        wheels = [file for file in candidates if stamps[file].coordinates == coordinates]

        for one, other in itertools.combinations(wheels, 2):
            if _are_from_different_builds(one, other, stamps):
                raise InputError(
                    f"{one.name} and {other.name} are both wheels of {cell.id}",
                    where=str(one.parent),
                    remedy="Remove the one that is out of date.",
                )
        found[cell.id] = wheels
    return found


def _read_stamps(files: Iterable[Path]) -> dict[Path, Stamp]:
    """Return the stamp of each file that is a wheel built by gpuwheel, in the order of their paths."""
    stamps = {}
    for file in sorted(files):
        if WheelName.parse(file.name) and (stamp := read_stamp(file)):
            stamps[file] = stamp
    return stamps


def best_for(files: Sequence[Path], capability: int | None) -> Path:
    """Return the variant of a wheel that an installer would choose for a GPU of some compute capability.

    Without a capability, it returns the variant that has the most device code.
    """
    if len(files) == 1:
        return files[0]
    return min(files, key=lambda file: (_variant_rank(file, capability), file.name))


def _variant_rank(file: Path, capability: int | None) -> tuple[int, int]:
    """Return the sort key of a variant, which is lowest for the best one.

    First come the variants that were split off for this GPU, the closest first. Then come the wheels with all of the
    device code, those with a variant label first. Last come the variants for other GPUs, led by the null variant.
    """
    stamp = read_stamp(file)
    if stamp is None or stamp.split is None:
        _, label = split_label(file.name)
        return 1, not label

    if capability:
        distance = stamp.split.distance_to(capability)
        if distance is not None:
            return 0, distance
    return 2, stamp.split != Split()


def installable(wheel: Path) -> Path:
    """Return a path by which uv installs a wheel on any machine. For a variant, it is a link without the label."""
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
    """Return a scratch folder that lasts until this process exits."""
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    return until_exit.enter_context(scratch_folder())


def _are_from_different_builds(one: Path, other: Path, stamps: Mapping[Path, Stamp]) -> bool:
    """Say whether two wheels of a cell conflict, since their names differ or since they are the same variant."""
    name, label = split_label(one.name)
    other_name, other_label = split_label(other.name)
    if name != other_name:
        return True
    return bool(label) == bool(other_label) and stamps[one].split == stamps[other].split


def installs_on(wheel: Path, python: Python) -> bool:
    """Say whether a wheel's Python and ABI tags allow a CPython to install it, whatever the platform."""
    name = WheelName.parse(wheel.name)
    assert name is not None
    version = (3, python.minor)
    accepted = {
        *cpython_tags(version, [python.abi_tag], name.platforms),
        *compatible_tags(version, None, name.platforms),
    }
    return not accepted.isdisjoint(name.tags)


def _serves(wheel: Path, stamp: Stamp, cell: BuildCell) -> bool:
    """Say whether a wheel can count as a cell's: the cell built it, or it was built alike for several Pythons."""
    if stamp.project != cell.package.name or cell.kind != "wheel":
        return False
    if cell.python is None:
        return stamp.coordinates == cell.coordinates
    differs_only_by_python = replace(stamp.coordinates, python=cell.python) == cell.coordinates
    return stamp.python is not None and differs_only_by_python and installs_on(wheel, cell.python)


def project_of(name: str) -> str:
    """Return a distribution's name without its suffixes for a toolkit and a framework, as `demo` for `demo-cu13`."""
    abbreviations = [vendor.abbreviation for vendor in VENDORS.values() if vendor.abbreviation]
    toolkits = "|".join([*VENDORS, *abbreviations])
    frameworks = "|".join(FRAMEWORKS)
    return re.sub(rf"(-({toolkits})-?\d+x?)?(-({frameworks})\d+)?$", "", normalised(name))
