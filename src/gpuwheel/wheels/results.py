"""How far each cell got. Nothing that did not run shows as passed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.junit import JunitCase, tally
from gpuwheel.wheels.audit.report import FileReport
from gpuwheel.wheels.receipts.records import Conditions, KernelReport, TestInputs, TestReceipt

Conclusion = Literal["success", "failure", "partial"]
Level = Literal["planned", "built", "loaded", "tested", "gpu-tested"]


@dataclass(frozen=True)
class SanitizerFinding:
    message: str
    kernel: str = ""
    file: str = ""
    """Known if the kernel was compiled with `-lineinfo`."""
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        return place + self.message + (f", in {self.kernel}" if self.kernel else "")


@dataclass(frozen=True)
class TestResult:
    id: str
    kind: Literal["load", "cpu", "gpu", "check"]
    wheel: str
    """The file's name."""
    status: Literal["passed", "failed", "not-run"]
    reason: str = ""
    """Why it did not run, or what it ran on."""
    error: GpuwheelError | None = None
    log: Path | None = None
    cases: tuple[JunitCase, ...] | None = None
    """None if the command left no report."""
    conditions: Conditions | None = None
    """None for a check, and for a test that never got as far as its wheel."""
    kernels: KernelReport | None = None
    """Only a GPU test that ran has one."""
    sanitizer: tuple[SanitizerFinding, ...] | None = None
    """None if it did not run under compute-sanitizer."""
    lacks_sibling: bool = False
    """Whether it did not run for lack of the wheel of another package of the repository."""
    warnings: tuple[str, ...] = ()
    """What a load check found that does not fail it."""
    inputs: TestInputs | None = None
    reused: TestReceipt | None = None
    """The receipt of an earlier run, if that stands for this one."""

    def to_json(self) -> dict[str, Any]:
        counts = None if self.cases is None else tally(self.cases)
        records: dict[str, object] = {
            "conditions": self.conditions,
            "kernels": self.kernels,
            "sanitizer": self.sanitizer,
        }
        fields = vars(self) | {"error": self.error and self.error.to_json(), "cases": counts}
        if self.reused and self.inputs:
            fields["cases"] = self.reused.cases
        records["reused_from"] = self.inputs.origin if self.reused and self.inputs else None
        del fields["inputs"], fields["reused"]
        return fields | {name: msgspec.to_builtins(record) for name, record in records.items()}


@dataclass(frozen=True)
class StageTime:
    """How long one tool worked on one file."""

    file: str
    stage: str
    """A stage of nvcc, such as `ptxas`, or the name of a compiler that ran as a whole."""
    architecture: str
    """Empty for host code."""
    seconds: float


@dataclass(frozen=True)
class CellResult:
    id: str
    status: Literal["built", "cached", "failed", "not-run"]
    reason: str = ""
    error: GpuwheelError | None = None
    files: tuple[Path, ...] = ()
    log: Path | None = None
    seconds: float = 0
    audit: FileReport | None = None
    tests: tuple[TestResult, ...] = ()
    miss: str = ""
    """Why it did not come from the cache."""
    compiled: tuple[str, ...] = ()
    reused: tuple[str, ...] = ()
    """The source files whose objects came from the cache."""
    saved_seconds: float = 0
    times: tuple[StageTime, ...] = ()

    @property
    def is_good(self) -> bool:
        return self.status in ("built", "cached")

    @property
    def level(self) -> Level:
        passed = {test.kind for test in self.tests if test.status == "passed"}
        levels: dict[str, Level] = {"gpu": "gpu-tested", "cpu": "tested", "load": "loaded"}
        reached = (level for kind, level in levels.items() if kind in passed)
        return next(reached, "built" if self.files else "planned")

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "status": self.status,
            "level": self.level,
            "reason": self.reason,
            "error": self.error and self.error.to_json(),
            "files": self.files,
            "log": self.log,
            "seconds": round(self.seconds, 1),
            "miss": self.miss,
            "compiled": self.compiled,
            "reused": self.reused,
            "saved_seconds": round(self.saved_seconds, 1),
            "times": [vars(each) for each in self.times],
            "gpus": self.audit.gpus if self.audit else {},
            "findings": [vars(finding) for finding in self.audit.findings] if self.audit else [],
        }


@dataclass(frozen=True)
class Outcome:
    """The result of `build`, or of `test`, which has no cells."""

    cells: tuple[CellResult, ...]
    tests: tuple[TestResult, ...]
    wheels: tuple[Path, ...]
    sdists: tuple[Path, ...] = ()

    @property
    def conclusion(self) -> Conclusion:
        if "failed" in self._statuses:
            return "failure"
        return "partial" if "not-run" in self._statuses else "success"

    def exit_code(self, *, strict: bool) -> int:
        if self.conclusion == "partial":
            return 3 if strict or self._statuses == {"not-run"} else 0
        return 1 if self.conclusion == "failure" else 0

    def to_json(self) -> dict[str, Any]:
        return {
            "conclusion": self.conclusion,
            "cells": [cell.to_json() for cell in self.cells],
            "tests": [test.to_json() for test in self.tests],
            "wheels": self.wheels,
            "sdists": self.sdists,
        }

    @property
    def _statuses(self) -> set[str]:
        return {cell.status for cell in self.cells} | {test.status for test in self.tests}
