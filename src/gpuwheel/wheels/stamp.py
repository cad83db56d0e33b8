"""Reads and writes a wheel's stamp: a record of its own build, so that it can be tested without its project."""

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
    """The release of a framework, such as PyTorch, that a wheel was built against."""

    name: str
    version: str
    index: str


class Split(msgspec.Struct, frozen=True):
    """The GPUs that a variant is for, if it has just a part of its cell's device code. The null variant has none."""

    capabilities: tuple[int, ...] = ()
    """The compute capabilities that it has machine code for. Each also covers the later ones of its generation."""
    generations: tuple[int, ...] = ()
    """The major versions of the compute capabilities that it has PTX for."""

    def distance_to(self, capability: int) -> int | None:
        """Return how far the variant's code is from a GPU's capability, or None if it is not for that GPU.

        An installer chooses the closest variant. PTX counts as further away than any machine code.
        """
        generation = capability // 10
        usable = [built for built in self.capabilities if built // 10 == generation and built <= capability]
        if usable:
            return capability - max(usable)
        if generation in self.generations:
            return 10
        return None


class Stamp(msgspec.Struct, frozen=True):
    """The contents of a wheel's gpuwheel.json: which cell built it, which GPUs it promises, and how to test it."""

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
    """The platform's name, or None for a pure wheel."""
    python: str | None = None
    """The cell's Python, if the table plans a cell for each."""
    framework: StampedFramework | None = None
    split: Split | None = None

    def __post_init__(self) -> None:
        """Reject an unknown platform, Python or framework. msgspec reports a ValueError as invalid input."""
        try:
            _ = self.coordinates
        except (InputError, KeyError) as error:
            raise ValueError(str(error)) from error

    @classmethod
    def of(cls, cell: BuildCell, pythons: tuple[str, ...]) -> "Stamp":
        """Return the stamp for the wheel of a cell."""
        gpus = {}
        for code in cell.promised_code:
            gpus[str(code.toolkit)] = {gpu.name: gpu.architecture for gpu in code.gpus}

        coordinates = cell.coordinates
        platform = python = framework = None
        if coordinates.platform:
            platform = coordinates.platform.name
        if coordinates.python:
            python = str(coordinates.python)
        if release := cell.framework:
            framework = StampedFramework(release.name, release.version, release.index)

        return cls(
            format=_FORMAT,
            project=cell.package.name,
            cell=cell.id,
            toolkit=cell.toolkit,
            pythons=pythons,
            gpus=gpus,
            test=cell.settings.test,
            platform=platform,
            python=python,
            framework=framework,
        )

    @property
    def release(self) -> FrameworkRelease | None:
        """The release of the framework that the wheel was built against."""
        if self.framework is None:
            return None
        return FrameworkRelease(FRAMEWORKS[self.framework.name], self.framework.version, self.framework.index)

    @property
    def coordinates(self) -> Coordinates:
        """The platform, Python, framework and toolkit that the wheel was built for."""
        platform = python = framework = None
        if self.platform:
            platform = find_platform(self.platform)
        if self.python:
            python = Python.parse(self.python)
        if self.release:
            framework = str(self.release)
        return Coordinates(platform=platform, python=python, framework=framework, toolkit=self.toolkit)

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=2) + b"\n"


def read_stamp(wheel: Path) -> Stamp | None:
    """Return a wheel's stamp, or None for anything but a readable wheel from gpuwheel."""
    if wheel.suffix != ".whl":
        return None
    try:
        text = read_metadata(wheel, zips.list_members(wheel)).stamp
        if not text:
            return None
        stamp = msgspec.json.decode(text, type=Stamp)
        if stamp.format == 1:
            return _upgraded(stamp, msgspec.json.decode(text, type=_OnlyInFormat1))
        return stamp
    except (MalformedError, OSError, ValueError, msgspec.DecodeError):
        return None


class _OnlyInFormat1(msgspec.Struct):
    """The fields of format 1 that later formats have dropped."""

    torch: str | None = None
    torch_backend: str | None = None


def _upgraded(stamp: Stamp, old: _OnlyInFormat1) -> Stamp:
    """Return a stamp of format 1 with the later fields filled in.

    Format 1 has the platform and the Python only as parts of the cell's id.
    """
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
