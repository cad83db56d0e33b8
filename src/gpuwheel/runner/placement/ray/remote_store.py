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
from gpuwheel.runner.placement.ray.hub import PIECE
from gpuwheel.runner.store.artifacts import Artifacts, is_expired
from gpuwheel.runner.store.records import Artifact, JobRecord, StoredFile

_PATIENCE_SECONDS = 120
_KEPT_ON_A_NODE = 20 * 2**30


class RemoteStore(Artifacts):
    def __init__(self, hub: Any, ticket: str) -> None:
        super().__init__(fleet_folder() / "blobs")
        self._hub, self._ticket = hub, ticket
        self.has_grown = False

    @property
    def artifacts(self) -> Artifacts:
        return self

    def ask(self, method: str, *arguments: object, patience: float = _PATIENCE_SECONDS) -> Any:
        try:
            return ray.get(getattr(self._hub, method).remote(*arguments), timeout=patience)
        except ray.exceptions.RayTaskError as error:
            raise (error.cause if isinstance(error.cause, GpuwheelError) else GpuwheelError(str(error.cause))) from None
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
        return super().verified(artifact, file) if is_expired(artifact) else self.fetch(file.sha256)

    def send(self, files: Sequence[StoredFile]) -> None:
        self.has_grown = True
        for digest in self.ask("lacking", sorted({file.sha256 for file in files})):
            with (self.blobs / digest).open("rb") as stream:
                for offset in range(0, (self.blobs / digest).stat().st_size + 1, PIECE):
                    self.ask("write", self._ticket, digest, offset, stream.read(PIECE))

    def fetch(self, digest: str) -> Path:
        """Of several jobs of a node that want a file at once, one gets it for all."""
        blob = self.blobs / digest
        with exclusive(self.blobs.with_name("fetching") / digest[:2], "fetching a file"):
            if blob.is_file() and file_digest(blob) == digest:
                blob.touch()
                return blob
            with replacing(blob) as scratch:
                with scratch.open("wb") as stream:
                    while stream.write(self.ask("read", digest, stream.tell())) == PIECE:
                        pass
                if file_digest(scratch) != digest:
                    raise GpuwheelError("a file of the run store is damaged", remedy="Run the job that makes it again.")
        self.has_grown = True
        return blob

    def trim(self) -> None:
        if self.has_grown:
            evict(self.blobs.glob("[0-9a-f]*"), _KEPT_ON_A_NODE)
