"""Reads the name, version, hash and metadata of each wheel and sdist of a release."""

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
    """A wheel or an sdist that is to be published."""

    path: Path
    package: Package
    project: str
    """The normalised name on an index, with any toolkit's suffix."""
    version: Version
    size: int
    sha256: str
    cell: BuildCell | None = None
    """The cell that built the wheel. It is None for an sdist."""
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
        """The variant label in its name, or "" for an ordinary file."""
        return split_label(self.name)[1]

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def normal_name(self) -> str:
        """The file's name with its project and version spelt as the packaging standards ask."""
        stem = f"{self.project.replace('-', '_')}-{self.version}"
        if self.cell is None:
            return f"{stem}.tar.gz"
        _, _, tags = self.name.split("-", 2)
        return f"{stem}-{tags}"

    @property
    def package_version(self) -> Version:
        """The version as the package states it, without the toolkit that the build added."""
        variant = self.cell.variant if self.cell else ""
        if not variant.startswith("+"):
            return self.version
        return Version(str(self.version).removesuffix(variant).removesuffix(f".{variant[1:]}"))


def read_wheel(path: Path, cell: BuildCell) -> ReleaseFile:
    """Describe a wheel that gpuwheel built. Its stamp has been read, so its name and its members are readable."""
    wheel = read_metadata(path, zips.list_members(path))
    assert wheel.name is not None
    stamp = read_stamp(path)
    requires_python = ""
    if wheel.metadata:
        requires_python = str(wheel.metadata.get("Requires-Python", "")).strip()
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
    """Return the project in an sdist's file name, or None if the name is not valid."""
    try:
        return parse_sdist_filename(path.name)[0]
    except ValueError:
        return None


def read_sdist(path: Path, package: Package) -> ReleaseFile:
    """Describe an sdist. Raises GpuwheelError if it is damaged, or if its PKG-INFO disagrees with its name."""
    project, version = parse_sdist_filename(path.name)
    try:
        fields = _package_info(path)
        stated_project = canonicalize_name(str(fields.get("Name", "")).strip())
        stated_version = Version(str(fields.get("Version", "")))
        if stated_project != project or stated_version != version:
            raise ValueError(f"its PKG-INFO says {stated_project} {stated_version}")
    except (tarfile.TarError, zlib.error, EOFError, OSError, ValueError) as error:
        raise GpuwheelError(
            f"is not a sound sdist: {error}", where=path.name, remedy="Make it again with `gpuwheel build --sdist`."
        ) from error
    return ReleaseFile(path, package, project, version, path.stat().st_size, file_digest(path))


def _package_info(path: Path) -> Message:
    """Return the fields of an sdist's PKG-INFO. Raises ValueError unless there is exactly one."""
    with tarfile.open(path, "r:gz") as archive:
        # Listing every member also shows that the archive is whole.
        named = []
        for member in archive:
            if member.isfile() and member.name.split("/")[1:] == ["PKG-INFO"]:
                named.append(member)
        stream = None
        if len(named) == 1:
            stream = archive.extractfile(named[0])
        if stream is None:
            raise ValueError("it is not one folder with a PKG-INFO")
        return email.parser.BytesHeaderParser().parsebytes(stream.read(limits.MIB))
