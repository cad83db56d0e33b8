"""Runs a workflow, from the request to the conclusion."""

import shlex
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gpuwheel.core.ci_event import UNTRUSTED
from gpuwheel.core.errors import GpuwheelError, InputError, suggest
from gpuwheel.core.git import commit_of, history_folders
from gpuwheel.core.locations import data_dir
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.runner import github
from gpuwheel.runner.context import RunContext
from gpuwheel.runner.events import Listener, RunStarted
from gpuwheel.runner.language.expressions.values import to_text
from gpuwheel.runner.language.model import Workflow, parse_workflow, read_source
from gpuwheel.runner.language.templates import render_text
from gpuwheel.runner.language.triggers import resolve_inputs, why_not_triggered
from gpuwheel.runner.logs.masking import Masker
from gpuwheel.runner.machine.isolation import Isolation
from gpuwheel.runner.placement.local import Placement, ThisMachine, in_threads
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.requirements.steps import RequirementFinder
from gpuwheel.runner.scheduling.attempts import source_state, what_changed, with_true_ref
from gpuwheel.runner.scheduling.expansion import Expander
from gpuwheel.runner.scheduling.graph import JobCell, WorkflowCall, cells_under
from gpuwheel.runner.scheduling.groups import ConcurrencyQueue
from gpuwheel.runner.scheduling.recorder import Recorder
from gpuwheel.runner.scheduling.scheduler import Executor, Scheduler
from gpuwheel.runner.scheduling.support import survey
from gpuwheel.runner.sources import RunSources
from gpuwheel.runner.sources.working_tree import committed_file
from gpuwheel.runner.store.concurrency import ConcurrencyGroups
from gpuwheel.runner.store.records import Annotation, JobRecord, RunConclusion, RunRecord
from gpuwheel.runner.store.runs import Store

INTERRUPTED = "The run was interrupted"
_HEARTBEAT_SECONDS = 0.5


def run_workflow(
    request: RunRequest,
    secrets: Mapping[str, str],
    listener: Listener,
    *,
    placement: Placement | None = None,
    dry: bool = False,
    again: RunRecord | None = None,
    keep_successes: bool = False,
) -> RunRecord:
    """`again` is the last attempt of a run that is to have another."""
    if missing := [name for name in request.secret_names if name not in secrets]:
        remedy = f"Secrets are not stored. Give them again, as with --secret {missing[0]}."
        raise InputError(f"the run had the secrets {', '.join(missing)}", remedy=remedy)
    current = with_true_ref(request, again) if again else request
    with scratch_folder("jobs") as scratch:
        run = _Run(current, secrets, scratch, placement or ThisMachine(request))
        if not again and (reason := _why_skipped(request, run.workflow, run.trigger)):
            return replace(run.record, conclusion="skipped", reason=f"{reason}; --ignore-filters runs it anyway")
        if current.ref != request.ref and _why_ref_is_refused(current, run.workflow, run.trigger):
            raise InputError(
                f"{request.ref} is not what is checked out, and the workflow does not run on {current.ref}",
                remedy=f"Check out {request.ref}, or move it to this commit.",
            )
        if not (again or dry):
            _check_tag_is_checked_out(Path(request.folder), run.trigger)
        if dry:
            return run.rehearse(listener)
        if request.matrix:
            run.rehearse(lambda _event: None)  # Finds a mistake in the selection before anything runs.
        with closing(Store(data_dir())) as store:
            return run.perform(store, listener, again, keep_successes=keep_successes)


