"""What is kept of a run."""

from typing import Any, Literal

import msgspec

from gpuwheel.core.promise import Promise

JobConclusion = Literal[
    "success", "failure", "cancelled", "skipped", "not-run", "planned", "queued", "running", "interrupted"
]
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
    last_lines: tuple[str, ...] = ()
    """If its process failed, the last lines of its output that may say why."""


class TestTally(msgspec.Struct, frozen=True):
    """All of a job's test cases are in a file beside its log."""

    passed: int
    failed: int
    skipped: int
    failures: dict[str, str] = {}
    """The first few, with their messages."""


class FileAudit(msgspec.Struct, frozen=True):
    """What `gpuwheel audit` said of one file."""

    name: str
    size: int
    verdicts: dict[str, dict[str, str]]
    """By binary, and then by GPU."""
    bytes_by_architecture: dict[str, int]


class Blocker(msgspec.Struct, frozen=True):
    """Something that would stop a job on this machine, as a dry run finds it."""

    kind: Literal["runner", "unsupported", "container", "root", "docker", "github", "secret", "needs"]
    message: str
    """What the job needs, and the option that helps if there is one."""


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
    needs: tuple[str, ...] = ()
    """The paths of the jobs that it waited for."""
    queued: float | None = None
    """When it was ready to start."""
    runner: str = ""
    """Its labels."""
    node: str = ""
    """The machine of a fleet that it ran on."""
    gpus: int = 0
    saved_seconds: float = 0
    """What the build cache spared it."""
    tests: TestTally | None = None
    audits: tuple[FileAudit, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    """Only a dry run looks for them."""
    promise: Promise | None = None
    """Only the gate of the table's pipeline has one."""

    @property
    def path(self) -> str:
        """Names its job in the whole run, and is the same for all cells of that."""
        return "/".join([*self.callers, self.id])

    @property
    def ended(self) -> float:
        return (self.started or 0) + self.seconds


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


class SourceState(msgspec.Struct, frozen=True):
    """What an attempt ran. Only an attempt with an equal state may keep its successes and artifacts."""

    commit: str
    ref: str
    """The branch or tag, also where the event has a ref of its own, as a pull request does."""
    ref_commit: str
    """What that ref pointed to. It differs from `commit` where --ref named one that was not checked out."""
    tree: str
    """The digest of the working tree's files. It is empty if no job of the workflow can read them."""
    workflow: str
    """The digest of the workflow's text."""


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
    repository: str = ""
    graph: dict[str, tuple[str, ...]] = {}
    """The workflow's jobs with their needs, including those that have not been reached."""
    source: SourceState | None = None
    """None for a dry run, and for an attempt from before version 2 of the store."""
