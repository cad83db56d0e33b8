"""Without an index, packs this interpreter's own packages into wheels, so that they install like any other."""

import importlib.metadata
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
    """Pack what is installed of some requirements, and of theirs. What is not is left for the installer to name.

    `leave_out` has the normalised names of projects that need no wheel.
    """
    seen: set[tuple[str, str]] = set()
    waiting = [(requirement, extra) for requirement in requirements for extra in ("", *extras)]
    while waiting:
        requirement, asking_extra = waiting.pop()
        if requirement.marker and not requirement.marker.evaluate({"extra": asking_extra}):
            continue
        try:
            distribution = importlib.metadata.distribution(requirement.name)
        except importlib.metadata.PackageNotFoundError:
            continue
        for extra in ("", *requirement.extras):
            key = (canonicalize_name(requirement.name), extra)
            if key not in seen:
                seen.add(key)
                waiting += [(each, extra) for each in map(parse_requirement, distribution.requires or ()) if each]
                if not extra and key[0] not in leave_out:
                    _pack(distribution, folder)


def _pack(distribution: importlib.metadata.Distribution, folder: Path) -> None:
    description = distribution.read_text("WHEEL") or ""
    tags = [line.partition(":")[2].strip() for line in description.splitlines() if line.startswith("Tag:")]
    # Scripts lie outside site-packages, and the installer makes them again from the entry points.
    listed = [file for file in distribution.files or () if ".." not in file.parts and file.suffix != ".pyc"]
    dist_info = next((file.parts[0] for file in listed if file.parts[0].endswith(".dist-info")), None)
    if not tags or dist_info is None or '"editable": true' in (distribution.read_text("direct_url.json") or ""):
        return
    files = {
        file.as_posix(): Path(file.locate())
        for file in listed
        if not (file.parts[0] == dist_info and file.name in _INSTALLER_FILES) and Path(file.locate()).is_file()
    }
    stem = f"{canonicalize_name(distribution.name).replace('-', '_')}-{distribution.version}"
    write_wheel(folder / file_name(stem, tags), files, dist_info, compress=False)
