"""Renders runs, for the terminal and as JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from gpuwheel.core.terminal import Span, bold, one_line, show, show_table, status
from gpuwheel.core.wording import counted, duration, size_text, timestamp
from gpuwheel.runner.insight.causes import Cause, causes_of
from gpuwheel.runner.store.artifacts import is_expired
from gpuwheel.runner.store.records import Annotation, Artifact, JobRecord, RunRecord
from gpuwheel.runner.views.promise import show_promise


def run_json(run: RunRecord) -> dict[str, Any]:
    """Return the JSON document of a run, with its jobs, artifacts and annotations."""
    document: dict[str, Any] = msgspec.to_builtins(run)
    document["artifacts"] = list(map(_artifact_json, run.artifacts))
    for name in _planned_artifacts(run):
        document["artifacts"].append({"name": name, "size": None, "sha256": None, "expires": None})
    document["annotations"] = msgspec.to_builtins(_annotations(run))
    document["started"] = timestamp(run.started)
    return document


def runs_json(runs: Sequence[RunRecord]) -> dict[str, Any]:
    """Return the JSON document of a list of runs, without the details of each."""
    summaries = []
    for run in runs:
        summary = run_json(run)
        for key in ("jobs", "artifacts", "annotations", "graph"):
            del summary[key]
        summaries.append(summary)
    return {"runs": summaries}


def show_run(run: RunRecord, *, brief: bool = False) -> None:
    """Show how a run went. `brief` leaves out the lists of jobs and artifacts."""
    if run.jobs and not brief:
        show()
        show_table(["", "", "", ""], map(_job_row, run.jobs))
    if run.artifacts and not brief:
        show("\n", bold("Artifacts"))
        show_table(["", "", "", ""], (_artifact_row(artifact, run) for artifact in run.artifacts))
    if planned := _planned_artifacts(run):
        show("\n", bold(f"Artifacts ({len(planned)})"), "".join(f"\n{one_line(name)}" for name in planned))

    for index, cause in enumerate(causes_of(run)):
        _show_cause(cause, is_first=index == 0)
    _show_conclusion(run)
    show_promise(run)


def _show_cause(cause: Cause, *, is_first: bool) -> None:
    """Print one group of annotations, with the job that has it or the number of such jobs."""
    names = [job.name for job in cause.jobs.values()]
    if not names:
        where = ""
    elif len(names) == 1:
        where = f" [{one_line(names[0])}]"
    else:
        where = f" [{counted(len(names), 'job')}]"

    text = ": ".join(part for part in (cause.place, cause.title, cause.message) if part)
    spacing = "\n" if is_first else ""
    show(spacing, status(cause.first.level), where, " ", text.replace("\n", "\n  "))


def _show_conclusion(run: RunRecord) -> None:
    """Print the line with a run's conclusion, and how many of its jobs ended in each way."""
    name = ""
    if run.id and run.attempt > 1:
        name = f" (run {run.id}, attempt {run.attempt})"
    elif run.id:
        name = f" (run {run.id})"

    summary = run.reason
    if run.jobs:
        counts = Counter(job.conclusion for job in run.jobs)
        tally = ", ".join(f"{count} {conclusion}" for conclusion, count in counts.items())
        summary = f"{counted(len(run.jobs), 'job')}: {tally}"
        if blocked := sum(1 for job in run.jobs if job.blockers):
            summary += f"; {blocked} would not run to the end here"
    show("\n", status(run.conclusion), name, ": ", summary, ".")


def show_runs(runs: Sequence[RunRecord]) -> None:
    """Print a table with one row for each run."""
    rows = []
    for run in runs:
        started = timestamp(run.started)
        rows.append((str(run.id), status(run.conclusion), started, duration(run.seconds), run.workflow, run.title))
    show_table(["run", "conclusion", "started", "took", "workflow", "title"], rows)


def _annotations(run: RunRecord) -> list[Annotation]:
    """Return the run's own annotations, followed by those of its jobs."""
    annotations = list(run.annotations)
    for job in run.jobs:
        annotations += job.annotations
    return annotations


def _planned_artifacts(run: RunRecord) -> list[str]:
    """Return the names of the artifacts that the jobs of a dry run would upload."""
    names: set[str] = set()
    for job in run.jobs:
        names.update(job.planned_artifacts)
    return sorted(names)


def _job_row(job: JobRecord) -> list[str | Span]:
    """Return a job's row of the table: its name, conclusion, time and remark."""
    seconds = duration(job.seconds) if job.seconds else ""
    return [job.name, status(job.conclusion), seconds, _remark(job)]


def _remark(job: JobRecord) -> str:
    """Return the note beside a job in the table, such as why it did not run."""
    remarks = []
    if job.reason and job.conclusion not in ("failure", "cancelled"):
        remarks.append(job.reason)
    if job.waits_on:
        remarks.append(f"waits on {', '.join(job.waits_on)}")
    if job.conclusion == "failure" and job.continue_on_error:
        remarks.append("continue-on-error")
    return "; ".join(remarks)


def _artifact_json(artifact: Artifact) -> dict[str, Any]:
    """Return one entry of a run's `artifacts` in JSON."""
    return {
        "name": artifact.name,
        "size": artifact.size,
        "sha256": artifact.sha256,
        "attempt": artifact.attempt,
        "expires": timestamp(artifact.expires),
        "expired": is_expired(artifact),
        "files": msgspec.to_builtins(artifact.files),
    }


def _artifact_row(artifact: Artifact, run: RunRecord) -> list[str]:
    """Return an artifact's row of the table: its name, size, digest and expiry date."""
    if artifact.attempt > run.attempt:
        return [artifact.name, "", "", f"is now that of attempt {artifact.attempt}"]
    if is_expired(artifact):
        expiry = "Expired"
    else:
        expiry = f"until {timestamp(artifact.expires)[:10]}"
    return [artifact.name, size_text(artifact.size), artifact.sha256[:12], expiry]
