"""What the places that a release goes to have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Literal

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.wheels.publish.files import ReleaseFile

Kind = Literal["trial-index", "index", "github", "rolling", "static-index"]
FileStatus = Literal["not-sent", "present", "sent", "failed"]


class Destination(ABC):
    """Every destination is checked, then every one is surveyed, and only then is any changed."""

    def __init__(self, kind: Kind, where: str, files: Sequence[ReleaseFile]) -> None:
        self.kind = kind
        self.where = where
        self.files = files
        self.statuses: dict[str, FileStatus] = {file.name: "not-sent" for file in files}
        self.notes: list[str] = []
        self.is_verified = False

    @abstractmethod
    def check(self) -> Iterable[GpuwheelError]:
        """Find what stands in the way, without the network."""

    @abstractmethod
    def survey(self) -> Iterable[GpuwheelError]:
        """Read what is there already, mark it as present, and find what stands in the way."""

    @abstractmethod
    def send(self) -> None:
        """Send what is not there, and read the result back."""

    @abstractmethod
    def install_lines(self) -> list[str]:
        """Return pip commands that install from here."""

    def choices(self) -> list[dict[str, object]]:
        """Return the table from which a user takes the command for their GPU and framework, if this place has one."""
        return []

    @property
    def unsent(self) -> list[ReleaseFile]:
        return [file for file in self.files if self.statuses[file.name] == "not-sent"]


def conflict(file: ReleaseFile, place: str) -> GpuwheelError:
    return GpuwheelError(
        f"{place} has a file of this name with another hash",
        where=file.name,
        remedy="A published file never changes. Resume with the files of the first try, or release a new version.",
    )
