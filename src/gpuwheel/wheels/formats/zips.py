"""Reads a zip's members as streams, with isal, from several threads at once."""

import io
import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from isal import isal_zlib

from gpuwheel.core import limits
from gpuwheel.wheels.formats.access import FileWindow, Inflation, deflate_decompressor
from gpuwheel.wheels.formats.model import MalformedError

_LOCAL_HEADER = "<4s22xHH"
_LOCAL_HEADER_SIZE = 30
_END_MAGIC = b"PK\x05\x06"
_END_SIZE = 22
_MAX_COMMENT = 0xFFFF
_ENCRYPTED = 0x1
_DATA_DESCRIPTOR = 0x8
_UTF8_NAME = 0x800


class _BoundedFile(io.FileIO):
    """A file that refuses any single read that is larger than the limit for a zip's directory.

    zipfile reads the whole directory at once, and makes an object of each entry before we can count them.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > limits.ZIP_DIRECTORY_BYTES:
            raise MalformedError(f"its list of members is past the limit of {limits.ZIP_DIRECTORY_BYTES} bytes")
        return super().read(size)


def list_members(path: Path) -> list[zipfile.ZipInfo]:
    """Return a zip's members. Raise MalformedError if it is not a zip, or would unpack past the limits."""
    try:
        with _BoundedFile(path) as file, zipfile.ZipFile(file) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        raise MalformedError(f"it is not a zip archive, or is cut short ({error})") from error

    size = path.stat().st_size
    unpacked = sum(member.file_size for member in members)
    if len(members) > limits.MEMBERS:
        raise MalformedError(f"it has {len(members)} members, and the limit is {limits.MEMBERS}")
    if sum(member.compress_size for member in members) > size:
        raise MalformedError("its members overlap or lie past its end, as in a zip bomb")
    if unpacked > limits.allowed_unpacked(size):
        raise MalformedError(
            f"its {size} bytes would unpack to {unpacked}, as in a zip bomb; "
            f"the limit for this size is {limits.allowed_unpacked(size)}"
        )
    return members


def ambiguous_features(path: Path, members: Sequence[zipfile.ZipInfo]) -> Iterator[str]:
    """Yield the features of a zip that the format allows, but that could make two readers see different contents."""
    if any(member.flag_bits & _DATA_DESCRIPTOR for member in members):
        yield "data descriptors"
    if any(member.comment for member in members):
        yield "comments on its members"
    if min((member.header_offset for member in members), default=0) > 0:
        yield "other data before its first member"

    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _END_SIZE - _MAX_COMMENT))
        tail = file.read()
    last_record = tail[tail.rfind(_END_MAGIC) :]
    comment_length = int.from_bytes(last_record[_END_SIZE - 2 : _END_SIZE], "little")
    if len(last_record) > _END_SIZE + comment_length:
        yield "other data after its end"


def member_chunks(path: Path, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield a member's bytes. Its length and checksum are verified at the end."""
    checksum = size = 0
    with path.open("rb", buffering=0) as file:
        archive = FileWindow(file, os.fstat(file.fileno()).st_size)
        for chunk in _unverified_chunks(archive, member):
            checksum = isal_zlib.crc32(chunk, checksum)
            size += len(chunk)
            yield chunk
    if size != member.file_size or checksum != member.CRC:
        raise MalformedError("its length or checksum in the zip is wrong")


def _unverified_chunks(archive: FileWindow, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Check a member's local header, and return its decompressed bytes without verifying their checksum."""
    magic, name_length, extra_length = archive.unpack(_LOCAL_HEADER, member.header_offset)
    name_at = member.header_offset + _LOCAL_HEADER_SIZE
    encoding = "utf-8" if member.flag_bits & _UTF8_NAME else "cp437"
    name = archive.read(name_at, name_length).decode(encoding, "replace")
    if magic != b"PK\x03\x04" or name != member.orig_filename:
        raise MalformedError("its header disagrees with the zip's list of members")
    if member.flag_bits & _ENCRYPTED:
        raise MalformedError("it is encrypted")

    data = archive.part(name_at + name_length + extra_length, member.compress_size)
    if member.compress_type == zipfile.ZIP_STORED:
        return data.chunks()
    if member.compress_type == zipfile.ZIP_DEFLATED:
        return iter(Inflation(data, deflate_decompressor(zlib_header=False), member.file_size))
    raise MalformedError(f"it uses zip method {member.compress_type}; PyPI takes only stored and deflated members")
