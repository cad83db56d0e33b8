"""The concurrency groups that this run's workflows and jobs hold or wait for."""

from collections.abc import Callable

from msgspec import Struct

from gpuwheel.core import progress
from gpuwheel.core.errors import InputError
from gpuwheel.runner.language.expressions.evaluate import Scope
from gpuwheel.runner.language.model import Concurrency
from gpuwheel.runner.language.templates import Template, render, render_flag, render_text
from gpuwheel.runner.scheduling.graph import JobCell, WorkflowCall, enclosing
from gpuwheel.runner.store.concurrency import ConcurrencyGroups


class _Holding(Struct):
    ticket: int
    group: str
    admit: Callable[[], None] | None
    """None once it has been admitted."""
    cancel: Callable[[str], None]


class ConcurrencyQueue:
    def __init__(self, groups: ConcurrencyGroups | None, repository: str, mask: Callable[[str], str]) -> None:
        """Without `groups`, as in a dry run, everything is admitted at once."""
        self._groups = groups
        self._repository = repository
        self._mask = mask
        self._held: dict[WorkflowCall | JobCell, _Holding] = {}

    def enter(
        self,
        owner: WorkflowCall | JobCell,
        setting: Concurrency | Template | None,
        scope: Scope,
        admit: Callable[[], None],
        cancel: Callable[[str], None],
    ) -> None:
        if self._groups is None or not setting:
            admit()
            return
        if isinstance(setting, Template):
            setting = Concurrency.from_value(render(setting, scope))
        group = self._mask(render_text(setting.group, scope))
        cancels = render_flag(setting.cancel_in_progress, scope)
        queues = render_text(setting.queue, scope) == "max"
        if cancels and queues:
            raise InputError("queue: max and cancel-in-progress exclude each other", remedy="Remove one.")
        if any(self._held[outer].group == group for outer in enclosing(owner) if outer in self._held):
            raise InputError(
                f"it would wait for ever for the group {group!r}, which its workflow holds", remedy="Rename one."
            )
        ticket = self._groups.enter(self._repository, group, cancel_in_progress=cancels, queue=queues)
        self._held[owner] = _Holding(ticket, group, admit, cancel)
        self._check(owner)
        if self._held.get(owner) and self._held[owner].admit:
            progress.say(f"Waiting for the concurrency group {group}")

    def poll(self) -> None:
        for owner in list(self._held):
            if owner in self._held:
                self._check(owner)

    def admit_if_waiting(self, owner: WorkflowCall) -> None:
        """Let a cancelled workflow go on without its turn, so that each of its jobs gets a conclusion."""
        if (holding := self._held.get(owner)) and holding.admit:
            self.leave(owner)
            owner.missed_its_turn = True
            holding.admit()

    def leave(self, owner: WorkflowCall | JobCell) -> None:
        if self._groups and (holding := self._held.pop(owner, None)):
            self._groups.leave(holding.ticket)

    def _check(self, owner: WorkflowCall | JobCell) -> None:
        assert self._groups is not None
        holding = self._held[owner]
        standing = self._groups.standing(holding.ticket)
        if standing.cancellation:
            holding.cancel(standing.cancellation)
        elif standing.may_run and (admit := holding.admit):
            holding.admit = None
            admit()
