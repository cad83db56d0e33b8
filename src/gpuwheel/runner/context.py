"""What the jobs of a run share, and what the steps of a job share."""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from gpuwheel.core.errors import InputError
from gpuwheel.core.junit import JunitCase
from gpuwheel.runner.events import Listener
from gpuwheel.runner.language.model import Job, TextMapping, Workflow
from gpuwheel.runner.logs.job_log import JobLog
from gpuwheel.runner.logs.masking import Masker
from gpuwheel.runner.machine.capacity import ResourceRequest
from gpuwheel.runner.machine.isolation import Isolation, JobFolder
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.sources import RunSources
from gpuwheel.runner.store.artifacts import Artifacts
from gpuwheel.runner.store.records import JobRecord, RunRecord


class JobStore(Protocol):
    """As much of the run store as a job uses."""

    @property
    def artifacts(self) -> Artifacts: ...

    def save_cases(self, job: JobRecord, cases: Sequence[JunitCase]) -> None: ...


class RunContext(Struct, frozen=True):
    request: RunRequest
    record: RunRecord
    store: JobStore
    sources: RunSources
    isolation: Isolation
    masker: Masker
    scratch: Path
    emit: Listener


class ContainerSpec(Struct, frozen=True):
    """A job's container, with its expressions rendered."""

    image: str
    options: str
    volumes: Sequence[str]
    env: TextMapping
    """Not rendered yet, since it may use contexts that exist only once the job has started."""


class JobSpec(Struct, frozen=True):
    """One cell, ready to run."""

    record: JobRecord
    job: Job
    workflow: Workflow
    scope: dict[str, Any]
    demand: ResourceRequest
    container: ContainerSpec | None
    as_root: bool = False
    """Whether it is to be root in a throwaway system."""


class Cancellation:
    """Asks a job to stop. Steps that run regardless get some time, and are then ended too."""

    def __init__(self) -> None:
        self.reason = ""
        self._deadline = float("inf")
        self._lock = threading.Lock()

    def request(self, reason: str, grace: float = 300) -> None:
        with self._lock:
            self._deadline = min(self._deadline, time.monotonic() + grace)
            self.reason = self.reason or reason

    @property
    def grace(self) -> float:
        return max(0, self._deadline - time.monotonic())

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= self._deadline


class JobContext(Struct):
    run: RunContext
    folder: JobFolder
    log: JobLog
    maps_tmp: bool
    in_container: bool = False
    env: dict[str, str] = {}
    paths: list[str] = []
    """Added to the front of PATH, latest last."""
    summary: list[str] = []
    cases: list[JunitCase] = []
    posts: list[Callable[[], None]] = []

    def path(self, text: str) -> Path:
        """Translate a path that the job names. Built-in actions run outside the sandbox, so it must be the job's."""
        folder = self.folder
        path = folder.home / text[2:] if text == "~" or text.startswith("~/") else folder.workspace / text
        if self.maps_tmp and path.is_relative_to("/tmp") and not path.is_relative_to(self.run.scratch):
            path = folder.root / "tmp" / path.relative_to("/tmp")
        return self.confined(path)

    def confined(self, path: Path) -> Path:
        real = path.resolve()
        is_host_tmp = not self.maps_tmp and real.is_relative_to("/tmp") and not path.is_relative_to(self.folder.root)
        if not (real.is_relative_to(self.folder.root) or real.is_relative_to(self.run.sources.shared) or is_host_tmp):
            raise InputError(f"{path} leads outside the job's folders", remedy="Keep to the workspace, ~ and /tmp.")
        return path
