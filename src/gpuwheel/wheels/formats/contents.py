"""Everything that an audit needs to know about a wheel, a folder or one binary."""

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

T = TypeVar("T")
R = TypeVar("R")

# Each thread holds a few chunks and one binary's tables.
_MAX_THREADS = 16


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    size: int
    packed_size: int
    digest: str = ""
    """As RECORD spells it, in the algorithm that RECORD uses for this member."""
    problem: str = ""
    text: str = ""
    """The source of a Python module that mentions `__file__`, and so may open files beside itself."""


@dataclass(frozen=True)
class Contents:
    path: Path
    kind: Literal["wheel", "archive", "folder", "binary"]
    size: int
    binaries: tuple[Binary, ...]
    members: tuple[Member, ...] = ()
    wheel: WheelMetadata | None = None
    zip_oddities: tuple[str, ...] = ()


def read_contents(path: Path) -> Contents:
    """Raise MalformedError if nothing can be said. Damage to a part is recorded with that part."""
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
    """Yield each binary with all its bytes, which can be read until the next one is asked for."""
    if contents.kind in ("folder", "binary"):
        for binary in binaries:
            path = contents.path / binary.path if contents.kind == "folder" else contents.path
            with path.open("rb") as file:
                yield binary, FileWindow(file, binary.size)
        return
    members = {member.filename: member for member in zips.list_members(contents.path)}
    for binary in binaries:
        with scratch_file(binary.size) as copy:
            copy.writelines(zips.member_chunks(contents.path, members[binary.path]))
            yield binary, FileWindow(copy, binary.size)


def read_members(contents: Contents, names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Yield some members of a zip or a folder with their bytes, leaving out any that is too large or damaged."""
    members = {member.name: member for member in contents.members}
    is_folder = contents.kind == "folder"
    listed = {} if is_folder or not members else {each.filename: each for each in zips.list_members(contents.path)}
    for name in names:
        member = members[name]
        if member.problem or not 0 < member.size <= limits.TABLE_BYTES:
            continue
        if is_folder:
            yield name, (contents.path / name).read_bytes()
        else:
            yield name, b"".join(zips.member_chunks(contents.path, listed[name]))


def files_below(root: Path) -> list[Path]:
    """List a folder's files, and give up as soon as they are too many."""

    def refuse(error: OSError) -> None:
        raise error

    files: list[Path] = []
    for folder, _, names in os.walk(root, onerror=refuse):
        if len(files) + len(names) > limits.MEMBERS:
            raise MalformedError(f"it has more than {limits.MEMBERS} files; name a folder or a file inside it")
        files += (Path(folder, name) for name in names)
    return sorted(files)


def _read_folder(root: Path) -> Contents:
    def read(file: Path) -> tuple[Member, Binary | None]:
        name = file.relative_to(root).as_posix()
        try:
            # A link's target inside the folder is read under its own name.
            is_alias = file.is_symlink() and (not file.exists() or file.resolve().is_relative_to(root.resolve()))
            size = 0 if is_alias else file.stat().st_size
            return Member(name, size, size), read_file(file, name) if size else None
        except OSError as error:
            return Member(name, 0, 0, problem=str(error.strerror)), None

    results = _in_parallel(read, files_below(root))
    members = tuple(member for member, _ in results)
    binaries = tuple(binary for _, binary in results if binary)
    if not members:
        raise MalformedError("the folder is empty")
    return Contents(root, "folder", sum(member.size for member in members), binaries, members)


def _read_zip(path: Path) -> Contents:
    listed = zips.list_members(path)
    wheel = read_metadata(path, listed) if is_wheel(path) else None
    record = wheel.record if wheel and wheel.record else {}
    # Largest first, so that no thread starts the biggest member last.
    files = sorted((member for member in listed if not member.filename.endswith("/")), key=lambda m: -m.file_size)
    results = _in_parallel(lambda member: _read_member(path, member, record), files)
    results.sort(key=lambda result: result[0].name)
    return Contents(
        path=path,
        kind="wheel" if wheel else "archive",
        size=path.stat().st_size,
        binaries=tuple(binary for _, binary in results if binary),
        members=tuple(member for member, _ in results),
        wheel=wheel,
        zip_oddities=tuple(zips.oddities(path, listed)),
    )


def _read_member(
    path: Path, member: zipfile.ZipInfo, record: Mapping[str, RecordEntry]
) -> tuple[Member, Binary | None]:
    name = member.filename
    digest = hashlib.new(record[name].algorithm if name in record else "sha256")
    problem = ""

    def chunks() -> Iterator[bytes]:
        # Damage to the zip ends the stream early. The binary's reader then finds its file cut short.
        nonlocal problem
        try:
            for chunk in zips.member_chunks(path, member):
                digest.update(chunk)
                yield chunk
        except MalformedError as error:
            problem = error.message

    stream = chunks()
    source = b"".join(stream) if name.endswith(".py") and member.file_size <= CHUNK else b""
    binary = None if source else read_binary(name, member.file_size, stream)
    for _ in stream:
        pass
    recorded_form = encode_digest(digest.name, digest.digest())
    text = source.decode(errors="replace") if b"__file__" in source else ""
    return Member(name, member.file_size, member.compress_size, recorded_form, problem, text), binary


def _in_parallel(read: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Inflating and hashing release the GIL, so threads use every core."""
    pool = ThreadPoolExecutor(min(_MAX_THREADS, usable_cores()))
    try:
        return list(pool.map(read, items))
    finally:
        pool.shutdown(cancel_futures=True)
