"""Runs, their attempts and their jobs."""

import shutil
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpuwheel.errors import InputError
from gpuwheel.store.artifacts import Artifacts
from gpuwheel.store.concurrency import Groups
from gpuwheel.store.database import Database, is_alive, this_process
from gpuwheel.store.records import JobRecord, RunRecord


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._database = Database(root)
        self.artifacts = Artifacts(self._database)
        self.groups = Groups(self._database)

    def begin(self, record: RunRecord, repository: str, request: bytes) -> RunRecord:
        """Start a new run, or the next attempt of the run that `record` names."""
        query = self._database.query
        with self._database.transaction():
            if record.id is None:
                ((run_id,),) = query(
                    "INSERT INTO runs (repository, request) VALUES (?, ?) RETURNING id", repository, request
                )
                record = replace(record, id=run_id, attempt=1)
            else:
                last = self._attempt(record.id, None)
                if last.conclusion == "running":
                    raise InputError(f"run {record.id} is still running", remedy="Wait for it, or cancel it.")
                record = replace(record, attempt=last.attempt + 1)
            row = (record.id, record.attempt, this_process(), msgspec.json.encode(record))
            query("INSERT INTO attempts (run, number, owner, record) VALUES (?, ?, ?, ?)", *row)
        (self.root / self.log_folder(record)).mkdir(parents=True, exist_ok=True)
        return record

    def update(self, run: RunRecord) -> None:
        record = msgspec.json.encode(replace(run, jobs=(), artifacts=()))
        self._database.query("UPDATE attempts SET record = ? WHERE run = ? AND number = ?", record, run.id, run.attempt)

    def save_job(self, run: RunRecord, job: JobRecord) -> None:
        statement = "INSERT INTO jobs VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET record = excluded.record"
        self._database.query(statement, run.id, run.attempt, job.key, msgspec.json.encode(job))

    def log_folder(self, run: RunRecord) -> Path:
        return Path("logs", str(run.id), str(run.attempt))

    def run(self, run_id: int, attempt: int | None = None) -> RunRecord:
        run = self._attempt(run_id, attempt)
        rows = self._database.query(
            "SELECT record FROM jobs WHERE run = ? AND attempt = ? ORDER BY rowid", run_id, run.attempt
        )
        jobs = [msgspec.json.decode(record, type=JobRecord) for (record,) in rows]
        if run.conclusion != "running":
            jobs = [replace(job, conclusion="interrupted") if job.conclusion == "running" else job for job in jobs]
        return replace(run, jobs=tuple(jobs), artifacts=tuple(self.artifacts.of_run(run_id).values()))

    def recent(self, limit: int) -> list[RunRecord]:
        """Return the last attempt of each run, newest first, without jobs."""
        rows = self._database.query("SELECT id FROM runs ORDER BY id DESC LIMIT ?", limit)
        return [self._attempt(run_id, None) for (run_id,) in rows]

    def request(self, run_id: int) -> bytes:
        self._attempt(run_id, None)
        return bytes(self._database.query("SELECT request FROM runs WHERE id = ?", run_id)[0][0])

    def request_cancel(self, run_id: int) -> None:
        run = self._attempt(run_id, None)
        if run.conclusion != "running":
            raise InputError(
                f"run {run_id} is not running: it is {run.conclusion}", remedy="There is nothing to cancel."
            )
        self._database.query(
            "UPDATE attempts SET cancel_requested = 1 WHERE run = ? AND number = ?", run_id, run.attempt
        )

    def is_cancel_requested(self, run: RunRecord) -> bool:
        statement = "SELECT 1 FROM attempts WHERE run = ? AND number = ? AND cancel_requested"
        return bool(self._database.query(statement, run.id, run.attempt))

    def forget_older_than(self, days: float) -> int:
        old = [
            run for run in self.recent(-1) if run.conclusion != "running" and run.started < time.time() - days * 86400
        ]
        for run in old:
            self._database.query("DELETE FROM runs WHERE id = ?", run.id)
            shutil.rmtree(self.root / self.log_folder(run).parent, ignore_errors=True)
        return len(old)

    def _attempt(self, run_id: int, number: int | None) -> RunRecord:
        statement = (
            "SELECT owner, record FROM attempts WHERE run = ? AND number = coalesce(?, number) ORDER BY number DESC"
        )
        for owner, record in self._database.query(statement, run_id, number):
            run = msgspec.json.decode(record, type=RunRecord)
            return (
                replace(run, conclusion="interrupted") if run.conclusion == "running" and not is_alive(owner) else run
            )
        what = f"attempt {number} of run {run_id}" if number else f"run {run_id}"
        raise InputError(f"there is no {what}", remedy="See `gpuwheel runs list`.")
