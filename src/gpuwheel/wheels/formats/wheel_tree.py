"""Unpacks a wheel into a folder, edits its metadata there, and packs it again with a correct RECORD."""

import csv
import hashlib
import io
import re
import shutil
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.tags import parse_tag
from packaging.utils import canonicalize_name

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import make_empty
from gpuwheel.wheels.formats.wheels import encode_digest


@dataclass(frozen=True)
class WheelTree:
    """An unpacked wheel, whose files can be changed before it is packed again."""

    root: Path

    @classmethod
    def unpack(cls, wheel: Path, root: Path) -> "WheelTree":
        """Unpack a wheel into `root`, which is emptied first. Executable files stay executable."""
        make_empty(root)
        try:
            with zipfile.ZipFile(wheel) as archive:
                for member in archive.infolist():
                    file = Path(archive.extract(member, root))
                    mode = member.external_attr >> 16
                    if mode & 0o111:
                        file.chmod(0o755)
        except zipfile.BadZipFile as error:
            raise GpuwheelError(f"{wheel.name} is no wheel: {error}", remedy="Check the build backend.") from error

        if len(list(root.glob("*.dist-info"))) != 1:
            raise GpuwheelError(f"{wheel.name} has no single .dist-info folder", remedy="Check the build backend.")
        return cls(root)

    @property
    def dist_info(self) -> Path:
        return next(self.root.glob("*.dist-info"))

    def files(self) -> dict[str, Path]:
        """Return the path of each file, by its name in the wheel."""
        return {path.relative_to(self.root).as_posix(): path for path in self.root.rglob("*") if path.is_file()}

    def modules_of_one_python(self) -> list[str]:
        """Return the extension modules that only one version of Python can import."""
        return [name for name in self.files() if re.search(r"\.cp(ython-)?3\d+t?-.*\.(so|pyd)$", name)]

    def fields(self, file: str, name: str) -> list[str]:
        """Return the values of a field of METADATA or WHEEL."""
        head, _ = self._split(file)
        return [line.partition(":")[2].strip() for line in head if _is_field(line, name)]

    def set_fields(self, file: str, name: str, values: Iterable[str]) -> None:
        """Replace all values of a field of METADATA or WHEEL, at the place of the first, or else at the end.

        The file is edited as text, since the email package would refold the other fields and the description.
        """
        head, body = self._split(file)
        position = len(head)
        for index, line in enumerate(head):
            if _is_field(line, name):
                position = index
                break

        lines = [line for line in head if not _is_field(line, name)]
        lines[position:position] = [f"{name}: {value}" for value in values]
        text = "\n".join(lines) + "\n"
        if body:
            text += f"\n{body}"
        (self.dist_info / file).write_bytes(text.encode())

    def add_fields(self, file: str, name: str, values: Iterable[str]) -> None:
        """Add values to a field of METADATA or WHEEL, without repeating any."""
        self.set_fields(file, name, dict.fromkeys([*self.fields(file, name), *values]))

    def rename(self, name: str, version: str) -> None:
        """Change the project's name and version, in METADATA and in the names of the .dist-info and .data folders."""
        old_stem = self.dist_info.stem
        new_stem = f"{canonicalize_name(name).replace('-', '_')}-{version}"
        self.set_fields("METADATA", "Name", [name])
        self.set_fields("METADATA", "Version", [version])

        for suffix in (".dist-info", ".data"):
            folder = self.root / (old_stem + suffix)
            if folder.exists():
                folder.rename(self.root / (new_stem + suffix))

    def pack(self, folder: Path, *, compress: bool = True) -> Path:
        """Write the wheel into `folder`, which is emptied first, and return its path. Its name follows from WHEEL."""
        name = file_name(self.dist_info.stem, self.fields("WHEEL", "Tag"), self.fields("WHEEL", "Build"))
        return write_wheel(make_empty(folder) / name, self.files(), self.dist_info.name, compress=compress)

    def _split(self, file: str) -> tuple[list[str], str]:
        """Split METADATA or WHEEL into its fields, each with its continuation lines, and its body."""
        head, _, body = (self.dist_info / file).read_text(encoding="utf-8").partition("\n\n")
        return re.split(r"\n(?![ \t])", head.rstrip("\n")), body


def file_name(stem: str, tag_lines: Iterable[str], build: Iterable[str] = ()) -> str:
    """Return a wheel's file name, from its NAME-VERSION stem and the Tag and Build fields of its WHEEL file."""
    interpreters = set()
    abis = set()
    platforms = set()
    for line in tag_lines:
        for tag in parse_tag(line):
            interpreters.add(tag.interpreter)
            abis.add(tag.abi)
            platforms.add(tag.platform)

    compressed_tags = [".".join(sorted(values)) for values in (interpreters, abis, platforms)]
    return "-".join([stem, *build, *compressed_tags]) + ".whl"


def write_wheel(path: Path, files: Mapping[str, Path], dist_info: str, *, compress: bool) -> Path:
    """Write files to a wheel with a new RECORD, and return its path.

    The members have a fixed order and a fixed date, so that the same files give the same bytes.
    """
    record_name = f"{dist_info}/RECORD"
    # The .dist-info folder goes last.
    names = sorted(files.keys() - {record_name}, key=lambda name: (name.startswith(f"{dist_info}/"), name))

    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            status = files[name].stat()
            entry = _zip_entry(name, status.st_mode, status.st_size, compress=compress)
            with files[name].open("rb") as source:
                digest = hashlib.file_digest(source, "sha256").digest()
                source.seek(0)
                with archive.open(entry, "w") as target:
                    shutil.copyfileobj(source, target)
            rows.writerow([name, encode_digest("sha256", digest), status.st_size])

        rows.writerow([record_name, "", ""])
        archive.writestr(_zip_entry(record_name, mode=0, size=0, compress=compress), record.getvalue())
    return path


def _zip_entry(name: str, mode: int, size: int, *, compress: bool) -> zipfile.ZipInfo:
    """Return the header of a member. Of the file's mode, it keeps only whether the file is executable."""
    is_executable = mode & 0o111
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (0o100755 if is_executable else 0o100644) << 16
    entry.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    entry.file_size = size
    return entry


def _is_field(line: str, name: str) -> bool:
    return line.lower().startswith(f"{name.lower()}:")
