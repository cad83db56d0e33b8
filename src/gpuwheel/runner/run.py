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

from gpuwheel.core import debug
from gpuwheel.core.ci_event import UNTRUSTED
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.git import commit_of, history_folders
from gpuwheel.core.locations import data_dir
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.runner import github
from gpuwheel.runner.context import RunContext
from gpuwheel.runner.events import Listener, RunStarted
from gpuwheel.runner.language.expressions.values import to_text
from gpuwheel.runner.language.inputs import resolve_inputs
from gpuwheel.runner.language.model import Workflow, parse_workflow, read_source
from gpuwheel.runner.language.templates import render_text
from gpuwheel.runner.language.triggers import why_not_triggered
from gpuwheel.runner.logs.masking import Masker
from gpuwheel.runner.machine.isolation import Isolation
from gpuwheel.runner.placement.local import Placement, ThisMachine, in_threads
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.requirements.steps import RequirementFinder
from gpuwheel.runner.scheduling.attempts import source_state, what_changed, with_checked_out_ref
from gpuwheel.runner.scheduling.expansion import Expander
from gpuwheel.runner.scheduling.graph import JobCell, WorkflowCall, cells_under
from gpuwheel.runner.scheduling.groups import ConcurrencyQueue
from gpuwheel.runner.scheduling.recorder import Recorder
from gpuwheel.runner.scheduling.scheduler import Executor, Scheduler
from gpuwheel.runner.scheduling.selection import MatrixSelection, select_jobs
from gpuwheel.runner.scheduling.support import find_notices
from gpuwheel.runner.sources import RunSources
from gpuwheel.runner.sources.working_tree import committed_file
from gpuwheel.runner.store.concurrency import ConcurrencyGroups
from gpuwheel.runner.store.records import Annotation, JobRecord, RunConclusion, RunRecord
from gpuwheel.runner.store.runs import Store

INTERRUPTED = "The run was interrupted"
_HEARTBEAT_SECONDS = 0.5
_GRACE_SECONDS = 5
# The first of these conclusions that any job has decides the run's.
_RUN_CONCLUSIONS: dict[str, RunConclusion] = {
    "failure": "failure",
    "cancelled": "cancelled",
    "not-run": "partial",
    "planned": "planned",
    "success": "success",
}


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
    """Run a workflow, or only plan it if `dry`, and return the record of the run.

    For a rerun, `again` is the run's last attempt. With `keep_successes`, its successful jobs do not run again.
    """
    missing = [name for name in request.secret_names if name not in secrets]
    if missing:
        remedy = f"Secrets are not stored. Give them again, as with --secret {missing[0]}."
        raise InputError(f"the run had the secrets {', '.join(missing)}", remedy=remedy)

    current = request
    if again:
        current = with_checked_out_ref(request, again)

    with scratch_folder("jobs") as scratch:
        run = _Run(current, secrets, scratch, placement or ThisMachine(request))
        if not again and (reason := _why_skipped(request, run.workflow, run.trigger)):
            return replace(run.record, conclusion="skipped", reason=f"{reason}; --ignore-filters runs it anyway")
        if current.ref != request.ref and not _passes_ref_filters(current, run.workflow, run.trigger):
            raise InputError(
                f"{request.ref} is not what is checked out, and the workflow does not run on {current.ref}",
                remedy=f"Check out {request.ref}, or move it to this commit.",
            )
        if dry:
            return run.dry_run(listener)

        if not again:
            _check_tag_is_checked_out(Path(request.folder), run.trigger)
        if request.matrix:
            run.dry_run(lambda _event: None)  # Finds a mistake in the selection before anything runs.
        with closing(Store(data_dir())) as store:
            return run.execute(store, listener, again, keep_successes=keep_successes)


