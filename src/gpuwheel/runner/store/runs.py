"""Stores and reads runs, their attempts and their jobs."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from gpuwheel.core.errors import InputError
from gpuwheel.core.junit import JunitCase
from gpuwheel.runner.store.artifacts import StoredArtifacts
from gpuwheel.runner.store.concurrency import ConcurrencyGroups
from gpuwheel.runner.store.database import Database
from gpuwheel.runner.store.records import JobRecord, RunRecord
from gpuwheel.runner.store.run_filter import RunFilter, record_field, sql_conditions


class Store:
    """The history of runs in one data folder: their records, logs, artifacts and concurrency groups."""

    def __init__(self, root: Path, *, alone: bool = False) -> None:
        self.root = root
        self._database = Database(root, alone=alone)
        self.artifacts = StoredArtifacts(self._database)
        self.groups = ConcurrencyGroups(self._database)

    def begin(self, record: RunRecord, repository: str, request: bytes) -> RunRecord:
        """Start a new run, or the next attempt of the run that `record` names.

        The artifacts of earlier attempts are deleted if they were made from another source.
        """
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
                if last.source != record.source:
                    query("DELETE FROM artifacts WHERE run = ?", record.id)
                record = replace(record, attempt=last.attempt + 1)
            row = (record.id, record.attempt, self._database.owner(), msgspec.json.encode(record))
            query("INSERT INTO attempts (run, number, owner, record) VALUES (?, ?, ?, ?)", *row)
        (self.root / self.log_folder(record)).mkdir(parents=True, exist_ok=True)
        return record

    def close(self) -> None:
        """Give up what this process owns. An attempt that it has not concluded is then `interrupted`."""
        self._database.release_owner()

    def update(self, run: RunRecord) -> None:
        """Save an attempt's own record. Its jobs and artifacts are saved separately."""
        record = msgspec.json.encode(replace(run, jobs=(), artifacts=()))
        self._database.query("UPDATE attempts SET record = ? WHERE run = ? AND number = ?", record, run.id, run.attempt)

    def save_job(self, run: RunRecord, job: JobRecord) -> None:
        statement = "INSERT INTO jobs VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET record = excluded.record"
        self._database.query(statement, run.id, run.attempt, job.key, msgspec.json.encode(job))

    def log_folder(self, run: RunRecord) -> Path:
        """Return the folder of an attempt's logs, relative to the store."""
        return Path("logs", str(run.id), str(run.attempt))

    def run(self, run_id: int, attempt: int | None = None) -> RunRecord:
        """Return an attempt of a run, by default the last, with its jobs and artifacts."""
        run = self._attempt(run_id, attempt)
        rows = self._database.query(
            "SELECT record FROM jobs WHERE run = ? AND attempt = ? ORDER BY rowid", run_id, run.attempt
        )
        jobs = [msgspec.json.decode(record, type=JobRecord) for (record,) in rows]
        if run.conclusion != "running":
            jobs = [_interrupt_if_unfinished(job, run) for job in jobs]
        return replace(run, jobs=tuple(jobs), artifacts=tuple(self.artifacts.of_run(run_id).values()))

    def recent(self, limit: int, wanted: RunFilter | None = None) -> list[RunRecord]:
        """Return the last attempt of each run that matches, newest first and without jobs. A `limit` of -1 is none."""
        wanted = wanted or RunFilter()
        conditions = sql_conditions(wanted)
        further_conditions = "".join(f"AND {condition} " for condition in conditions)
        order = "ASC" if wanted.after else "DESC"
        # SQL cannot tell running runs from interrupted ones, so those are limited only after they are decoded.
        row_limit = -1 if wanted.stored_conclusion == "running" else limit
        rows = self._database.query(
            "SELECT owner, record FROM attempts AS this WHERE run < ? AND run > ? "
            "AND number = (SELECT max(number) FROM attempts WHERE run = this.run) "
            f"{further_conditions}ORDER BY run {order} LIMIT ?",
            wanted.before or 2**62,
            wanted.after,
            *conditions.values(),
            row_limit,
        )

        runs = [self._decode_attempt(owner, record) for owner, record in rows]
        if wanted.conclusion:
            runs = [run for run in runs if run.conclusion == wanted.conclusion]
        if limit >= 0:
            runs = runs[:limit]
        if wanted.after:
            runs.reverse()
        return runs

    def values_in_use(self, field: Literal["workflow", "event"]) -> list[str]:
        """Return the workflows or events that the latest 1,000 attempts have."""
        statement = (
            f"SELECT DISTINCT {record_field(field)} FROM (SELECT record FROM attempts ORDER BY run DESC LIMIT 1000)"
        )
        return sorted(value for (value,) in self._database.query(statement))

    def job_seconds(self, run: RunRecord) -> float:
        """Return the time of the jobs that ran in one attempt, without reading them."""
        seconds, started = record_field("seconds"), record_field("started")
        statement = f"SELECT total({seconds}) FROM jobs WHERE run = ? AND attempt = ? AND {started} >= ?"
        return float(self._database.query(statement, run.id, run.attempt, run.started)[0][0])

    def attempts_up_to(self, run: RunRecord) -> list[RunRecord]:
        """Return a run's earlier attempts, without their jobs, followed by the given one."""
        return [*(self._attempt(run.id or 0, number) for number in range(1, run.attempt)), run]

    def last_attempt(self, run_id: int) -> int:
        """Return the number of a run's last attempt."""
        return self._attempt(run_id, None).attempt

    def save_cases(self, job: JobRecord, cases: Sequence[JunitCase]) -> None:
        """Write a job's test cases to a file beside its log."""
        (self.root / f"{job.log}.tests").write_bytes(msgspec.json.encode(cases))

    def cases_of(self, job: JobRecord) -> list[JunitCase]:
        """Return the test cases that were saved for a job."""
        file = self.root / f"{job.log}.tests"
        if not job.tests or not file.is_file():
            return []
        return msgspec.json.decode(file.read_bytes(), type=list[JunitCase])

    def with_all_failures(self, run: RunRecord) -> RunRecord:
        """Return a run whose jobs name every test that failed. Their records have only the first ones."""
        jobs = []
        for job in run.jobs:
            if job.tests and job.tests.failed > len(job.tests.failures):
                failures = dict(job.tests.failures)
                for case in self.cases_of(job):
                    if case.verdict == "failed":
                        failures[case.name] = case.message[:500]
                job = replace(job, tests=replace(job.tests, failures=failures))
            jobs.append(job)
        return replace(run, jobs=tuple(jobs))

    def request(self, run_id: int) -> bytes:
        """Return the encoded RunRequest that a run was started with."""
        self._attempt(run_id, None)  # This fails if there is no such run.
        return bytes(self._database.query("SELECT request FROM runs WHERE id = ?", run_id)[0][0])

    def request_cancel(self, run_id: int) -> None:
        """Mark a running run as to be cancelled, for the process that runs it to notice."""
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

    def collect_garbage(self, older_than_days: float | None) -> tuple[int, int]:
        """Delete expired artifacts and old runs. Returns the number of those runs, and the bytes of artifacts freed.

        Files go before records, since on a full disk there is no room even for deleting a record.
        """
        cutoff = 0.0
        if older_than_days is not None:
            cutoff = time.time() - older_than_days * 86400
        old = [run for run in self.recent(-1) if run.conclusion != "running" and run.started < cutoff]

        for run in old:
            shutil.rmtree(self.root / self.log_folder(run).parent, ignore_errors=True)
        freed = self.artifacts.collect_garbage(without_runs={run.id for run in old if run.id})
        for run in old:
            self._database.query("DELETE FROM runs WHERE id = ?", run.id)
        return len(old), freed

    def _attempt(self, run_id: int, number: int | None) -> RunRecord:
        """Return one attempt without its jobs, or the last one if `number` is None. Fails if there is none."""
        statement = (
            "SELECT owner, record FROM attempts WHERE run = ? AND number = coalesce(?, number) ORDER BY number DESC"
        )
        for owner, record in self._database.query(statement, run_id, number):
            return self._decode_attempt(owner, record)
        what = f"run {run_id}"
        if number:
            what = f"attempt {number} of {what}"
        raise InputError(f"there is no {what}", remedy="See `gpuwheel runs list`.")

    def _decode_attempt(self, owner: str, record: bytes) -> RunRecord:
        """Decode an attempt's record. One that is stored as running but whose owner has died is interrupted."""
        run = msgspec.json.decode(record, type=RunRecord)
        if run.conclusion != "running" or self._database.is_alive(owner):
            return run
        # The owner may have concluded it just after it was read.
        statement = "SELECT record FROM attempts WHERE run = ? AND number = ?"
        for (latest,) in self._database.query(statement, run.id, run.attempt):
            run = msgspec.json.decode(latest, type=RunRecord)
        if run.conclusion == "running":
            return replace(run, conclusion="interrupted")
        return run


def _interrupt_if_unfinished(job: JobRecord, run: RunRecord) -> JobRecord:
    """Return a job of a run that is over, marked as interrupted if it never ended.

    A job that was running counts as having lasted for as long as the run was known to be alive.
    """
    if job.conclusion == "running":
        seconds = max(0, run.started + run.seconds - (job.started or run.started))
        return replace(job, conclusion="interrupted", seconds=seconds)
    if job.conclusion == "queued":
        return replace(job, conclusion="interrupted")
    return job
