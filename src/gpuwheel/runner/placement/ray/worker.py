"""Runs one job on a node, with the job runner that local runs use."""

import os
import queue
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from msgspec import Struct
from msgspec.structs import replace

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import unpack_tar
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.gpus.detect import Device, detect_hardware
from gpuwheel.runner.context import Cancellation, JobSpec, RunContext
from gpuwheel.runner.events import Event, JobOutput, StepStarted
from gpuwheel.runner.github import untrusted_scope
from gpuwheel.runner.logs.masking import Masker
from gpuwheel.runner.machine.capacity import Reservation
from gpuwheel.runner.machine.isolation import Isolation
from gpuwheel.runner.placement.local import ThisMachine
from gpuwheel.runner.placement.ray.remote_store import RemoteStore
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.sources import RunSources
from gpuwheel.runner.store.records import Annotation, JobRecord, RunRecord, StoredFile

HEARTBEAT_SECONDS = 0.25

_SHARED_CACHE = "GPUWHEEL_SHARED_CACHE"
_LARGEST_BATCH = 4 * 2**20
_MOST_QUEUED_EVENTS = 64
_SILENCE_SECONDS = 30


class JobAssignment(Struct, frozen=True):
    """Everything that a node needs to run one job. It has only the secrets that the job names."""

    ticket: str
    """Identifies this attempt at the job to the hub."""
    spec: JobSpec
    request: RunRequest
    run: RunRecord
    tree: str
    """The digest of the sources."""
    replacements: dict[str, str]
    """The digests of the folders that replace actions, by the actions' names."""
    variables: dict[str, str]
    cache: tuple[StoredFile, ...]
    """The entries of the build cache that this job made last."""


class Batch(Struct, frozen=True):
    """One message from a node about a running job. Even an empty one shows that the node is alive."""

    node: str
    events: Sequence[bytes | str] = ()
    """Output, and the names of steps as they start."""
    masker: Masker | None = None
    """The node's masker, if it has gained secrets since the last batch."""
    ended: JobRecord | None = None
    """The job's final record, which only the last batch has."""
    cache: tuple[StoredFile, ...] = ()


def run_assignment(assignment: JobAssignment, hub: Any) -> Iterator[Batch]:
    """Run a job as a Ray task on a node, and yield its events in batches until it ends."""
    node = ray.get_runtime_context().get_node_id()
    yield Batch(node)

    devices: tuple[Device, ...] = ()
    if assignment.spec.demand.gpus:
        devices = _assigned_gpus()
    job = _Job(assignment, RemoteStore(hub, assignment.ticket), devices)
    worker = threading.Thread(target=job.run, daemon=True)
    worker.start()
    threading.Thread(target=job.watch_for_cancellation, args=[worker], daemon=True).start()

    known_secrets = len(job.masker)
    try:
        while not job.is_over:
            events = job.drain()
            secret_count = len(job.masker)
            has_new_secrets = secret_count > known_secrets
            known_secrets = secret_count
            yield Batch(node, events, job.masker if has_new_secrets else None)
        yield Batch(node, ended=job.ended, cache=job.cache)
    finally:
        job.cancellation.request("The node has been told to stop", 0)
        while not job.is_over:
            job.drain()


