"""Defines where a run's jobs are run, and runs them on this machine.

Whether a job runs here or on a fleet, it has a thread here and gets the same records.
"""

import itertools
import threading
import time
from collections.abc import Callable
from typing import Protocol

import msgspec
from msgspec.structs import replace

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.runner.context import Cancellation, JobSpec, RunContext
from gpuwheel.runner.events import JobChanged
from gpuwheel.runner.job.execution import run_job
from gpuwheel.runner.machine.capacity import Machine, Pool, Reservation
from gpuwheel.runner.machine.isolation import Isolation
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.scheduling.graph import JobCell
from gpuwheel.runner.scheduling.scheduler import Executor
from gpuwheel.runner.sources import RunSources
from gpuwheel.runner.store.records import JobRecord
from gpuwheel.runner.store.runs import Store


class Placement(Protocol):
    """A place where jobs run: this machine, or a fleet."""

    def pool(self) -> Pool:
        """Return the pool from which the scheduler reserves resources for jobs."""

    def prepare(self, sources: RunSources, isolation: Isolation, event: object, /) -> list[str]:
        """Check that jobs can start, and return notices for the user."""

    def run(
        self, spec: JobSpec, context: RunContext, reservation: Reservation, cancellation: Cancellation
    ) -> JobRecord:
        """Run one job to its end, and return its record."""


class ThisMachine:
    """The placement that runs jobs on this machine."""

    def __init__(self, request: RunRequest) -> None:
        self._request = request

    def pool(self) -> Pool:
        return Machine(self._request.cores, self._request.labels)

    def prepare(self, sources: RunSources, isolation: Isolation, event: object) -> list[str]:
        (sources.shared / "event.json").write_bytes(msgspec.json.encode(event))
        return isolation.prepare(sources.shared / "bin")

    def run(
        self, spec: JobSpec, context: RunContext, reservation: Reservation, cancellation: Cancellation
    ) -> JobRecord:
        return run_job(spec, context, reservation.devices, cancellation)


def in_threads(placement: Placement, context: RunContext, store: Store) -> Executor:
    """Return the scheduler's executor, which runs each job on `placement` in a thread of its own."""
    numbers = itertools.count(1)

    def start(cell: JobCell, done: Callable[[JobRecord], None]) -> JobRecord:
        """Start a job's thread and return its record as running. `done` is later called with its final record."""
        assert cell.spec is not None
        assert cell.share is not None
        log = cell.record.log or (store.log_folder(context.record) / f"{next(numbers)}.log").as_posix()
        record = replace(cell.record, conclusion="running", started=time.time(), log=log, reason="")
        spec = replace(cell.spec, record=record)
        reservation = cell.share
        context.emit(JobChanged(record))

        def work() -> None:
            """Run the job, and report an end to the scheduler whatever happens."""
            ended = replace(record, conclusion="failure", reason="gpuwheel could not record the job")
            try:
                ended = placement.run(spec, context, reservation, cell.cancellation)
            except (OSError, GpuwheelError) as error:
                ended = replace(ended, reason=f"{ended.reason}: {error}")
            finally:
                done(ended)

        threading.Thread(target=work, name=record.name).start()
        return record

    return start
