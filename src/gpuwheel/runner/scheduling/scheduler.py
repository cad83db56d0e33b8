"""Decides which job runs when. One thread owns all of this state; running jobs only report back through a queue."""

import queue
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.runner.events import JobChanged, Listener
from gpuwheel.runner.language.expressions.values import NotKnownError
from gpuwheel.runner.scheduling import conditions, dry_run
from gpuwheel.runner.scheduling.expansion import Expander, unexpanded_cell
from gpuwheel.runner.scheduling.graph import (
    JobCell,
    JobNode,
    UpstreamResults,
    WorkflowCall,
    cells_under,
    combine_results,
)
from gpuwheel.runner.scheduling.groups import ConcurrencyQueue
from gpuwheel.runner.scheduling.ready_queue import ReadyQueue, release
from gpuwheel.runner.store.records import Annotation, JobConclusion, JobRecord

_POLL_SECONDS = 0.2
_ANNOUNCE_SECONDS = 2


Executor = Callable[[JobCell, Callable[[JobRecord], None]], JobRecord]
"""Starts a cell, and returns its record as running. When the cell ends, it calls the given function with the final
record, from any thread. A record that is `queued` means that the cell is to start again."""


class _Verdict(NamedTuple):
    """The conclusion of a job that does not run, and the reason for it."""

    conclusion: JobConclusion
    reason: str


