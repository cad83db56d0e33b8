"""Listens to a run, and writes it to the store."""

import threading
from typing import IO

import msgspec

from gpuwheel.runner.events import Event, JobChanged, JobOutput, Listener
from gpuwheel.runner.logs.masking import Masker
from gpuwheel.runner.store.records import JobRecord, RunRecord
from gpuwheel.runner.store.runs import Store


class Recorder:
    """Also hands each event on, one at a time, whichever thread it comes from."""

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
                event = JobChanged(self._save(event.job))
            elif isinstance(event, JobOutput) and event.job.key in self._logs:
                self._logs[event.job.key].write(event.lines)
            self._listener(event)

    def _save(self, job: JobRecord) -> JobRecord:
        # An error in an expression may quote a secret.
        mask, replace = self._masker.mask_text, msgspec.structs.replace
        annotations = tuple(replace(each, message=mask(each.message)) for each in job.annotations)
        # A node of a fleet knows only the secrets of its own job.
        steps = tuple(replace(step, last_lines=tuple(map(mask, step.last_lines))) for step in job.steps)
        job = self.jobs[job.key] = replace(job, reason=mask(job.reason), annotations=annotations, steps=steps)
        if log := self._logs.pop(job.key, None):
            log.close()
        if self._store:
            self._store.save_job(self._run, job)
            if job.conclusion == "running" and job.log:
                self._logs[job.key] = (self._store.root / job.log).open("ab", buffering=0)
        return job
