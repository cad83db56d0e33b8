"""What the engine reports as it goes. The store and the views listen."""

from collections.abc import Callable

from msgspec import Struct

from gpuwheel.runner.store.records import JobRecord, RunRecord


class RunStarted(Struct, frozen=True):
    run: RunRecord
    notices: tuple[str, ...]
    """What will not run, or not as on GitHub."""


class JobChanged(Struct, frozen=True):
    """A job has started or ended; its conclusion says which."""

    job: JobRecord


class StepStarted(Struct, frozen=True):
    job: JobRecord
    step: str


class JobOutput(Struct, frozen=True):
    job: JobRecord
    lines: bytes
    """Whole lines, with secrets masked."""


Event = RunStarted | JobChanged | StepStarted | JobOutput
Listener = Callable[[Event], None]
