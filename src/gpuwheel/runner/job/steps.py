"""Runs a job's steps: scripts, built-in actions, JavaScript actions and composite ones."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from gpuwheel.core import limits
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.runner import actions
from gpuwheel.runner.actions.call import ActionCall
from gpuwheel.runner.actions.globs import hash_files
from gpuwheel.runner.context import Cancellation, JobContext
from gpuwheel.runner.job.processes import ProcessRunner
from gpuwheel.runner.job.step_state import AlreadyReportedError, Frame, RunningStep
from gpuwheel.runner.language.expressions.values import ExactKeys, is_truthy
from gpuwheel.runner.language.model import SAME_REPOSITORY, Action, Step, in_repository_of, load_action
from gpuwheel.runner.language.templates import (
    ON_SUCCESS,
    Template,
    render_flag,
    render_number,
    render_text,
    render_texts,
    source_of,
)
from gpuwheel.runner.store.records import StepRecord

Status = Literal["success", "failure", "cancelled"]


class StepRunner(Struct):
    """Runs the steps of one job in order, and keeps a record of each."""

    job: JobContext
    processes: ProcessRunner
    scope: dict[str, Any]
    """The contexts that stay the same for the whole job."""
    cancellation: Cancellation
    timeout_minutes: float
    announce: Callable[[str], None]
    """Called with the name of each step as it starts."""
    records: list[StepRecord] = []
    _job_frame: Frame = field(default_factory=Frame)
    _started: float = field(default_factory=time.monotonic)

    @property
    def status(self) -> Status:
        return self._status_of(self._job_frame)

    def job_scope(self) -> dict[str, Any]:
        """Return the contexts as a step of the job itself would see them now."""
        return self._scope_of(self._job_frame)

    def run_all(self, steps: Sequence[Step], origin: str) -> None:
        """Run the job's steps, and then the post steps of its actions. `origin` is that of its workflow."""
        self._job_frame.origin = origin
        self._run_steps(steps, self._job_frame)
        while self.job.posts:
            post_step = self.job.posts.pop()
            post_step()

    def _status_of(self, frame: Frame) -> Status:
        """Return the status of the job or of a composite action. This is also where the job's timeout is noticed."""
        minutes = self.timeout_minutes
        if time.monotonic() - self._started > minutes * 60:
            self.cancellation.request(f"The job has exceeded the maximum execution time of {minutes:g} minutes")

        if self.cancellation.reason:
            return "cancelled"
        return "failure" if frame.failed else "success"

    def _scope_of(self, frame: Frame) -> dict[str, Any]:
        """Return the contexts and functions that the expressions of a frame's next step may use."""
        return {
            **self.scope,
            **frame.contexts,
            "env": ExactKeys(self.job.env, **frame.env),
            "steps": frame.steps,
            "job": {"status": self.status},
            "always": lambda: True,
            "success": lambda: self._status_of(frame) == "success",
            "failure": lambda: self._status_of(frame) == "failure",
            "cancelled": lambda: self._status_of(frame) == "cancelled",
            "hashfiles": lambda *patterns: hash_files(self.job, patterns),
        }

    def _run_steps(self, steps: Sequence[Step], frame: Frame) -> None:
        for step in steps:
            self._run_step(step, frame, partial(self._run_script_or_action, step))

    def _run_step(self, step: Step, frame: Frame, work: Callable[[RunningStep], None]) -> None:
        """Do a step's `work` under its condition, variables, timeout and continue-on-error, and record the outcome."""
        started = time.monotonic()
        name = _unrendered_name(step)
        outputs: dict[str, str] = {}
        last_lines: tuple[str, ...] = ()
        outcome = "skipped"
        continue_on_error = False
        step_frame = frame

        try:
            step_frame, scope = self._enter_step(step, frame)
            condition = step.condition or ON_SUCCESS
            if not self.cancellation.is_overdue and is_truthy(condition.evaluate(scope)):
                name = render_text(step.name, scope) or name
                continue_on_error = render_flag(step.continue_on_error, scope)
                minutes = render_number(step.timeout_minutes, scope)
                if minutes > 0:
                    step_frame.deadline = min(frame.deadline, started + 60 * minutes)

                self._write_heading(name, frame)
                outcome = "success"
                must_stop = partial(self._must_stop, step_frame, condition, scope)
                work(RunningStep(step_frame, scope, outputs, must_stop))
        except (GpuwheelError, OSError) as error:
            if outcome == "skipped":  # It failed before it could begin.
                self._write_heading(name, frame)
            last_lines = self.job.log.tail.telling_lines()
            outcome = self._report_failure(error, name, step_frame.deadline)

        conclusion = outcome
        if outcome == "failure" and continue_on_error:
            conclusion = "success"
        frame.failed |= conclusion == "failure"
        if step.id:
            frame.steps[step.id] = {"outputs": outputs, "outcome": outcome, "conclusion": conclusion}
        if frame.depth == 0:
            seconds = time.monotonic() - started
            self.records.append(StepRecord(self.job.log.masker.mask_text(name), conclusion, seconds, last_lines))

    def _enter_step(self, step: Step, frame: Frame) -> tuple[Frame, dict[str, Any]]:
        """Return a copy of the frame with a step's own variables, and the scope of the step's expressions."""
        scope = self._scope_of(frame)
        step_frame = replace(frame, env={**frame.env, **render_texts(step.env, scope)})
        scope["env"].update(step_frame.env)

        step_id = step.id or frame.generate_id(step)
        scope["github"] = scope["github"] | {"action": step_id, "action_status": self._status_of(frame)}
        return step_frame, scope

    def _report_failure(self, error: Exception, name: str, deadline: float) -> Status:
        """Say in the log why a step has ended early, unless it was cancelled, and return its outcome."""
        outcome: Status = "cancelled" if self.cancellation.reason else "failure"
        if time.monotonic() > deadline:
            self.job.log.annotate("error", f"The step '{name}' has timed out.")
        elif outcome == "failure" and not isinstance(error, AlreadyReportedError):
            self.job.log.annotate("error", str(error))
        return outcome

    def _write_heading(self, name: str, frame: Frame) -> None:
        """Start a step in the log. One inside a composite action has no record, and so another kind of heading."""
        log = self.job.log
        if frame.depth == 0:
            log.begin_step()
            log.say(f"##[step]{name}")
        else:
            log.say(f"##[substep]{name}")
        self.announce(log.masker.mask_text(name))

    def _must_stop(self, frame: Frame, condition: Template, scope: dict[str, Any]) -> bool:
        """Say whether a running step has to end. A cancelled job's step goes on only while its condition is true."""
        if self.status == "cancelled" and (self.cancellation.is_overdue or not is_truthy(condition.evaluate(scope))):
            return True
        return time.monotonic() > frame.deadline

    def _run_script_or_action(self, step: Step, running: RunningStep) -> None:
        """Run a step's script, or find and run the action that it uses."""
        if step.run is not None:
            self.processes.run_script(step, running)
            return

        sources = self.job.run.sources
        uses = step.uses
        if uses.startswith("$/") and running.frame.origin:
            uses = in_repository_of(running.frame.origin, uses)
        given = {name.lower(): value for name, value in render_texts(step.inputs, running.scope).items()}

        if sources.is_skipped(uses):
            self.job.log.annotate("notice", f"{uses} was skipped, as asked.")
        elif built_in := actions.find(uses, self.job.run.request, sources):
            self._run_built_in(built_in, uses, given, running)
        elif uses.startswith("./"):
            self._run_action(load_action(self.job.path(uses), uses), uses, given, running)
        else:
            self._run_action(load_action(sources.locate(uses), uses), uses, given, running)

    def _run_built_in(self, built_in: actions.BuiltIn, uses: str, given: dict[str, str], running: RunningStep) -> None:
        """Run gpuwheel's own implementation of an action, with the step's `with` as `given`."""

        def execute(command: list[str], extra_env: Mapping[str, str]) -> None:
            self.processes.run_command(command, running, extra_env, self.job.folder.workspace)

        env = {**self.processes.base_env, **running.scope["env"]}
        call = ActionCall(self.job, uses, given, running.outputs, self.scope["github"], env, execute)
        actions.perform(built_in, call)
        if after_success := call.after_success:
            self._add_post_step(call.uses, ON_SUCCESS, lambda _running: after_success())

    def _add_post_step(self, uses: str, condition: Template, work: Callable[[RunningStep], None]) -> None:
        """Have an action's `work` run as a step of its own at the end of the job."""
        step = Step(name=f"Post {uses}", condition=condition)
        self.job.posts.append(partial(self._run_step, step, self._job_frame, work))

    def _run_action(self, action: Action, uses: str, given: dict[str, str], running: RunningStep) -> None:
        """Run a composite or a JavaScript action. Inputs that are not `given` get their defaults."""
        properties = _action_properties(action, uses)
        github = self.scope["github"] | properties
        env = {f"GITHUB_{key.upper()}": value for key, value in properties.items()}

        scope = running.scope | {"github": github}
        inputs = {}
        for name, default in action.input_defaults.items():
            if name.lower() not in given:
                inputs[name.lower()] = render_text(default, scope)
        inputs |= given

        if action.using == "composite":
            self._run_composite(action, uses, {"inputs": inputs, "github": github}, env, running)
        elif action.using.startswith("node"):
            env |= {f"INPUT_{name.upper().replace(' ', '_')}": value for name, value in inputs.items()}
            self._run_javascript(action, uses, env, running)
        else:
            raise InputError(
                f"{uses} is a {action.using} action, which is not supported",
                remedy="Use --skip-action or --replace-action.",
            )

    def _run_composite(
        self, action: Action, uses: str, contexts: dict[str, Any], env: dict[str, str], running: RunningStep
    ) -> None:
        """Run a composite action's steps in a frame of their own, and make its outputs those of the calling step."""
        outer = running.frame
        if outer.depth == limits.CALL_DEPTH:
            raise InputError(f"composite actions are nested deeper than {limits.CALL_DEPTH}", remedy="Break the cycle.")

        origin = uses
        if uses.startswith(SAME_REPOSITORY):
            origin = outer.origin
        frame = Frame(contexts, {**outer.env, **env}, depth=outer.depth + 1, deadline=outer.deadline, origin=origin)
        self._run_steps(action.steps, frame)

        running.outputs |= render_texts(action.outputs, self._scope_of(frame))
        if frame.failed or running.must_stop():
            raise AlreadyReportedError("")

    def _run_javascript(self, action: Action, uses: str, env: dict[str, str], running: RunningStep) -> None:
        """Run a JavaScript action's `pre` and `main` scripts now, and its `post` script at the end of the job."""
        from gpuwheel.runner.actions.node import node_program

        node = node_program(action.using, in_container=self.job.in_container)

        def run_phase(phase: str, current_step: RunningStep) -> None:
            # The post script runs as another step, but gets the variables and the state of this one.
            state = {f"STATE_{name}": value for name, value in running.state.items()}
            variables = {**running.frame.env, **env, **state}
            command = [node, str(action.folder / action.scripts[phase])]
            self.processes.run_command(command, current_step, variables, self.job.folder.workspace)

        if "post" in action.scripts:
            self._add_post_step(uses, action.post_if, partial(run_phase, "post"))
        if "pre" in action.scripts and uses.startswith("./"):
            self.job.log.annotate("warning", f"The `pre` script of the local action {uses} does not run, as on GitHub.")
        elif "pre" in action.scripts and is_truthy(action.pre_if.evaluate(running.scope)):
            run_phase("pre", running)
        run_phase("main", running)


def _action_properties(action: Action, uses: str) -> dict[str, str]:
    """Return the properties of the `github` context that describe the action that is running."""
    name, _, ref = uses.partition("@")
    repository = ""
    if ref:
        repository = "/".join(name.split("/")[:2])
    return {"action_path": str(action.folder), "action_ref": ref, "action_repository": repository}


def _unrendered_name(step: Step) -> str:
    """Return a step's name as it is written, or else GitHub's default: `Run` and its action or first line."""
    if name := source_of(step.name):
        return name
    first_line = source_of(step.uses or step.run).strip().partition("\n")[0]
    return f"Run {first_line}"
