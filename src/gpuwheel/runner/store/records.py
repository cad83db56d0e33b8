"""The records that the store keeps of a run, its jobs and its artifacts."""

from typing import Any, Literal

import msgspec

from gpuwheel.core.promise import Promise

JobConclusion = Literal[
    "success", "failure", "cancelled", "skipped", "not-run", "planned", "queued", "running", "interrupted"
]
RunConclusion = Literal["success", "failure", "cancelled", "partial", "skipped", "planned", "running", "interrupted"]


class Annotation(msgspec.Struct, frozen=True):
    """An error, warning or notice from a job or from the run as a whole."""

    level: Literal["error", "warning", "notice"]
    job: str | None
    """The job's name, or None for the run as a whole."""
    message: str
    title: str = ""
    file: str = ""
    line: int | None = None


class StepRecord(msgspec.Struct, frozen=True):
    """The result of one step."""

    name: str
    conclusion: str
    seconds: float
    last_lines: tuple[str, ...] = ()
    """If its process failed, the last lines of its output that may say why."""


class TestTally(msgspec.Struct, frozen=True):
    """The counts of a job's test results. The test cases themselves are in a file beside its log."""

    passed: int
    failed: int
    skipped: int
    failures: dict[str, str] = {}
    """The messages of the first few failed tests, by their names."""


class FileAudit(msgspec.Struct, frozen=True):
    """What `gpuwheel audit` said of one file."""

    name: str
    size: int
    verdicts: dict[str, dict[str, str]]
    """The verdicts, by binary and then by GPU."""
    bytes_by_architecture: dict[str, int]


class Blocker(msgspec.Struct, frozen=True):
    """Something that would stop a job on this machine, as a dry run finds it."""

    kind: Literal["runner", "unsupported", "container", "root", "docker", "github", "secret", "needs"]
    message: str
    """What the job needs, and the option that helps if there is one."""


class JobRecord(msgspec.Struct, frozen=True):
    """One matrix cell of one job."""

    key: str
    """Identifies the cell within its run, and is the same in every attempt."""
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
    """The path of its log, relative to the store."""
    continue_on_error: bool = False
    waits_on: tuple[str, ...] = ()
    """In a dry run, the outputs of other jobs that are needed to plan it fully."""
    planned_artifacts: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    """The paths of the jobs that it waited for."""
    queued: float | None = None
    """When it was ready to start."""
    runner: str = ""
    """Its `runs-on` labels, separated by commas."""
    node: str = ""
    """The machine of a fleet that it ran on."""
    gpus: int = 0
    saved_seconds: float = 0
    """The time that the build cache saved it."""
    tests: TestTally | None = None
    audits: tuple[FileAudit, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    """What would stop it on this machine. Only a dry run looks for these."""
    promise: Promise | None = None
    """How far each wheel is proven on each GPU. Only the gate job of the generated pipeline has this."""

    @property
    def path(self) -> str:
        """The job's id after those of its callers, as in `caller/build`. All cells of a matrix share it."""
        return "/".join([*self.callers, self.id])

    @property
    def ended(self) -> float:
        return (self.started or 0) + self.seconds


class StoredFile(msgspec.Struct, frozen=True, order=True):
    """One file of an artifact. Its contents are stored under its sha256."""

    path: str
    mode: int
    size: int
    sha256: str


class Artifact(msgspec.Struct, frozen=True):
    """A named set of files that a job has uploaded."""

    name: str
    files: tuple[StoredFile, ...]
    sha256: str
    """The digest of the list of files, and so of their contents."""
    expires: float
    attempt: int

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class SourceState(msgspec.Struct, frozen=True):
    """The sources that an attempt ran. A later attempt may keep its successes and artifacts only if they are equal."""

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
    """The annotations of the run as a whole. Each job has its own."""
    repository: str = ""
    graph: dict[str, tuple[str, ...]] = {}
    """The workflow's jobs with their needs, including those that have not been reached."""
    source: SourceState | None = None
    """None for a dry run, and for an attempt from before version 2 of the store."""
