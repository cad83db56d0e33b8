"""What is kept of a run."""

from typing import Any, Literal

import msgspec

JobConclusion = Literal["success", "failure", "cancelled", "skipped", "not-run", "planned", "running", "interrupted"]
RunConclusion = Literal["success", "failure", "cancelled", "partial", "skipped", "planned", "running", "interrupted"]


class Annotation(msgspec.Struct, frozen=True):
    level: Literal["error", "warning", "notice"]
    job: str | None
    """The job's name, or None for the run as a whole."""
    message: str
    title: str = ""
    file: str = ""
    line: int | None = None


class StepRecord(msgspec.Struct, frozen=True):
    name: str
    conclusion: str
    seconds: float


class JobRecord(msgspec.Struct, frozen=True):
    """One matrix cell of one job."""

    key: str
    """The same in every attempt."""
    id: str
    name: str
    matrix: dict[str, Any]
    conclusion: JobConclusion
    callers: tuple[str, ...] = ()
    """The ids of the jobs that called this one's workflow, outermost first."""
    outputs: dict[str, str] = {}
    started: float | None = None
    seconds: float = 0
    reason: str = ""
    steps: tuple[StepRecord, ...] = ()
    summary: str = ""
    annotations: tuple[Annotation, ...] = ()
    log: str | None = None
    """Relative to the store."""
    continue_on_error: bool = False
    waits_on: tuple[str, ...] = ()
    """In a dry run, the outputs without which something about it is unknown."""
    planned_artifacts: tuple[str, ...] = ()


class StoredFile(msgspec.Struct, frozen=True, order=True):
    path: str
    mode: int
    size: int
    sha256: str


class Artifact(msgspec.Struct, frozen=True):
    name: str
    files: tuple[StoredFile, ...]
    sha256: str
    """Of the list of files, and so of their contents."""
    expires: float
    attempt: int

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class RunRecord(msgspec.Struct, frozen=True):
    """One attempt of a run."""

    id: int | None
    """None for a dry run, which is not stored."""
    attempt: int
    title: str
    workflow: str
    event: str
    ref: str
    sha: str
    started: float
    conclusion: RunConclusion = "running"
    seconds: float = 0
    reason: str = ""
    jobs: tuple[JobRecord, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    annotations: tuple[Annotation, ...] = ()
    """Those of the run as a whole. Each job has its own."""
