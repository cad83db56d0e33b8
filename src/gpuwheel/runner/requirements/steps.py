"""Lists what a job's steps need, including the steps of the local actions that it uses."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.runner import actions
from gpuwheel.runner.language.expressions.values import NotKnownError, is_truthy
from gpuwheel.runner.language.model import SAME_REPOSITORY, Action, Step, Text, TextMapping, load_action
from gpuwheel.runner.language.templates import render, source_of
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.requirements import known_actions
from gpuwheel.runner.requirements.commands import CommandFinder
from gpuwheel.runner.sources import RunSources

_SECRET = re.compile(r"\bsecrets\.([\w-]+)", re.IGNORECASE)
# A job usually does without these: they raise a limit on downloads, or reach a cache or a coverage report.
_OPTIONAL_SECRET = re.compile(r"^GITHUB_TOKEN$|^HF_|HUGGING|CACHE|CODECOV|COVERALLS|WANDB", re.IGNORECASE)
_API_ADDRESS = re.compile(r"(?:api|uploads)\.github\.com|api_url|graphql", re.IGNORECASE)
_MAKES_AN_ENVIRONMENT = re.compile(r"setup-python|\bvenv\b|virtualenv|conda|mamba")


class Requirement(Struct, frozen=True):
    """Something that a step needs, and that a sandboxed job may not have."""

    kind: Literal["root", "docker", "github", "secret", "unsupported"]
    evidence: str
    """What the step does, as in "has `docker run` in build.sh". For a secret, its name."""
    action: str = ""
    """The action that --skip-action would have to name to leave the step out."""
    may_fail: bool = False
    """Whether the job goes on if the step does not get it."""


class _ReachedStep(Struct, frozen=True):
    """A step that may run, either in the job or in one of its local actions."""

    step: Step
    folder: Path
    """The folder of its action, or the repository's root."""
    may_fail: bool
    """Whether the job goes on if the step fails."""


class RequirementFinder:
    """Finds the requirements of the jobs of one run."""

    def __init__(self, request: RunRequest, sources: RunSources) -> None:
        self._request = request
        self._sources = sources
        self._root = Path(request.folder)
        self._commands = CommandFinder(self._root)

    def find(self, steps: Sequence[Step], scope: Mapping[str, Any], env: Sequence[TextMapping]) -> list[Requirement]:
        """Return the requirements of the steps that may run in `scope`. `env` is the workflow's and the job's."""
        found: list[Requirement] = []
        has_own_python = False
        for reached in self._reachable_steps(steps, scope, self._root, frozenset()):
            step = reached.step
            if _MAKES_AN_ENVIRONMENT.search(source_of(step.uses or step.run)):
                has_own_python = True

            if step.uses:
                found += self._action_requirements(step, may_fail=reached.may_fail)
            else:
                found += self._command_requirements(reached, has_own_python=has_own_python)
                found += _credential_requirements(step, env, may_fail=reached.may_fail)
        return list(dict.fromkeys(found))

    def _reachable_steps(
        self, steps: Sequence[Step], scope: Mapping[str, Any], folder: Path, callers: frozenset[str]
    ) -> Iterator[_ReachedStep]:
        """Yield each step that may run. A local action is replaced by its own steps, unless it is among `callers`."""
        for step in steps:
            uses = step.uses
            if not _may_run(step, scope) or uses in callers:
                continue
            if uses and self._sources.is_skipped(uses):
                continue

            may_fail = step.continue_on_error is True
            if not uses.startswith(SAME_REPOSITORY):
                yield _ReachedStep(step, folder, may_fail)
                continue

            try:
                action = load_action(self._root / uses[2:], uses)
            except GpuwheelError:
                continue  # An earlier step may write it.
            action_scope = {**scope, "inputs": _inputs_context(step, action, scope)}
            for inner in self._reachable_steps(action.steps, action_scope, action.folder, callers | {uses}):
                yield _ReachedStep(inner.step, inner.folder, may_fail or inner.may_fail)

    def _action_requirements(self, step: Step, *, may_fail: bool) -> Iterator[Requirement]:
        """Yield the requirements of a step that uses a built-in action, or one from another repository."""
        uses = step.uses
        name = uses.partition("@")[0]
        inputs = _as_written(step.inputs) | _as_written(step.env)

        if built_in := actions.find(uses, self._request, self._sources):
            try:
                built_in.check_release(uses)
            except GpuwheelError as error:
                yield Requirement("unsupported", f"{error.message}. {error.remedy}")
            if "workflow_run" in inputs.get("run-id", ""):
                yield Requirement("github", "downloads the artifacts of a run on GitHub", name, may_fail)
            elif name.lower() == "actions/checkout":
                yield from _required_secrets(inputs, "", may_fail=may_fail)
            return

        if known_actions.may_use_sudo(uses):
            yield Requirement("root", f"uses {name}", name, may_fail=True)
        if self._sources.replacement(uses):
            return
        if service := known_actions.required_service(uses, inputs):
            yield Requirement(service, f"uses {name}", name, may_fail)
        yield from _required_secrets(inputs, name, may_fail=may_fail)

    def _command_requirements(self, reached: _ReachedStep, *, has_own_python: bool) -> Iterator[Requirement]:
        """Yield the requirements of the commands in a `run` step. pip needs root unless the job has its own Python."""
        step = reached.step
        working_directory = self._root / source_of(step.working_directory)
        for command in self._commands.find(source_of(step.run), (working_directory, reached.folder, self._root)):
            if command.file:
                evidence = f"has `{command.text}` in {command.file}"
            else:
                evidence = f"runs `{command.text}`"

            may_fail = reached.may_fail or command.may_fail
            if command.kind != "pip":
                yield Requirement(command.kind, evidence, may_fail=may_fail)
            elif not has_own_python:
                yield Requirement("root", evidence, may_fail=may_fail)


