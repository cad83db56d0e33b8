"""The queue of cells that may start as soon as there is room for them."""

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from gpuwheel.runner.machine.capacity import Pool
from gpuwheel.runner.scheduling.graph import JobCell


class _Entry(NamedTuple):
    """A waiting cell. The smallest entry starts first."""

    priority: int
    arrival: int
    cell: JobCell


class ReadyQueue:
    """Orders waiting cells so that those on the longest path to the end of the run start first."""

    def __init__(self) -> None:
        self._heap: list[_Entry] = []
        self._arrivals = itertools.count()

    def __iter__(self) -> Iterator[JobCell]:
        return (entry.cell for entry in sorted(self._heap))

    def add(self, cell: JobCell) -> None:
        heapq.heappush(self._heap, _Entry(-cell.node.longest_path, next(self._arrivals), cell))

    def take_startable(self, pool: Pool) -> Iterator[JobCell]:
        """Yield each cell that fits in the pool and in its job's `max-parallel`, with its resources reserved.

        The others keep their places, provided that the caller iterates to the end.
        """
        blocked = []
        while self._heap and not pool.is_full:
            entry = heapq.heappop(self._heap)
            if entry.cell.result:
                continue  # It was cancelled while it waited.
            if _try_to_reserve(entry.cell, pool):
                yield entry.cell
            else:
                blocked.append(entry)

        for entry in blocked:
            heapq.heappush(self._heap, entry)


def _try_to_reserve(cell: JobCell, pool: Pool) -> bool:
    """Make a cell active and reserve its resources, if it may start now. One that calls a workflow needs none."""
    if cell.node.active_cells >= cell.node.max_parallel:
        return False
    if cell.spec:
        cell.share = pool.take(cell.spec.demand)
        if cell.share is None:
            return False

    cell.is_active = True
    cell.node.active_cells += 1
    return True


def release(cell: JobCell, pool: Pool) -> None:
    """Give back a cell's resources and its place in its job's `max-parallel`, if it has them."""
    if cell.share:
        pool.give_back(cell.share)
        cell.share = None
    if cell.is_active:
        cell.node.active_cells -= 1
        cell.is_active = False
