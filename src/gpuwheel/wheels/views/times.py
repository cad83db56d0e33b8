"""Shows where the compilers of a build spent their time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gpuwheel.core.terminal import bold, show, show_table
from gpuwheel.wheels.results import CellResult

_SECONDS_WORTH_SHOWING = 10
_MAX_NAMES = 4


def show_where_time_went(cells: Sequence[CellResult]) -> None:
    """Show the slowest files, architectures and stages of all cells together, unless compiling was quick."""
    total = 0.0
    by_file: dict[str, float] = defaultdict(float)
    by_architecture: dict[str, float] = defaultdict(float)
    by_stage: dict[str, float] = defaultdict(float)
    for cell in cells:
        for time in cell.times:
            total += time.seconds
            by_file[time.file] += time.seconds
            by_architecture[time.architecture or "host"] += time.seconds
            by_stage[time.stage] += time.seconds
    if total < _SECONDS_WORTH_SHOWING:
        return

    rows = [("Files", _slowest(by_file)), ("Architectures", _slowest(by_architecture)), ("Stages", _slowest(by_stage))]
    show("\n", bold(f"The compilers worked for {total:.0f} s. The slowest:"))
    show_table(["", ""], rows)


def _slowest(seconds: Mapping[str, float]) -> str:
    """Return the names that took the longest, each with its seconds, as one line."""
    names = sorted(seconds, key=seconds.__getitem__, reverse=True)
    return ", ".join(f"{name} {seconds[name]:.1f} s" for name in names[:_MAX_NAMES])