def _credential_requirements(step: Step, outer_env: Sequence[TextMapping], *, may_fail: bool) -> Iterator[Requirement]:
    """Yield the secrets that a `run` step reads, and GitHub's API if it sends the job's token there."""
    script = source_of(step.run)
    env: dict[str, str] = {}
    for layer in [*outer_env, step.env]:
        env |= _as_written(layer)

    token_variables = [name for name, text in env.items() if known_actions.TOKEN.search(text)]
    has_token = any(name in script for name in token_variables) or known_actions.TOKEN.search(script)
    if has_token and _API_ADDRESS.search(script):
        yield Requirement("github", "sends the job's token", may_fail=may_fail)
    yield from _required_secrets(env | {"run": script}, "", may_fail=may_fail)


def _may_run(step: Step, scope: Mapping[str, Any]) -> bool:
    """Say whether a step's condition is true, or cannot be evaluated yet."""
    if step.condition is None:
        return True
    try:
        return is_truthy(step.condition.evaluate(scope))
    except (NotKnownError, GpuwheelError):
        return True


def _inputs_context(step: Step, action: Action, scope: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `inputs` context that a step gives to a composite action, as far as it is known."""
    written: dict[str, Text | None] = {name.lower(): default for name, default in action.input_defaults.items()}
    if isinstance(step.inputs, dict):
        written |= {source_of(name).lower(): value for name, value in step.inputs.items()}

    inputs: dict[str, Any] = {}
    for name, value in written.items():
        try:
            inputs[name] = source_of(render(value, scope))
        except NotKnownError as error:
            inputs[name] = error.unknown
        except GpuwheelError:
            continue  # The step will report it.
    return inputs


def _as_written(mapping: TextMapping) -> dict[str, str]:
    """Return a mapping with its expressions not rendered. It is empty if one expression stands for all of it."""
    if not isinstance(mapping, dict):
        return {}
    return {source_of(name): source_of(value) for name, value in mapping.items()}


def _required_secrets(texts: Mapping[str, str], action: str, *, may_fail: bool) -> Iterator[Requirement]:
    """Yield the secrets that the texts read, except those that have a fallback or that jobs usually do without."""
    for text in texts.values():
        for name in _SECRET.findall(text):
            has_fallback = re.search(rf"secrets\.{name}\s*(?:\|\||[!=]=)", text, re.IGNORECASE)
            if not has_fallback and not _OPTIONAL_SECRET.search(name):
                yield Requirement("secret", name, action, may_fail)
