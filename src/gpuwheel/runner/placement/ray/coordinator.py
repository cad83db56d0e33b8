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
from gpuwheel.runner.placement.ray.worker import HEARTBEAT_SECONDS, Batch, JobAssignment, run_assignment
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.sources import RunSources
from gpuwheel.runner.store.records import Annotation, JobRecord, StoredFile
from gpuwheel.runner.store.runs import Store

SILENCE_SECONDS = 20
"""A node that has said nothing for this long is lost."""

_MOST_LOSSES = 3


class _NodeLostError(Exception):
    """A job's node has died or gone silent. The message completes a sentence that starts with the node's name."""


@contextmanager
def fleet_placement(request: RunRequest) -> Iterator["Fleet"]:
    """Yield the placement for a run on the fleet, while a thread keeps its list of nodes up to date."""
    fleet = Fleet(request)
    stopped = threading.Event()
    watcher = threading.Thread(target=fleet.nodes.keep_fresh, args=[stopped], daemon=True)
    watcher.start()
    try:
        yield fleet
    finally:
        stopped.set()
        watcher.join(2)


class Fleet:
    """The placement that runs each job as a Ray task on one of the cluster's nodes."""

    def __init__(self, request: RunRequest) -> None:
        self._request = request
        self.nodes = NodePool(request.labels, waits=request.waits_for_nodes)
        # By default Ray would silently retry a task three times. Retries are decided in `_after_loss` instead.
        self._task = ray.remote(max_retries=0, _generator_backpressure_num_objects=8)(run_assignment)
        self._losses: Counter[str] = Counter()

    def pool(self) -> Pool:
        return self.nodes

    def prepare(self, sources: RunSources, _isolation: Isolation, _event: object, /) -> list[str]:
        """Start the hub, store the sources for nodes to fetch, and return a notice for each unusable node."""
        here = {NODE_ID: ray.get_runtime_context().get_node_id()}
        self._hub = ray.remote(num_cpus=0, max_concurrency=16, label_selector=here)(Hub).remote(data_dir())

        tree = sources.working_tree()
        _make_self_contained(tree)
        self._tree = _store_folder(tree)
        self._replacements: dict[str, str] = {}
        for name, path in self._request.replace_actions.items():
            self._replacements[name] = _store_folder(Path(path))

        notices = []
        for node in self.nodes.nodes.values():
            if node.problem:
                notices.append(f"The node {node.name} gets no jobs: {node.problem}.")
        return notices

    def run(
        self, spec: JobSpec, context: RunContext, reservation: Reservation, cancellation: Cancellation
    ) -> JobRecord:
        """Run a job on a node and return its record. If the node is lost, that may say `queued`, to run it again."""
        record = spec.record
        if not reservation.node and not self._request.waits_for_nodes:
            if self._losses[record.key]:
                return _failed(record, "Its node was lost, and no other can take it")
            return replace(record, conclusion="not-run", started=None, reason="no node that is left can take it")

        attempt = _Attempt(spec, context, reservation, cancellation, self.nodes, self._hub)
        assignment = self._make_assignment(attempt.ticket, spec, context)
        demand = reservation.demand
        options = {"num_cpus": demand.cores, "num_gpus": demand.gpus, "label_selector": self.nodes.selector(demand)}
        try:
            last_batch = attempt.follow(self._task.options(**options).remote(assignment, self._hub))
        except _NodeLostError as error:
            return self._after_loss(attempt, str(error))

        if last_batch.cache:
            with replacing(_cache_manifest(spec, for_writing=True)) as scratch:
                scratch.write_bytes(msgspec.json.encode(last_batch.cache))
        assert last_batch.ended is not None
        ended = replace(last_batch.ended, started=attempt.record.started, node=attempt.record.node)
        return _without_secret_outputs(ended, context)

    def _make_assignment(self, ticket: str, spec: JobSpec, context: RunContext) -> JobAssignment:
        """Collect everything that a node needs to run a job."""
        variables = passed_variables(self._request.pass_env)
        cache: list[StoredFile] = []
        for file in dict.fromkeys([_cache_manifest(spec, for_writing=False), _cache_manifest(spec, for_writing=True)]):
            with suppress(OSError, msgspec.DecodeError):
                cache += msgspec.json.decode(file.read_bytes(), type=list[StoredFile])

        return JobAssignment(
            ticket=ticket,
            spec=with_own_secrets(spec),
            request=context.request,
            run=context.record,
            tree=self._tree,
            replacements=self._replacements,
            variables=variables,
            cache=tuple(cache),
        )

    def _after_loss(self, attempt: "_Attempt", how: str) -> JobRecord:
        """Return the record of a job whose node was lost: cancelled, failed, or queued to start again."""
        record = attempt.record
        has_begun = bool(record.node)
        self._losses[record.key] += 1
        self._hub.withdraw.remote(attempt.ticket)
        if has_begun:
            reason = f"The node {record.node} {how}"
        else:
            reason = f"Its node {how}"

        if attempt.cancellation.reason:
            return replace(
                record, conclusion="cancelled", reason=attempt.cancellation.reason, seconds=_elapsed_seconds(record)
            )
        if has_begun and may_publish(attempt.spec, self._request):
            return _failed(record, f"{reason}. It may have published something, so it is not run again")
        if self._losses[record.key] == _MOST_LOSSES:
            return _failed(record, f"{reason}. That has happened {_MOST_LOSSES} times")
        attempt.context.emit(JobOutput(record, f"Warning: {reason}. The job starts again.\n".encode()))
        return replace(record, conclusion="queued", started=None, node="", reason=reason)


