"""Reads which test cases a command ran, from JUnit reports or unittest's output, and decides its status."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.junit import JunitCase, read_report, tally
from gpuwheel.wheels.results import TestResult

_UNITTEST_END = re.compile(r"^Ran (\d+) tests? in \S+\s+(?:OK|FAILED|NO TESTS RAN)(.*)", re.MULTILINE)
_UNITTEST_FAILURE = re.compile(r"^(?:FAIL|ERROR): (\S+) \(([\w.]+)\)", re.MULTILINE)


def with_junit_report(env: dict[str, str], command: str, report: Path) -> dict[str, str]:
    """Return `env` with the option that has pytest write a JUnit report, unless the command asks for one itself."""
    if "{junit}" in command:
        return env
    option = shlex.quote(f"--junitxml={report}")
    return env | {"PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} {option}".strip()}


def judge_command(
    result: TestResult, failure: GpuwheelError | None, output: str, report: Path, folder: Path, *, is_on_gpu: bool
) -> TestResult:
    """Return `result` with the status that follows from a command's exit and from its report.

    `failure` is the command's error, if it had one. A command whose report has no passed test does not pass.
    """
    try:
        cases = _reported_cases(report, folder, output)
    except GpuwheelError as error:
        return replace(result, status="failed", error=failure or error)
    result = replace(result, cases=cases)

    counts = tally(cases or ())
    if failure is None and cases is not None:
        failure = _fault_in_report(counts, is_on_gpu=is_on_gpu)
    if failure:
        return replace(result, status="failed", error=failure)

    if cases is not None and not counts["passed"]:
        reason = f"every test was skipped ({counts['skipped']})"
        if result.kind == "cpu":
            reason += "; if they need a GPU, set test.needs-gpu = true"
        return replace(result, status="not-run", reason=reason)

    last_line = process.last_lines(output, 1).strip("= ")
    if result.reason and last_line:
        reason = f"{result.reason}: {last_line}"
    else:
        reason = result.reason or last_line
    return replace(result, status="passed", reason=reason)


def _fault_in_report(counts: Mapping[str, int], *, is_on_gpu: bool) -> GpuwheelError | None:
    """Return an error if the report of a command that exited with 0 shows failures, or that no test ran."""
    if counts["failed"]:
        return GpuwheelError(
            f"the test command succeeded, but reports {counts['failed']} failed tests",
            remedy="Let it exit with the test runner's status.",
        )
    if is_on_gpu and not counts["passed"]:
        return GpuwheelError(
            f"no test ran on the GPU: {counts['skipped']} were skipped",
            remedy="Let tests skip only when GPUWHEEL_GPU is unset, and see why these did.",
        )
    if not any(counts.values()):
        return GpuwheelError(
            "the test command succeeded, but found no test",
            remedy="Check the paths in the command. It starts in an empty folder, and {project} is the project's.",
        )
    return None


def _reported_cases(report: Path, folder: Path, output: str) -> tuple[JunitCase, ...] | None:
    """Return the test cases in `report` and in any other JUnit files in `folder`, or else in unittest's `output`.

    Returns None if the command left none of these.
    """
    reports = []
    if report.is_file():
        reports.append(read_report(report))
    for file in sorted(folder.glob("*.xml")):
        with suppress(InputError):
            reports.append(read_report(file))

    if reports:
        return tuple(chain.from_iterable(reports))
    return _unittest_cases(output)


def _unittest_cases(output: str) -> tuple[JunitCase, ...] | None:
    """Return the cases that unittest's summaries count, or None without any. Only the failed ones have names."""
    summaries = _UNITTEST_END.findall(output)
    if not summaries:
        return None

    total = skipped = 0
    for count, ending in summaries:
        total += int(count)
        skipped += sum(map(int, re.findall(r"skipped=(\d+)", ending)))
    failed_names = dict.fromkeys(name for _, name in _UNITTEST_FAILURE.findall(output))
    passed = max(total - skipped - len(failed_names), 0)

    cases = [JunitCase(name, "failed", "failed") for name in failed_names]
    cases += [JunitCase("unittest", "passed")] * passed
    cases += [JunitCase("unittest", "skipped")] * skipped
    return tuple(cases)