class Scheduler(Struct):
    """Takes the jobs of one run from their needs to their conclusions.

    A job whose needs have ended is expanded into cells. Each cell waits for its concurrency group, then for free
    resources, and then runs or calls a workflow.
    """

    top: WorkflowCall
    """The run's own workflow."""
    expander: Expander
    executor: Executor | None
    """None for a dry run."""
    concurrency: ConcurrencyQueue
    emit: Listener
    selected: Collection[str]
    """The ids of the top workflow's jobs that are to run."""
    reusable: Mapping[str, JobRecord]
    """The successful cells of the last attempt that need not run again, by key."""
    cancel_reason: str = ""
    _is_interrupted: bool = False
    _last_announcement: float = 0
    _tasks: deque[Callable[[], None]] = field(default_factory=deque)
    """Work that is deferred to the main loop, so that a long chain of jobs does not become a deep recursion."""
    _reports: "queue.SimpleQueue[tuple[JobCell, JobRecord]]" = field(default_factory=queue.SimpleQueue)
    _ready: ReadyQueue = field(default_factory=ReadyQueue)

    def run(self, poll: Callable[[], None]) -> None:
        """Run until every job has a conclusion. `poll` is called on each pass, and may cancel the run."""
        self._open_workflow(self.top)
        while self.top.unfinished_jobs:
            poll()
            self.concurrency.poll()
            while self._tasks:
                task = self._tasks.popleft()
                task()
            for cell in self._ready.take_startable(self.expander.pool):
                self._advance(cell, self._start_cell)

            if self.top.unfinished_jobs and not self._tasks:
                self._announce_queued_cells()
                self._receive_report()

    def cancel(self, reason: str) -> None:
        """Cancel the run as GitHub does: a job whose condition is still true, such as always(), goes on."""
        if self.cancel_reason:
            return
        self.cancel_reason = reason
        self.concurrency.admit_if_waiting(self.top)
        for cell in list(cells_under(self.top)):
            if not cell.called and not conditions.survives_cancellation(cell.node):
                self._cancel_cell(cell, reason)

    def interrupt(self, reason: str, grace: float) -> None:
        """Cancel every job, and give the steps that would go on only `grace` seconds."""
        self._is_interrupted = True
        self.cancel(reason)
        for cell in list(cells_under(self.top)):
            cell.cancellation.request(self.cancel_reason, grace)
            self._cancel_cell(cell, self.cancel_reason)

    def _receive_report(self) -> None:
        """Wait briefly for a running cell to end, and deal with it if one does."""
        try:
            cell, record = self._reports.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return

        cell.record = record
        if record.conclusion == "queued":
            self._requeue(cell)
        else:
            self._finish_cell(cell, record.conclusion, record.outputs, ran=True)

    def _open_workflow(self, call: WorkflowCall) -> None:
        """Start on the jobs of a workflow that have no needs, as soon as its concurrency group lets it."""

        def begin() -> None:
            for node in call.nodes.values():
                if not node.needs:
                    self._tasks.append(partial(self._expand_job, node))

        cancel: Callable[[str], None] = self.cancel
        if call.caller:
            cancel = partial(self._cancel_cell, call.caller)
        self.concurrency.enter(call, call.workflow.concurrency, call.contexts, begin, cancel)

    def _expand_job(self, node: JobNode) -> None:
        """Turn a job whose needs have all ended into cells, or end it at once if it is not to run."""
        node.upstream = _upstream_results(node)
        whole_job = unexpanded_cell(node)
        cells = []
        try:
            verdict = self._verdict_without_running(whole_job)
            if verdict is None:
                cells = list(self.expander.expand(node))
        except NotKnownError as error:
            _note_unknown(whole_job, error)
            node.outputs = dry_run.unknown_outputs(node)
            verdict = _Verdict("planned", "")
        except GpuwheelError as error:
            verdict = _Verdict("failure", _message_with_place(error, node))

        node.cells = cells or [whole_job]
        node.unfinished_cells = len(node.cells)
        if verdict is not None:
            self._end_without_running(whole_job, verdict.conclusion, verdict.reason)
        elif not cells:
            self._end_without_running(whole_job, "skipped", "--matrix selects none of its cells")

        for cell in cells:
            cell.record = replace(cell.record, waits_on=whole_job.record.waits_on)
            self._tasks.append(partial(self._advance, cell, self._enqueue_cell))

    def _verdict_without_running(self, whole_job: JobCell) -> _Verdict | None:
        """Return the conclusion of a job that is not to run, or None if it is.

        In a dry run, a job whose condition is unknown counts as running, and its record notes what is unknown.
        """
        node = whole_job.node
        if node.call.caller is None and node.id not in self.selected:
            return _Verdict("skipped", "--job does not select it")

        cancel_reason = self._cancel_reason_for(node.call)
        may_start = not self._is_interrupted and not node.call.missed_its_turn
        try:
            if may_start and conditions.should_run(node, is_cancelled=bool(cancel_reason)):
                return None
        except NotKnownError as error:
            whole_job.record = replace(whole_job.record, waits_on=(f"{error.unknown.source} (its condition)",))
            return None

        if cancel_reason:
            return _Verdict("cancelled", cancel_reason)
        if node.upstream.results - {"success"} == {"not-run"}:
            return _Verdict("not-run", conditions.why_not_run(node))
        return _Verdict("skipped", conditions.why_skipped(node))

    def _cancel_reason_for(self, call: WorkflowCall) -> str:
        """Return why a workflow counts as cancelled, or an empty string if it does not."""
        caller = call.caller
        if caller is None:
            return self.cancel_reason

        is_spared = conditions.survives_cancellation(caller.node) and not self._is_interrupted
        if caller.cancellation.reason or is_spared:
            return caller.cancellation.reason
        return self.cancel_reason

    def _advance(self, cell: JobCell, action: Callable[[JobCell], None]) -> None:
        """Apply an action to a cell that has not ended. An error in it ends that cell, and not the run."""
        if cell.result:
            return
        try:
            action(cell)
        except NotKnownError as error:
            _note_unknown(cell, error)
            self._end_without_running(cell, "planned")
        except GpuwheelError as error:
            self._end_without_running(cell, "failure", _message_with_place(error, cell.node))

    def _enqueue_cell(self, cell: JobCell) -> None:
        """Put a cell in the ready queue once its concurrency group lets it, unless it need not or cannot run."""
        node = cell.node
        if not node.job.uses:
            self.expander.assign_spec(cell)
            obstacle = self.expander.why_cannot_run(cell)
            if cell.record.key in self.reusable and not node.upstream.ran_afresh:
                cell.record = self.reusable[cell.record.key]
                self._finish_cell(cell, "success", cell.record.outputs)
                return
            if self.executor is None:
                self._end_without_running(cell, "planned", obstacle)
                return
            if obstacle:
                self._end_without_running(cell, "not-run", obstacle)
                return

        def make_ready() -> None:
            cell.record = replace(cell.record, queued=time.time())
            self._ready.add(cell)

        self.concurrency.enter(cell, node.job.concurrency, cell.scope, make_ready, partial(self._cancel_cell, cell))

    def _announce_queued_cells(self) -> None:
        """Report the cells that have waited for a while as queued. Most start at once, and are spared that record."""
        now = time.time()
        if now - self._last_announcement <= _ANNOUNCE_SECONDS:
            return
        self._last_announcement = now

        for cell in self._ready:
            is_unannounced = cell.spec and not cell.result and cell.record.conclusion == "planned"
            seconds_waited = now - (cell.record.queued or now)
            if is_unannounced and seconds_waited > _ANNOUNCE_SECONDS:
                cell.record = replace(cell.record, conclusion="queued")
                self.emit(JobChanged(cell.record))

    def _start_cell(self, cell: JobCell) -> None:
        """Hand a cell to the executor, or open the workflow that it calls."""
        if cell.spec and self.executor:
            cell.record = self.executor(cell, lambda record: self._reports.put((cell, record)))
        else:
            cell.called = self.expander.prepare_call(cell)
            self._open_workflow(cell.called)

    def _requeue(self, cell: JobCell) -> None:
        """Put a cell whose machine was lost back in the ready queue. It keeps its turn in a concurrency group."""
        release(cell, self.expander.pool)
        self.emit(JobChanged(cell.record))
        self._ready.add(cell)
        if cell.cancellation.reason:
            self._cancel_cell(cell, cell.cancellation.reason)

    def _cancel_cell(self, cell: JobCell, reason: str) -> None:
        """Cancel a cell, and any workflow that it has called. One that is running ends later, by its own report."""
        if cell.result:
            return
        cell.cancellation.request(reason)
        if cell.called:
            self.concurrency.admit_if_waiting(cell.called)
            for inner in list(cells_under(cell.called)):
                self._cancel_cell(inner, reason)
        elif not cell.is_active:
            self._end_without_running(cell, "cancelled", reason)

    def _end_without_running(self, cell: JobCell, conclusion: JobConclusion, reason: str = "") -> None:
        """End a cell that did not run. A planned one gets its predicted artifacts, outputs and blockers."""
        outputs = {}
        if conclusion == "planned":
            try:
                request = self.expander.request
                scope = dry_run.scope_before_steps(cell, request)
                dry_run.note_planned_artifacts(cell, scope)
                outputs = dry_run.predict_outputs(cell.node, scope, request.outputs)
                reason = self._note_blockers(cell)
            except GpuwheelError as error:
                conclusion = "failure"
                reason = _message_with_place(error, cell.node)

        errors: tuple[Annotation, ...] = ()
        if conclusion in ("failure", "cancelled"):
            errors = (Annotation("error", cell.record.name, reason),)
        known = {name: value for name, value in outputs.items() if isinstance(value, str)}
        cell.record = replace(cell.record, conclusion=conclusion, reason=reason, annotations=errors, outputs=known)
        cell.called = None
        self._finish_cell(cell, conclusion, outputs)

    def _note_blockers(self, cell: JobCell) -> str:
        """Add what would stop a cell of a dry run to its record, and return all of that as one text."""
        from gpuwheel.runner.scheduling.blockers import find_blockers

        blockers = find_blockers(cell, self.expander)
        cell.record = replace(cell.record, blockers=tuple(blockers))
        return "; also ".join(blocker.message for blocker in blockers)

    def _finish_cell(self, cell: JobCell, conclusion: str, outputs: Mapping[str, Any], *, ran: bool = False) -> None:
        """Report a cell's end, free what it has reserved, and add its result to its job's."""
        node = cell.node
        cell.result = conclusion
        if conclusion == "planned" or (conclusion == "failure" and cell.record.continue_on_error):
            cell.result = "success"
        if not cell.called:
            self.emit(JobChanged(cell.record))
        release(cell, self.expander.pool)
        self.concurrency.leave(cell)

        if conclusion == "not-run":
            node.not_run.append(cell.record.name)
        node.ran |= ran
        # Of a matrix of calls, only those that succeed have outputs.
        if cell.result == "success" or not (cell.called and cell.record.matrix):
            node.outputs.update({name: value for name, value in outputs.items() if value != ""})

        node.unfinished_cells -= 1
        if node.unfinished_cells == 0:
            self._tasks.append(partial(self._finish_job, node))
        elif cell.result == "failure" and node.fail_fast:
            reason = f'The strategy configuration was canceled because "{cell.record.name}" failed'
            for sibling in node.cells:
                self._cancel_cell(sibling, reason)

    def _finish_job(self, node: JobNode) -> None:
        """Set the result of a job whose cells have all ended, and move on to the jobs that waited for it."""
        node.result = combine_results([cell.result for cell in node.cells])
        for dependent in node.dependents:
            dependent.unfinished_needs -= 1
            if dependent.unfinished_needs == 0:
                self._tasks.append(partial(self._expand_job, dependent))

        call = node.call
        call.unfinished_jobs -= 1
        if call.unfinished_jobs == 0:
            self.concurrency.leave(call)
            if call.caller:
                self._advance(call.caller, self._finish_caller)

    def _finish_caller(self, caller: JobCell) -> None:
        """End a cell with the result and the outputs of the workflow that it called."""
        assert caller.called is not None
        nodes = caller.called.nodes.values()
        result = combine_results([node.result for node in nodes])
        ran = any(node.ran for node in nodes)
        self._finish_cell(caller, result, caller.called.outputs(), ran=ran)


def _upstream_results(node: JobNode) -> UpstreamResults:
    """Gather the results of a job's needs and of theirs. A called workflow is stale whenever its caller is."""
    upstream = UpstreamResults()
    if caller := node.call.caller:
        upstream = UpstreamResults(ran_afresh=caller.node.upstream.ran_afresh)
    for need in node.needs:
        upstream |= need.upstream | UpstreamResults(frozenset({need.result}), need.ran)
    return upstream


def _note_unknown(cell: JobCell, error: NotKnownError) -> None:
    """Add the value that a dry run could not know to what a cell's record waits on."""
    cell.record = replace(cell.record, waits_on=(*cell.record.waits_on, error.unknown.source))


def _message_with_place(error: GpuwheelError, node: JobNode) -> str:
    """Return an error's message, with the job's file and line if it has no place of its own."""
    error.where = error.where or node.job.where
    return str(error)
