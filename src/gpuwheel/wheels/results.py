"""The results of builds and tests. Nothing that did not run shows as passed."""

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
    """One error that compute-sanitizer reported."""

    message: str
    kernel: str = ""
    file: str = ""
    """The source file, which is known if the kernel was compiled with `-lineinfo`."""
    line: int | None = None

    def __str__(self) -> str:
        text = self.message
        if self.file:
            text = f"{self.file}:{self.line}: {text}"
        if self.kernel:
            text += f", in {self.kernel}"
        return text


@dataclass(frozen=True)
class TestResult:
    """The result of a load check, of a test command, or of one of the user's own checks."""

    id: str
    kind: Literal["load", "cpu", "gpu", "check"]
    wheel: str
    """The wheel's file name."""
    status: Literal["passed", "failed", "not-run"]
    reason: str = ""
    """Why it did not run, or what it ran on."""
    error: GpuwheelError | None = None
    log: Path | None = None
    cases: tuple[JunitCase, ...] | None = None
    """The test cases in the command's report. None if it left no report."""
    conditions: Conditions | None = None
    """What was tested, and with what. None for a check, and for a test that never got as far as its wheel."""
    kernels: KernelReport | None = None
    """Which kernels launched. None except for a GPU test that ran."""
    sanitizer: tuple[SanitizerFinding, ...] | None = None
    """What compute-sanitizer found. None if the test did not run under it."""
    lacks_sibling: bool = False
    """Whether it could not run because the wheel of another package of the repository was missing."""
    warnings: tuple[str, ...] = ()
    """What a load check found that does not fail it."""
    inputs: TestInputs | None = None
    reused: TestReceipt | None = None
    """The receipt of an earlier run, if that was reused in place of running the test."""

    def to_json(self) -> dict[str, Any]:
        """Return the result as `--json` prints it, with counts in place of the test cases."""
        fields = dict(vars(self))
        del fields["inputs"], fields["reused"]
        fields["conditions"] = msgspec.to_builtins(self.conditions)
        fields["kernels"] = msgspec.to_builtins(self.kernels)
        fields["sanitizer"] = msgspec.to_builtins(self.sanitizer)
        if self.error:
            fields["error"] = self.error.to_json()
        if self.cases is not None:
            fields["cases"] = tally(self.cases)

        fields["reused_from"] = None
        if self.reused and self.inputs:
            fields["cases"] = self.reused.cases
            fields["reused_from"] = msgspec.to_builtins(self.inputs.origin)
        return fields


@dataclass(frozen=True)
class StageTime:
    """How long one tool worked on one file."""

    file: str
    stage: str
    """A stage of nvcc, such as `ptxas`, or the name of a compiler that ran as a whole."""
    architecture: str
    """The GPU architecture that it compiled for. Empty for host code."""
    seconds: float


@dataclass(frozen=True)
class CellResult:
    """The result of building one cell of the plan, with that of its audit and its tests."""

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
        """The furthest stage that the cell has passed."""
        passed = {test.kind for test in self.tests if test.status == "passed"}
        if "gpu" in passed:
            return "gpu-tested"
        if "cpu" in passed:
            return "tested"
        if "load" in passed:
            return "loaded"
        if self.files:
            return "built"
        return "planned"

    def to_json(self) -> dict[str, Any]:
        """Return the result as `--json` prints it."""
        fields: dict[str, Any] = {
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
            "times": [vars(stage_time) for stage_time in self.times],
            "gpus": {},
            "findings": [],
        }
        if self.audit:
            fields["gpus"] = self.audit.gpus
            fields["findings"] = [vars(finding) for finding in self.audit.findings]
        return fields


@dataclass(frozen=True)
class Outcome:
    """The result of `build`, or of `test`, which has no cells."""

    cells: tuple[CellResult, ...]
    tests: tuple[TestResult, ...]
    wheels: tuple[Path, ...]
    sdists: tuple[Path, ...] = ()

    @property
    def conclusion(self) -> Conclusion:
        """`failure` if anything failed, else `partial` if anything did not run, else `success`."""
        if "failed" in self._statuses:
            return "failure"
        if "not-run" in self._statuses:
            return "partial"
        return "success"

    def exit_code(self, *, strict: bool) -> int:
        """Return 1 for a failure, 3 if nothing ran or, with `strict`, if anything did not, and otherwise 0."""
        if self.conclusion == "failure":
            return 1
        if self.conclusion == "partial" and (strict or self._statuses == {"not-run"}):
            return 3
        return 0

    def to_json(self) -> dict[str, Any]:
        """Return the outcome as `--json` prints it."""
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
