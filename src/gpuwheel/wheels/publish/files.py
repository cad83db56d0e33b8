"""The files of a release."""

import email.parser
import tarfile
import zlib
from dataclasses import dataclass
from email.message import Message
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from gpuwheel.core import limits
from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.gpus.models import Gpu
from gpuwheel.wheels.config.packages import Package
from gpuwheel.wheels.formats import zips
from gpuwheel.wheels.formats.variants import split_label
from gpuwheel.wheels.formats.wheels import read_metadata
from gpuwheel.wheels.plan.cells import BuildCell
from gpuwheel.wheels.stamp import read_stamp


@dataclass(frozen=True)
class ReleaseFile:
    path: Path
    package: Package
    project: str
    """The normalised name on an index, with any toolkit's suffix."""
    version: Version
    size: int
    sha256: str
    cell: BuildCell | None = None
    """None for an sdist."""
    requires_python: str | None = None
    requirements: tuple[Requirement, ...] = ()
    variant: str | None = None
    """The text of its variant.json."""
    is_split: bool = False
    """Whether it is a variant with only a part of its cell's code."""
    gpus: tuple[Gpu, ...] = ()
    """The promised GPUs that it is for."""
    driver: int | None = None
    """The oldest NVIDIA driver that it works with."""

    @property
    def label(self) -> str:
        return split_label(self.name)[1]

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def normal_name(self) -> str:
        """The file's name with its project and version spelt as the packaging standards ask."""
        stem = f"{self.project.replace('-', '_')}-{self.version}"
        return f"{stem}-{self.name.split('-', 2)[2]}" if self.cell else f"{stem}.tar.gz"

    @property
    def package_version(self) -> Version:
        """The version as the package states it, without the toolkit that the build added."""
        variant = self.cell.variant if self.cell else ""
        if not variant.startswith("+"):
            return self.version
        return Version(str(self.version).removesuffix(variant).removesuffix(f".{variant[1:]}"))


def read_wheel(path: Path, cell: BuildCell) -> ReleaseFile:
    """The wheel has a stamp, so its name and its members can be read."""
    wheel = read_metadata(path, zips.list_members(path))
    assert wheel.name is not None
    stamp = read_stamp(path)
    requires_python = str(wheel.metadata.get("Requires-Python", "")).strip() if wheel.metadata else ""
    return ReleaseFile(
        path=path,
        package=cell.package,
        project=wheel.name.project,
        version=Version(wheel.name.version),
        size=path.stat().st_size,
        sha256=file_digest(path),
        cell=cell,
        requires_python=requires_python or None,
        requirements=tuple(wheel.requirements),
        variant=wheel.variant,
        is_split=bool(stamp and stamp.split is not None),
    )


def sdist_project(path: Path) -> str | None:
    try:
        return parse_sdist_filename(path.name)[0]
    except ValueError:
        return None


def read_sdist(path: Path, package: Package) -> ReleaseFile:
    project, version = parse_sdist_filename(path.name)
    try:
        fields = _package_info(path)
        stated = canonicalize_name(str(fields.get("Name", "")).strip()), Version(str(fields.get("Version", "")))
        if stated != (project, version):
            raise ValueError(f"its PKG-INFO says {stated[0]} {stated[1]}")
    except (tarfile.TarError, zlib.error, EOFError, OSError, ValueError) as error:
        raise GpuwheelError(
            f"is not a sound sdist: {error}", where=path.name, remedy="Make it again with `gpuwheel build --sdist`."
        ) from error
    return ReleaseFile(path, package, project, version, path.stat().st_size, file_digest(path))


def _package_info(path: Path) -> Message:
    with tarfile.open(path, "r:gz") as archive:
        # Listing every member also shows that the archive is whole.
        named = [member for member in archive if member.isfile() and member.name.split("/")[1:] == ["PKG-INFO"]]
        stream = archive.extractfile(named[0]) if len(named) == 1 else None
        if stream is None:
            raise ValueError("it is not one folder with a PKG-INFO")
        return email.parser.BytesHeaderParser().parsebytes(stream.read(limits.MIB))