class _Run:
    """A request whose workflow has been read and checked."""

    def __init__(self, request: RunRequest, secrets: Mapping[str, str], scratch: Path, placement: Placement) -> None:
        self._placement = placement
        self._folder = Path(request.folder)
        self._scratch = scratch
        if request.like_github:
            self._text = committed_file(self._folder, request.workflow)
        elif request.workflow_text is None:
            self._text = read_source(self._folder / request.workflow, request.workflow)
        else:
            self._text = request.workflow_text.encode()
        self.workflow = parse_workflow(self._text, request.workflow)
        self.trigger = github.describe(request, self.workflow)
        self._contexts = _contexts(request, self.workflow, self.trigger, secrets)
        self._github = about = self._contexts["github"]
        self._request = replace(
            request, event=about["event_name"], ref=self.trigger.source_ref, secret_names=tuple(secrets)
        )
        self._masker = Masker()
        for secret in secrets.values():
            self._masker.add(secret)
        named = render_text(self.workflow.run_name, self._contexts)
        title = self._masker.mask_text(named or self.trigger.title or self.workflow.name)
        facts = (title, self.workflow.file, about["event_name"], about["ref"], about["sha"])
        graph = {job: tuple(needs) for job, needs in self.workflow.needs.items()}
        self.record = RunRecord(None, 1, *facts, time.time(), repository=about["repository"], graph=graph)
        self._selected = _selected(self.workflow, request.jobs)
        self._has_checked_matrix = False
        self._sources = RunSources(request, scratch)
        self._notices = list(dict.fromkeys(survey(self.workflow, self._folder, self._sources)))
        readable = [self._sources.shared, *history_folders(self._folder)]
        self._isolation = Isolation(request, readable, github.untrusted_scope(about))

    def rehearse(self, listener: Listener) -> RunRecord:
        recorder = Recorder(self.record, None, self._masker, listener)
        scheduler = self._scheduler(self.record, recorder, {})
        record = self._conclude(self.record, scheduler, recorder, lambda: False)
        if not any(_hides_a_matrix(cell) for cell in cells_under(scheduler.top)):
            scheduler.expander.check_selection()
            self._has_checked_matrix = True
        return record

    def perform(self, store: Store, listener: Listener, again: RunRecord | None, *, keep_successes: bool) -> RunRecord:
        source = source_state(self._request, self.trigger, self.workflow, self._text, self._sources)
        self._notices += self._placement.prepare(self._sources, self._isolation, self._github["event"])
        record = replace(self.record, id=again.id if again else None, source=source)
        stored_request = msgspec.json.encode(replace(self._request, outputs={}))
        record = store.begin(record, self._github["repository"], stored_request)
        earlier = {}
        if again:
            last = store.run(again.id or 0, record.attempt - 1)
            if change := what_changed(last.source, source):
                self._notices.append(f"Every job runs again, and earlier artifacts are deleted, because {change}.")
            elif keep_successes:
                earlier = {job.key: job for job in last.jobs if job.conclusion == "success"}

        recorder = Recorder(record, store, self._masker, listener)
        context = RunContext(
            self._request, record, store, self._sources, self._isolation, self._masker, self._scratch, recorder
        )
        scheduler = self._scheduler(
            record, recorder, earlier, in_threads(self._placement, context, store), store.groups
        )
        record = self._conclude(record, scheduler, recorder, _Heartbeat(store, record))
        if not self._has_checked_matrix:
            record = _failed_if_matrix_selected_nothing(record, scheduler.expander)
        store.update(record)
        return replace(record, artifacts=tuple(store.artifacts.of_run(record.id or 0).values()))

    def _scheduler(
        self,
        record: RunRecord,
        recorder: Recorder,
        earlier: Mapping[str, JobRecord],
        executor: Executor | None = None,
        groups: ConcurrencyGroups | None = None,
    ) -> Scheduler:
        number = str(record.id or 0)
        about = self._github | {"run_id": number, "run_number": number, "run_attempt": str(record.attempt)}
        finder = RequirementFinder(self._request, self._sources)
        return Scheduler(
            top=WorkflowCall(self.workflow, self._contexts | {"github": about}),
            expander=Expander(self._request, self._placement.pool(), self._sources, finder),
            executor=executor,
            tickets=ConcurrencyQueue(groups, about["repository"], self._masker.mask_text),
            emit=recorder,
            selected=self._selected,
            earlier=earlier,
        )

    def _conclude(
        self, record: RunRecord, scheduler: Scheduler, recorder: Recorder, is_cancel_requested: Callable[[], bool]
    ) -> RunRecord:
        recorder(RunStarted(record, tuple(self._notices)))
        _drive(scheduler, is_cancel_requested)
        jobs, reason = tuple(recorder.jobs.values()), scheduler.cancel_reason
        remarks = [Annotation("warning", None, notice) for notice in self._notices]
        remarks += [Annotation("error", None, reason)] if reason else []
        conclusion: RunConclusion = "cancelled" if reason else _conclusion(jobs)
        lacks_cells = any(node.not_run for node in scheduler.top.nodes.values())
        if conclusion == "success" and lacks_cells and self._request.needs_all_cells:
            conclusion = "partial"
        return replace(
            record,
            conclusion=conclusion,
            reason=reason,
            annotations=tuple(remarks),
            seconds=time.time() - record.started,
            jobs=jobs,
        )


