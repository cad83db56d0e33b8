"""Runs a job's steps: scripts, built-in actions, JavaScript actions and composite ones."""

import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from gpuwheel.core import limits
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.runner import actions
from gpuwheel.runner.actions.call import ActionCall
from gpuwheel.runner.actions.globs import hash_files
from gpuwheel.runner.context import Cancellation, JobContext
from gpuwheel.runner.job.session import JobShell
from gpuwheel.runner.job.step_files import StepFiles, parse_assignments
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

_SHELLS = {
    "bash": ("bash --noprofile --norc -eo pipefail {0}", ".sh"),
    "sh": ("sh -e {0}", ".sh"),
    "python": ("python {0}", ".py"),
    "pwsh": ("""pwsh -command ". '{0}'" """, ".ps1"),
}
# Left to itself, PowerShell goes on after an error, and ends with status 0 after a program that failed.
_POWERSHELL = "$ErrorActionPreference = 'stop'\n{}\nif (Test-Path variable:LASTEXITCODE) {{ exit $LASTEXITCODE }}\n"


class _Frame(Struct):
    """The job, or one call of a composite action. Each has steps and a status of its own."""

    contexts: dict[str, Any] = {}
    env: Mapping[str, str] = {}
    steps: dict[str, Any] = {}
    unnamed: dict[str, int] = {}
    """How many steps without an id there have been of each kind."""
    failed: bool = False
    depth: int = 0
    deadline: float = float("inf")
    origin: str = ""
    """If its steps are written in another repository, the `uses` that led there."""


