"""Without an index, packs this interpreter's own packages into wheels, so that they install like any other."""

import importlib.metadata
import itertools
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.wheels.formats.wheel_tree import file_name, write_wheel
from gpuwheel.wheels.formats.wheels import parse_requirement

# An installer writes these, and refuses or repeats them if a wheel has them.
_INSTALLER_FILES = {"INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json"}


def pack_installed(
    requirements: Iterable[Requirement], extras: Sequence[str], folder: Path, *, leave_out: Container[str]
) -> None:
    """Write a wheel into `folder` for each installed distribution that some requirements need, even indirectly.

    One that is not installed is skipped, so that the installer reports it. `leave_out` has the normalised names of
    projects that need no wheel.
    """
    seen: set[tuple[str, str]] = set()
    waiting = list(itertools.product(requirements, ("", *extras)))
    while waiting:
        requirement, asking_extra = waiting.pop()
        if requirement.marker and not requirement.marker.evaluate({"extra": asking_extra}):
            continue
        try:
            distribution = importlib.metadata.distribution(requirement.name)
        except importlib.metadata.PackageNotFoundError:
            continue

        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) in seen:
                continue
            seen.add((name, extra))
            for line in distribution.requires or ():
                if dependency := parse_requirement(line):
                    waiting.append((dependency, extra))
            if not extra and name not in leave_out:
                _pack(distribution, folder)


def _pack(distribution: importlib.metadata.Distribution, folder: Path) -> None:
    """Write an installed distribution as a wheel, unless it is editable or was not installed from a wheel."""
    tags = []
    for line in (distribution.read_text("WHEEL") or "").splitlines():
        if line.startswith("Tag:"):
            tags.append(line.removeprefix("Tag:").strip())

    listed = []
    for file in distribution.files or ():
        # Scripts lie outside site-packages, and the installer makes them again from the entry points.
        if ".." not in file.parts and file.suffix != ".pyc":
            listed.append(file)

    dist_info = _find_dist_info(listed)
    if not tags or dist_info is None:
        return
    if '"editable": true' in (distribution.read_text("direct_url.json") or ""):
        return

    files = {}
    for file in listed:
        path = Path(file.locate())
        is_installers = file.parts[0] == dist_info and file.name in _INSTALLER_FILES
        if not is_installers and path.is_file():
            files[file.as_posix()] = path
    stem = f"{canonicalize_name(distribution.name).replace('-', '_')}-{distribution.version}"
    write_wheel(folder / file_name(stem, tags), files, dist_info, compress=False)


def _find_dist_info(files: Iterable[importlib.metadata.PackagePath]) -> str | None:
    """Return the name of the .dist-info folder among a distribution's files."""
    for file in files:
        if file.parts[0].endswith(".dist-info"):
            return file.parts[0]
    return None