class _Run:
    """A request whose workflow has been read and checked, and which can now be planned or executed."""

    def __init__(self, request: RunRequest, secrets: Mapping[str, str], scratch: Path, placement: Placement) -> None:
        folder = Path(request.folder)
        self._placement = placement
        self._scratch = scratch

        self._text = _read_workflow(request)
        self.workflow = parse_workflow(self._text, request.workflow)
        self.trigger = github.describe(request, self.workflow)
        self._contexts = _workflow_contexts(request, self.workflow, self.trigger, secrets)
        self._github = self._contexts["github"]
        self._request = replace(
            request, event=self._github["event_name"], ref=self.trigger.source_ref, secret_names=tuple(secrets)
        )

        self._masker = Masker()
        debug.hide_secrets_with(self._masker.mask_text)
        for secret in secrets.values():
            self._masker.add(secret)
        self.record = self._new_record()

        self._selected = select_jobs(self.workflow, request.jobs)
        self._has_checked_matrix = False
        self._sources = RunSources(request, scratch)
        self._notices = list(dict.fromkeys(find_notices(self.workflow, folder, self._sources)))
        readable = [self._sources.shared, *history_folders(folder)]
        self._isolation = Isolation(request, readable, github.untrusted_scope(self._github))

    def dry_run(self, listener: Listener) -> RunRecord:
        """Plan every job without running or storing anything. Check --matrix, if all matrices could be expanded."""
        recorder = Recorder(self.record, None, self._masker, listener)
        scheduler = self._new_scheduler(self.record, recorder, reusable={})
        record = self._run_jobs(self.record, scheduler, recorder, is_cancel_requested=lambda: False)

        if not any(_may_hide_a_matrix(cell) for cell in cells_under(scheduler.top)):
            scheduler.expander.selection.check()
            self._has_checked_matrix = True
        return record

    def execute(self, store: Store, listener: Listener, again: RunRecord | None, *, keep_successes: bool) -> RunRecord:
        """Run the jobs, and store the result as a new run, or as another attempt of `again`."""
        source = source_state(self._request, self.trigger, self.workflow, self._text, self._sources)
        self._notices += self._placement.prepare(self._sources, self._isolation, self._github["event"])
        record = replace(self.record, id=again.id if again else None, source=source)
        stored_request = msgspec.json.encode(replace(self._request, outputs={}))
        record = store.begin(record, self._github["repository"], stored_request)

        reusable = {}
        if again:
            last = store.run(again.id or 0, record.attempt - 1)
            if change := what_changed(last.source, source):
                self._notices.append(f"Every job runs again, and earlier artifacts are deleted, because {change}.")
            elif keep_successes:
                reusable = {job.key: job for job in last.jobs if job.conclusion == "success"}

        recorder = Recorder(record, store, self._masker, listener)
        context = RunContext(
            self._request, record, store, self._sources, self._isolation, self._masker, self._scratch, recorder
        )
        executor = in_threads(self._placement, context, store)
        scheduler = self._new_scheduler(record, recorder, reusable, executor, store.groups)
        record = self._run_jobs(record, scheduler, recorder, _Heartbeat(store, record))

        if not self._has_checked_matrix:
            record = _fail_if_selection_is_wrong(record, scheduler.expander.selection)
        store.update(record)
        return replace(record, artifacts=tuple(store.artifacts.of_run(record.id or 0).values()))

    def _new_record(self) -> RunRecord:
        """Return the record of the run before it starts. It gets its id from the store."""
        run_name = render_text(self.workflow.run_name, self._contexts)
        return RunRecord(
            id=None,
            attempt=1,
            title=self._masker.mask_text(run_name or self.trigger.title or self.workflow.name),
            workflow=self.workflow.file,
            event=self._github["event_name"],
            ref=self._github["ref"],
            sha=self._github["sha"],
            started=time.time(),
            repository=self._github["repository"],
            graph={job_id: tuple(needs) for job_id, needs in self.workflow.needs.items()},
        )

    def _new_scheduler(
        self,
        record: RunRecord,
        recorder: Recorder,
        reusable: Mapping[str, JobRecord],
        executor: Executor | None = None,
        groups: ConcurrencyGroups | None = None,
    ) -> Scheduler:
        """Return a scheduler for one attempt. Without an executor, it does a dry run."""
        run_id = str(record.id or 0)
        github_context = self._github | {"run_id": run_id, "run_number": run_id, "run_attempt": str(record.attempt)}
        finder = RequirementFinder(self._request, self._sources)
        selection = MatrixSelection(self._request.matrix)
        return Scheduler(
            top=WorkflowCall(self.workflow, self._contexts | {"github": github_context}),
            expander=Expander(self._request, self._placement.pool(), self._sources, finder, selection),
            executor=executor,
            concurrency=ConcurrencyQueue(groups, github_context["repository"], self._masker.mask_text),
            emit=recorder,
            selected=self._selected,
            reusable=reusable,
        )

    def _run_jobs(
        self, record: RunRecord, scheduler: Scheduler, recorder: Recorder, is_cancel_requested: Callable[[], bool]
    ) -> RunRecord:
        """Run the scheduler to its end, and return the record with the jobs and the run's conclusion."""
        recorder(RunStarted(record, tuple(self._notices)))
        _run_until_done_or_cancelled(scheduler, is_cancel_requested)

        jobs = tuple(recorder.jobs.values())
        conclusion = _run_conclusion(jobs)
        annotations = [Annotation("warning", None, notice) for notice in self._notices]
        if scheduler.cancel_reason:
            conclusion = "cancelled"
            annotations.append(Annotation("error", None, scheduler.cancel_reason))

        has_left_out_cells = any(node.not_run for node in scheduler.top.nodes.values())
        if conclusion == "success" and has_left_out_cells and self._request.needs_all_cells:
            conclusion = "partial"
        return replace(
            record,
            conclusion=conclusion,
            reason=scheduler.cancel_reason,
            annotations=tuple(annotations),
            seconds=time.time() - record.started,
            jobs=jobs,
        )


