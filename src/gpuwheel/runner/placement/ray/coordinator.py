"""Sends a run's jobs to the fleet, and turns what comes back into the events of a local run."""

import os
import tarfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import ray
from msgspec.structs import replace

from gpuwheel.core.digests import short_digest
from gpuwheel.core.files import replacing
from gpuwheel.core.git import git, repositories_in
from gpuwheel.core.locations import cache_folder, data_dir
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.runner.context import Cancellation, JobSpec, RunContext
from gpuwheel.runner.events import JobChanged, JobOutput, StepStarted
from gpuwheel.runner.github import untrusted_scope
from gpuwheel.runner.job.execution import SECRET_OUTPUT
from gpuwheel.runner.machine.capacity import Pool, Reservation
from gpuwheel.runner.machine.isolation import Isolation, passed_variables
from gpuwheel.runner.placement.ray.hub import Hub
from gpuwheel.runner.placement.ray.job_traits import may_publish, with_own_secrets
from gpuwheel.runner.placement.ray.nodes import NODE_ID, NodePool
from gpuwheel.runner.placement.ray.worker import BEAT_SECONDS, Batch, JobAssignment, run_order
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.sources import RunSources
from gpuwheel.runner.store.records import Annotation, JobRecord, StoredFile
from gpuwheel.runner.store.runs import Store

SILENCE_SECONDS = 20
"""A node that has said nothing for this long is lost."""

_MOST_LOSSES = 3


class _LostError(Exception):
    """Says how."""


@contextmanager
def fleet_placement(request: RunRequest) -> Iterator["Fleet"]:
    fleet, stopped = Fleet(request), threading.Event()
    watcher = threading.Thread(target=fleet.nodes.keep_fresh, args=[stopped], daemon=True)
    watcher.start()
    try:
        yield fleet
    finally:
        stopped.set()
        watcher.join(2)


class Fleet:
    def __init__(self, request: RunRequest) -> None:
        self._request = request
        self.nodes = NodePool(request.labels, waits=request.waits_for_nodes)
        # Ray would run a task three more times, and nobody would know.
        self._task = ray.remote(max_retries=0, _generator_backpressure_num_objects=8)(run_order)
        self._losses: Counter[str] = Counter()

    def pool(self) -> Pool:
        return self.nodes

    def prepare(self, sources: RunSources, _isolation: Isolation, _event: object, /) -> list[str]:
        here = {NODE_ID: ray.get_runtime_context().get_node_id()}
        self._hub = ray.remote(num_cpus=0, max_concurrency=16, label_selector=here)(Hub).remote(data_dir())
        tree = sources.working_tree()
        for repository in repositories_in(tree) if (tree / ".git").exists() else ():
            if (borrowed := repository / ".git" / "objects" / "info" / "alternates").exists():
                git(repository, "repack", "-a", "-d", "--quiet")
                borrowed.unlink()
        self._tree = _stored_folder(tree)
        self._replacements = {name: _stored_folder(Path(path)) for name, path in self._request.replace_actions.items()}
        return [
            f"The node {node.name} gets no jobs: {node.problem}." for node in self.nodes.nodes.values() if node.problem
        ]

    def run(self, spec: JobSpec, context: RunContext, share: Reservation, cancellation: Cancellation) -> JobRecord:
        record = spec.record
        if not share.node and not self._request.waits_for_nodes:
            if self._losses[record.key]:
                return _failed(record, "Its node was lost, and no other can take it")
            return replace(record, conclusion="not-run", started=None, reason="no node that is left can take it")
        attempt = _Attempt(spec, context, share, cancellation, self.nodes, self._hub)
        order = self._order(attempt.ticket, spec, context)
        demand = share.demand
        options = {"num_cpus": demand.cores, "num_gpus": demand.gpus, "label_selector": self.nodes.selector(demand)}
        try:
            last = attempt.follow(self._task.options(**options).remote(order, self._hub))
        except _LostError as error:
            return self._after_loss(attempt, str(error))
        if last.cache:
            with replacing(_cache_list(spec, for_writing=True)) as scratch:
                scratch.write_bytes(msgspec.json.encode(last.cache))
        assert last.ended is not None
        ended = replace(last.ended, started=attempt.record.started, node=attempt.record.node)
        return _without_secret_outputs(ended, context)

    def _order(self, ticket: str, spec: JobSpec, context: RunContext) -> JobAssignment:
        variables = passed_variables(self._request.pass_env)
        cache: list[StoredFile] = []
        for file in dict.fromkeys([_cache_list(spec, for_writing=False), _cache_list(spec, for_writing=True)]):
            with suppress(OSError, msgspec.DecodeError):
                cache += msgspec.json.decode(file.read_bytes(), type=list[StoredFile])
        own = with_own_secrets(spec)
        return JobAssignment(
            ticket, own, context.request, context.record, self._tree, self._replacements, variables, tuple(cache)
        )

    def _after_loss(self, attempt: "_Attempt", how: str) -> JobRecord:
        record, has_begun = attempt.record, bool(attempt.record.node)
        self._losses[record.key] += 1
        self._hub.withdraw.remote(attempt.ticket)
        reason = f"The node {record.node} {how}" if has_begun else f"Its node {how}"
        if attempt.cancellation.reason:
            return replace(record, conclusion="cancelled", reason=attempt.cancellation.reason, seconds=_age(record))
        if has_begun and may_publish(attempt.spec, self._request):
            return _failed(record, f"{reason}. It may have published something, so it is not run again")
        if self._losses[record.key] == _MOST_LOSSES:
            return _failed(record, f"{reason}. That has happened {_MOST_LOSSES} times")
        attempt.context.emit(JobOutput(record, f"Warning: {reason}. The job starts again.\n".encode()))
        return replace(record, conclusion="queued", started=None, node="", reason=reason)


