"""The promise table: how far a run has proven each wheel on each promised GPU.

The pipeline's gate works it out, and the runner stores it with the run and shows it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, Protocol

import msgspec
from msgspec.structs import replace

from gpuwheel.core.ci_output import markdown_table, markdown_text

Level = Literal[
    "not built", "build failed", "built", "load failed", "loaded", "test failed", "tested", "kernels launched"
]
FAILED_LEVELS = ("build failed", "load failed", "test failed")
TESTED_LEVELS = ("tested", "kernels launched")


class JobAnnotation(Protocol):
    """An error, warning or notice that a job has reported."""

    @property
    def level(self) -> str: ...
    @property
    def title(self) -> str: ...
    @property
    def message(self) -> str: ...


class FinishedJob(Protocol):
    """The runner's record of a job, which has reasons for failures that the gate cannot see."""

    @property
    def name(self) -> str: ...
    @property
    def conclusion(self) -> str: ...
    @property
    def reason(self) -> str: ...
    @property
    def annotations(self) -> Sequence[JobAnnotation]: ...


class Note(msgspec.Struct, frozen=True):
    """Something that failed, was not checked, or limits what a level means."""

    subject: str
    reason: str = ""
    job: str = ""
    """The name of the job that it is about."""

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}" if self.reason else self.subject


class Proof(msgspec.Struct, frozen=True):
    """How far one wheel got, on one GPU or on none."""

    level: Level
    models: tuple[str, ...] = ()
    """The GPUs that really ran its tests."""
    kernels: str = ""
    """How many of its kernels launched, in words."""
    reused_from: tuple[str, ...] = ()
    """The ids of the earlier runs whose results stand for tests. An id is empty if it was not recorded."""
    is_incomplete: bool = False
    """Whether a planned test has not passed, although another has."""
    notes: tuple[Note, ...] = ()
    jobs: tuple[str, ...] = ()
    """The names of the jobs whose files and passed receipts the level rests on."""
    is_doubtful: bool = False
    """Whether one of those jobs did not succeed in the attempt that is shown."""

    @property
    def conclusion(self) -> Literal["success", "partial", "failure", "not-run"]:
        if self.level in FAILED_LEVELS:
            return "failure"
        if self.level not in TESTED_LEVELS:
            return "not-run"
        return "partial" if self.is_incomplete or self.is_doubtful else "success"

    @property
    def label(self) -> str:
        return f"{self.level}, in part" if self.is_incomplete else self.level

    def remarks(self) -> list[str]:
        """Return the footnotes of this table cell: the GPUs that ran, the kernels, reused results and notes."""
        remarks = []
        if self.models:
            remarks.append(f"Ran on {', '.join(self.models)}")
        if self.kernels:
            remarks.append(self.kernels)
        for run in self.reused_from:
            remarks.append(f"Reused from run {run}" if run else "Reused from an earlier run")
        return remarks + [str(note) for note in self.notes]

    def explained_by(self, jobs: Mapping[str, FinishedJob]) -> "Proof":
        """Return a copy whose notes give the runner's reasons for jobs that failed or did not run."""
        notes = []
        for note in self.notes:
            job = jobs.get(note.job)
            if job and job.conclusion == "not-run":
                notes.append(replace(note, reason=job.reason or note.reason))
            elif job and self.level == "build failed":
                notes.append(replace(note, reason=_first_error(job) or note.reason))
            else:
                notes.append(note)
        # A rerun keeps the artifacts of earlier attempts, and so their files and receipts.
        unsuccessful = [name for name in self.jobs if name in jobs and jobs[name].conclusion != "success"]
        for name in unsuccessful:
            notes.append(Note("Its job did not succeed in this attempt", "the result may be an earlier one's", name))
        return replace(self, notes=tuple(notes), is_doubtful=bool(unsuccessful))


def _first_error(job: FinishedJob) -> str:
    """Return the first line of a job's first error annotation, or an empty string if it has none."""
    for annotation in job.annotations:
        if annotation.level == "error":
            first_line = annotation.message.partition("\n")[0]
            return f"{annotation.title}: {first_line}" if annotation.title else first_line
    return ""


class WheelProofs(msgspec.Struct, frozen=True):
    """One row of the promise table: a wheel, and how far it got on the CPU and on each GPU."""

    name: str
    """The file's name, or the id of the cell that made no file."""
    sha256: str
    """Empty if there is no file."""
    without_gpu: Proof
    """Its build, its load checks and its tests on the CPU."""
    gpus: dict[str, Proof]
    """By the name of each GPU that it is promised to run on."""


class Promise(msgspec.Struct, frozen=True):
    """The promise table of a run, with the reasons that keep its wheels from being released."""

    gpus: tuple[str, ...]
    wheels: tuple[WheelProofs, ...]
    obstacles: tuple[str, ...] = ()
    """Why the files cannot be released. There are none if they can."""
    advice: str = ""
    """What else there is to know about releasing them."""

    @property
    def verdict(self) -> str:
        return "Cannot be released" if self.obstacles else "Can be released"

    @property
    def headings(self) -> list[str]:
        return ["Wheel", "CPU", *self.gpus]

    def proofs_of(self, wheel: WheelProofs) -> list[Proof | None]:
        """Return a row's cells in the order of the headings. None stands for a GPU that it is not meant for."""
        return [wheel.without_gpu, *(wheel.gpus.get(gpu) for gpu in self.gpus)]

    def explained_by(self, jobs: Iterable[FinishedJob]) -> "Promise":
        """Return a copy whose notes give the runner's own reason for each job that failed or could not run."""
        by_name = {job.name: job for job in jobs}
        wheels = []
        for wheel in self.wheels:
            gpus = {gpu: proof.explained_by(by_name) for gpu, proof in wheel.gpus.items()}
            wheels.append(replace(wheel, without_gpu=wheel.without_gpu.explained_by(by_name), gpus=gpus))
        return replace(self, wheels=tuple(wheels))


class Footnotes:
    """Numbers the remarks on a table's cells. Cells that share a remark share its number."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def cell(self, proof: Proof | None) -> str:
        """Return a cell as text, with the numbers of its remarks."""
        if proof is None:
            return "-"
        text = f"{proof.label}, reused" if proof.reused_from else proof.label
        numbers = {self.numbers.setdefault(remark, len(self.numbers) + 1) for remark in proof.remarks()}
        if not numbers:
            return text
        return f"{text} ({','.join(map(str, sorted(numbers)))})"


def promise_markdown(promise: Promise, heading: str) -> Iterator[str]:
    """Yield the lines of the table, of its footnotes and of the verdict."""
    footnotes = Footnotes()
    rows: list[Sequence[str]] = []
    for wheel in promise.wheels:
        rows.append([wheel.name, *map(footnotes.cell, promise.proofs_of(wheel))])
    yield heading
    if rows:
        yield from markdown_table(promise.headings, rows)
        yield ""
    for remark, number in footnotes.numbers.items():
        yield f"{number}. {markdown_text(remark)}"
    yield from ("", f"**{promise.verdict}.**", "")
    for obstacle in promise.obstacles:
        yield f"- {markdown_text(obstacle)}"
    if promise.advice:
        yield from ("", markdown_text(promise.advice))
