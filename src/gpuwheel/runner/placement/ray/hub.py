"""The jobs' way to the run store: a Ray actor on the coordinator's machine, which ends when the coordinator does."""

import re
import threading
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.junit import JunitCase
from gpuwheel.runner.store.records import Artifact, JobRecord
from gpuwheel.runner.store.runs import Store

PIECE = 8 * 2**20


class Hub:
    """Each attempt at a job has a ticket. Once that is withdrawn, a node that was only slow can change nothing."""

    def __init__(self, root: Path) -> None:
        self._store = Store(root)
        self._blobs = self._store.artifacts.blobs
        self._blobs.mkdir(exist_ok=True)
        self._cancellations: dict[str, tuple[str, float]] = {}
        self._withdrawn: set[str] = set()
        self._uploaded: dict[str, list[int]] = {}
        self._lock = threading.Lock()

    def cancel(self, ticket: str, reason: str, grace: float) -> None:
        self._cancellations[ticket] = (reason, grace)

    def withdraw(self, ticket: str) -> None:
        with self._lock:
            self._withdrawn.add(ticket)
            self.cancel(ticket, "The coordinator has given this attempt up", 0)
            for number in self._uploaded.pop(ticket, ()):
                self._store.artifacts.remove(number)

    def cancellation(self, ticket: str) -> tuple[str, float] | None:
        return self._cancellations.get(ticket)

    def artifacts(self, run_id: int) -> dict[int, Artifact]:
        return self._store.artifacts.of_run(run_id)

    def register(self, ticket: str, run_id: int, artifact: Artifact, overwrite: bool) -> int:
        with self._lock:
            self._check(ticket)
            number = self._store.artifacts.register(run_id, artifact, overwrite=overwrite)
            self._uploaded.setdefault(ticket, []).append(number)
        return number

    def remove(self, ticket: str, number: int) -> None:
        self._check(ticket)
        self._store.artifacts.remove(number)

    def save_cases(self, ticket: str, job: JobRecord, cases: Sequence[JunitCase]) -> None:
        self._check(ticket)
        self._store.save_cases(job, cases)

    def lacking(self, digests: Sequence[str]) -> list[str]:
        """Those that it has count as new, so that no collection takes them before their record is there."""
        for blob in filter(Path.exists, map(self._blob, digests)):
            blob.touch()
        return [digest for digest in digests if not self._blob(digest).exists()]

    def read(self, digest: str, offset: int) -> bytes:
        try:
            with self._blob(digest).open("rb") as file:
                file.seek(offset)
                return file.read(PIECE)
        except FileNotFoundError:
            raise GpuwheelError("the run store has lost a file", remedy="Run the job that makes it again.") from None

    def write(self, ticket: str, digest: str, offset: int, piece: bytes) -> None:
        """A piece that is not whole is the last."""
        self._check(ticket)
        scratch = self._blob(digest).with_suffix(f".{ticket}")
        with scratch.open("ab" if offset else "wb") as file:
            file.write(piece)
        if len(piece) < PIECE:
            if file_digest(scratch) != digest:
                scratch.unlink()
                raise GpuwheelError("a file was damaged on its way to the run store", remedy="Run the job again.")
            scratch.replace(self._blob(digest))

    def _blob(self, digest: str) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise GpuwheelError(f"{digest!r} is no sha256")
        return self._blobs / digest

    def _check(self, ticket: str) -> None:
        if ticket in self._withdrawn:
            raise GpuwheelError("the coordinator has given this attempt up")