class _Heartbeat:
    """Says whether the run is to be cancelled. It also stores the run's age, which is all that `kill -9` leaves."""

    def __init__(self, store: Store, record: RunRecord) -> None:
        self._store = store
        self._record = record

    def __call__(self) -> bool:
        age = time.time() - self._record.started
        if age > self._record.seconds + _HEARTBEAT_SECONDS:
            self._record = replace(self._record, seconds=age)
            with suppress(GpuwheelError):  # On a full disk, the jobs will say so.
                self._store.update(self._record)
        return self._store.is_cancel_requested(self._record)


def _contexts(
    request: RunRequest, workflow: Workflow, trigger: github.Trigger, secrets: Mapping[str, str]
) -> dict[str, Any]:
    about: dict[str, Any] = trigger.context | {"token": secrets.get("GITHUB_TOKEN", "")}
    contexts = {"github": about, "vars": request.vars, "secrets": {"GITHUB_TOKEN": "", **secrets}, "inputs": {}}
    event = workflow.events.get(about["event_name"])
    declared = (event.get("inputs") if isinstance(event, dict) else None) or {}
    given = request.payload.get("inputs", {}) | request.inputs
    inputs = resolve_inputs(declared, given, contexts, from_text=True)
    if declared:
        about["event"] = about["event"] | {"inputs": {name: to_text(value) for name, value in inputs.items()}}
    contexts["inputs"] = inputs
    variables = workflow.env
    if isinstance(variables, dict) and render_text(variables.get(UNTRUSTED), contexts) == "true":
        about[github.MARKED_UNTRUSTED] = True
    return contexts


def _why_skipped(request: RunRequest, workflow: Workflow, trigger: github.Trigger) -> str:
    if request.ignore_filters:
        return ""
    event = trigger.context["event_name"]
    filters = workflow.events.get(event, ())
    has_path_filter = "paths" in filters or "paths-ignore" in filters
    files = github.changed_files(Path(request.folder), trigger) if has_path_filter else None
    action = trigger.context["event"].get("action")
    return why_not_triggered(workflow, event, trigger.filtered_ref, action, files)


def _why_ref_is_refused(request: RunRequest, workflow: Workflow, trigger: github.Trigger) -> str:
    """Apply the filters of branches and tags. Those of paths do not hold up a rerun."""
    if request.ignore_filters:
        return ""
    return why_not_triggered(workflow, trigger.context["event_name"], trigger.filtered_ref, None, None)


def _check_tag_is_checked_out(folder: Path, trigger: github.Trigger) -> None:
    """Refuse to run other files under the name of a tag that exists. One that does not exist yet can be tried."""
    ref = trigger.source_ref
    if ref.startswith("refs/tags/") and commit_of(folder, ref) not in (None, trigger.context["sha"]):
        tag = ref.removeprefix("refs/tags/")
        raise InputError(
            f"the tag {tag} is on another commit than the one that is checked out",
            remedy=f"Run `git switch --detach {shlex.quote(tag)}` first, or give --ref a tag that does not exist yet.",
        )


def _selected(workflow: Workflow, wanted: Sequence[str]) -> set[str]:
    for name in wanted:
        if name not in workflow.jobs:
            remedy = suggest(name, workflow.jobs, otherwise=f"The jobs are {', '.join(workflow.jobs)}.")
            raise InputError(f"there is no job {name!r}", where="--job", remedy=remedy)
    selected = set(wanted or workflow.jobs)
    for job_id, needs in reversed(workflow.needs.items()):
        selected.update(needs if job_id in selected else ())
    return selected


def _hides_a_matrix(cell: JobCell) -> bool:
    """Say whether a cell of a dry run stands for a matrix, or for a called workflow, that could not be worked out."""
    if not cell.record.waits_on or cell.called:
        return False
    return bool(cell.node.job.uses) or (cell.node.job.strategy is not None and not cell.record.matrix)


def _failed_if_matrix_selected_nothing(record: RunRecord, expander: Expander) -> RunRecord:
    """Check --matrix after a run whose matrices came from the outputs of its jobs."""
    if record.conclusion in ("failure", "cancelled"):
        return record  # It may have ended before the matrix in question.
    try:
        expander.check_selection()
    except InputError as error:
        annotations = (*record.annotations, Annotation("error", None, str(error)))
        return replace(record, conclusion="failure", reason=str(error), annotations=annotations)
    return record


def _drive(scheduler: Scheduler, is_cancel_requested: Callable[[], bool]) -> None:
    """Signals only count; the scheduler acts on them between its steps, where its state is whole."""
    signals: list[int] = []
    known = (each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP"))
    names = [number for number in known if signal.getsignal(number) != signal.SIG_IGN]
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
