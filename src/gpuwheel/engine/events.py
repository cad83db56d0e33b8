"""What the engine reports as it goes. The store and the views listen."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuwheel.store.records import JobRecord, RunRecord


@dataclass(frozen=True)
class RunStarted:
    run: RunRecord
    notices: tuple[str, ...]
    """What will not run, or not as on GitHub."""


@dataclass(frozen=True)
class JobChanged:
    """A job has started or ended; its conclusion says which."""

    job: JobRecord


@dataclass(frozen=True)
class StepStarted:
    job: JobRecord
    step: str


@dataclass(frozen=True)
class Output:
    job: JobRecord
    lines: bytes
    """Whole lines, with secrets masked."""


Event = RunStarted | JobChanged | StepStarted | Output
Listener = Callable[[Event], None]
