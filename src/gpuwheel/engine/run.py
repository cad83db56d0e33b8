"""Runs a workflow, from the request to the conclusion."""

import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace as changed
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gpuwheel.engine import github
from gpuwheel.engine.context import RunContext
from gpuwheel.engine.events import JobChanged, Listener, RunStarted
from gpuwheel.engine.expansion import Expander
from gpuwheel.engine.graph import Cell, Flow, cells_under
from gpuwheel.engine.groups import Tickets
from gpuwheel.engine.isolation import Isolation, remove_abandoned_scratch, scratch_root, write_shims
from gpuwheel.engine.job import run_job
from gpuwheel.engine.machine import Machine
from gpuwheel.engine.masking import Masker
from gpuwheel.engine.recorder import Recorder
from gpuwheel.engine.request import Request
from gpuwheel.engine.scheduler import Executor, Scheduler
from gpuwheel.engine.sources import Sources
from gpuwheel.engine.support import survey
from gpuwheel.errors import InputError, suggest
from gpuwheel.folders import data_dir, remove_tree
from gpuwheel.source_tree import history_folders
from gpuwheel.store.records import Annotation, JobRecord, RunConclusion, RunRecord
from gpuwheel.store.runs import Store
from gpuwheel.workflow.expressions.values import to_text
from gpuwheel.workflow.model import Workflow, load_workflow
from gpuwheel.workflow.templates import render_text
from gpuwheel.workflow.triggers import resolve_inputs, why_not_triggered

INTERRUPTED = "The run was interrupted"


def run_workflow(
    request: Request,
    secrets: Mapping[str, str],
    listener: Listener,
    *,
    dry: bool = False,
    again: RunRecord | None = None,
    keep_successes: bool = False,
) -> RunRecord:
    """`again` is the last attempt of a run that is to have another."""
    if missing := [name for name in request.secret_names if name not in secrets]:
        remedy = f"Secrets are not stored. Give them again, as with --secret {missing[0]}."
        raise InputError(f"the run had the secrets {', '.join(missing)}", remedy=remedy)
    if request.matrix and not dry:
        run_workflow(request, secrets, lambda _event: None, dry=True)  # Finds a mistake in it before anything runs.
    folder = Path(request.folder)
    workflow = load_workflow(folder / request.workflow, request.workflow)
    trigger = github.describe(request, workflow)
    contexts = _contexts(request, workflow, trigger, secrets)
    about = contexts["github"]
    title = render_text(workflow.document.get("run-name"), contexts) or trigger.title or workflow.name
    masker = Masker()
    for secret in secrets.values():
        masker.add(secret)
    facts = (masker.mask_text(title), workflow.file, about["event_name"], about["ref"], about["sha"])
    record = RunRecord(again.id if again else None, 1, *facts, time.time())
    selected = _selected(workflow, request.jobs)

    with _scratch() as scratch:
        sources = Sources(request, scratch)
        notices = tuple(dict.fromkeys(survey(workflow, folder, sources)))
        if again and keep_successes and again.sha != record.sha:
            notices += (f"The successes that are kept are those of commit {again.sha[:12]}.",)
        if not again and (reason := _why_skipped(request, workflow, trigger)):
            return replace(record, conclusion="skipped", reason=f"{reason}; --ignore-filters runs it anyway")
        readable = [sources.shared, *history_folders(folder)]
        isolation = Isolation(host=request.host, containers=request.containers, readable=readable, hidden=[folder])
        expander = Expander(request, Machine(request.cores, request.labels), sources, isolation)

        store = None if dry else Store(data_dir())
        if store:
            isolation.check()
            write_shims(sources.shared / "bin", sandboxed=not request.host)
            (sources.shared / "event.json").write_bytes(msgspec.json.encode(about["event"]))
            kept = replace(request, event=record.event, ref=trigger.source_ref, secret_names=tuple(secrets))
            record = store.begin(record, about["repository"], msgspec.json.encode(kept))
        about |= {"run_id": str(record.id or 0), "run_number": str(record.id or 0), "run_attempt": str(record.attempt)}
        recorder = Recorder(record, store, masker, listener)
        recorder(RunStarted(record, notices))

        context = RunContext(request, record, store, sources, isolation, masker, scratch, recorder) if store else None
        scheduler = Scheduler(
            top=Flow(workflow, folder, contexts),
            expander=expander,
            executor=_in_threads(context) if context else None,
            tickets=Tickets(store.groups if store else None, about["repository"], masker.mask_text),
            emit=recorder,
            selected=selected,
            earlier={job.key: job for job in again.jobs if job.conclusion == "success"}
            if again and keep_successes
            else {},
        )
        _drive(scheduler, lambda: bool(store and store.is_cancel_requested(record)))

    jobs = tuple(recorder.jobs.values())
    if dry and not any(job.waits_on and not job.matrix for job in jobs):
        expander.check_selection()
    remarks = [Annotation("warning", None, notice) for notice in notices]
    remarks += [Annotation("error", None, scheduler.cancel_reason)] if scheduler.cancel_reason else []
    conclusion = "cancelled" if scheduler.cancel_reason else _conclusion(jobs)
    record = replace(record, conclusion=conclusion, reason=scheduler.cancel_reason, annotations=tuple(remarks))
    record = replace(record, seconds=time.time() - record.started, jobs=jobs)
    if store and record.id:
        store.update(record)
        record = replace(record, artifacts=tuple(store.artifacts.of_run(record.id).values()))
    return record