class _Attempt:
    """One try at running a job on a node, as the coordinator follows it."""

    def __init__(
        self,
        spec: JobSpec,
        context: RunContext,
        reservation: Reservation,
        cancellation: Cancellation,
        nodes: NodePool,
        hub: Any,
    ) -> None:
        self.spec = spec
        self.context = context
        self.cancellation = cancellation
        self.record = spec.record
        self.ticket = os.urandom(8).hex()
        self._reservation = reservation
        self._nodes = nodes
        self._hub = hub
        self._forwarded_grace = float("inf")

    def follow(self, batches: Any) -> Batch:
        """Emit the events of each batch from the node, and return the last batch.

        Raises _NodeLostError if the node dies, which Ray notices at once, or if it freezes, which only its silence
        shows.
        """
        last_heard = time.monotonic()
        try:
            while True:
                self._forward_cancellation()
                if ray.wait([batches], timeout=2 * HEARTBEAT_SECONDS)[0]:
                    batch: Batch = ray.get(next(batches), timeout=SILENCE_SECONDS)
                    self._emit_events(batch)
                    if batch.ended:
                        return batch
                    last_heard = time.monotonic()
                elif self._should_give_up(time.monotonic() - last_heard):
                    raise _NodeLostError(f"has been silent for {SILENCE_SECONDS} s")
        except (_NodeLostError, ray.exceptions.RayError, StopIteration) as error:
            ray.cancel(batches, force=True)
            is_nodes_fault = not isinstance(error, ray.exceptions.WorkerCrashedError | ray.exceptions.RayTaskError)
            if self.record.node and is_nodes_fault:
                self._nodes.lose(self._reservation.node)
            if isinstance(error, _NodeLostError):
                raise
            raise _NodeLostError(f"was lost ({type(error).__name__})") from error

    def _should_give_up(self, silent_seconds: float) -> bool:
        """Decide whether to stop waiting for a job from which nothing has been heard for some time."""
        is_overdue = silent_seconds > SILENCE_SECONDS
        if self.record.node:
            return is_overdue
        if self.cancellation.reason:
            return True
        # A job that has not begun may only be queued behind another run's. But Ray may have sent it to a frozen node.
        return is_overdue and self._nodes.is_lost(self._reservation.node)

    def _forward_cancellation(self) -> None:
        """Tell the hub that the job is cancelled, and again whenever its grace period has become much shorter."""
        if self.cancellation.reason and self.cancellation.grace < self._forwarded_grace - 5:
            self._forwarded_grace = self.cancellation.grace
            self._hub.cancel.remote(self.ticket, self.cancellation.reason, self._forwarded_grace)

    def _emit_events(self, batch: Batch) -> None:
        """Turn a batch into the run's events. The first batch also says on which node the job has started."""
        if not self.record.node:
            self._nodes.move(self._reservation, batch.node)
            node_name = batch.node[:6]
            if node := self._nodes.nodes.get(batch.node):
                node_name = node.name
            self.record = replace(self.record, node=node_name, started=time.time())
            self.context.emit(JobChanged(self.record))

        masker = self.context.masker
        if batch.masker:
            masker.learn_from(batch.masker)
        for event in batch.events:
            if isinstance(event, bytes):
                # Output is masked again here, since the node was not given all secrets.
                self.context.emit(JobOutput(self.record, masker.mask(event)))
            else:
                self.context.emit(StepStarted(self.record, event))


def _without_secret_outputs(record: JobRecord, context: RunContext) -> JobRecord:
    """Drop a job's outputs that contain a secret, as a local run does. The node did not know all secrets."""
    outputs = {}
    annotations = list(record.annotations)
    for name, value in record.outputs.items():
        if context.masker.mask_text(value) == value:
            outputs[name] = value
            continue
        warning = context.masker.mask_text(SECRET_OUTPUT.format(name))
        context.emit(JobOutput(record, f"Warning: {warning}\n".encode()))
        annotations.append(Annotation("warning", record.name, warning))
    return replace(record, outputs=outputs, annotations=tuple(annotations))


def _failed(record: JobRecord, reason: str) -> JobRecord:
    """Return a job's record as failed, with `reason` as its only annotation."""
    errors = (Annotation("error", record.name, reason),)
    return replace(record, conclusion="failure", reason=reason, annotations=errors, seconds=_elapsed_seconds(record))


def _elapsed_seconds(record: JobRecord) -> float:
    return time.time() - (record.started or time.time())


def _cache_manifest(spec: JobSpec, *, for_writing: bool) -> Path:
    """Return the file that lists the build cache entries that a job made when it last ran.

    A pull request writes only a list of its own, but also reads that of trusted runs.
    """
    github = spec.scope["github"]
    scope = untrusted_scope(github) if for_writing else ""
    return cache_folder("fleet") / short_digest(github["repository"], github["workflow"], spec.record.name, scope)


def _store_folder(folder: Path) -> str:
    """Put a tar file of a folder into the run store, and return its digest."""
    artifacts = Store(data_dir()).artifacts
    with scratch_folder("jobs") as scratch:
        with tarfile.open(scratch / "tree.tar", "w") as archive:
            archive.add(folder, ".")
        return artifacts.store("tree.tar", scratch / "tree.tar").sha256


def _make_self_contained(tree: Path) -> None:
    """Repack the git repositories in a tree that borrow objects from this machine, which a node could not read."""
    if not (tree / ".git").exists():
        return
    for repository in repositories_in(tree):
        alternates = repository / ".git" / "objects" / "info" / "alternates"
        if alternates.exists():
            git(repository, "repack", "-a", "-d", "--quiet")
            alternates.unlink()
