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
    conclusion: Conclusion
    reason: str = ""
    """Why nothing was sent, where nothing failed."""
    tag: str | None = None
    commit: str | None = None
    files: Sequence[ReleaseFile] = ()
    destinations: Sequence[Destination] = ()
    problems: Sequence[GpuwheelError] = ()
    notes: Sequence[str] = ()
    unproven: Sequence[str] = ()
    """What the plan asks for, and no receipt shows to be done."""
    untested_gpus: Sequence[str] = ()
    """The promised GPUs for which the receipts show no test."""

    @property
    def exit_code(self) -> int:
        return 1 if self.conclusion == "failure" else 0

    @property
    def install_lines(self) -> list[str]:
        return [line for each in self.destinations if each.is_verified for line in each.install_lines()]

    @property
    def choices(self) -> list[dict[str, object]]:
        return [row for each in self.destinations if each.is_verified for row in each.choices()]

    @property
    def commands(self) -> list[str]:
        """The lines for pip, and then those for uv."""
        return list(dict.fromkeys([*self.install_lines, *(str(row["uv"]) for row in self.choices)]))

    def to_json(self) -> dict[str, Any]:
        return {
            "conclusion": self.conclusion,
            "reason": self.reason,
            "tag": self.tag,
            "commit": self.commit,
            "files": [
                {
                    "name": file.name,
                    "project": file.project,
                    "version": str(file.version),
                    "size": file.size,
                    "sha256": file.sha256,
                }
                for file in self.files
            ],
            "destinations": [
                {"kind": each.kind, "where": each.where, "verified": each.is_verified, "files": each.statuses}
                for each in self.destinations
            ],
            "install": self.install_lines,
            "choices": self.choices,
            "problems": [problem.to_json() for problem in self.problems],
            "notes": list(self.notes),
            "unproven": list(self.unproven),
            "untested_gpus": list(self.untested_gpus),
        }
