"""The state that the jobs of a run share, and the state that the steps of a job share."""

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
    """The part of the run store that a job uses. On a fleet's node, it is a proxy for the coordinator's store."""

    @property
    def artifacts(self) -> Artifacts: ...

    def save_cases(self, job: JobRecord, cases: Sequence[JunitCase]) -> None: ...


class RunContext(Struct, frozen=True):
    """What every job of one attempt of a run has access to."""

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
    """Everything that is needed to run one cell of a job, here or on another machine."""

    record: JobRecord
    job: Job
    workflow: Workflow
    scope: dict[str, Any]
    demand: ResourceRequest
    container: ContainerSpec | None
    as_root: bool = False
    """Whether it is to be root in a throwaway system."""


class Cancellation:
    """A request that a job stop. Steps that go on regardless, as with always(), are ended after a grace period."""

    def __init__(self) -> None:
        self.reason = ""
        self._deadline = float("inf")
        self._lock = threading.Lock()

    def request(self, reason: str, grace: float = 300) -> None:
        """Ask the job to stop within `grace` seconds. The first reason and the earliest deadline are kept."""
        with self._lock:
            self._deadline = min(self._deadline, time.monotonic() + grace)
            self.reason = self.reason or reason

    @property
    def grace(self) -> float:
        """The seconds that are left of the grace period."""
        return max(0, self._deadline - time.monotonic())

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= self._deadline


class JobContext(Struct):
    """The state of one running job, which its steps and built-in actions read and add to."""

    run: RunContext
    folder: JobFolder
    log: JobLog
    maps_tmp: bool
    """Whether the job's /tmp is a folder of its own, and not the host's."""
    in_container: bool = False
    env: dict[str, str] = {}
    paths: list[str] = []
    """The folders that steps have added to the front of PATH, with the latest last."""
    summary: list[str] = []
    cases: list[JunitCase] = []
    posts: list[Callable[[], None]] = []
    """The post steps of its actions, which run in reverse order after all other steps."""

    def path(self, text: str) -> Path:
        """Return the host's path for a path that the job names.

        Built-in actions run outside the sandbox, so this refuses a path that is not the job's own.
        """
        if text == "~" or text.startswith("~/"):
            path = self.folder.home / text[2:]
        else:
            path = self.folder.workspace / text

        if self.maps_tmp and path.is_relative_to("/tmp") and not path.is_relative_to(self.run.scratch):
            path = self.folder.root / "tmp" / path.relative_to("/tmp")
        return self.confined(path)

    def confined(self, path: Path) -> Path:
        """Return a path as it is, after checking that it stays in the job's folders when its links are followed."""
        target = path.resolve()
        if target.is_relative_to(self.folder.root) or target.is_relative_to(self.run.sources.shared):
            return path
        # A job that shares the host's /tmp may name it, but may not reach it through a link in its own folder.
        if not self.maps_tmp and target.is_relative_to("/tmp") and not path.is_relative_to(self.folder.root):
            return path
        raise InputError(f"{path} leads outside the job's folders", remedy="Keep to the workspace, ~ and /tmp.")
