"""The interface of a place that a release is published to."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Literal

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.wheels.publish.files import ReleaseFile

Kind = Literal["trial-index", "index", "github", "rolling", "static-index"]
FileStatus = Literal["not-sent", "present", "sent", "failed"]


class Destination(ABC):
    """A place that a release's files go to, with the status of each file there.

    `check` runs for every destination, then `survey` for every one, and only then does `send` change any.
    """

    def __init__(self, kind: Kind, where: str, files: Sequence[ReleaseFile]) -> None:
        self.kind = kind
        self.where = where
        self.files = files
        self.statuses: dict[str, FileStatus] = {file.name: "not-sent" for file in files}
        self.notes: list[str] = []
        self.is_verified = False

    @abstractmethod
    def check(self) -> Iterable[GpuwheelError]:
        """Yield the problems that would stop the release and that show without the network."""

    @abstractmethod
    def survey(self) -> Iterable[GpuwheelError]:
        """Mark the files that are already there as present, and yield the problems that would stop the release."""

    @abstractmethod
    def send(self) -> None:
        """Send the files that are not there yet, and verify the result by reading it back."""

    @abstractmethod
    def install_lines(self) -> list[str]:
        """Return pip commands that install from here."""

    def choices(self) -> list[dict[str, object]]:
        """Return the table from which a user takes the command for their GPU and framework, if this place has one."""
        return []

    @property
    def unsent(self) -> list[ReleaseFile]:
        return [file for file in self.files if self.statuses[file.name] == "not-sent"]


def conflict_error(file: ReleaseFile, place: str) -> GpuwheelError:
    """Return the error for a destination that already has a different file of the same name."""
    return GpuwheelError(
        f"{place} has a file of this name with another hash",
        where=file.name,
        remedy="A published file never changes. Resume with the files of the first try, or release a new version.",
    )
