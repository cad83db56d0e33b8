"""The events that a run emits as it goes. The store's recorder and the views listen to them."""

from collections.abc import Callable

from msgspec import Struct

from gpuwheel.runner.store.records import JobRecord, RunRecord


class RunStarted(Struct, frozen=True):
    """A run has started, and none of its jobs has yet."""

    run: RunRecord
    notices: tuple[str, ...]
    """Warnings about what will not run, or will not run as it does on GitHub."""


class JobChanged(Struct, frozen=True):
    """A job has been queued, has started or has ended; its conclusion says which."""

    job: JobRecord


class StepStarted(Struct, frozen=True):
    """The step with this name has started."""

    job: JobRecord
    step: str


class JobOutput(Struct, frozen=True):
    """A job has written lines to its log."""

    job: JobRecord
    lines: bytes
    """Whole lines, with secrets masked."""


Event = RunStarted | JobChanged | StepStarted | JobOutput
Listener = Callable[[Event], None]
