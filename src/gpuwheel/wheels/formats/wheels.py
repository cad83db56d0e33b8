"""A wheel's name and its .dist-info folder."""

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
    digest: str
    size: str

    @property
    def algorithm(self) -> str:
        named = self.digest.partition("=")[0]
        return named if named in _STRONG_HASHES else "sha256"


@dataclass(frozen=True)
class WheelName:
    project: str
    version: str
    tags: frozenset[Tag]
    label: str = ""
    """That of a variant."""

    @classmethod
    def parse(cls, file_name: str) -> "WheelName | None":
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
    """Parts that are absent or unreadable are None."""

    name: WheelName | None
    dist_infos: tuple[str, ...]
    metadata: Message | None
    wheel: Message | None
    record: dict[str, RecordEntry] | None
    stamp: str | None
    """The text of gpuwheel.json, in wheels that gpuwheel built."""
    parts_with_bom: tuple[str, ...] = ()
    variant: str | None = None
    """The text of variant.json."""

    def fields(self, name: str) -> list[str]:
        """Return every value of a field of METADATA."""
        return [str(value).strip() for value in self.metadata.get_all(name, [])] if self.metadata else []

    @property
    def system_needs(self) -> list[str]:
        return [re.split(r"[\s(;]", line)[0] for line in self.fields("Requires-External")]

    @property
    def requires_python(self) -> SpecifierSet:
        """The Pythons that install it. Installers pass over a field that they cannot read."""
        try:
            return SpecifierSet(",".join(self.fields("Requires-Python")))
        except InvalidSpecifier:
            return SpecifierSet()

    @cached_property
    def requirements(self) -> list[Requirement]:
        return [found for found in map(parse_requirement, self.fields("Requires-Dist")) if found]

    @cached_property
    def dependencies(self) -> list[Requirement]:
        """The requirements that are installed without asking for an extra."""
        return [each for each in self.requirements if "extra" not in str(each.marker or "")]


def is_wheel(path: Path) -> bool:
    return path.suffix.lower() == ".whl"


def parse_requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except (InvalidRequirement, RecursionError):
        return None


def installed_path(member: str) -> str:
    """Return a member's path below site-packages. Scripts and data, which go elsewhere, keep their own."""
    return re.sub(r"^[^/]+\.data/(platlib|purelib)/", "", member)


def encode_digest(algorithm: str, digest: bytes) -> str:
    return f"{algorithm}={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"


def read_metadata(path: Path, members: Sequence[zipfile.ZipInfo]) -> WheelMetadata:
    by_name = {member.filename: member for member in members}
    tops = {name.partition("/")[0] for name in by_name if "/" in name}
    dist_infos = tuple(sorted(top for top in tops if top.endswith(".dist-info")))

    def text_of(file_name: str) -> str | None:
        member = by_name.get(f"{dist_infos[0]}/{file_name}") if dist_infos else None
        if member is None or member.file_size > limits.TABLE_BYTES:
            return None
        try:
            return b"".join(zips.member_chunks(path, member)).decode(errors="replace")
        except MalformedError:
            return None

    texts = {part: text for part in ("METADATA", "WHEEL", "RECORD") if (text := text_of(part)) is not None}
    parts = {part: text.removeprefix(_BOM) for part, text in texts.items()}
    return WheelMetadata(
        name=WheelName.parse(path.stem + path.suffix.lower()),
        dist_infos=dist_infos,
        metadata=_headers(parts.get("METADATA")),
        wheel=_headers(parts.get("WHEEL")),
        record=_record(parts.get("RECORD")),
        stamp=text_of("gpuwheel.json"),
        variant=text_of(variants.FILE_NAME),
        parts_with_bom=tuple(part for part, text in texts.items() if text.startswith(_BOM)),
    )


def _headers(text: str | None) -> Message | None:
    return None if text is None else email.parser.HeaderParser().parsestr(text[: limits.MIB])


def _record(text: str | None) -> dict[str, RecordEntry] | None:
    if text is None or text.count("\n") > limits.MEMBERS:
        return None
    try:
        return {name: RecordEntry(digest, size) for name, digest, size in filter(None, csv.reader(io.StringIO(text)))}
    except (csv.Error, ValueError):
        return None
