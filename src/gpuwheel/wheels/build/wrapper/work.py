"""Keeps count of what one compiler command did, for the journal."""

from __future__ import annotations


class Work:
    """The stages that ran for one compiler command, and the results that came from the cache."""

    def __init__(self) -> None:
        self.stages: list[tuple[str, str, float]] = []
        """The tool, the architecture and the seconds of each stage that ran."""
        self.entries: list[str] = []
        """The names of the entries of the cache that hold its results."""
        self.saved: list[float] = []
        """The seconds that each reused result once took."""

    def add_stage(self, tool: str, architecture: str, seconds: float) -> None:
        self.stages.append((tool, architecture, round(seconds, 2)))

    def add_reused(self, entry: str, seconds: float) -> None:
        self.entries.append(entry)
        self.saved.append(seconds)

    @property
    def seconds_run(self) -> float:
        return sum(seconds for _, _, seconds in self.stages)
