"""What a wheel records about its own build, so that it can be tested where its project is not."""

from pathlib import Path

import msgspec

from gpuwheel.wheels.config.schema import TestSettings
from gpuwheel.wheels.formats import zips
from gpuwheel.wheels.formats.model import MalformedError
from gpuwheel.wheels.formats.wheels import read_metadata
from gpuwheel.wheels.plan.cells import BuildCell

FILE_NAME = "gpuwheel.json"


class Stamp(msgspec.Struct, frozen=True):
    format: int
    project: str | None
    """The name in pyproject.toml, without a toolkit's suffix."""
    cell: str
    toolkit: str | None
    pythons: tuple[str, ...]
    gpus: dict[str, dict[str, str]]
    """For each toolkit, the promised GPUs that it serves, with their architectures."""
    test: TestSettings
    torch: str | None = None
    torch_backend: str | None = None

    @classmethod
    def of(cls, cell: BuildCell, pythons: tuple[str, ...]) -> "Stamp":
        gpus = {str(code.toolkit): {gpu.name: gpu.architecture for gpu in code.gpus} for code in cell.shipped_code}
        return cls(
            1,
            cell.package.name,
            cell.id,
            cell.toolkit,
            pythons,
            gpus,
            cell.settings.test,
            cell.torch,
            cell.torch_backend,
        )

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=2) + b"\n"


def read_stamp(wheel: Path) -> Stamp | None:
    """Return None for anything but a readable wheel from gpuwheel."""
    try:
        text = read_metadata(wheel, zips.list_members(wheel)).stamp if wheel.suffix == ".whl" else None
        return msgspec.json.decode(text, type=Stamp) if text else None
    except (MalformedError, OSError, msgspec.DecodeError):
        return None