class _Heartbeat:
    """A callable that says whether someone has asked the store to cancel the run.

    It also keeps the run's duration in the store up to date, since that is all that is left after `kill -9`.
    """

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


def _read_workflow(request: RunRequest) -> bytes:
    """Return the text of the workflow: as it is committed for --like-github, or else the request's or the file's."""
    folder = Path(request.folder)
    if request.like_github:
        return committed_file(folder, request.workflow)
    if request.workflow_text is not None:
        return request.workflow_text.encode()
    return read_source(folder / request.workflow, request.workflow)


def _workflow_contexts(
    request: RunRequest, workflow: Workflow, trigger: github.Trigger, secrets: Mapping[str, str]
) -> dict[str, Any]:
    """Return the contexts that the whole workflow shares: `github`, `vars`, `secrets` and `inputs`."""
    github_context: dict[str, Any] = trigger.context | {"token": secrets.get("GITHUB_TOKEN", "")}
    contexts = {
        "github": github_context,
        "vars": request.vars,
        "secrets": {"GITHUB_TOKEN": "", **secrets},
        "inputs": {},
    }

    event_settings = workflow.events.get(github_context["event_name"])
    declared: Mapping[str, Any] = {}
    if isinstance(event_settings, dict):
        declared = event_settings.get("inputs") or {}
    given = request.payload.get("inputs", {}) | request.inputs
    inputs = resolve_inputs(declared, given, contexts, from_text=True)
    contexts["inputs"] = inputs
    if declared:
        # Unlike `inputs`, `github.event.inputs` has only text.
        texts = {name: to_text(value) for name, value in inputs.items()}
        github_context["event"] = github_context["event"] | {"inputs": texts}

    if isinstance(workflow.env, dict) and render_text(workflow.env.get(UNTRUSTED), contexts) == "true":
        github_context[github.MARKED_UNTRUSTED] = True
    return contexts


