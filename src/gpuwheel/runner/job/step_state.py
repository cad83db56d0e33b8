"""The state that steps have while a job runs."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.runner.language.model import SAME_REPOSITORY, Step


class Frame(Struct):
    """The job, or one call of a composite action. Each has its own `steps` context and its own status."""

    contexts: dict[str, Any] = {}
    """The contexts that differ from the job's, such as a composite action's `inputs`."""
    env: Mapping[str, str] = {}
    """The variables that its steps get on top of the job's."""
    steps: dict[str, Any] = {}
    """The `steps` context."""
    generated_ids: dict[str, int] = {}
    """How many ids have been generated from each name, for steps that have none."""
    failed: bool = False
    depth: int = 0
    """The number of composite actions around its steps."""
    deadline: float = float("inf")
    origin: str = ""
    """If its steps are written in another repository, the `uses` that led there."""

    def generate_id(self, step: Step) -> str:
        """Return GitHub's name for a step without an id, such as `__run_2` or `__actions_checkout`."""
        action = step.uses.partition("@")[0]
        if not action:
            name = "run"
        elif action.startswith(SAME_REPOSITORY):
            name = "self"
        else:
            name = "_".join(action.split("/")[:2])

        count = self.generated_ids.get(name, 0) + 1
        self.generated_ids[name] = count
        if count == 1:
            return f"__{name}"
        return f"__{name}_{count}"


class RunningStep(Struct):
    """One step while it runs."""

    frame: Frame
    """A copy of the enclosing frame, with the step's own variables and deadline."""
    scope: dict[str, Any]
    outputs: dict[str, str]
    must_stop: Callable[[], bool]
    """Says whether the step has timed out or has been cancelled."""
    state: dict[str, str] = {}
    """What an action has saved in GITHUB_STATE, for its later phases."""


class AlreadyReportedError(GpuwheelError):
    """The step fails, and an annotation has already said why."""
