"""Reads what the compiler wrapper did during a build."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpuwheel.wheels.results import StageTime


class _Line(msgspec.Struct):
    """One command."""

    outcome: str
    entries: list[str]
    saved: float
    sources: list[str] = []
    stages: list[tuple[str, str, float]] = []


@dataclass(frozen=True)
class Journal:
    compiled: tuple[str, ...] = ()
    reused: tuple[str, ...] = ()
    entries: tuple[str, ...] = ()
    """The names of the build's objects and stages in the cache."""
    saved_seconds: float = 0
    times: tuple[StageTime, ...] = ()

    @classmethod
    def read(cls, scratch: Path) -> "Journal":
        file = scratch / "compilers" / "journal"
        lines = msgspec.json.Decoder(_Line).decode_lines(file.read_bytes()) if file.exists() else []

        def sources(outcome: str) -> tuple[str, ...]:
            paths = (path for line in lines if line.outcome == outcome for path in line.sources)
            return tuple(sorted(Path(path).name for path in paths))

        times = []
        for line in lines:
            names = ", ".join(Path(path).name for path in line.sources) or "linking"
            times += [StageTime(names, *stage) for stage in line.stages]
        entries = tuple(dict.fromkeys(entry for line in lines for entry in line.entries))
        return cls(sources("compiled"), sources("reused"), entries, sum(line.saved for line in lines), tuple(times))
