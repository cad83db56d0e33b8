"""What a built-in action is given when a step uses it."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from gpuwheel.runner.actions.interfaces import ActionRelease
from gpuwheel.runner.context import JobContext


class ActionCall(Struct):
    """One step's use of a built-in action: its inputs, its outputs, and its access to the job."""

    job: JobContext
    uses: str
    inputs: Mapping[str, str]
    outputs: dict[str, str]
    github: Mapping[str, Any]
    env: dict[str, str]
    """The variables that a program of this step would get."""
    execute: Callable[[list[str], Mapping[str, str]], None]
    """Runs a command, with some variables, inside the job's sandbox or container."""
    after_success: Callable[[], None] | None = None
    """The action's post step, which runs at the end of the job if the job has succeeded."""
    _exported: dict[str, str] = {}

    @property
    def release(self) -> ActionRelease:
        return ActionRelease.of(self.uses)

    def text(self, name: str, default: str = "") -> str:
        """Return an input without surrounding whitespace, or `default` if it is missing or empty."""
        return self.inputs.get(name, "").strip() or default

    def flag(self, name: str, *, default: bool = False) -> bool:
        """Return whether an input is `true`, in any case."""
        return self.text(name, str(default)).lower() == "true"

    def lines(self, name: str) -> list[str]:
        """Return the lines of an input that are not blank."""
        return [line.strip() for line in self.text(name).splitlines() if line.strip()]

    def absolute(self, text: str, start: Path | None = None) -> Path:
        """Return a path as the job's own programs see it. To open it from here, pass it through `job.path`."""
        if text == "~" or text.startswith("~/"):
            text = f"{self.job.folder.home}{text[1:]}"
        return Path(os.path.normpath((start or self.job.folder.workspace) / text))

    def export(self, name: str, value: str | Path) -> None:
        """Set a variable for the rest of this step and for the later ones."""
        self._exported[name] = self.job.env[name] = str(value)

    def run_in_job(self, *command: str | Path) -> None:
        """Run a program inside the job's sandbox or container, as a step would.

        Any program that the job can change, or that reads the job's settings, must be run this way.
        """
        self.execute([str(word) for word in command], self._exported)

    def say(self, text: str) -> None:
        """Write a line to the job's log."""
        self.job.log.say(text)

    def warn(self, text: str) -> None:
        """Add a warning annotation to the job."""
        self.job.log.annotate("warning", text)
