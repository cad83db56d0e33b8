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
    """A module to import, or a shared library to load."""

    kind: Literal["module", "library"]
    name: str
    """A module's dotted name, or a library's path."""


@dataclass
class Prober:
    """Loads modules and libraries in a virtual environment, by running probe.py there."""

    venv: VirtualEnv
    env: Mapping[str, str]
    seconds: float
    """How long each process may take."""
    mapped: set[str] = field(default_factory=set)
    """The files that the processes have had in memory."""

    def errors_of(self, items: Sequence[Item]) -> dict[Item, str]:
        """Load items in their order, and return the error of each that fails. Raises TimedOutError if one hangs.

        If one ends its process, the rest go on in a new one. If a library is next, that process first imports the good
        modules again.
        """
        results: dict[Item, str] = {}
        while waiting := [item for item in items if item not in results]:
            repeated = []
            if waiting[0].kind == "library":
                for item, error in results.items():
                    if item.kind == "module" and not error:
                        repeated.append(item)
            answers = self._run([*repeated, *waiting])

            new_answers = answers[len(repeated) :]
            if not new_answers:
                # The process ended among the repeated modules. The next item gets the blame, so that the loop ends.
                new_answers = answers[-1:]
            results.update(zip(waiting, new_answers, strict=False))
        return {item: error for item, error in results.items() if error}

    def _run(self, items: Sequence[Item]) -> list[str]:
        """Run one process, and return the error of each item that it reached: an empty string if that loaded."""
        request = self.venv.root / "probe-request.json"
        answer = self.venv.root / "probe-answer.json"
        request.write_text(json.dumps(items), encoding="utf-8")
        answer.write_text("")
        probe = Path(__file__).with_name("probe.py")
        command: process.Command = [self.venv.python, "-I", "-B", "-X", "faulthandler", probe, request, answer]

        crash_message = "It ended the process."
        try:
            run_supervised(command, env=self.env, cwd=self.venv.root, log=self.venv.log, seconds=self.seconds)
        except TimedOutError as timeout:
            what = "the wheel's modules"
            for line in _read_json_lines(answer):
                if "starting" in line:
                    what = Path(line["starting"]).name
            timeout.message = f"importing {what} was stopped after {self.seconds / 60:g} minutes"
            raise
        except process.CommandError as error:
            crash_message = f"{error.detail}\n{error.message}"
            if not _read_json_lines(answer):
                raise

        results = []
        for line in _read_json_lines(answer):
            self.mapped.update(line.get("mapped", ()))
            if "error" in line:
                results.append(line["error"])
        if len(results) < len(items):
            results.append(crash_message)
        return results


def _read_json_lines(answer: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in answer.read_text(encoding="utf-8").splitlines()]