class _Job:
    """A job that runs in a thread on this node, and queues its events for the coordinator."""

    def __init__(self, assignment: JobAssignment, store: RemoteStore, devices: tuple[Device, ...]) -> None:
        self._assignment = assignment
        self._store = store
        self._devices = devices
        # Bounded, so that a job that prints faster than the network carries has to wait.
        self._events: queue.Queue[bytes | str | None] = queue.Queue(_MOST_QUEUED_EVENTS)
        self.masker = Masker()
        self.cancellation = Cancellation()
        for secret in assignment.spec.scope["secrets"].values():
            self.masker.add(secret)
        self.ended = replace(assignment.spec.record, conclusion="failure", reason="gpuwheel failed on the node")
        self.cache: tuple[StoredFile, ...] = ()
        self.is_over = False

    def drain(self) -> list[bytes | str]:
        """Collect the job's events for one heartbeat, or until the batch is full or the job has ended."""
        events: list[bytes | str] = []
        size = 0
        deadline = time.monotonic() + HEARTBEAT_SECONDS
        with suppress(queue.Empty):
            while size < _LARGEST_BATCH and (left := deadline - time.monotonic()) > 0:
                event = self._events.get(timeout=left)
                if event is None:
                    self.is_over = True
                    break
                events.append(event)
                size += len(event)
        return events

    def watch_for_cancellation(self, worker: threading.Thread) -> None:
        """Ask the hub each second whether the job is cancelled, and also cancel it if the hub stops answering."""
        while True:
            worker.join(1)
            if not worker.is_alive():
                return
            try:
                if cancelled := self._store.ask("cancellation", self._assignment.ticket, timeout=_SILENCE_SECONDS):
                    reason, grace = cancelled
                    self.cancellation.request(reason, grace)
            except GpuwheelError:
                self.cancellation.request("The coordinator is gone", 0)

    def run(self) -> None:
        """Run the job and leave its record in `ended`. A None in the queue then marks the end of its events."""
        try:
            with scratch_folder("jobs") as scratch:
                self.ended = self._run_in(scratch)
            self._store.trim()
        except (GpuwheelError, OSError) as error:
            text = self.masker.mask_text(str(error))
            self.ended = replace(self.ended, reason=text, annotations=(Annotation("error", self.ended.name, text),))
        finally:
            self._events.put(None)

    def _run_in(self, scratch: Path) -> JobRecord:
        """Set up the job's sources, sandbox and build cache in `scratch`, run it, and return its record."""
        assignment = self._assignment
        spec = assignment.spec
        replacements = {}
        for name, digest in assignment.replacements.items():
            replacements[name] = str(self._unpack(digest, scratch / digest))
        request = replace(assignment.request, folder=str(scratch / "tree"), replace_actions=replacements, pass_env=())
        sources = RunSources(request, scratch, lambda tree: self._unpack(assignment.tree, tree))
        isolation = Isolation(request, [sources.shared], untrusted_scope(spec.scope["github"]))
        isolation.variables |= assignment.variables

        cache_folder = None
        if request.shares_cache and _SHARED_CACHE not in isolation.variables:
            cache_folder = self._fetch_cache(isolation.share(scratch / "cache"))
            isolation.variables[_SHARED_CACHE] = str(cache_folder)

        here = ThisMachine(request)
        here.prepare(sources, isolation, spec.scope["github"]["event"])
        context = RunContext(
            request, assignment.run, self._store, sources, isolation, self.masker, scratch, self._queue_event
        )
        ended = here.run(spec, context, Reservation(spec.demand, self._devices), self.cancellation)
        if cache_folder:
            with suppress(GpuwheelError, OSError):  # A job does not fail for its cache.
                self.cache = self._send_cache(cache_folder)
        return ended

    def _queue_event(self, event: Event) -> None:
        """Queue output and the starts of steps for the coordinator, which makes the other events itself."""
        if isinstance(event, JobOutput):
            self._events.put(event.lines)
        elif isinstance(event, StepStarted):
            self._events.put(event.step)

    def _unpack(self, digest: str, folder: Path) -> Path:
        """Fetch a tar file from the run store, unpack it into `folder`, and return that."""
        unpack_tar(self._store.fetch(digest), folder, rules="tar")
        return folder

    def _fetch_cache(self, folder: Path) -> Path:
        """Fill `folder` with the build cache entries that this job made last time, and return it.

        Their modification times are set to zero, by which `_send_cache` tells them from new ones.
        """
        for file in self._assignment.cache:
            with suppress(GpuwheelError):  # The store has collected it.
                (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
                os.utime(shutil.copyfile(self._store.fetch(file.sha256), folder / file.path), (0, 0))
        return folder

    def _send_cache(self, folder: Path) -> tuple[StoredFile, ...]:
        """Upload the build cache entries that the job has added to `folder`, and return their records."""
        new_files = []
        for parent, _, names in os.walk(folder):
            for name in names:
                file = Path(parent, name)
                # The job could write here, so no link is followed.
                if file.is_file() and not file.is_symlink() and file.stat().st_mtime:
                    new_files.append(file)

        stored = tuple(self._store.store(file.relative_to(folder).as_posix(), file) for file in new_files)
        if stored:
            self._store.send(stored)
        return stored


def _assigned_gpus() -> tuple[Device, ...]:
    """Return the GPUs that Ray has assigned to this task.

    Ray names them in the vendor's environment variable, which detection obeys. For AMD it uses a variable that
    detection ignores, so there the devices are filtered by Ray's ids.
    """
    devices = detect_hardware().devices
    gpu_ids = [str(gpu_id) for gpu_id in ray.get_gpu_ids()]
    if len(devices) == len(gpu_ids):
        return devices
    return tuple(device for device in devices if device.uuid in gpu_ids)