def _contexts(
    request: Request, workflow: Workflow, trigger: github.Trigger, secrets: Mapping[str, str]
) -> dict[str, Any]:
    about: dict[str, Any] = trigger.context | {"token": secrets.get("GITHUB_TOKEN", "")}
    contexts = {"github": about, "vars": request.vars, "secrets": {"GITHUB_TOKEN": "", **secrets}, "inputs": {}}
    event = workflow.events.get(about["event_name"])
    declared = (event.get("inputs") if isinstance(event, dict) else None) or {}
    given = request.payload.get("inputs", {}) | request.inputs
    inputs = resolve_inputs(declared, given, contexts, from_text=True)
    if declared:
        about["event"] = about["event"] | {"inputs": {name: to_text(value) for name, value in inputs.items()}}
    return contexts | {"inputs": inputs}


def _why_skipped(request: Request, workflow: Workflow, trigger: github.Trigger) -> str:
    event = trigger.context["event_name"]
    filters = workflow.events.get(event, ())
    if request.ignore_filters:
        return ""
    files = (
        github.changed_files(Path(request.folder), trigger) if "paths" in filters or "paths-ignore" in filters else None
    )
    action = trigger.context["event"].get("action")
    return why_not_triggered(workflow, event, trigger.filtered_ref, action, files)


def _selected(workflow: Workflow, wanted: Sequence[str]) -> set[str]:
    for name in wanted:
        if name not in workflow.jobs:
            remedy = suggest(name, workflow.jobs, otherwise=f"The jobs are {', '.join(workflow.jobs)}.")
            raise InputError(f"there is no job {name!r}", where="--job", remedy=remedy)
    selected = set(wanted or workflow.jobs)
    for job_id, needs in reversed(workflow.needs.items()):
        selected.update(needs if job_id in selected else ())
    return selected


@contextmanager
def _scratch() -> Iterator[Path]:
    remove_abandoned_scratch()
    scratch = scratch_root()
    try:
        yield scratch
    finally:
        remove_tree(scratch)


def _in_threads(context: RunContext) -> Executor:
    numbers = itertools.count(1)

    def start(cell: Cell, done: Callable[[JobRecord], None]) -> JobRecord:
        assert cell.spec is not None
        log = context.store.log_folder(context.record) / f"{next(numbers)}.log"
        record = replace(cell.record, conclusion="running", started=time.time(), log=log.as_posix())
        spec = changed(cell.spec, record=record)
        context.emit(JobChanged(record))

        def work() -> None:
            ended = replace(record, conclusion="failure", reason="gpuwheel could not record the job")
            try:
                ended = run_job(spec, context, cell.devices or (), cell.cancellation)
            except OSError as error:
                ended = replace(ended, reason=f"{ended.reason}: {error}")
            finally:
                done(ended)

        threading.Thread(target=work, name=record.name).start()
        return record

    return start


def _drive(scheduler: Scheduler, is_cancel_requested: Callable[[], bool]) -> None:
    """Signals only count; the scheduler acts on them between its steps, where its state is whole."""
    signals: list[int] = []
    names = [
        number
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) != signal.SIG_IGN
    ]
    handlers = {number: signal.signal(number, lambda received, _frame: signals.append(received)) for number in names}

    def poll() -> None:
        if signals:
            scheduler.interrupt(INTERRUPTED, grace=5 if len(signals) == 1 else 0)
        elif is_cancel_requested():
            scheduler.cancel("The run was canceled with `gpuwheel runs cancel`")

    try:
        scheduler.run(poll)
    except BaseException:
        for cell in cells_under(scheduler.top):
            cell.cancellation.request(INTERRUPTED, grace=0)
        raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _conclusion(jobs: Sequence[JobRecord]) -> RunConclusion:
    results = {"success" if job.conclusion == "failure" and job.continue_on_error else job.conclusion for job in jobs}
    ranking: dict[str, RunConclusion] = {"failure": "failure", "cancelled": "cancelled", "not-run": "partial"}
    ranking |= {"planned": "planned", "success": "success"}
    return next((conclusion for result, conclusion in ranking.items() if result in results), "skipped")