class _Attempt:
    def __init__(
        self,
        spec: JobSpec,
        context: RunContext,
        share: Reservation,
        cancellation: Cancellation,
        nodes: NodePool,
        hub: Any,
    ) -> None:
        self.spec, self.context, self.cancellation = spec, context, cancellation
        self.record, self.ticket = spec.record, os.urandom(8).hex()
        self._share, self._nodes, self._hub = share, nodes, hub
        self._told_grace = float("inf")

    def follow(self, batches: Any) -> Batch:
        """Return the last batch. Ray itself notices a killed node at once, but not one that is frozen."""
        heard = time.monotonic()
        try:
            while True:
                self._pass_on_cancellation()
                if ray.wait([batches], timeout=2 * BEAT_SECONDS)[0]:
                    batch: Batch = ray.get(next(batches), timeout=SILENCE_SECONDS)
                    self._take(batch)
                    if batch.ended:
                        return batch
                    heard = time.monotonic()
                elif self._has_waited_in_vain(time.monotonic() - heard):
                    raise _LostError(f"has been silent for {SILENCE_SECONDS} s")
        except (_LostError, ray.exceptions.RayError, StopIteration) as error:
            ray.cancel(batches, force=True)
            is_nodes_fault = not isinstance(error, ray.exceptions.WorkerCrashedError | ray.exceptions.RayTaskError)
            if self.record.node and is_nodes_fault:
                self._nodes.lose(self._share.node)
            raise _LostError(
                str(error) if isinstance(error, _LostError) else f"was lost ({type(error).__name__})"
            ) from error

    def _has_waited_in_vain(self, seconds: float) -> bool:
        """Before it begins, a job may be waiting behind another run's. Ray may also have sent it to a frozen node."""
        if self.record.node:
            return seconds > SILENCE_SECONDS
        return bool(self.cancellation.reason) or (seconds > SILENCE_SECONDS and self._nodes.is_lost(self._share.node))

    def _pass_on_cancellation(self) -> None:
        if self.cancellation.reason and self.cancellation.grace < self._told_grace - 5:
            self._told_grace = self.cancellation.grace
            self._hub.cancel.remote(self.ticket, self.cancellation.reason, self._told_grace)

    def _take(self, batch: Batch) -> None:
        """Output is masked once more, with the secrets that the node was not told."""
        emit, masker = self.context.emit, self.context.masker
        if not self.record.node:
            self._nodes.move(self._share, batch.node)
            node = self._nodes.nodes.get(batch.node)
            self.record = replace(self.record, node=node.name if node else batch.node[:6], started=time.time())
            emit(JobChanged(self.record))
        if batch.masker:
            masker.learn_from(batch.masker)
        for event in batch.events:
            emit(
                JobOutput(self.record, masker.mask(event))
                if isinstance(event, bytes)
                else StepStarted(self.record, event)
            )


def _without_secret_outputs(record: JobRecord, context: RunContext) -> JobRecord:
    """Drop the outputs that hold a secret which the node was not told, as a local run does."""
    outputs, annotations = {}, list(record.annotations)
    for name, value in record.outputs.items():
        if context.masker.mask_text(value) == value:
            outputs[name] = value
            continue
        warning = context.masker.mask_text(SECRET_OUTPUT.format(name))
        context.emit(JobOutput(record, f"Warning: {warning}\n".encode()))
        annotations.append(Annotation("warning", record.name, warning))
    return replace(record, outputs=outputs, annotations=tuple(annotations))


def _failed(record: JobRecord, reason: str) -> JobRecord:
    errors = (Annotation("error", record.name, reason),)
    return replace(record, conclusion="failure", reason=reason, annotations=errors, seconds=_age(record))


def _age(record: JobRecord) -> float:
    return time.time() - (record.started or time.time())


def _cache_list(spec: JobSpec, *, for_writing: bool) -> Path:
    """A pull request also reads the list of other runs, and writes only its own."""
    github = spec.scope["github"]
    scope = untrusted_scope(github) if for_writing else ""
    return cache_folder("fleet") / short_digest(github["repository"], github["workflow"], spec.record.name, scope)


def _stored_folder(folder: Path) -> str:
    artifacts = Store(data_dir()).artifacts
    with scratch_folder("jobs") as scratch:
        with tarfile.open(scratch / "tree.tar", "w") as archive:
            archive.add(folder, ".")
        return artifacts.store("tree.tar", scratch / "tree.tar").sha256
