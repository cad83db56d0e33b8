"""Reads a wheel, a zip, a folder or a single binary, and collects what an audit needs to know about it."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from gpuwheel.core import limits
from gpuwheel.core.resources import usable_cores
from gpuwheel.wheels.formats import zips
from gpuwheel.wheels.formats.access import CHUNK, FileWindow, scratch_file
from gpuwheel.wheels.formats.model import Binary, MalformedError
from gpuwheel.wheels.formats.reader import read_binary, read_file
from gpuwheel.wheels.formats.wheels import RecordEntry, WheelMetadata, encode_digest, is_wheel, read_metadata

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a few chunks and one binary's tables.
_MAX_THREADS = 16


@dataclass(frozen=True, slots=True)
class Member:
    """A file inside a wheel, a zip or a folder."""

    name: str
    size: int
    packed_size: int
    digest: str = ""
    """Its hash as RECORD spells it, in the algorithm that RECORD uses for this member."""
    problem: str = ""
    """Why it could not be read. Empty if it could."""
    text: str = ""
    """Its source, if it is a Python module that mentions `__file__`, and so may open files beside itself."""


@dataclass(frozen=True)
class Contents:
    """The members, binaries and metadata of the file or folder that is being audited."""

    path: Path
    kind: Literal["wheel", "archive", "folder", "binary"]
    size: int
    binaries: tuple[Binary, ...]
    members: tuple[Member, ...] = ()
    wheel: WheelMetadata | None = None
    zip_oddities: tuple[str, ...] = ()
    """Features of the zip that could make two readers see different contents."""


def read_contents(path: Path) -> Contents:
    """Read a wheel, a zip, a folder or a binary.

    Raises MalformedError if it cannot be read at all. Damage to one member is recorded with that member.
    """
    if path.is_dir():
        return _read_folder(path)
    if not path.is_file():
        raise MalformedError("it is not a regular file")

    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip or path.suffix.lower() in (".whl", ".zip"):
        return _read_zip(path)

    binary = read_file(path, path.name)
    if binary is None:
        raise MalformedError("it is no wheel, zip or binary; unpack any other archive, and give the folder")
    return Contents(path, "binary", binary.size, (binary,))


def open_binaries(contents: Contents, binaries: Iterable[Binary]) -> Iterator[tuple[Binary, FileWindow]]:
    """Yield each binary with a window on all its bytes. A window is closed when the next one is asked for."""
    if contents.kind in ("folder", "binary"):
        for binary in binaries:
            path = contents.path
            if contents.kind == "folder":
                path /= binary.path
            with path.open("rb") as file:
                yield binary, FileWindow(file, binary.size)
        return

    entries = _zip_entries(contents.path)
    for binary in binaries:
        with scratch_file(binary.size) as copy:
            copy.writelines(zips.member_chunks(contents.path, entries[binary.path]))
            yield binary, FileWindow(copy, binary.size)


def read_members(contents: Contents, names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the bytes of some members of a zip or a folder. Empty, huge and damaged ones are skipped."""
    members = {member.name: member for member in contents.members}
    is_folder = contents.kind == "folder"
    entries = {}
    if members and not is_folder:
        entries = _zip_entries(contents.path)

    for name in names:
        member = members[name]
        if member.problem or not 0 < member.size <= limits.TABLE_BYTES:
            continue
        if is_folder:
            yield name, (contents.path / name).read_bytes()
        else:
            yield name, b"".join(zips.member_chunks(contents.path, entries[name]))


def files_below(root: Path) -> list[Path]:
    """Return the sorted files below a folder. Raise MalformedError as soon as there are too many."""

    def raise_error(error: OSError) -> None:
        raise error

    files: list[Path] = []
    for folder, _, names in os.walk(root, onerror=raise_error):
        if len(files) + len(names) > limits.MEMBERS:
            raise MalformedError(f"it has more than {limits.MEMBERS} files; name a folder or a file inside it")
        files += (Path(folder, name) for name in names)
    return sorted(files)


