"""Runs, their attempts and their jobs."""

import re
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


class RunFilter(msgspec.Struct, frozen=True):
    """An empty field lets every run pass."""

    conclusion: str = ""
    workflow: str = ""
    event: str = ""
    ref: str = ""
    repository: str = ""
    text: str = ""
    """A part of the title, the commit's id or the branch; or `#12` for that run or pull request."""
    before: int = 0
    after: int = 0
    """With this, the runs are those that come next after it, and not the newest."""
    part_of_ref: str = ""
    """Unlike `ref`, this also finds the branch that a pull request comes from."""


class Store:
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
            jobs = [_as_ended(job, run) for job in jobs]
        return replace(run, jobs=tuple(jobs), artifacts=tuple(self.artifacts.of_run(run_id).values()))

    def recent(self, limit: int, wanted: RunFilter | None = None) -> list[RunRecord]:
        """Return the last attempt of each run, newest first, without jobs."""
        wanted = wanted or RunFilter()
        # That a run was interrupted is known only from its owner's being gone.
        stored = "running" if wanted.conclusion == "interrupted" else wanted.conclusion
        fields = {
            "conclusion": stored,
            "workflow": wanted.workflow,
            "event": wanted.event,
            "repository": wanted.repository,
        }
        tests = {}
        if re.fullmatch(r"[\w./-]+", wanted.text, re.ASCII):
            # This rules most records out without parsing them.
            tests["instr(lower(CAST(record AS TEXT)), ?)"] = wanted.text.lower()
        tests |= {f"{_field(name)} = ?": value for name, value in fields.items()}
        tests[f"? IN ({_field('ref')}, substr({_field('ref')}, 12), substr({_field('ref')}, 11))"] = wanted.ref
        refs = f"{_field('ref')} || ' ' || coalesce({_field('source.ref')}, '')"
        tests[_contains(refs, wanted.part_of_ref)] = wanted.part_of_ref.lower()
        if re.fullmatch("#[0-9]+", wanted.text):
            pull_request = f"'#' || replace(replace({_field('ref')}, 'refs/pull/', ''), '/merge', '')"
            tests[f"? IN ('#' || run, {pull_request}, {_number_in_title(wanted.text)})"] = wanted.text
        else:
            words = f"{_field('title')} || ' ' || {_field('sha')} || ' ' || {refs}"
            tests[_contains(words, wanted.text)] = wanted.text.lower()
        given = {test: value for test, value in tests.items() if value}
        rows = self._database.query(
            "SELECT owner, record FROM attempts AS this WHERE run < ? AND run > ? "
            "AND number = (SELECT max(number) FROM attempts WHERE run = this.run) "
            f"{''.join(f'AND {test} ' for test in given)}ORDER BY run {'ASC' if wanted.after else 'DESC'} LIMIT ?",
            wanted.before or 2**62,
            wanted.after,
            *given.values(),
            -1 if stored == "running" else limit,
        )
        runs = [run for row in rows if wanted.conclusion in ("", (run := self._decoded(*row)).conclusion)]
        if limit >= 0:
            runs = runs[:limit]
        return runs[::-1] if wanted.after else runs

    def values_in_use(self, field: Literal["workflow", "event"]) -> list[str]:
        """Look only at the latest runs."""
        statement = f"SELECT DISTINCT {_field(field)} FROM (SELECT record FROM attempts ORDER BY run DESC LIMIT 1000)"
        return sorted(value for (value,) in self._database.query(statement))

    def job_seconds(self, run: RunRecord) -> float:
        """Return the time of the jobs that ran in one attempt, without reading them."""
        statement = (
            f"SELECT total({_field('seconds')}) FROM jobs WHERE run = ? AND attempt = ? AND {_field('started')} >= ?"
        )
        return float(self._database.query(statement, run.id, run.attempt, run.started)[0][0])

    def attempts_up_to(self, run: RunRecord) -> list[RunRecord]:
        """Return an attempt after the earlier ones of its run, which come without their jobs."""
        return [*(self._attempt(run.id or 0, number) for number in range(1, run.attempt)), run]

    def last_attempt(self, run_id: int) -> int:
        return self._attempt(run_id, None).attempt

    def save_cases(self, job: JobRecord, cases: Sequence[JunitCase]) -> None:
        (self.root / f"{job.log}.tests").write_bytes(msgspec.json.encode(cases))

    def cases_of(self, job: JobRecord) -> list[JunitCase]:
        file = self.root / f"{job.log}.tests"
        return msgspec.json.decode(file.read_bytes(), type=list[JunitCase]) if job.tests and file.is_file() else []

    def with_all_failures(self, run: RunRecord) -> RunRecord:
        """Return a run whose jobs name every test that failed. Their records have only the first ones."""
        jobs = []
        for job in run.jobs:
            if job.tests and job.tests.failed > len(job.tests.failures):
                stored = {case.name: case.message[:500] for case in self.cases_of(job) if case.verdict == "failed"}
                job = replace(job, tests=replace(job.tests, failures=job.tests.failures | stored))
            jobs.append(job)
        return replace(run, jobs=tuple(jobs))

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

    def collect_garbage(self, older_than_days: float | None) -> tuple[int, int]:
        """Delete expired artifacts and old runs. Return the number of those runs, and the bytes of artifacts freed.

        Files go before records, since on a full disk there is no room even for deleting a record.
        """
        limit = 0 if older_than_days is None else time.time() - older_than_days * 86400
        old = [run for run in self.recent(-1) if run.conclusion != "running" and run.started < limit]
        for run in old:
            shutil.rmtree(self.root / self.log_folder(run).parent, ignore_errors=True)
        freed = self.artifacts.collect_garbage(without_runs={run.id for run in old if run.id})
        for run in old:
            self._database.query("DELETE FROM runs WHERE id = ?", run.id)
        return len(old), freed

    def _attempt(self, run_id: int, number: int | None) -> RunRecord:
        statement = (
            "SELECT owner, record FROM attempts WHERE run = ? AND number = coalesce(?, number) ORDER BY number DESC"
        )
        for owner, record in self._database.query(statement, run_id, number):
            return self._decoded(owner, record)
        what = f"attempt {number} of run {run_id}" if number else f"run {run_id}"
        raise InputError(f"there is no {what}", remedy="See `gpuwheel runs list`.")

    def _decoded(self, owner: str, record: bytes) -> RunRecord:
        run = msgspec.json.decode(record, type=RunRecord)
        if run.conclusion != "running" or self._database.is_alive(owner):
            return run
        # The owner may have concluded it just after it was read.
        statement = "SELECT record FROM attempts WHERE run = ? AND number = ?"
        for (latest,) in self._database.query(statement, run.id, run.attempt):
            run = msgspec.json.decode(latest, type=RunRecord)
        return replace(run, conclusion="interrupted") if run.conclusion == "running" else run


def _as_ended(job: JobRecord, run: RunRecord) -> JobRecord:
    """Return a job of a run that is over. One that never ended lasted for as long as the run was known to live."""
    if job.conclusion == "running":
        seconds = max(0, run.started + run.seconds - (job.started or run.started))
        return replace(job, conclusion="interrupted", seconds=seconds)
    return replace(job, conclusion="interrupted") if job.conclusion == "queued" else job


def _contains(text: str, wanted: str) -> str:
    """Return the SQL test of whether a text has the parameter in it. SQLite's own `lower` is faster, but only ASCII."""
    return f"instr({'lower' if wanted.isascii() else 'unicode_lower'}({text}), ?)"


def _number_in_title(number: str) -> str:
    """Return the SQL for `#12` if a run's title has that number, as the title of a merged pull request does."""
    return f"iif({_field('title')} || ' ' GLOB '*{number}[^0-9]*', '{number}', '')"


def _field(name: str) -> str:
    return f"json_extract(CAST(record AS TEXT), '$.{name}')"
