"""One use of a built-in action."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from gpuwheel.core.errors import InputError
from gpuwheel.runner.context import JobContext


class Call(Struct):
    job: JobContext
    uses: str
    inputs: Mapping[str, str]
    outputs: dict[str, str]
    github: Mapping[str, Any]
    after_success: Callable[[], None] | None = None
    """A post step."""

    def text(self, name: str, default: str = "") -> str:
        return self.inputs.get(name, "").strip() or default

    def flag(self, name: str, *, default: bool = False) -> bool:
        return self.text(name, str(default)).lower() == "true"

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self.text(name).splitlines() if line.strip()]

    def required(self, name: str) -> list[str]:
        if lines := self.lines(name):
            return lines
        raise InputError(f"{self.uses} needs the input {name!r}", remedy="Give it under `with`.")

    def say(self, text: str) -> None:
        self.job.log.say(text)
