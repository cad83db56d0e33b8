"""Listens to a run's events, and writes its jobs and their logs to the store."""

import threading
from typing import IO

from msgspec.structs import replace

from gpuwheel.runner.events import Event, JobChanged, JobOutput, Listener
from gpuwheel.runner.logs.masking import Masker
from gpuwheel.runner.store.records import JobRecord, RunRecord
from gpuwheel.runner.store.runs import Store


class Recorder:
    """A listener that stores each event, and passes it on to another listener, one at a time from any thread."""

    def __init__(self, run: RunRecord, store: Store | None, masker: Masker, listener: Listener) -> None:
        self.jobs: dict[str, JobRecord] = {}
        self._run = run
        self._store = store
        self._masker = masker
        self._listener = listener
        self._logs: dict[str, IO[bytes]] = {}
        self._lock = threading.Lock()

    def __call__(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, JobChanged):
                event = JobChanged(self._mask_secrets(event.job))
                self._save(event.job)
            elif isinstance(event, JobOutput) and event.job.key in self._logs:
                self._logs[event.job.key].write(event.lines)
            self._listener(event)

    def _mask_secrets(self, job: JobRecord) -> JobRecord:
        """Return a record with the run's secrets masked in its messages and in its steps' last lines."""
        mask = self._masker.mask_text
        # An error in an expression may quote a secret.
        annotations = tuple(replace(annotation, message=mask(annotation.message)) for annotation in job.annotations)
        # A node of a fleet knows only the secrets of its own job.
        steps = tuple(replace(step, last_lines=tuple(map(mask, step.last_lines))) for step in job.steps)
        return replace(job, reason=mask(job.reason), annotations=annotations, steps=steps)

    def _save(self, job: JobRecord) -> None:
        """Store a job's record, and keep its log file open for as long as the job runs."""
        self.jobs[job.key] = job
        if log := self._logs.pop(job.key, None):
            log.close()

        if self._store:
            self._store.save_job(self._run, job)
            if job.conclusion == "running" and job.log:
                self._logs[job.key] = (self._store.root / job.log).open("ab", buffering=0)
