"""Runs, for the terminal and as JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from gpuwheel.core.terminal import bold, one_line, show, show_table, status
from gpuwheel.core.wording import counted, duration, size_text, timestamp
from gpuwheel.runner.insight.causes import causes_of
from gpuwheel.runner.store.artifacts import is_expired
from gpuwheel.runner.store.records import Annotation, Artifact, JobRecord, RunRecord
from gpuwheel.runner.views.promise import show_promise


def run_json(run: RunRecord) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.to_builtins(run)
    planned = [{"name": name, "size": None, "sha256": None, "expires": None} for name in _planned_artifacts(run)]
    document["artifacts"] = [*map(_artifact_json, run.artifacts), *planned]
    document["annotations"] = msgspec.to_builtins(_annotations(run))
    document["started"] = timestamp(run.started)
    return document


def runs_json(runs: Sequence[RunRecord]) -> dict[str, Any]:
    details = ("jobs", "artifacts", "annotations", "graph")
    return {"runs": [{key: value for key, value in run_json(run).items() if key not in details} for run in runs]}


def show_run(run: RunRecord, *, brief: bool = False) -> None:
    """Show how a run went. `brief` leaves out the lists of jobs and artifacts."""
    if run.jobs and not brief:
        show()
        show_table(
            ["", "", "", ""], ((job.name, status(job.conclusion), _duration(job), _remark(job)) for job in run.jobs)
        )
    if run.artifacts and not brief:
        show("\n", bold("Artifacts"))
        show_table(["", "", "", ""], (_artifact_row(artifact, run) for artifact in run.artifacts))
    if planned := _planned_artifacts(run):
        show("\n", bold(f"Artifacts ({len(planned)})"), "".join(f"\n{one_line(name)}" for name in planned))

    for index, cause in enumerate(causes_of(run)):
        names = [job.name for job in cause.jobs.values()]
        jobs = one_line(names[0]) if len(names) == 1 else counted(len(names), "job")
        where = f" [{jobs}]" if names else ""
        text = ": ".join(filter(None, [cause.place, cause.title, cause.message]))
        show("" if index else "\n", status(cause.first.level), where, " ", text.replace("\n", "\n  "))

    counts = Counter(job.conclusion for job in run.jobs)
    tally = f"{counted(len(run.jobs), 'job')}: " + ", ".join(f"{count} {word}" for word, count in counts.items())
    if blocked := sum(1 for job in run.jobs if job.blockers):
        tally += f"; {blocked} would not run to the end here"
    attempt = f", attempt {run.attempt}" if run.attempt > 1 else ""
    name = f" (run {run.id}{attempt})" if run.id else ""
    show("\n", status(run.conclusion), name, ": ", tally if run.jobs else run.reason, ".")
    show_promise(run)


def show_runs(runs: Sequence[RunRecord]) -> None:
    rows = (
        (str(run.id), status(run.conclusion), timestamp(run.started), duration(run.seconds), run.workflow, run.title)
        for run in runs
    )
    show_table(["run", "conclusion", "started", "took", "workflow", "title"], rows)


def _annotations(run: RunRecord) -> list[Annotation]:
    return [*run.annotations, *(annotation for job in run.jobs for annotation in job.annotations)]


def _planned_artifacts(run: RunRecord) -> list[str]:
    return sorted({name for job in run.jobs for name in job.planned_artifacts})


def _duration(job: JobRecord) -> str:
    return duration(job.seconds) if job.seconds else ""


def _remark(job: JobRecord) -> str:
    remarks = [] if job.conclusion in ("failure", "cancelled") else [job.reason]
    remarks += [f"waits on {', '.join(job.waits_on)}"] if job.waits_on else []
    remarks += ["continue-on-error"] if job.conclusion == "failure" and job.continue_on_error else []
    return "; ".join(filter(None, remarks))


def _artifact_json(artifact: Artifact) -> dict[str, Any]:
    fields = {"name": artifact.name, "size": artifact.size, "sha256": artifact.sha256, "attempt": artifact.attempt}
    files = msgspec.to_builtins(artifact.files)
    return fields | {"expires": timestamp(artifact.expires), "expired": is_expired(artifact), "files": files}


def _artifact_row(artifact: Artifact, run: RunRecord) -> list[str]:
    if artifact.attempt > run.attempt:
        return [artifact.name, "", "", f"is now that of attempt {artifact.attempt}"]
    expiry = "Expired" if is_expired(artifact) else f"until {timestamp(artifact.expires)[:10]}"
    return [artifact.name, size_text(artifact.size), artifact.sha256[:12], expiry]
