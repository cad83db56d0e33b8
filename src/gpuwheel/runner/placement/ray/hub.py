"""Gives jobs on other nodes access to the run store, through a Ray actor that ends with the coordinator."""

import re
import threading
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.junit import JunitCase
from gpuwheel.runner.store.records import Artifact, JobRecord
from gpuwheel.runner.store.runs import Store

CHUNK_BYTES = 8 * 2**20


class Hub:
    """The Ray actor, on the coordinator's machine, through which nodes use the run store and learn of cancellations.

    Each attempt at a job has a ticket. Once that is withdrawn, a node that was only slow can no longer change anything.
    """

    def __init__(self, root: Path) -> None:
        self._store = Store(root)
        self._blobs = self._store.artifacts.blobs
        self._blobs.mkdir(exist_ok=True)
        self._cancellations: dict[str, tuple[str, float]] = {}
        self._withdrawn: set[str] = set()
        self._uploaded: dict[str, list[int]] = {}
        self._lock = threading.Lock()

    def cancel(self, ticket: str, reason: str, grace: float) -> None:
        """Note that an attempt is to stop within `grace` seconds, for its node to find when it next asks."""
        self._cancellations[ticket] = (reason, grace)

    def withdraw(self, ticket: str) -> None:
        """Give an attempt up: cancel it, refuse its further writes, and remove the artifacts that it uploaded."""
        with self._lock:
            self._withdrawn.add(ticket)
            self.cancel(ticket, "The coordinator has given this attempt up", 0)
            for number in self._uploaded.pop(ticket, ()):
                self._store.artifacts.remove(number)

    def cancellation(self, ticket: str) -> tuple[str, float] | None:
        """Return the reason and the grace period if an attempt has been cancelled, and otherwise None."""
        return self._cancellations.get(ticket)

    def artifacts(self, run_id: int) -> dict[int, Artifact]:
        return self._store.artifacts.of_run(run_id)

    def register(self, ticket: str, run_id: int, artifact: Artifact, overwrite: bool) -> int:
        """Record an artifact whose contents have been uploaded, and return its number."""
        with self._lock:
            self._check_ticket(ticket)
            number = self._store.artifacts.register(run_id, artifact, overwrite=overwrite)
            self._uploaded.setdefault(ticket, []).append(number)
        return number

    def remove(self, ticket: str, number: int) -> None:
        self._check_ticket(ticket)
        self._store.artifacts.remove(number)

    def save_cases(self, ticket: str, job: JobRecord, cases: Sequence[JunitCase]) -> None:
        self._check_ticket(ticket)
        self._store.save_cases(job, cases)

    def missing_digests(self, digests: Sequence[str]) -> list[str]:
        """Return the digests whose contents the store does not have.

        The others are touched, so that garbage collection does not take them before their artifact is registered.
        """
        missing = []
        for digest in digests:
            blob = self._blob(digest)
            if blob.exists():
                blob.touch()
            else:
                missing.append(digest)
        return missing

    def read(self, digest: str, offset: int) -> bytes:
        """Return one chunk of a stored file, starting at `offset`."""
        try:
            with self._blob(digest).open("rb") as file:
                file.seek(offset)
                return file.read(CHUNK_BYTES)
        except FileNotFoundError:
            raise GpuwheelError("the run store has lost a file", remedy="Run the job that makes it again.") from None

    def write(self, ticket: str, digest: str, offset: int, chunk: bytes) -> None:
        """Append one chunk to an upload. A short chunk is the last, after which the file is verified and stored."""
        self._check_ticket(ticket)
        scratch = self._blob(digest).with_suffix(f".{ticket}")
        with scratch.open("ab" if offset else "wb") as file:
            file.write(chunk)
        if len(chunk) < CHUNK_BYTES:
            if file_digest(scratch) != digest:
                scratch.unlink()
                raise GpuwheelError("a file was damaged on its way to the run store", remedy="Run the job again.")
            scratch.replace(self._blob(digest))

    def _blob(self, digest: str) -> Path:
        """Return the path of the contents with a digest. Anything but a sha256 is refused."""
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise GpuwheelError(f"{digest!r} is no sha256")
        return self._blobs / digest

    def _check_ticket(self, ticket: str) -> None:
        """Fail if the attempt with this ticket has been withdrawn."""
        if ticket in self._withdrawn:
            raise GpuwheelError("the coordinator has given this attempt up")