class StepRunner(Struct):
    job: JobContext
    session: JobShell
    files: StepFiles
    scope: dict[str, Any]
    base_env: dict[str, str]
    defaults: dict[str, str]
    cancellation: Cancellation
    minutes: float
    announce: Callable[[str], None]
    records: list[StepRecord] = []
    _top: _Frame = field(default_factory=_Frame)
    _started: float = field(default_factory=time.monotonic)
    _scripts: int = 0

    @property
    def status(self) -> Status:
        return self._status_of(self._top)

    def job_scope(self) -> dict[str, Any]:
        return self._scope_of(self._top)

    def run_all(self, steps: Sequence[Step], origin: str) -> None:
        self._top.origin = origin
        self._run_steps(steps, self._top)
        while self.job.posts:
            self.job.posts.pop()()

    def _status_of(self, frame: _Frame) -> Status:
        if time.monotonic() - self._started > self.minutes * 60:
            self.cancellation.request(f"The job has exceeded the maximum execution time of {self.minutes:g} minutes")
        if self.cancellation.reason:
            return "cancelled"
        return "failure" if frame.failed else "success"

    def _scope_of(self, frame: _Frame) -> dict[str, Any]:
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

    def _run_steps(self, steps: Sequence[Step], frame: _Frame) -> None:
        for step in steps:
            self._attempt(step, frame, self._perform)

    def _attempt(self, step: Step, frame: _Frame, perform: "_Performer") -> None:
        """Apply what every kind of step has: a condition, variables, a time limit and continue-on-error."""
        started, log = time.monotonic(), self.job.log
        name = _default_name(step)
        outputs: dict[str, str] = {}
        last_lines: tuple[str, ...] = ()
        outcome, is_tolerated, inner = "skipped", False, frame
        try:
            scope = self._scope_of(frame)
            inner = replace(frame, env={**frame.env, **render_texts(step.env, scope)})
            scope["env"].update(inner.env)
            about = {
                "action": step.id or self._generated_id(step, frame),
                "action_status": self._status_of(frame),
            }
            scope["github"] = scope["github"] | about
            condition = step.condition or ON_SUCCESS
            if not self.cancellation.is_overdue and is_truthy(condition.evaluate(scope)):
                name = render_text(step.name, scope) or name
                is_tolerated = render_flag(step.continue_on_error, scope)
                if (minutes := render_number(step.timeout_minutes, scope)) > 0:
                    inner.deadline = min(frame.deadline, started + 60 * minutes)
                self._write_heading(name, frame)
                outcome = "success"
                perform(step, _Running(inner, scope, outputs, lambda: self._must_stop(inner, condition, scope)))
        except (GpuwheelError, OSError) as error:
            if outcome == "skipped":  # It failed before it could begin.
                self._write_heading(name, frame)
            last_lines = log.tail.telling_lines()
            outcome = "cancelled" if self.cancellation.reason else "failure"
            if time.monotonic() > inner.deadline:
                log.annotate("error", f"The step '{name}' has timed out.")
            elif outcome == "failure" and not isinstance(error, _AlreadyReportedError):
                log.annotate("error", str(error))
        conclusion = "success" if outcome == "failure" and is_tolerated else outcome
        frame.failed |= conclusion == "failure"
        if step.id:
            frame.steps[step.id] = {"outputs": outputs, "outcome": outcome, "conclusion": conclusion}
        if frame.depth == 0:
            seconds = time.monotonic() - started
            self.records.append(StepRecord(log.masker.mask_text(name), conclusion, seconds, last_lines))

    def _write_heading(self, name: str, frame: _Frame) -> None:
        """Start a step in the log. One inside a composite action has no record, and so another kind of heading."""
        log = self.job.log
        if frame.depth == 0:
            log.begin_step()
        log.say(f"##[{'substep' if frame.depth else 'step'}]{name}")
        self.announce(log.masker.mask_text(name))

    def _generated_id(self, step: Step, frame: _Frame) -> str:
        """Return GitHub's name for a step without an id, such as `__run_2` or `__actions_checkout`."""
        uses = step.uses.partition("@")[0]
        name = "self" if uses.startswith(SAME_REPOSITORY) else "_".join(uses.split("/")[:2]) or "run"
        frame.unnamed[name] = count = frame.unnamed.get(name, 0) + 1
        return f"__{name}_{count}" if count > 1 else f"__{name}"

    def _must_stop(self, frame: _Frame, condition: Template, scope: dict[str, Any]) -> bool:
        """A cancelled job's step goes on only if its condition still holds."""
        if self.status == "cancelled" and (self.cancellation.is_overdue or not is_truthy(condition.evaluate(scope))):
            return True
        return time.monotonic() > frame.deadline

    def _perform(self, step: Step, running: "_Running") -> None:
        if step.run is not None:
            self._run_script(step, running)
            return
        uses, sources = step.uses, self.job.run.sources
        if uses.startswith("$/") and running.frame.origin:
            uses = in_repository_of(running.frame.origin, uses)
        given = {name.lower(): value for name, value in render_texts(step.inputs, running.scope).items()}
        if sources.is_skipped(uses):
            self.job.log.annotate("notice", f"{uses} was skipped, as asked.")
        elif built_in := actions.find(uses, self.job.run.request, sources):
            self._run_built_in(built_in, uses, given, running)
        else:
            folder = self.job.path(uses) if uses.startswith("./") else sources.locate(uses)
            self._run_action(load_action(folder, uses), uses, given, running)

    def _run_script(self, step: Step, running: "_Running") -> None:
        defaults = self.defaults if running.frame.depth == 0 else {}
        shell = defaults.get("shell", "")
        if step.shell is not None:
            shell = render_text(step.shell, running.scope)
        folder = defaults.get("working-directory", "")
        if step.working_directory is not None:
            folder = render_text(step.working_directory, running.scope)
        pattern, suffix = _SHELLS.get(shell, (shell, ".py" if shell.startswith("python") else ".sh"))
        if "{0}" not in pattern:
            raise InputError(
                f"the shell {shell!r} does not exist here", remedy="Use bash, sh, python, or a command with {0}."
            )
        self._scripts += 1
        text = render_text(step.run, running.scope)
        script = self._write_script(
            f"step-{self._scripts}{suffix}", _POWERSHELL.format(text) if shell == "pwsh" else text
        )
        try:
            command = [word.replace("{0}", script) for word in shlex.split(pattern)]
        except ValueError as error:
            raise InputError(f"cannot read the shell {shell!r}: {error}", remedy="Close the quote.") from error
        cwd = self.job.folder.workspace / folder
        if not Path(folder).is_absolute() and not cwd.is_dir() and not cwd.is_symlink():
            raise InputError(
                f"the working-directory {folder!r} does not exist", remedy="Check it out or make it first."
            )
        self._run_process(command, running, {}, cwd)

    def _write_script(self, name: str, text: str) -> str:
        """Return the path of a new script. One with a secret stays off the disk, where `kill -9` would leave it."""
        if self.job.maps_tmp and self.job.log.masker.mask_text(text) != text:
            return self.session.write_in_memory(name, text)
        return self.files.write(name, text)

    def _run_process(self, command: list[str], running: "_Running", extra: Mapping[str, str], cwd: Path) -> None:
        job, log = self.job, self.job.log
        own = {name: value for name, value in running.scope["env"].items() if not _is_reserved(name, self.base_env)}
        paths = ":".join([*reversed(job.paths), f"{job.folder.home}/.local/bin", f"{job.run.sources.shared}/bin"])
        own["GITHUB_ACTION"] = running.scope["github"]["action"]
        log.begin_step()
        status = self.session.run(
            command, {**self.base_env, **own, **extra, "GPUWHEEL_PATH": paths}, cwd, running.must_stop
        )

        written = self.files.take()
        outputs, env, state = (
            parse_assignments(written.get(name, ""), name) for name in ("GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_STATE")
        )
        running.outputs |= log.outputs | outputs
        running.state |= log.state | state
        if env.pop("NODE_OPTIONS", None) is not None:
            log.annotate("warning", "NODE_OPTIONS cannot be set through GITHUB_ENV.")
        job.env |= env
        job.paths += filter(None, written.get("GITHUB_PATH", "").splitlines())
        job.summary += filter(None, [written.get("GITHUB_STEP_SUMMARY")])
        if status != 0 or running.must_stop():
            raise GpuwheelError(f"Process completed with exit code {status}.")
        if log.refused:
            raise _AlreadyReportedError("")

    def _run_built_in(self, built_in: actions.BuiltIn, uses: str, given: dict[str, str], running: "_Running") -> None:
        def execute(command: list[str], extra: Mapping[str, str]) -> None:
            self._run_process(command, running, extra, self.job.folder.workspace)

        env = {**self.base_env, **running.scope["env"]}
        call = ActionCall(self.job, uses, given, running.outputs, self.scope["github"], env, execute)
        actions.perform(built_in, call)
        if after := call.after_success:
            self._defer(call.uses, ON_SUCCESS, lambda _step, _running: after())

    def _defer(self, uses: str, condition: Template, perform: "_Performer") -> None:
        step = Step(name=f"Post {uses}", condition=condition)
        self.job.posts.append(lambda: self._attempt(step, self._top, perform))

    def _run_action(self, action: Action, uses: str, given: dict[str, str], running: "_Running") -> None:
        name, _, ref = uses.partition("@")
        about = {
            "action_path": str(action.folder),
            "action_ref": ref,
            "action_repository": "/".join(name.split("/")[:2]) if ref else "",
        }
        scope = running.scope | {"github": self.scope["github"] | about}
        inputs = {
            key.lower(): render_text(default, scope)
            for key, default in action.input_defaults.items()
            if key.lower() not in given
        } | given
        env = {f"GITHUB_{key.upper()}": value for key, value in about.items()}
        using = action.using
        if using == "composite":
            self._run_composite(action, uses, {"inputs": inputs, "github": scope["github"]}, env, running)
        elif using.startswith("node"):
            env |= {f"INPUT_{key.upper().replace(' ', '_')}": value for key, value in inputs.items()}
            self._run_javascript(action, uses, env, running)
        else:
            raise InputError(
                f"{uses} is a {using} action, which is not supported", remedy="Use --skip-action or --replace-action."
            )

    def _run_composite(
        self, action: Action, uses: str, contexts: dict[str, Any], env: dict[str, str], running: "_Running"
    ) -> None:
        outer = running.frame
        if outer.depth == limits.CALL_DEPTH:
            raise InputError(f"composite actions are nested deeper than {limits.CALL_DEPTH}", remedy="Break the cycle.")
        origin = outer.origin if uses.startswith(SAME_REPOSITORY) else uses
        frame = _Frame(contexts, {**outer.env, **env}, depth=outer.depth + 1, deadline=outer.deadline, origin=origin)
        self._run_steps(action.steps, frame)
        scope = self._scope_of(frame)
        running.outputs |= {name: render_text(value, scope) for name, value in action.outputs.items()}
        if frame.failed or running.must_stop():
            raise _AlreadyReportedError("")

    def _run_javascript(self, action: Action, uses: str, env: dict[str, str], running: "_Running") -> None:
        from gpuwheel.runner.actions.node import node_program

        node = node_program(action.using, in_container=self.job.in_container)
        workspace = self.job.folder.workspace

        def run(phase: str, during: _Running) -> None:
            state = {f"STATE_{name}": value for name, value in running.state.items()}
            command = [node, str(action.folder / action.scripts[phase])]
            self._run_process(command, during, {**running.frame.env, **env, **state}, workspace)

        if "post" in action.scripts:
            self._defer(uses, action.post_if, lambda _step, later: run("post", later))
        if "pre" in action.scripts and uses.startswith("./"):
            self.job.log.annotate("warning", f"The `pre` script of the local action {uses} does not run, as on GitHub.")
        elif "pre" in action.scripts and is_truthy(action.pre_if.evaluate(running.scope)):
            run("pre", running)
        run("main", running)


class _Running(Struct):
    """One step while it runs."""

    frame: _Frame
    scope: dict[str, Any]
    outputs: dict[str, str]
    must_stop: Callable[[], bool]
    state: dict[str, str] = {}


_Performer = Callable[[Step, _Running], None]


class _AlreadyReportedError(GpuwheelError):
    """The step fails, and an annotation has said why."""


def _is_reserved(name: str, base_env: Mapping[str, str]) -> bool:
    return name in base_env and name.startswith(("GITHUB_", "RUNNER_"))


def _default_name(step: Step) -> str:
    first_line = source_of(step.uses or step.run).strip().partition("\n")[0]
    return source_of(step.name) or f"Run {first_line}"
