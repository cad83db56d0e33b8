"""Concurrency groups, across processes. The oldest ticket of a group runs, and the others wait."""

from msgspec import Struct

from gpuwheel.runner.store.database import Database

_LONGEST_QUEUE = 100


class QueuePosition(Struct, frozen=True):
    """Whether a ticket's holder may run, has to wait, or is cancelled."""

    may_run: bool
    cancellation: str
    """The reason why the holder is cancelled, or "" if it is not."""


class ConcurrencyGroups:
    """The queues of all `concurrency` groups. They are in the database, so that all processes share them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def enter(self, repository: str, group: str, *, cancel_in_progress: bool, queue: bool) -> int:
        """Join a group's queue, and return the new ticket.

        Tickets that are waiting are cancelled unless `queue` is set. `cancel_in_progress` cancels all earlier tickets.
        """
        name = f"{repository}\n{group.lower()}"
        reason = f"Canceling since a higher priority waiting request for {group} exists"
        query = self._database.query
        with self._database.transaction():
            earlier = [ticket for ticket, _ in self._live_tickets(name)]
            cancelled = []
            if cancel_in_progress:
                cancelled = earlier
            elif not queue:
                cancelled = earlier[1:]
            for ticket in cancelled:
                query("UPDATE tickets SET cancellation = ? WHERE id = ?", reason, ticket)

            refusal = ""
            if queue and len(earlier) > _LONGEST_QUEUE:
                refusal = f"Canceling since the queue of {group} is full"
            statement = "INSERT INTO tickets (name, owner, cancellation) VALUES (?, ?, ?) RETURNING id"
            return int(query(statement, name, self._database.owner(), refusal)[0][0])

    def standing(self, ticket: int) -> QueuePosition:
        """Return whether a ticket is first in its queue, and whether it has been cancelled."""
        ((name,),) = self._database.query("SELECT name FROM tickets WHERE id = ?", ticket)
        living = self._live_tickets(name)
        oldest, _ = living[0]
        return QueuePosition(may_run=oldest == ticket, cancellation=dict(living)[ticket])

    def leave(self, ticket: int) -> None:
        self._database.query("DELETE FROM tickets WHERE id = ?", ticket)

    def _live_tickets(self, name: str) -> list[tuple[int, str]]:
        """Return a group's tickets with their cancellations, oldest first, and delete those of dead processes."""
        living = []
        for ticket, owner, cancellation in self._database.query(
            "SELECT id, owner, cancellation FROM tickets WHERE name = ? ORDER BY id", name
        ):
            if self._database.is_alive(owner):
                living.append((ticket, cancellation))
            else:
                self.leave(ticket)
        return living
