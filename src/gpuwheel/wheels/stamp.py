"""What a wheel records about its own build, so that it can be tested where its project is not."""

import re
from pathlib import Path

import msgspec

from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import PLATFORMS, Python, find_platform
from gpuwheel.wheels.config.schema import TestSettings
from gpuwheel.wheels.formats import zips
from gpuwheel.wheels.formats.model import MalformedError
from gpuwheel.wheels.formats.wheels import read_metadata
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease
from gpuwheel.wheels.plan.cells import BuildCell, Coordinates

FILE_NAME = "gpuwheel.json"
_FORMAT = 2


class StampedFramework(msgspec.Struct, frozen=True):
    name: str
    version: str
    index: str


class Split(msgspec.Struct, frozen=True):
    """The GPUs for which a variant holds just a part of its cell's code. The null variant has none."""

    capabilities: tuple[int, ...] = ()
    """Those that it has machine code for. Each also stands for the later ones of its generation."""
    generations: tuple[int, ...] = ()
    """The major versions of those that it has PTX for."""

    def distance_to(self, capability: int) -> int | None:
        """Return how far its code is from a GPU, by which an installer chooses. None if it is not for that GPU."""
        earlier = [each for each in self.capabilities if each // 10 == capability // 10 and each <= capability]
        if earlier:
            return capability - max(earlier)
        return 10 if capability // 10 in self.generations else None


class Stamp(msgspec.Struct, frozen=True):
    format: int
    project: str | None
    """The name in pyproject.toml, without a toolkit's suffix."""
    cell: str
    """The id of the cell that made the wheel."""
    toolkit: str | None
    pythons: tuple[str, ...]
    """The Pythons that the table names, with which a wheel for several is tested."""
    gpus: dict[str, dict[str, str]]
    """For each toolkit, the promised GPUs that it serves, with their architectures."""
    test: TestSettings
    platform: str | None = None
    """None for a pure wheel."""
    python: str | None = None
    """The cell's Python, if the table plans a cell for each."""
    framework: StampedFramework | None = None
    split: Split | None = None

    def __post_init__(self) -> None:
        """Refuse values that name nothing. msgspec reports a ValueError as a fault of the document."""
        try:
            _ = self.coordinates
        except (InputError, KeyError) as error:
            raise ValueError(str(error)) from error

    @classmethod
    def of(cls, cell: BuildCell, pythons: tuple[str, ...]) -> "Stamp":
        place, release = cell.coordinates, cell.framework
        return cls(
            format=_FORMAT,
            project=cell.package.name,
            cell=cell.id,
            toolkit=cell.toolkit,
            pythons=pythons,
            gpus={str(code.toolkit): {gpu.name: gpu.architecture for gpu in code.gpus} for code in cell.promised_code},
            test=cell.settings.test,
            platform=place.platform.name if place.platform else None,
            python=str(place.python) if place.python else None,
            framework=StampedFramework(release.name, release.version, release.index) if release else None,
        )

    @property
    def release(self) -> FrameworkRelease | None:
        """The release of the framework that the wheel was built against."""
        if self.framework is None:
            return None
        return FrameworkRelease(FRAMEWORKS[self.framework.name], self.framework.version, self.framework.index)

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(
            platform=find_platform(self.platform) if self.platform else None,
            python=Python.parse(self.python) if self.python else None,
            framework=str(self.release) if self.release else None,
            toolkit=self.toolkit,
        )

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=2) + b"\n"


def read_stamp(wheel: Path) -> Stamp | None:
    """Return a wheel's stamp, or None for anything but a readable wheel from gpuwheel."""
    try:
        text = read_metadata(wheel, zips.list_members(wheel)).stamp if wheel.suffix == ".whl" else None
        if not text:
            return None
        stamp = msgspec.json.decode(text, type=Stamp)
        if stamp.format == 1:
            return _upgraded(stamp, msgspec.json.decode(text, type=_OnlyInFormat1))
        return stamp
    except (MalformedError, OSError, ValueError, msgspec.DecodeError):
        return None


class _OnlyInFormat1(msgspec.Struct):
    torch: str | None = None
    torch_backend: str | None = None


def _upgraded(stamp: Stamp, old: _OnlyInFormat1) -> Stamp:
    """Fill in the fields that format 1 lacks. It has the platform and the Python only as parts of the cell's id."""
    ending = re.search(
        rf"-(?P<platform>{'|'.join(PLATFORMS)})(-py(?P<python>3\.\d+t?)(-torch[\d.]+)?-(?P<toolkit>[^-]+))?$",
        stamp.cell,
    )
    fields: dict[str, object] = {}
    if ending:
        fields |= ending.groupdict()
    elif stamp.cell.endswith("-any"):
        fields["toolkit"] = "cpu"
    if old.torch:
        fields["framework"] = StampedFramework("torch", old.torch, old.torch_backend or "")
    return msgspec.convert(msgspec.structs.asdict(stamp) | fields, Stamp)
