"""A wheel as a folder: unpack it, change its metadata, and pack it with a true RECORD."""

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
    root: Path

    @classmethod
    def unpack(cls, wheel: Path, root: Path) -> "WheelTree":
        make_empty(root)
        try:
            with zipfile.ZipFile(wheel) as archive:
                for member in archive.infolist():
                    file = Path(archive.extract(member, root))
                    if member.external_attr >> 16 & 0o111:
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
        return {path.relative_to(self.root).as_posix(): path for path in self.root.rglob("*") if path.is_file()}

    def modules_of_one_python(self) -> list[str]:
        """Return the extension modules that only one version of Python can import."""
        return [name for name in self.files() if re.search(r"\.cp(ython-)?3\d+t?-.*\.(so|pyd)$", name)]

    def fields(self, file: str, name: str) -> list[str]:
        """Return the values of a field of METADATA or WHEEL."""
        head, _ = self._split(file)
        return [line.partition(":")[2].strip() for line in head if _is_field(line, name)]

    def set_fields(self, file: str, name: str, values: Iterable[str]) -> None:
        """Replace a field where it stands. The email package would refold the others, and the description."""
        head, body = self._split(file)
        at = next((index for index, line in enumerate(head) if _is_field(line, name)), len(head))
        rest = [line for line in head[at:] if not _is_field(line, name)]
        lines = [*head[:at], *(f"{name}: {value}" for value in values), *rest]
        (self.dist_info / file).write_bytes(("\n".join(lines) + "\n" + (f"\n{body}" if body else "")).encode())

    def add_fields(self, file: str, name: str, values: Iterable[str]) -> None:
        self.set_fields(file, name, dict.fromkeys([*self.fields(file, name), *values]))

    def rename(self, name: str, version: str) -> None:
        old, new = self.dist_info.stem, f"{canonicalize_name(name).replace('-', '_')}-{version}"
        self.set_fields("METADATA", "Name", [name])
        self.set_fields("METADATA", "Version", [version])
        for suffix in (".dist-info", ".data"):
            if (self.root / (old + suffix)).exists():
                (self.root / (old + suffix)).rename(self.root / (new + suffix))

    def pack(self, folder: Path, *, compress: bool = True) -> Path:
        name = file_name(self.dist_info.stem, self.fields("WHEEL", "Tag"), self.fields("WHEEL", "Build"))
        return write_wheel(make_empty(folder) / name, self.files(), self.dist_info.name, compress=compress)

    def _split(self, file: str) -> tuple[list[str], str]:
        head, _, body = (self.dist_info / file).read_text(encoding="utf-8").partition("\n\n")
        return re.split(r"\n(?![ \t])", head.rstrip("\n")), body


def file_name(stem: str, tag_lines: Iterable[str], build: Iterable[str] = ()) -> str:
    tags = {tag for line in tag_lines for tag in parse_tag(line)}
    parts = [".".join(sorted({getattr(tag, part) for tag in tags})) for part in ("interpreter", "abi", "platform")]
    return "-".join([stem, *build, *parts]) + ".whl"


def write_wheel(path: Path, files: Mapping[str, Path], dist_info: str, *, compress: bool) -> Path:
    """Write members in a fixed order and with a fixed date, so that the same files give the same bytes."""

    def entry(name: str, mode: int, size: int) -> zipfile.ZipInfo:
        info = zipfile.ZipInfo(name)
        info.external_attr = (0o100755 if mode & 0o111 else 0o100644) << 16
        info.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        info.file_size = size
        return info

    record_name = f"{dist_info}/RECORD"
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(path, "w") as archive:
        for name in sorted(files.keys() - {record_name}, key=lambda name: (name.startswith(f"{dist_info}/"), name)):
            status = files[name].stat()
            with files[name].open("rb") as source:
                digest = hashlib.file_digest(source, "sha256").digest()
                source.seek(0)
                with archive.open(entry(name, status.st_mode, status.st_size), "w") as target:
                    shutil.copyfileobj(source, target)
            rows.writerow([name, encode_digest("sha256", digest), status.st_size])
        rows.writerow([record_name, "", ""])
        archive.writestr(entry(record_name, 0, 0), record.getvalue())
    return path


def _is_field(line: str, name: str) -> bool:
    return line.lower().startswith(f"{name.lower()}:")
