"""Makes a run's workflows and jobs wait for their turn in their concurrency groups."""

from collections.abc import Callable

from msgspec import Struct

from gpuwheel.core import progress
from gpuwheel.core.errors import InputError
from gpuwheel.runner.language.expressions.evaluate import Scope
from gpuwheel.runner.language.model import Concurrency
from gpuwheel.runner.language.templates import Template, render, render_flag, render_text
from gpuwheel.runner.scheduling.graph import JobCell, WorkflowCall, ancestors
from gpuwheel.runner.store.concurrency import ConcurrencyGroups


class _Membership(Struct):
    """A workflow's or a cell's place in a concurrency group."""

    ticket: int
    group: str
    admit: Callable[[], None] | None
    """Called when its turn comes, and None from then on."""
    cancel: Callable[[str], None]
    """Called with the reason when a newer member of the group cancels it."""


class ConcurrencyQueue:
    """This run's members of the concurrency groups, which all runs in the store share."""

    def __init__(self, groups: ConcurrencyGroups | None, repository: str, mask: Callable[[str], str]) -> None:
        """Without `groups`, as in a dry run, everything is admitted at once."""
        self._groups = groups
        self._repository = repository
        self._mask = mask
        self._members: dict[WorkflowCall | JobCell, _Membership] = {}

    def enter(
        self,
        owner: WorkflowCall | JobCell,
        setting: Concurrency | Template | None,
        scope: Scope,
        admit: Callable[[], None],
        cancel: Callable[[str], None],
    ) -> None:
        """Join the group that `setting` names. `admit` is called when it is the owner's turn, which may be at once."""
        if self._groups is None or setting is None:
            admit()
            return

        if isinstance(setting, Template):
            setting = Concurrency.from_value(render(setting, scope))
        group = self._mask(render_text(setting.group, scope))
        cancels_others = render_flag(setting.cancel_in_progress, scope)
        queues = render_text(setting.queue, scope) == "max"
        if cancels_others and queues:
            raise InputError("queue: max and cancel-in-progress exclude each other", remedy="Remove one.")
        self._check_for_deadlock(owner, group)

        ticket = self._groups.enter(self._repository, group, cancel_in_progress=cancels_others, queue=queues)
        self._members[owner] = _Membership(ticket, group, admit, cancel)
        self._admit_or_cancel(owner)
        if self._is_waiting(owner):
            progress.say(f"Waiting for the concurrency group {group}")

    def poll(self) -> None:
        """Admit the members whose turn has come, and cancel those that have been superseded."""
        for owner in list(self._members):
            if owner in self._members:  # Cancelling one member may have removed another.
                self._admit_or_cancel(owner)

    def admit_if_waiting(self, owner: WorkflowCall) -> None:
        """Let a cancelled workflow go on without its turn, so that each of its jobs gets a conclusion."""
        member = self._members.get(owner)
        if member and member.admit:
            self.leave(owner)
            owner.missed_its_turn = True
            member.admit()

    def leave(self, owner: WorkflowCall | JobCell) -> None:
        """Give up the owner's place in its group, if it has one."""
        member = self._members.pop(owner, None)
        if member and self._groups:
            self._groups.leave(member.ticket)

    def _is_waiting(self, owner: WorkflowCall | JobCell) -> bool:
        return owner in self._members and self._members[owner].admit is not None

    def _check_for_deadlock(self, owner: WorkflowCall | JobCell, group: str) -> None:
        """Refuse a group that an enclosing workflow or calling job is in, since that cannot end before the owner."""
        for outer in ancestors(owner):
            if outer in self._members and self._members[outer].group == group:
                raise InputError(
                    f"it would wait for ever for the group {group!r}, which its workflow holds", remedy="Rename one."
                )

    def _admit_or_cancel(self, owner: WorkflowCall | JobCell) -> None:
        """Ask the store where a member stands in its group, and act on any change."""
        assert self._groups is not None
        member = self._members[owner]
        standing = self._groups.standing(member.ticket)
        if standing.cancellation:
            member.cancel(standing.cancellation)
        elif standing.may_run and member.admit:
            admit = member.admit
            member.admit = None
            admit()
