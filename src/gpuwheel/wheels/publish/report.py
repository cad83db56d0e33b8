"""The result of publishing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.wheels.publish.destination import Destination
from gpuwheel.wheels.publish.files import ReleaseFile

Conclusion = Literal["success", "failure", "planned", "skipped"]


@dataclass(frozen=True)
class PublishReport:
    """What `publish` did with each file and destination, or why it did nothing."""

    conclusion: Conclusion
    reason: str = ""
    """Why nothing was sent, if the cause was not a failure."""
    tag: str | None = None
    commit: str | None = None
    files: Sequence[ReleaseFile] = ()
    destinations: Sequence[Destination] = ()
    problems: Sequence[GpuwheelError] = ()
    notes: Sequence[str] = ()
    unproven: Sequence[str] = ()
    """The planned builds and tests for which there is no receipt."""
    untested_gpus: Sequence[str] = ()
    """The promised GPUs for which the receipts show no test."""

    @property
    def exit_code(self) -> int:
        return 1 if self.conclusion == "failure" else 0

    @property
    def install_lines(self) -> list[str]:
        """The pip commands of every destination that was verified."""
        lines = []
        for destination in self.destinations:
            if destination.is_verified:
                lines += destination.install_lines()
        return lines

    @property
    def choices(self) -> list[dict[str, object]]:
        """The rows of install commands, by GPU and framework, of every destination that was verified."""
        rows = []
        for destination in self.destinations:
            if destination.is_verified:
                rows += destination.choices()
        return rows

    @property
    def commands(self) -> list[str]:
        """The distinct install commands: those for pip, and then those for uv."""
        return list(dict.fromkeys([*self.install_lines, *(str(row["uv"]) for row in self.choices)]))

    def to_json(self) -> dict[str, Any]:
        """Return the report as `gpuwheel publish --json` prints it."""
        return {
            "conclusion": self.conclusion,
            "reason": self.reason,
            "tag": self.tag,
            "commit": self.commit,
            "files": [_file_json(file) for file in self.files],
            "destinations": [_destination_json(destination) for destination in self.destinations],
            "install": self.install_lines,
            "choices": self.choices,
            "problems": [problem.to_json() for problem in self.problems],
            "notes": list(self.notes),
            "unproven": list(self.unproven),
            "untested_gpus": list(self.untested_gpus),
        }


def _file_json(file: ReleaseFile) -> dict[str, Any]:
    return {
        "name": file.name,
        "project": file.project,
        "version": str(file.version),
        "size": file.size,
        "sha256": file.sha256,
    }


def _destination_json(destination: Destination) -> dict[str, Any]:
    return {
        "kind": destination.kind,
        "where": destination.where,
        "verified": destination.is_verified,
        "files": destination.statuses,
    }
