"""Reads what the compiler wrapper did during a build."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpuwheel.wheels.results import StageTime


class _Line(msgspec.Struct):
    """The wrapper's record of one compiler command."""

    outcome: str
    entries: list[str]
    saved: float
    sources: list[str] = []
    stages: list[tuple[str, str, float]] = []


@dataclass(frozen=True)
class Journal:
    """A summary of the compiler commands of one build."""

    compiled: tuple[str, ...] = ()
    """The names of the sources that were compiled."""
    reused: tuple[str, ...] = ()
    """The names of the sources whose objects came from the cache."""
    entries: tuple[str, ...] = ()
    """The names of the build's objects and stages in the cache."""
    saved_seconds: float = 0
    times: tuple[StageTime, ...] = ()

    @classmethod
    def read(cls, scratch: Path) -> "Journal":
        """Read the journal in a build's folder. It is empty if no compiler ran."""
        file = scratch / "compilers" / "journal"
        if not file.exists():
            return cls()
        lines = msgspec.json.Decoder(_Line).decode_lines(file.read_bytes())

        compiled, reused, entries, times = [], [], [], []
        for line in lines:
            names = [Path(path).name for path in line.sources]
            if line.outcome == "compiled":
                compiled += names
            elif line.outcome == "reused":
                reused += names
            entries += line.entries
            subject = ", ".join(names) or "linking"
            times += [StageTime(subject, *stage) for stage in line.stages]

        return cls(
            compiled=tuple(sorted(compiled)),
            reused=tuple(sorted(reused)),
            entries=tuple(dict.fromkeys(entries)),
            saved_seconds=sum(line.saved for line in lines),
            times=tuple(times),
        )
