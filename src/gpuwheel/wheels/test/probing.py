"""Imports modules and loads libraries in an environment, in as few processes as they allow."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from gpuwheel.core import process
from gpuwheel.core.supervision import TimedOutError, run_supervised
from gpuwheel.toolkits.pythons import VirtualEnv


class Item(NamedTuple):
    kind: Literal["module", "library"]
    name: str
    """A module's dotted name, or a library's path."""


@dataclass
class Prober:
    venv: VirtualEnv
    env: Mapping[str, str]
    seconds: float
    """How long each process may take."""
    mapped: set[str] = field(default_factory=set)
    """The files that the processes have had in memory."""

    def errors_of(self, items: Sequence[Item]) -> dict[Item, str]:
        """Try items in their order, and return the error of each that fails. Raise TimedOutError if one hangs.

        If one ends its process, the rest go on in a new one. Before libraries, that imports the good modules again.
        """
        results: dict[Item, str] = {}
        while waiting := [item for item in items if item not in results]:
            good_modules = [item for item, error in results.items() if item.kind == "module" and not error]
            again = good_modules if waiting[0].kind == "library" else []
            answers = self._run([*again, *waiting])
            results.update(zip(waiting, answers[len(again) :] or answers[-1:], strict=False))
        return {item: error for item, error in results.items() if error}

    def _run(self, items: Sequence[Item]) -> list[str]:
        """Return the error, or an empty text, of each item that one process got as far as."""
        request, answer = self.venv.root / "probe-request.json", self.venv.root / "probe-answer.json"
        request.write_text(json.dumps(items), encoding="utf-8")
        answer.write_text("")
        probe = Path(__file__).with_name("probe.py")
        command: process.Command = [self.venv.python, "-I", "-B", "-X", "faulthandler", probe, request, answer]
        ending = "It ended the process."
        try:
            run_supervised(command, env=self.env, cwd=self.venv.root, log=self.venv.log, seconds=self.seconds)
        except TimedOutError as timeout:
            names = [line["starting"] for line in _lines_of(answer) if "starting" in line]
            what = Path(names[-1]).name if names else "the wheel's modules"
            timeout.message = f"importing {what} was stopped after {self.seconds / 60:g} minutes"
            raise
        except process.CommandError as error:
            ending = f"{error.detail}\n{error.message}"
            if not _lines_of(answer):
                raise
        lines = _lines_of(answer)
        self.mapped.update(path for line in lines for path in line.get("mapped", ()))
        results = [line["error"] for line in lines if "error" in line]
        if len(results) < len(items):
            results.append(ending)
        return results


def _lines_of(answer: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in answer.read_text(encoding="utf-8").splitlines()]
