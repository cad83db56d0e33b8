"""Concurrency groups, across processes. The oldest ticket of a group runs, and the others wait."""

from msgspec import Struct

from gpuwheel.runner.store.database import Database

_LONGEST_QUEUE = 100


class QueuePosition(Struct, frozen=True):
    may_run: bool
    cancellation: str
    """Why the holder has to stop, if it has to."""


class ConcurrencyGroups:
    def __init__(self, database: Database) -> None:
        self._database = database

    def enter(self, repository: str, group: str, *, cancel_in_progress: bool, queue: bool) -> int:
        """Take a ticket. It replaces one that waits, unless the group queues."""
        name = f"{repository}\n{group.lower()}"
        reason = f"Canceling since a higher priority waiting request for {group} exists"
        query = self._database.query
        with self._database.transaction():
            earlier = [ticket for ticket, _ in self._living(name)]
            replaced = [] if queue else earlier[1:]
            for ticket in earlier if cancel_in_progress else replaced:
                query("UPDATE tickets SET cancellation = ? WHERE id = ?", reason, ticket)
            refusal = f"Canceling since the queue of {group} is full" if len(earlier) > _LONGEST_QUEUE and queue else ""
            statement = "INSERT INTO tickets (name, owner, cancellation) VALUES (?, ?, ?) RETURNING id"
            return int(query(statement, name, self._database.owner(), refusal)[0][0])

    def standing(self, ticket: int) -> QueuePosition:
        ((name,),) = self._database.query("SELECT name FROM tickets WHERE id = ?", ticket)
        living = self._living(name)
        return QueuePosition(living[0][0] == ticket, dict(living)[ticket])

    def leave(self, ticket: int) -> None:
        self._database.query("DELETE FROM tickets WHERE id = ?", ticket)

    def _living(self, name: str) -> list[tuple[int, str]]:
        living = []
        for ticket, owner, cancellation in self._database.query(
            "SELECT id, owner, cancellation FROM tickets WHERE name = ? ORDER BY id", name
        ):
            if self._database.is_alive(owner):
                living.append((ticket, cancellation))
            else:
                self.leave(ticket)
        return living
