"""Decides what runs when. One thread owns all of this state; jobs only report back through a queue."""

import heapq
import itertools
import queue
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.runner.events import JobChanged, Listener
from gpuwheel.runner.language.expressions.values import NotKnownError
from gpuwheel.runner.scheduling import dry_run
from gpuwheel.runner.scheduling.expansion import Expander, should_run, whole_job, why_skipped
from gpuwheel.runner.scheduling.graph import JobCell, JobNode, NeedsResults, WorkflowCall, cells_under, combine
from gpuwheel.runner.scheduling.groups import ConcurrencyQueue
from gpuwheel.runner.store.records import Annotation, JobConclusion, JobRecord

_POLL_SECONDS = 0.2
_ANNOUNCE_SECONDS = 2


Executor = Callable[[JobCell, Callable[[JobRecord], None]], JobRecord]
"""Starts a cell, and returns its record as running. It reports the end through the function, from any thread:
as queued, if the cell is to start again."""


class Scheduler(Struct):
    top: WorkflowCall
    expander: Expander
    executor: Executor | None
    """None for a dry run."""
    tickets: ConcurrencyQueue
    emit: Listener
    selected: Collection[str]
    """The ids of the top workflow's jobs that are to run."""
    earlier: Mapping[str, JobRecord]
    """The successes of the last attempt that may stand, by key."""
    cancel_reason: str = ""
    _is_interrupted: bool = False
    _announced: float = 0
    _tasks: deque[Callable[[], None]] = field(default_factory=deque)
    _reports: "queue.SimpleQueue[tuple[JobCell, JobRecord]]" = field(default_factory=queue.SimpleQueue)
    _ready: list[tuple[int, int, JobCell]] = []
    _order: "itertools.count[int]" = field(default_factory=itertools.count)

    def run(self, poll: Callable[[], None]) -> None:
        """`poll` is called between steps, and may cancel."""
        self._open(self.top)
        while self.top.unfinished:
            poll()
            self.tickets.poll()
            while self._tasks:
                self._tasks.popleft()()
            self._dispatch()
            if self.top.unfinished and not self._tasks:
                self._announce_queue()
                try:
                    cell, record = self._reports.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                cell.record = record
                if record.conclusion == "queued":
                    self._requeue(cell)
                else:
                    self._finish(cell, record.conclusion, record.outputs, ran=True)

    def cancel(self, reason: str) -> None:
        """Cancel as GitHub does: a job whose condition still holds, such as always(), goes on."""
        if self.cancel_reason:
            return
        self.cancel_reason = reason
        self.tickets.admit_if_waiting(self.top)
        for cell in list(cells_under(self.top)):
            if not cell.called and not self._survives_cancel(cell.node):
                self._cancel_cell(cell, reason)

    def interrupt(self, reason: str, grace: float) -> None:
        """Cancel everything, and give steps that would go on only `grace` seconds."""
        self._is_interrupted = True
        self.cancel(reason)
        for cell in list(cells_under(self.top)):
            cell.cancellation.request(self.cancel_reason, grace)
            self._cancel_cell(cell, self.cancel_reason)

    def _survives_cancel(self, node: JobNode) -> bool:
        """A workflow that such a job has called goes on as a whole."""
        try:
            caller = node.flow.caller
            return should_run(node, is_cancelled=True) or bool(caller and self._survives_cancel(caller.node))
        except GpuwheelError:
            return False

    def _open(self, flow: WorkflowCall) -> None:
        def begin() -> None:
            self._tasks.extend(partial(self._consider, node) for node in flow.nodes.values() if not node.needs)

        cancel = partial(self._cancel_cell, flow.caller) if flow.caller else self.cancel
        self.tickets.enter(flow, flow.workflow.concurrency, flow.contexts, begin, cancel)

    def _consider(self, node: JobNode) -> None:
        """All of a job's needs are done."""
        caller = node.flow.caller
        node.history = NeedsResults(ran_afresh=bool(caller and caller.node.history.ran_afresh))
        for need in node.needs:
            node.history |= need.history | NeedsResults(frozenset({need.result}), need.ran)
        whole = whole_job(node)
        try:
            conclusion, reason = self._why_not(node, whole)
            cells = [] if conclusion else list(self.expander.cells(node))
        except NotKnownError as error:
            whole.record = replace(whole.record, waits_on=(*whole.record.waits_on, error.unknown.source))
            node.outputs = dry_run.unknown_outputs(node)
            conclusion, reason, cells = "planned", "", []
        except GpuwheelError as error:
            conclusion, reason, cells = "failure", _located(error, node), []
        node.cells = cells or [whole]
        node.unfinished = len(node.cells)
        if not cells:
            self._settle(whole, conclusion or "skipped", reason if conclusion else "--matrix selects none of its cells")
        for cell in cells:
            cell.record = replace(cell.record, waits_on=whole.record.waits_on)
            self._tasks.append(partial(self._guarded, cell, self._admit))

    def _why_not(self, node: JobNode, whole: JobCell) -> tuple[JobConclusion | None, str]:
        caller = node.flow.caller
        if caller is None and node.id not in self.selected:
            return "skipped", "--job does not select it"
        is_spared = caller and self._survives_cancel(caller.node) and not self._is_interrupted
        cancelled = caller.cancellation.reason if caller else ""
        if not cancelled and not is_spared:
            cancelled = self.cancel_reason
        may_start = not self._is_interrupted and not node.flow.missed_its_turn
        try:
            if may_start and should_run(node, is_cancelled=bool(cancelled)):
                return None, ""
        except NotKnownError as error:
            whole.record = replace(whole.record, waits_on=(f"{error.unknown.source} (its condition)",))
            return None, ""
        if cancelled:
            return "cancelled", cancelled
        if node.history.results - {"success"} == {"not-run"}:
            absent = ", ".join(need.id for need in node.needs if need.result == "not-run")
            return "not-run", f"needs {absent or 'an earlier job'}, which did not run"
        return "skipped", why_skipped(node)

    def _guarded(self, cell: JobCell, act: Callable[[JobCell], None]) -> None:
        if cell.result:
            return
        try:
            act(cell)
        except NotKnownError as error:
            cell.record = replace(cell.record, waits_on=(*cell.record.waits_on, error.unknown.source))
            self._settle(cell, "planned")
        except GpuwheelError as error:
            self._settle(cell, "failure", _located(error, cell.node))

    def _admit(self, cell: JobCell) -> None:
        node = cell.node
        if not node.job.uses:
            obstacle = self.expander.specify(cell)
            if cell.record.key in self.earlier and not node.history.ran_afresh:
                cell.record = self.earlier[cell.record.key]
                self._finish(cell, "success", cell.record.outputs)
                return
            if self.executor is None or obstacle:
                self._settle(cell, "not-run" if self.executor else "planned", obstacle)
                return

        def make_ready() -> None:
            cell.record = replace(cell.record, queued=time.time())
            heapq.heappush(self._ready, (-node.remaining, next(self._order), cell))

        self.tickets.enter(cell, node.job.concurrency, cell.scope, make_ready, partial(self._cancel_cell, cell))

    def _dispatch(self) -> None:
        """Start what fits, longest remaining path first."""
        pool, blocked = self.expander.pool, []
        while self._ready and not pool.is_full:
            entry = heapq.heappop(self._ready)
            cell = entry[2]
            if cell.result:
                continue
            has_turn = cell.node.active < cell.node.max_parallel
            cell.share = pool.take(cell.spec.demand) if has_turn and cell.spec else None
            if not has_turn or (cell.spec and cell.share is None):
                blocked.append(entry)
                continue
            cell.is_active = True
            cell.node.active += 1
            self._guarded(cell, self._start)
        for entry in blocked:
            heapq.heappush(self._ready, entry)

    def _announce_queue(self) -> None:
        """Only those that have had to wait for a while. Most start at once, and are spared a record."""
        now = time.time()
        if now - self._announced > _ANNOUNCE_SECONDS:
            self._announced = now
            for _, _, cell in sorted(self._ready):
                is_new = cell.spec and not cell.result and cell.record.conclusion == "planned"
                if is_new and now - (cell.record.queued or now) > _ANNOUNCE_SECONDS:
                    cell.record = replace(cell.record, conclusion="queued")
                    self.emit(JobChanged(cell.record))

    def _start(self, cell: JobCell) -> None:
        if cell.spec and self.executor:
            cell.record = self.executor(cell, lambda record: self._reports.put((cell, record)))
        else:
            cell.called = self.expander.called_flow(cell)
            self._open(cell.called)

    def _requeue(self, cell: JobCell) -> None:
        """Its machine was lost. It keeps its turn in a concurrency group."""
        self._release(cell)
        self.emit(JobChanged(cell.record))
        heapq.heappush(self._ready, (-cell.node.remaining, next(self._order), cell))
        if cell.cancellation.reason:
            self._cancel_cell(cell, cell.cancellation.reason)

    def _release(self, cell: JobCell) -> None:
        if cell.share:
            self.expander.pool.give_back(cell.share)
        cell.node.active -= cell.is_active
        cell.share, cell.is_active = None, False

    def _cancel_cell(self, cell: JobCell, reason: str) -> None:
        if cell.result:
            return
        cell.cancellation.request(reason)
        if cell.called:
            self.tickets.admit_if_waiting(cell.called)
            for inner in list(cells_under(cell.called)):
                self._cancel_cell(inner, reason)
        elif not cell.is_active:
            self._settle(cell, "cancelled", reason)

    def _settle(self, cell: JobCell, conclusion: JobConclusion, reason: str = "") -> None:
        """End a cell that did not run."""
        outputs = {}
        if conclusion == "planned":
            try:
                outputs = dry_run.foresee(cell, self.expander.request)
                reason = self._note_blockers(cell)
            except GpuwheelError as error:
                conclusion, reason = "failure", _located(error, cell.node)
        errors = (Annotation("error", cell.record.name, reason),) if conclusion in ("failure", "cancelled") else ()
        known = {name: value for name, value in outputs.items() if isinstance(value, str)}
        cell.record = replace(cell.record, conclusion=conclusion, reason=reason, annotations=errors, outputs=known)
        cell.called = None
        self._finish(cell, conclusion, outputs)

    def _note_blockers(self, cell: JobCell) -> str:
        """Add what would stop a cell of a dry run to its record, and return all of that as one text."""
        from gpuwheel.runner.scheduling.blockers import find_blockers

        blockers = find_blockers(cell, self.expander)
        cell.record = replace(cell.record, blockers=tuple(blockers))
        return "; also ".join(blocker.message for blocker in blockers)

    def _finish(self, cell: JobCell, conclusion: str, outputs: Mapping[str, Any], *, ran: bool = False) -> None:
        node = cell.node
        is_tolerated = conclusion == "failure" and cell.record.continue_on_error
        cell.result = "success" if conclusion == "planned" or is_tolerated else conclusion
        if not cell.called:
            self.emit(JobChanged(cell.record))
        self._release(cell)
        self.tickets.leave(cell)
        node.not_run += [cell.record.name] if conclusion == "not-run" else []
        node.ran |= ran
        # Of a matrix of calls, only those that succeed have outputs.
        if cell.result == "success" or not (cell.called and cell.record.matrix):
            node.outputs.update({name: value for name, value in outputs.items() if value != ""})
        node.unfinished -= 1
        if node.unfinished == 0:
            self._tasks.append(partial(self._conclude, node))
        elif cell.result == "failure" and node.fail_fast:
            for sibling in node.cells:
                self._cancel_cell(
                    sibling, f'The strategy configuration was canceled because "{cell.record.name}" failed'
                )

    def _conclude(self, node: JobNode) -> None:
        node.result = combine([cell.result for cell in node.cells])
        for dependent in node.dependents:
            dependent.unmet -= 1
            if dependent.unmet == 0:
                self._tasks.append(partial(self._consider, dependent))
        flow = node.flow
        flow.unfinished -= 1
        if flow.unfinished == 0:
            self.tickets.leave(flow)
            if flow.caller:
                self._guarded(flow.caller, self._return)

    def _return(self, caller: JobCell) -> None:
        assert caller.called is not None
        nodes = caller.called.nodes.values()
        ran = any(node.ran for node in nodes)
        self._finish(caller, combine([node.result for node in nodes]), caller.called.outputs(), ran=ran)


def _located(error: GpuwheelError, node: JobNode) -> str:
    error.where = error.where or node.job.where
    return str(error)
