"""The run store as a node sees it. Files come by digest, in pieces, and stay in the node's own folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray

from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import evict, replacing
from gpuwheel.core.junit import JunitCase
from gpuwheel.core.locks import exclusive
from gpuwheel.runner.placement.ray.connection import fleet_folder
from gpuwheel.runner.placement.ray.hub import CHUNK_BYTES
from gpuwheel.runner.store.artifacts import Artifacts, is_expired
from gpuwheel.runner.store.records import Artifact, JobRecord, StoredFile

_TIMEOUT_SECONDS = 120
_MOST_BYTES_ON_A_NODE = 20 * 2**30


class RemoteStore(Artifacts):
    """A job's access to the coordinator's run store, through the hub. File contents are cached on the node."""

    def __init__(self, hub: Any, ticket: str) -> None:
        super().__init__(fleet_folder() / "blobs")
        self._hub = hub
        self._ticket = ticket
        self.has_grown = False

    @property
    def artifacts(self) -> Artifacts:
        return self

    def ask(self, method: str, *arguments: object, timeout: float = _TIMEOUT_SECONDS) -> Any:
        """Call a method of the hub and return its result. Ray's errors become GpuwheelErrors."""
        try:
            return ray.get(getattr(self._hub, method).remote(*arguments), timeout=timeout)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, GpuwheelError):
                raise error.cause from None
            raise GpuwheelError(str(error.cause)) from None
        except ray.exceptions.RayError as error:
            raise GpuwheelError("the coordinator does not answer") from error

    def of_run(self, run_id: int) -> dict[int, Artifact]:
        return dict(self.ask("artifacts", run_id))

    def register(self, run_id: int, artifact: Artifact, *, overwrite: bool) -> int:
        self.send(artifact.files)
        return int(self.ask("register", self._ticket, run_id, artifact, overwrite))

    def remove(self, number: int) -> None:
        self.ask("remove", self._ticket, number)

    def save_cases(self, job: JobRecord, cases: Sequence[JunitCase]) -> None:
        self.ask("save_cases", self._ticket, job, cases)

    def verified(self, artifact: Artifact, file: StoredFile) -> Path:
        """Return the path of a file's contents on this node, after fetching them if needed."""
        if is_expired(artifact):
            return super().verified(artifact, file)  # This raises the usual error.
        return self.fetch(file.sha256)

    def send(self, files: Sequence[StoredFile]) -> None:
        """Upload the contents of those files that the run store does not have yet."""
        self.has_grown = True
        for digest in self.ask("missing_digests", sorted({file.sha256 for file in files})):
            with (self.blobs / digest).open("rb") as stream:
                for offset in range(0, (self.blobs / digest).stat().st_size + 1, CHUNK_BYTES):
                    self.ask("write", self._ticket, digest, offset, stream.read(CHUNK_BYTES))

    def fetch(self, digest: str) -> Path:
        """Return the path of a file's contents on this node, downloading them if they are missing or damaged.

        If several jobs on the node want the same file at once, only one of them downloads it.
        """
        blob = self.blobs / digest
        with exclusive(self.blobs.with_name("fetching") / digest[:2], "fetching a file"):
            if blob.is_file() and file_digest(blob) == digest:
                blob.touch()
                return blob
            with replacing(blob) as scratch:
                with scratch.open("wb") as stream:
                    while True:
                        chunk = self.ask("read", digest, stream.tell())
                        stream.write(chunk)
                        if len(chunk) != CHUNK_BYTES:
                            break
                if file_digest(scratch) != digest:
                    raise GpuwheelError("a file of the run store is damaged", remedy="Run the job that makes it again.")
        self.has_grown = True
        return blob

    def trim(self) -> None:
        """Evict old files from the node's cache if this job has added to it and it is too large."""
        if self.has_grown:
            evict(self.blobs.glob("[0-9a-f]*"), _MOST_BYTES_ON_A_NODE)
