"""Artifacts: lists of files whose contents are stored once, under their sha256."""

import hashlib
import os
import re
import shutil
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping
from pathlib import Path
from typing import IO

import msgspec

from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.files import replacing
from gpuwheel.runner.store.database import Database
from gpuwheel.runner.store.records import Artifact, RunRecord, StoredFile

_FORBIDDEN_IN_PATHS = '":<>|*?\r\n\\'
# An upload stores its files before its record, so a new file without one is no garbage yet.
_GRACE_SECONDS = 3600
_REMAKE = "Run the job that makes it again."


def is_expired(artifact: Artifact) -> bool:
    return artifact.expires <= time.time()


class Artifacts(ABC):
    """Stores and extracts artifacts. File contents are in a local folder, and subclasses keep the records."""

    def __init__(self, blobs: Path) -> None:
        self.blobs = blobs

    @abstractmethod
    def of_run(self, run_id: int) -> dict[int, Artifact]:
        """Return a run's artifacts, by their numbers."""

    @abstractmethod
    def register(self, run_id: int, artifact: Artifact, *, overwrite: bool) -> int:
        """Record an artifact and return its number. It replaces an earlier attempt's artifact of the same name."""

    @abstractmethod
    def remove(self, number: int) -> None:
        """Delete an artifact's record. Its contents stay until they are collected as garbage."""

    def add(
        self, run: RunRecord, name: str, files: Mapping[str, Path], days: float, *, overwrite: bool
    ) -> tuple[int, Artifact]:
        """Store files, keyed by their relative paths, as an artifact for `days`. Returns its number and its record."""
        if name in ("", ".", "..") or re.search(f"[/\0{re.escape(_FORBIDDEN_IN_PATHS)}]", name):
            raise InputError(
                f"{name!r} cannot name an artifact", remedy='Leave out / \\ " : < > | * ? and line breaks.'
            )
        stored = tuple(sorted(self.store(_checked_path(path), file) for path, file in files.items()))
        digest = hashlib.sha256(msgspec.json.encode([(file.path, file.sha256) for file in stored])).hexdigest()
        artifact = Artifact(name, stored, digest, time.time() + days * 86400, run.attempt)
        return self.register(run.id or 0, artifact, overwrite=overwrite), artifact

    def extract(self, artifact: Artifact, folder: Path) -> None:
        """Write an artifact's files, each only once its contents have been verified."""
        for file in artifact.files:
            target = folder / _checked_path(file.path)
            if not target.parent.resolve().is_relative_to(folder.resolve()):
                raise GpuwheelError(f"a link would take {file.path} out of {folder}", remedy="Download it elsewhere.")
            blob = self.verified(artifact, file)
            with replacing(target) as scratch, scratch.open("xb") as copy, blob.open("rb") as source:
                shutil.copyfileobj(source, copy, 2**20)

    def verified(self, artifact: Artifact, file: StoredFile) -> Path:
        """Return the path of a stored file's contents, after checking that they are neither expired nor damaged."""
        blob = self.blobs / file.sha256
        if is_expired(artifact):
            raise GpuwheelError(f"the artifact {artifact.name!r} has expired", remedy=_REMAKE)
        if not blob.is_file() or file_digest(blob) != file.sha256:
            raise GpuwheelError(f"{file.path} of the artifact {artifact.name!r} is damaged", remedy=_REMAKE)
        return blob

    def store(self, path: str, file: Path) -> StoredFile:
        """Copy a file's contents into the store under their sha256, and return its record with the name `path`."""
        self.blobs.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(dir=self.blobs)
        scratch = Path(name)
        try:
            with os.fdopen(descriptor, "wb") as copy:
                digest = _copy_and_hash(file, copy)
            stored = StoredFile(path, file.stat().st_mode & 0o777, scratch.stat().st_size, digest)
            scratch.replace(self.blobs / digest)
        finally:
            scratch.unlink(missing_ok=True)
        return stored


class StoredArtifacts(Artifacts):
    """The artifacts of this machine's run store, whose records are in its database."""

    def __init__(self, database: Database) -> None:
        super().__init__(database.root / "blobs")
        self._database = database

    def of_run(self, run_id: int) -> dict[int, Artifact]:
        rows = self._database.query("SELECT id, record FROM artifacts WHERE run = ? ORDER BY name", run_id)
        return {number: msgspec.json.decode(record, type=Artifact) for number, record in rows}

    def register(self, run_id: int, artifact: Artifact, *, overwrite: bool) -> int:
        """Record an artifact and return its number. Only with `overwrite` may one attempt use a name twice."""
        query, name = self._database.query, artifact.name
        with self._database.transaction():
            for (record,) in query("DELETE FROM artifacts WHERE run = ? AND name = ? RETURNING record", run_id, name):
                if not overwrite and msgspec.json.decode(record, type=Artifact).attempt == artifact.attempt:
                    remedy = "Give each job's artifact a name of its own, or set overwrite: true."
                    raise GpuwheelError(f"this run already has an artifact named {name!r}", remedy=remedy)
            statement = "INSERT INTO artifacts (run, name, record) VALUES (?, ?, ?) RETURNING id"
            ((number,),) = query(statement, run_id, name, msgspec.json.encode(artifact))
        return int(number)

    def remove(self, number: int) -> None:
        self._database.query("DELETE FROM artifacts WHERE id = ?", number)

    def collect_garbage(self, without_runs: Container[int] = ()) -> int:
        """Delete the contents that no unexpired artifact uses, and return their size. The records stay."""
        used: set[str] = set()
        for run_id, record in self._database.query("SELECT run, record FROM artifacts"):
            if run_id in without_runs:
                continue
            artifact = msgspec.json.decode(record, type=Artifact)
            if not is_expired(artifact):
                used.update(file.sha256 for file in artifact.files)

        freed = 0
        for blob in self.blobs.glob("*"):
            status = blob.stat()
            if blob.name not in used and status.st_mtime < time.time() - _GRACE_SECONDS:
                freed += status.st_size
                blob.unlink()
        return freed


def _checked_path(path: str) -> str:
    """Return `path` if it is a plain relative path that an artifact may have, and fail otherwise."""
    has_forbidden_character = not path.isprintable() or any(character in _FORBIDDEN_IN_PATHS for character in path)
    if has_forbidden_character or {"", ".", ".."} & set(path.split("/")):
        raise InputError(f"an artifact cannot hold the path {path!r}", remedy="Rename the file, or pack it with tar.")
    return path


def _copy_and_hash(source: Path, target: IO[bytes]) -> str:
    """Copy a file to a stream, and return the sha256 of what was copied."""
    digest = hashlib.sha256()
    with source.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
            target.write(chunk)
    return digest.hexdigest()