def _zip_entries(path: Path) -> dict[str, zipfile.ZipInfo]:
    """Return the directory of a zip, by member name."""
    return {entry.filename: entry for entry in zips.list_members(path)}


def _read_folder(root: Path) -> Contents:
    """Read all files below a folder, in parallel."""
    results = _in_parallel(lambda file: _read_folder_member(root, file), files_below(root))
    members = tuple(member for member, _ in results)
    binaries = tuple(binary for _, binary in results if binary)
    if not members:
        raise MalformedError("the folder is empty")
    return Contents(root, "folder", sum(member.size for member in members), binaries, members)


def _read_folder_member(root: Path, file: Path) -> tuple[Member, Binary | None]:
    """Describe one file of a folder as a member, and also as a binary if it is one."""
    name = file.relative_to(root).as_posix()
    try:
        # A link's target inside the folder is read under its own name.
        if file.is_symlink() and (not file.exists() or file.resolve().is_relative_to(root.resolve())):
            return Member(name, 0, 0), None
        size = file.stat().st_size
        if size == 0:
            return Member(name, 0, 0), None
        return Member(name, size, size), read_file(file, name)
    except OSError as error:
        return Member(name, 0, 0, problem=str(error.strerror)), None


def _read_zip(path: Path) -> Contents:
    """Read all members of a wheel or another zip, in parallel."""
    entries = zips.list_members(path)
    wheel = None
    record = {}
    if is_wheel(path):
        wheel = read_metadata(path, entries)
        record = wheel.record or {}

    # Largest first, so that no thread starts the biggest member last.
    files = [entry for entry in entries if not entry.filename.endswith("/")]
    files.sort(key=lambda entry: -entry.file_size)
    results = _in_parallel(lambda entry: _read_zip_member(path, entry, record), files)
    results.sort(key=lambda result: result[0].name)

    return Contents(
        path=path,
        kind="wheel" if wheel else "archive",
        size=path.stat().st_size,
        binaries=tuple(binary for _, binary in results if binary),
        members=tuple(member for member, _ in results),
        wheel=wheel,
        zip_oddities=tuple(zips.ambiguous_features(path, entries)),
    )


def _read_zip_member(
    path: Path, entry: zipfile.ZipInfo, record: Mapping[str, RecordEntry]
) -> tuple[Member, Binary | None]:
    """Hash one member of a zip, and in the same pass describe it as a binary if it is one."""
    name = entry.filename
    algorithm = "sha256"
    if name in record:
        algorithm = record[name].algorithm
    digest = hashlib.new(algorithm)
    problem = ""

    def hashed_chunks() -> Iterator[bytes]:
        """Yield the member's bytes. Damage ends them early, and the binary's reader then finds its file cut short."""
        nonlocal problem
        try:
            for chunk in zips.member_chunks(path, entry):
                digest.update(chunk)
                yield chunk
        except MalformedError as error:
            problem = error.message

    stream = hashed_chunks()
    source = b""
    if name.endswith(".py") and entry.file_size <= CHUNK:
        source = b"".join(stream)
    binary = None
    if not source:
        binary = read_binary(name, entry.file_size, stream)
    # Whatever has not been read yet still has to be hashed.
    for _ in stream:
        pass

    text = ""
    if b"__file__" in source:
        text = source.decode(errors="replace")
    encoded_digest = encode_digest(digest.name, digest.digest())
    return Member(name, entry.file_size, entry.compress_size, encoded_digest, problem, text), binary


def _in_parallel(read: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Call `read` on each item in a pool of threads. Inflating and hashing release the GIL, so this uses every core."""
    pool = ThreadPoolExecutor(min(_MAX_THREADS, usable_cores()))
    try:
        return list(pool.map(read, items))
    finally:
        pool.shutdown(cancel_futures=True)
