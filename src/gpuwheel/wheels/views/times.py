"""Where the compilers of a build spent their time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpuwheel.core.terminal import bold, show, show_table
from gpuwheel.wheels.results import CellResult

_SECONDS_WORTH_SHOWING = 10
_MOST_NAMES = 4


def show_where_time_went(cells: Sequence[CellResult]) -> None:
    """Show the slowest files, architectures and stages of all cells together, unless compiling was quick."""
    times = [each for cell in cells for each in cell.times]
    total = sum(each.seconds for each in times)
    if total < _SECONDS_WORTH_SHOWING:
        return
    rows = [
        ("Files", _slowest((each.file, each.seconds) for each in times)),
        ("Architectures", _slowest((each.architecture or "host", each.seconds) for each in times)),
        ("Stages", _slowest((each.stage, each.seconds) for each in times)),
    ]
    show("\n", bold(f"The compilers worked for {total:.0f} s. The slowest:"))
    show_table(["", ""], rows)


def _slowest(times: Iterable[tuple[str, float]]) -> str:
    """Add up the seconds of each name, and list the names that have the most."""
    totals: dict[str, float] = defaultdict(float)
    for name, seconds in times:
        totals[name] += seconds
    names = sorted(totals, key=totals.__getitem__, reverse=True)
    return ", ".join(f"{name} {totals[name]:.1f} s" for name in names[:_MOST_NAMES])