def _why_skipped(request: RunRequest, workflow: Workflow, trigger: github.Trigger) -> str:
    """Return the reason why the workflow's filters skip this event, or an empty string if they do not."""
    if request.ignore_filters:
        return ""

    event = trigger.context["event_name"]
    filters = workflow.events.get(event, ())
    changed = None
    if "paths" in filters or "paths-ignore" in filters:
        changed = github.changed_files(Path(request.folder), trigger)
    action = trigger.context["event"].get("action")
    return why_not_triggered(workflow, event, trigger.filtered_ref, action, changed)


def _passes_ref_filters(request: RunRequest, workflow: Workflow, trigger: github.Trigger) -> bool:
    """Say whether a rerun's ref passes the filters of branches and tags. Path filters do not apply to a rerun."""
    if request.ignore_filters:
        return True
    return not why_not_triggered(workflow, trigger.context["event_name"], trigger.filtered_ref, None, None)


def _check_tag_is_checked_out(folder: Path, trigger: github.Trigger) -> None:
    """Refuse to run other files under the name of a tag that exists. One that does not exist yet can be tried."""
    ref = trigger.source_ref
    if ref.startswith("refs/tags/") and commit_of(folder, ref) not in (None, trigger.context["sha"]):
        tag = ref.removeprefix("refs/tags/")
        raise InputError(
            f"the tag {tag} is on another commit than the one that is checked out",
            remedy=f"Run `git switch --detach {shlex.quote(tag)}` first, or give --ref a tag that does not exist yet.",
        )


def _may_hide_a_matrix(cell: JobCell) -> bool:
    """Say whether a cell of a dry run stands for a matrix, or for a called workflow, that could not be worked out."""
    if not cell.record.waits_on or cell.called:
        return False
    job = cell.node.job
    if job.uses:
        return True
    return job.strategy is not None and not cell.record.matrix


def _fail_if_selection_is_wrong(record: RunRecord, selection: MatrixSelection) -> RunRecord:
    """Return the record as failed if --matrix fits no cell. Matrices that jobs compute can only be checked now."""
    if record.conclusion in ("failure", "cancelled"):
        return record  # It may have ended before the matrix in question.
    try:
        selection.check()
    except InputError as error:
        annotations = (*record.annotations, Annotation("error", None, str(error)))
        return replace(record, conclusion="failure", reason=str(error), annotations=annotations)
    return record


def _run_until_done_or_cancelled(scheduler: Scheduler, is_cancel_requested: Callable[[], bool]) -> None:
    """Run the scheduler, and cancel it on a signal or on request. A second signal ends the grace period.

    The handlers only note a signal. The scheduler acts on it between two passes, where its state is consistent.
    """
    received: list[int] = []
    previous_handlers = {}
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            previous_handlers[number] = signal.signal(number, lambda signum, _frame: received.append(signum))

    def poll() -> None:
        if received:
            grace = _GRACE_SECONDS if len(received) == 1 else 0
            scheduler.interrupt(INTERRUPTED, grace)
        elif is_cancel_requested():
            scheduler.cancel("The run was canceled with `gpuwheel runs cancel`")

    try:
        scheduler.run(poll)
    except BaseException:
        for cell in cells_under(scheduler.top):
            cell.cancellation.request(INTERRUPTED, grace=0)
        raise
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _run_conclusion(jobs: Sequence[JobRecord]) -> RunConclusion:
    """Return a run's conclusion from those of its jobs. A failure with continue-on-error counts as a success."""
    conclusions = set()
    for job in jobs:
        is_tolerated = job.conclusion == "failure" and job.continue_on_error
        conclusions.add("success" if is_tolerated else job.conclusion)

    for job_conclusion, run_conclusion in _RUN_CONCLUSIONS.items():
        if job_conclusion in conclusions:
            return run_conclusion
    return "skipped"
