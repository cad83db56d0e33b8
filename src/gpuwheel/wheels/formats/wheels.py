"""Parses a wheel's file name and the files in its .dist-info folder."""

import base64
import csv
import email.parser
import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from email.message import Message
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename

from gpuwheel.core import limits
from gpuwheel.wheels.formats import variants, zips
from gpuwheel.wheels.formats.model import MalformedError

_STRONG_HASHES = ("sha256", "sha384", "sha512", "blake2b", "sha3_256", "sha3_384", "sha3_512")
_BOM = "\ufeff"


@dataclass(frozen=True, slots=True)
class RecordEntry:
    """The hash and the size that RECORD lists for one file, as it spells them."""

    digest: str
    size: str

    @property
    def algorithm(self) -> str:
        """The hash algorithm to check the file with: the one that RECORD names if that is strong, or else sha256."""
        named = self.digest.partition("=")[0]
        return named if named in _STRONG_HASHES else "sha256"


@dataclass(frozen=True)
class WheelName:
    """The parts of a wheel's file name."""

    project: str
    version: str
    tags: frozenset[Tag]
    label: str = ""
    """The variant label, which is empty for an ordinary wheel."""

    @classmethod
    def parse(cls, file_name: str) -> "WheelName | None":
        """Parse a file name, or return None if it is not a valid name for a wheel."""
        without_label, label = variants.split_label(file_name)
        try:
            project, version, _, tags = parse_wheel_filename(without_label)
        except ValueError:
            return None
        return cls(project, str(version), tags, label)

    @property
    def platforms(self) -> list[str]:
        return sorted({tag.platform for tag in self.tags})


@dataclass(frozen=True)
class WheelMetadata:
    """A wheel's name and the contents of its .dist-info folder. Parts that are absent or unreadable are None."""

    name: WheelName | None
    dist_infos: tuple[str, ...]
    metadata: Message | None
    wheel: Message | None
    record: dict[str, RecordEntry] | None
    stamp: str | None
    """The text of gpuwheel.json, in wheels that gpuwheel built."""
    parts_with_bom: tuple[str, ...] = ()
    """Which of METADATA, WHEEL and RECORD start with a byte order mark."""
    variant: str | None = None
    """The text of variant.json."""

    def fields(self, name: str) -> list[str]:
        """Return every value of a field of METADATA."""
        if not self.metadata:
            return []
        return [str(value).strip() for value in self.metadata.get_all(name, [])]

    @property
    def system_needs(self) -> list[str]:
        """The names in Requires-External, without their versions and markers."""
        return [re.split(r"[\s(;]", line)[0] for line in self.fields("Requires-External")]

    @property
    def requires_python(self) -> SpecifierSet:
        """The Python versions that can install it. An invalid field allows all, since installers ignore it."""
        try:
            return SpecifierSet(",".join(self.fields("Requires-Python")))
        except InvalidSpecifier:
            return SpecifierSet()

    @cached_property
    def requirements(self) -> list[Requirement]:
        """The valid requirements in Requires-Dist, including those of extras."""
        parsed = map(parse_requirement, self.fields("Requires-Dist"))
        return [requirement for requirement in parsed if requirement]

    @cached_property
    def dependencies(self) -> list[Requirement]:
        """The requirements that are installed without asking for an extra."""
        return [requirement for requirement in self.requirements if "extra" not in str(requirement.marker or "")]


def is_wheel(path: Path) -> bool:
    return path.suffix.lower() == ".whl"


def parse_requirement(text: str) -> Requirement | None:
    """Parse a requirement, or return None if it is invalid."""
    try:
        return Requirement(text)
    except (InvalidRequirement, RecursionError):
        return None


def installed_path(member: str) -> str:
    """Return a member's path below site-packages. Scripts and data, which go elsewhere, keep their own."""
    return re.sub(r"^[^/]+\.data/(platlib|purelib)/", "", member)


def encode_digest(algorithm: str, digest: bytes) -> str:
    """Return a hash as RECORD spells it: `algorithm=`, then URL-safe base64 without padding."""
    return f"{algorithm}={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"


def read_metadata(path: Path, members: Sequence[zipfile.ZipInfo]) -> WheelMetadata:
    """Read a wheel's .dist-info folder, or the first one if it has several. `members` is the zip's directory."""
    by_name = {member.filename: member for member in members}
    top_folders = {name.partition("/")[0] for name in by_name if "/" in name}
    dist_infos = tuple(sorted(folder for folder in top_folders if folder.endswith(".dist-info")))

    def read_text(file_name: str) -> str | None:
        """Return the text of a file in .dist-info, or None if it is missing, too large or damaged."""
        if not dist_infos:
            return None
        member = by_name.get(f"{dist_infos[0]}/{file_name}")
        if member is None or member.file_size > limits.TABLE_BYTES:
            return None
        try:
            return b"".join(zips.member_chunks(path, member)).decode(errors="replace")
        except MalformedError:
            return None

    texts = {}
    parts_with_bom = []
    for part in ("METADATA", "WHEEL", "RECORD"):
        text = read_text(part)
        if text is None:
            continue
        if text.startswith(_BOM):
            parts_with_bom.append(part)
        texts[part] = text.removeprefix(_BOM)

    return WheelMetadata(
        name=WheelName.parse(path.stem + path.suffix.lower()),
        dist_infos=dist_infos,
        metadata=_parse_headers(texts.get("METADATA")),
        wheel=_parse_headers(texts.get("WHEEL")),
        record=_parse_record(texts.get("RECORD")),
        stamp=read_text("gpuwheel.json"),
        variant=read_text(variants.FILE_NAME),
        parts_with_bom=tuple(parts_with_bom),
    )


def _parse_headers(text: str | None) -> Message | None:
    """Parse the fields of METADATA or WHEEL, which are written like the headers of an email."""
    if text is None:
        return None
    return email.parser.HeaderParser().parsestr(text[: limits.MIB])


def _parse_record(text: str | None) -> dict[str, RecordEntry] | None:
    """Parse RECORD into an entry for each file name, or return None if it is missing, too long or malformed."""
    if text is None or text.count("\n") > limits.MEMBERS:
        return None

    record = {}
    try:
        for row in csv.reader(io.StringIO(text)):
            if row:
                name, digest, size = row
                record[name] = RecordEntry(digest, size)
    except (csv.Error, ValueError):
        return None
    return record
