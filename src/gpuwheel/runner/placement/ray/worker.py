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

BEAT_SECONDS = 0.25

_SHARED_CACHE = "GPUWHEEL_SHARED_CACHE"
_LARGEST_BATCH = 4 * 2**20
_EVENTS_IN_WAITING = 64
_SILENCE_SECONDS = 30


class JobAssignment(Struct, frozen=True):
    """All that a node is told. It has no secret but those that the job names."""

    ticket: str
    spec: JobSpec
    request: RunRequest
    run: RunRecord
    tree: str
    """The digest of the sources."""
    replacements: dict[str, str]
    """Those of the folders that replace actions."""
    variables: dict[str, str]
    cache: tuple[StoredFile, ...]
    """The entries of the build cache that this job made last."""


class Batch(Struct, frozen=True):
    """Even an empty one says that the node is alive."""

    node: str
    events: Sequence[bytes | str] = ()
    """Output, and the names of steps as they start."""
    masker: Masker | None = None
    """Set if it has learned something."""
    ended: JobRecord | None = None
    cache: tuple[StoredFile, ...] = ()


def run_order(order: JobAssignment, hub: Any) -> Iterator[Batch]:
    node = ray.get_runtime_context().get_node_id()
    yield Batch(node)
    job = _Job(order, RemoteStore(hub, order.ticket), _own_gpus() if order.spec.demand.gpus else ())
    worker = threading.Thread(target=job.run, daemon=True)
    worker.start()
    threading.Thread(target=job.listen, args=[worker], daemon=True).start()
    known = len(job.masker)
    try:
        while not job.is_over:
            events = job.drain()
            has_learned, known = len(job.masker) > known, len(job.masker)
            yield Batch(node, events, job.masker if has_learned else None)
        yield Batch(node, ended=job.ended, cache=job.cache)
    finally:
        job.cancellation.request("The node has been told to stop", 0)
        while not job.is_over:
            job.drain()


class _Job:
    def __init__(self, order: JobAssignment, store: RemoteStore, devices: tuple[Device, ...]) -> None:
        self._order, self._store, self._devices = order, store, devices
        # Bounded, so that a job that prints faster than the network carries has to wait.
        self._events: queue.Queue[bytes | str | None] = queue.Queue(_EVENTS_IN_WAITING)
        self.masker, self.cancellation = Masker(), Cancellation()
        for secret in order.spec.scope["secrets"].values():
            self.masker.add(secret)
        self.ended = replace(order.spec.record, conclusion="failure", reason="gpuwheel failed on the node")
        self.cache: tuple[StoredFile, ...] = ()
        self.is_over = False

    def drain(self) -> list[bytes | str]:
        events: list[bytes | str] = []
        size, deadline = 0, time.monotonic() + BEAT_SECONDS
        with suppress(queue.Empty):
            while size < _LARGEST_BATCH and (left := deadline - time.monotonic()) > 0:
                event = self._events.get(timeout=left)
                if event is None:
                    self.is_over = True
                    break
                events.append(event)
                size += len(event)
        return events

    def listen(self, worker: threading.Thread) -> None:
        while worker.is_alive():
            worker.join(1)
            try:
                if worker.is_alive() and (
                    asked := self._store.ask("cancellation", self._order.ticket, patience=_SILENCE_SECONDS)
                ):
                    self.cancellation.request(*asked)
            except GpuwheelError:
                self.cancellation.request("The coordinator is gone", 0)

    def run(self) -> None:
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
        order, spec = self._order, self._order.spec
        replacements = {
            name: str(self._unpacked(digest, scratch / digest)) for name, digest in order.replacements.items()
        }
        request = replace(order.request, folder=str(scratch / "tree"), replace_actions=replacements, pass_env=())
        sources = RunSources(request, scratch, lambda tree: self._unpacked(order.tree, tree))
        isolation = Isolation(request, [sources.shared], untrusted_scope(spec.scope["github"]))
        isolation.variables |= order.variables
        carried = None
        if request.shares_cache and _SHARED_CACHE not in isolation.variables:
            carried = self._bring_cache(isolation.share(scratch / "cache"))
            isolation.variables[_SHARED_CACHE] = str(carried)

        here = ThisMachine(request)
        here.prepare(sources, isolation, spec.scope["github"]["event"])
        context = RunContext(request, order.run, self._store, sources, isolation, self.masker, scratch, self._tell)
        ended = here.run(spec, context, Reservation(spec.demand, self._devices), self.cancellation)
        if carried:
            with suppress(GpuwheelError, OSError):  # A job does not fail for its cache.
                self.cache = self._send_cache(carried)
        return ended

    def _tell(self, event: Event) -> None:
        if isinstance(event, JobOutput | StepStarted):
            self._events.put(event.lines if isinstance(event, JobOutput) else event.step)

    def _unpacked(self, digest: str, folder: Path) -> Path:
        unpack_tar(self._store.fetch(digest), folder, rules="tar")
        return folder

    def _bring_cache(self, folder: Path) -> Path:
        for file in self._order.cache:
            with suppress(GpuwheelError):  # The store has collected it.
                (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
                os.utime(shutil.copyfile(self._store.fetch(file.sha256), folder / file.path), (0, 0))
        return folder

    def _send_cache(self, folder: Path) -> tuple[StoredFile, ...]:
        """The job could write here, so no link is followed."""
        files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
        new = [file for file in files if file.is_file() and not file.is_symlink() and file.stat().st_mtime]
        stored = tuple(self._store.store(file.relative_to(folder).as_posix(), file) for file in new)
        if stored:
            self._store.send(stored)
        return stored


def _own_gpus() -> tuple[Device, ...]:
    """Ray names them in the vendor's variable, which detection obeys, but for AMD in one that it does not."""
    devices, numbers = detect_hardware().devices, list(map(str, ray.get_gpu_ids()))
    return devices if len(devices) == len(numbers) else tuple(device for device in devices if device.uuid in numbers)
