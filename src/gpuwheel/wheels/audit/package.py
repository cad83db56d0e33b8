"""Checks a wheel as a package: its members, its .dist-info folder and its size."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name, canonicalize_version

from gpuwheel.core.wording import size_text, some_of
from gpuwheel.wheels.audit.findings import Finding, error_if
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.wheels import WheelMetadata, WheelName, parse_requirement

PYPI_FILE_LIMIT = 100 * 2**20

_UNSAFE_PATH = re.compile(r"^/|^[A-Za-z]:|\\|(^|/)\.\.(/|$)|[\x00-\x1f\x7f]")
_UNRECORDED = ("RECORD", "RECORD.jws", "RECORD.p7s")
_REBUILD = "Build the wheel again. After changing one by hand, repack it with `wheel pack`."


def check_members(contents: Contents) -> Iterator[Finding]:
    """Report members that cannot be unpacked, and members of a zip with an unsafe or a duplicate path."""
    for member in contents.members:
        if member.problem:
            message = f"cannot be unpacked: {member.problem}"
            yield Finding("file-unreadable", "error", message, member.name, "Download or build it again.")
    if contents.kind == "folder":
        return

    names = [member.name for member in contents.members]
    unsafe = [name for name in names if _UNSAFE_PATH.search(name)]
    if unsafe:
        message = f"has members that could be written outside their folder: {some_of(unsafe)}"
        yield Finding("unsafe-path", "error", message, unsafe[0], "Do not install it.")

    duplicates = [name for name, count in Counter(names).items() if count > 1]
    if duplicates:
        message = f"has several members named {some_of(duplicates)}; installers differ in which they take"
        yield Finding("wheel-malformed", "error", message, duplicates[0], _REBUILD)


def check_structure(path: Path, wheel: WheelMetadata) -> Iterator[Finding]:
    """Report a wheel whose file name or .dist-info folder does not follow the wheel format."""
    if wheel.name is None:
        message = "its file name is not NAME-VERSION-PYTHON-ABI-PLATFORM.whl, so its tags were not checked"
        yield Finding("wheel-malformed", "error", message, remedy="Give it back the name that it was built with.")
    elif path.suffix != ".whl":
        message = f"its file name ends in {path.suffix}, and installers take only .whl"
        yield Finding("wheel-malformed", "error", message, remedy="Rename it.")
    for fault in _faults_of_dist_info(wheel):
        yield Finding("wheel-malformed", "error", fault, remedy=_REBUILD)


def _faults_of_dist_info(wheel: WheelMetadata) -> Iterator[str]:
    """Yield a message for each fault in a wheel's .dist-info folder."""
    if len(wheel.dist_infos) != 1:
        yield f"it has {len(wheel.dist_infos)} .dist-info folders, not one"
    else:
        parts = {"METADATA": wheel.metadata, "WHEEL": wheel.wheel, "RECORD": wheel.record}
        for part, value in parts.items():
            if value is None:
                yield f"its {part} is missing or unreadable"
        if wheel.name and not canonicalize_name(wheel.dist_infos[0]).startswith(wheel.name.project):
            yield f"its folder {wheel.dist_infos[0]} is not named for {wheel.name.project}"

    for part in wheel.parts_with_bom:
        yield f"its {part} starts with a byte order mark, which installers take for text"
    yield from _faults_of_metadata(wheel)


def _faults_of_metadata(wheel: WheelMetadata) -> Iterator[str]:
    """Yield a message if METADATA disagrees with the file's name, and one for each invalid requirement."""
    if wheel.name and wheel.metadata is not None:
        project = str(wheel.metadata.get("Name", "")).strip()
        version = str(wheel.metadata.get("Version", "")).strip()
        same_version = canonicalize_version(version) == canonicalize_version(wheel.name.version)
        if canonicalize_name(project) != wheel.name.project or not same_version:
            yield f"METADATA says {project} {version}, but its name {wheel.name.project} {wheel.name.version}"

    for line in wheel.fields("Requires-Dist"):
        if not parse_requirement(line):
            yield f"{line!r} is not a requirement"


def check_record(contents: Contents, wheel: WheelMetadata) -> Iterator[Finding]:
    """Report members that RECORD does not list or lists with another hash or size, and listed files that are absent."""
    if wheel.record is None:
        return

    exempt = {f"{wheel.dist_infos[0]}/{name}" for name in _UNRECORDED}
    unlisted = []
    changed = []
    for member in contents.members:
        if member.name in exempt or member.problem:
            continue
        entry = wheel.record.get(member.name)
        if entry is None:
            unlisted.append(member.name)
        elif entry.digest.rstrip("=") != member.digest or entry.size not in ("", str(member.size)):
            changed.append(member.name)

    present = {member.name for member in contents.members}
    absent = [name for name in wheel.record if name not in present and not name.endswith("/")]

    faults = {"does not list": unlisted, "has another hash or size for": changed, "lists the absent": absent}
    for fault, names in faults.items():
        if names:
            yield Finding("record-mismatch", "error", f"RECORD {fault} {some_of(names)}", names[0], _REBUILD)


def check_size(contents: Contents, name: WheelName, max_size: int | None, *, is_published: bool) -> Iterator[Finding]:
    """Report a wheel that is larger than `max_size`, or than PyPI's default limit, and say what takes the room.

    PyPI's limit does not apply to a file that an index has taken. For one that seems meant for another index, it gives
    only a warning.
    """
    limit = max_size or PYPI_FILE_LIMIT
    if contents.size <= limit or (is_published and not max_size):
        return

    whose = "the" if max_size else "PyPI's default"
    message = f"is {size_text(contents.size)}, over {whose} limit of {size_text(limit)}"
    shares = packed_bytes_by_architecture(contents)
    if shares:
        sizes = [f"{target} {size_text(size)}" for target, size in shares.most_common()]
        message += f"; device code takes {size_text(shares.total())}, by architecture: {some_of(sizes, 12)}"

    is_mostly_device_code = 2 * shares.total() > contents.size
    if is_mostly_device_code or not contents.members:
        remedy = "Drop architectures, or compile with --compress-mode=size, which needs driver 550."
    else:
        largest = max(contents.members, key=lambda member: member.packed_size)
        remedy = f"The largest member is {largest.name}, at {size_text(largest.packed_size)}."
    remedy += " Set max-size if the project's limit is higher."

    is_exempt = max_size is None and ("+" in name.version or name.project.startswith("nvidia-"))
    yield Finding("size-limit", error_if(not is_exempt), message, remedy=remedy)


def packed_bytes_by_architecture(contents: Contents) -> Counter[str]:
    """Estimate each architecture's share of the download, as if a member compressed evenly."""
    ratios = {member.name: member.packed_size / member.size for member in contents.members if member.size}
    shares: Counter[str] = Counter()
    for binary in contents.binaries:
        for target, size in binary.bytes_by_architecture().items():
            shares[target] += round(size * ratios.get(binary.path, 1))
    return shares
