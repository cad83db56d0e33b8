"""Goes through a job's steps, and those of its local actions, and lists what each needs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.runner import actions
from gpuwheel.runner.language.expressions.values import NotKnownError, is_truthy
from gpuwheel.runner.language.model import SAME_REPOSITORY, Step, load_action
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
    kind: Literal["root", "docker", "github", "secret", "unsupported"]
    evidence: str
    """What the step does, as in "has `docker run` in build.sh". For a secret, its name."""
    action: str = ""
    """The action that --skip-action would have to name to leave the step out."""
    may_fail: bool = False
    """Whether the job goes on if the step does not get it."""


class RequirementFinder:
    """Finds the requirements of the jobs of one run."""

    def __init__(self, request: RunRequest, sources: RunSources) -> None:
        self._request = request
        self._sources = sources
        self._root = Path(request.folder)
        self._commands = CommandFinder(self._root)

    def find(self, steps: Sequence[Step], scope: Mapping[str, Any], env: Sequence[Any]) -> list[Requirement]:
        """Return what the steps need whose conditions may hold in `scope`. `env` is the workflow's and the job's."""
        found: list[Requirement] = []
        has_own_python = False
        for step, folder, may_fail in self._flattened(steps, scope, self._root, frozenset()):
            written = source_of(step.uses or step.run)
            has_own_python = has_own_python or bool(_MAKES_AN_ENVIRONMENT.search(written))
            if step.uses:
                found += self._of_action(step, may_fail=may_fail)
            else:
                found += self._of_script(step, folder, env, may_fail=may_fail, has_own_python=has_own_python)
        return list(dict.fromkeys(found))

    def _flattened(
        self, steps: Sequence[Step], scope: Mapping[str, Any], folder: Path, callers: frozenset[str]
    ) -> Iterator[tuple[Step, Path, bool]]:
        """Yield each step that may run, the folder of its action, and whether the job goes on if it fails."""
        for step in steps:
            uses = step.uses
            if not _may_run(step, scope) or uses in callers or (uses and self._sources.is_skipped(uses)):
                continue
            may_fail = step.continue_on_error is True
            if not uses.startswith(SAME_REPOSITORY):
                yield step, folder, may_fail
                continue
            try:
                action = load_action(self._root / uses[2:], uses)
            except GpuwheelError:
                continue  # An earlier step may write it.
            inner_scope = {**scope, "inputs": _inputs_of(step, action.input_defaults, scope)}
            inner_steps = self._flattened(action.steps, inner_scope, action.folder, callers | {uses})
            for inner, inner_folder, inner_may_fail in inner_steps:
                yield inner, inner_folder, may_fail or inner_may_fail

    def _of_action(self, step: Step, *, may_fail: bool) -> Iterator[Requirement]:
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
                yield from _secrets_in(inputs, "", may_fail=may_fail)
            return
        if known_actions.may_use_sudo(uses):
            yield Requirement("root", f"uses {name}", name, may_fail=True)
        if self._sources.replacement(uses):
            return
        if kind := known_actions.need_of(uses, inputs):
            yield Requirement(kind, f"uses {name}", name, may_fail)
        yield from _secrets_in(inputs, name, may_fail=may_fail)

    def _of_script(
        self, step: Step, folder: Path, outer_env: Sequence[Any], *, may_fail: bool, has_own_python: bool
    ) -> Iterator[Requirement]:
        script = source_of(step.run)
        working_directory = self._root / source_of(step.working_directory)
        for command in self._commands.find(script, (working_directory, folder, self._root)):
            evidence = f"has `{command.text}` in {command.file}" if command.file else f"runs `{command.text}`"
            if command.kind == "root" or (command.kind == "pip" and not has_own_python):
                yield Requirement("root", evidence, may_fail=may_fail or command.may_fail)
            elif command.kind == "docker" or command.kind == "github":
                yield Requirement(command.kind, evidence, may_fail=may_fail or command.may_fail)

        env: dict[str, str] = {}
        for layer in [*outer_env, step.env]:
            env |= _as_written(layer)
        token_variables = [name for name, text in env.items() if known_actions.TOKEN.search(text)]
        has_token = any(name in script for name in token_variables) or known_actions.TOKEN.search(script)
        if has_token and _API_ADDRESS.search(script):
            yield Requirement("github", "sends the job's token", may_fail=may_fail)
        yield from _secrets_in(env | {"run": script}, "", may_fail=may_fail)


def _may_run(step: Step, scope: Mapping[str, Any]) -> bool:
    try:
        return step.condition is None or is_truthy(step.condition.evaluate(scope))
    except (NotKnownError, GpuwheelError):
        return True


def _inputs_of(step: Step, declared: Mapping[str, Any], scope: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `inputs` context of a composite action."""
    written = {name.lower(): default for name, default in declared.items()}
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


def _as_written(mapping: Any) -> dict[str, str]:
    if not isinstance(mapping, dict):
        return {}
    return {source_of(name): source_of(value) for name, value in mapping.items()}


def _secrets_in(texts: Mapping[str, str], action: str, *, may_fail: bool) -> Iterator[Requirement]:
    for text in texts.values():
        for name in _SECRET.findall(text):
            has_fallback = re.search(rf"secrets\.{name}\s*(?:\|\||[!=]=)", text, re.IGNORECASE)
            if not has_fallback and not _OPTIONAL_SECRET.search(name):
                yield Requirement("secret", name, action, may_fail)
