"""The connection, the schema and its version."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.locks import OwnerLock, is_locked, lock_open_file

# Entry N takes a store from version N to N + 1. Entries are only ever added.
_MIGRATIONS = [
    """
    CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, repository TEXT NOT NULL, request TEXT NOT NULL);
    CREATE TABLE attempts (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, number INTEGER NOT NULL, owner TEXT NOT NULL,
        cancel_requested INTEGER NOT NULL DEFAULT 0, record TEXT NOT NULL, PRIMARY KEY (run, number));
    CREATE TABLE jobs (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, attempt INTEGER NOT NULL, key TEXT NOT NULL,
        record TEXT NOT NULL, UNIQUE (run, attempt, key));
    CREATE TABLE artifacts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        name TEXT NOT NULL, record TEXT NOT NULL, UNIQUE (run, name));
    CREATE TABLE tickets (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, owner TEXT NOT NULL, cancellation TEXT NOT NULL);
    """,
    # A request's `own_text` stood for several options, which now have names of their own.
    """
    UPDATE runs SET request = CAST(json_patch(CAST(request AS TEXT), json_object(
        'own_text', NULL, 'workflow_text', json_extract(CAST(request AS TEXT), '$.own_text'),
        'shares_cache', json('true'), 'trusted_cache_parts', json_array('trusted', 'build-cache/trusted'),
        'sandbox_is_optional', json('true'), 'needs_all_cells', json('true'))) AS BLOB)
    WHERE json_extract(CAST(request AS TEXT), '$.own_text') IS NOT NULL
    """,
]


class Database:
    """One connection, shared by the threads of a run. Other processes have their own."""

    def __init__(self, root: Path, *, alone: bool = False) -> None:
        """Open the database in `root`, and migrate it if needed.

        `alone` keeps other processes out. Only then can the store be opened without writing to the disk.
        """
        self.root = root
        self._lock = threading.RLock()
        self._ownership: OwnerLock | None = None
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
        with self._translating_errors():
            self._connection = sqlite3.connect(root / "runs.sqlite", 60, check_same_thread=False, isolation_level=None)
            self._connection.create_function("unicode_lower", 1, str.lower, deterministic=True)
            if alone:
                self.query("PRAGMA locking_mode = EXCLUSIVE")
            self._migrate()
            self._connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")

    def query(self, statement: str, *parameters: Any) -> Sequence[Any]:
        """Run one SQL statement, and return all its rows."""
        with self._lock, self._translating_errors():
            return self._connection.execute(statement, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run a block in one write transaction, which other threads and processes wait for."""
        with self._lock, self._translating_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def owner(self) -> str:
        """Return the name that marks attempts and tickets as this process's. It is alive until released."""
        with self._lock:
            if self._ownership is None:
                self._ownership = OwnerLock(self._lock_of(os.urandom(8).hex()))
            return self._ownership.file.stem

    def is_alive(self, owner: str) -> bool:
        """Check whether the process that an owner's name stands for still holds its lock file."""
        if is_locked(self._lock_of(owner)):
            return True
        with suppress(OSError):
            self._lock_of(owner).unlink()  # A process that was killed has left it.
        return False

    def release_owner(self) -> None:
        """Release this process's lock file, so that its attempts and tickets count as abandoned."""
        with self._lock:
            if self._ownership:
                self._ownership.release()
                self._ownership = None

    def _lock_of(self, owner: str) -> Path:
        # Version 1 named an owner PID:START, and Windows has no colons in file names.
        return self.root / "owners" / f"{owner.replace(':', '-')}.lock"

    def _migrate(self) -> None:
        """Bring the schema up to the current version."""
        if self._version() == len(_MIGRATIONS):
            return
        with (self.root / "runs.sqlite.lock").open("w") as lock:
            lock_open_file(lock.fileno())  # Two first runs may start at once.
            version = self._version()
            self.query("PRAGMA journal_mode = WAL")
            for number, script in enumerate(_MIGRATIONS[version:], version + 1):
                self._connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")

    def _version(self) -> int:
        """Return the schema's version, and fail if a newer gpuwheel wrote it."""
        ((version,),) = self.query("PRAGMA user_version")
        if version > len(_MIGRATIONS):
            raise InputError(
                f"has version {version}, and this gpuwheel reads up to {len(_MIGRATIONS)}",
                where=str(self.root),
                remedy="Upgrade gpuwheel, or set GPUWHEEL_DATA_DIR to another folder.",
            )
        return int(version)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn SQLite's errors into a GpuwheelError with a remedy."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            remedy = (
                "Check the free space; `gpuwheel runs gc` frees some. "
                "Finished jobs are kept, and `gpuwheel runs rerun --failed` goes on from them."
            )
            raise GpuwheelError(f"cannot use the run store: {error}", where=str(self.root), remedy=remedy) from error
