"""What a test command says of the tests that it ran."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.junit import JunitCase, read_report, tally
from gpuwheel.wheels.results import TestResult

_UNITTEST_END = re.compile(r"^Ran (\d+) tests? in \S+\s+(?:OK|FAILED|NO TESTS RAN)(.*)", re.MULTILINE)
_UNITTEST_FAILURE = re.compile(r"^(?:FAIL|ERROR): (\S+) \(([\w.]+)\)", re.MULTILINE)


def with_report(env: dict[str, str], command: str, report: Path) -> dict[str, str]:
    """Have pytest write a report, unless the command asks for one itself."""
    if "{junit}" in command:
        return env
    return env | {"PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} {shlex.quote(f'--junitxml={report}')}".strip()}


def judged(
    result: TestResult, failure: GpuwheelError | None, output: str, report: Path, folder: Path, *, is_on_gpu: bool
) -> TestResult:
    """Return `result` with the status that a command's exit and its report give it. No test that passed is no pass."""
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
        advice = "; if they need a GPU, set test.needs-gpu = true" if result.kind == "cpu" else ""
        return replace(result, status="not-run", reason=f"every test was skipped ({counts['skipped']}){advice}")
    reason = ": ".join(filter(None, [result.reason, process.last_lines(output, 1).strip("= ")]))
    return replace(result, status="passed", reason=reason)


def _fault_in_report(counts: Mapping[str, int], *, is_on_gpu: bool) -> GpuwheelError | None:
    """Return what is wrong with the counts of a command that exited with 0."""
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
    """Read the report that was asked for, others in the command's folder, or unittest's summary. None without any."""
    reports = [read_report(report)] if report.is_file() else []
    for file in sorted(folder.glob("*.xml")):
        with suppress(InputError):
            reports.append(read_report(file))
    if reports:
        return tuple(case for cases in reports for case in cases)

    summaries = _UNITTEST_END.findall(output)
    if not summaries:
        return None
    failed = [
        JunitCase(name, "failed", "failed") for name in dict.fromkeys(n for _, n in _UNITTEST_FAILURE.findall(output))
    ]
    skipped = sum(int(count) for _, ending in summaries for count in re.findall(r"skipped=(\d+)", ending))
    passed = sum(int(count) for count, _ in summaries) - skipped - len(failed)
    return (*failed, *[JunitCase("unittest", "passed")] * max(passed, 0), *[JunitCase("unittest", "skipped")] * skipped)
