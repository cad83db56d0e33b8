"""What a test command says of the tests that it ran."""

import re
import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.junit import Case, read_report, tally
from gpuwheel.wheels.results import TestResult

_UNITTEST_END = re.compile(r"^Ran (\d+) tests? in \S+\s+(?:OK|FAILED|NO TESTS RAN)(.*)", re.MULTILINE)
_UNITTEST_FAILURE = re.compile(r"^(?:FAIL|ERROR): (\S+) \(([\w.]+)\)", re.MULTILINE)


def with_report(env: dict[str, str], command: str, report: Path) -> dict[str, str]:
    """Have pytest write a report, unless the command asks for one itself."""
    if "{junit}" in command:
        return env
    return env | {"PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} {shlex.quote(f'--junitxml={report}')}".strip()}


def judged(
    result: TestResult, failure: GpuwheelError | None, output: str, report: Path, folder: Path, *, on_gpu: bool
) -> TestResult:
    try:
        cases = _reported_cases(report, folder, output)
    except GpuwheelError as error:
        return replace(result, status="failed", error=failure or error)
    counts = tally(cases or ())
    if failure is None and counts["failed"]:
        failure = GpuwheelError(
            f"the test command succeeded, but reports {counts['failed']} failed tests",
            remedy="Let it exit with the test runner's status.",
        )
    if failure is None and on_gpu and cases is not None and not counts["passed"]:
        failure = GpuwheelError(
            f"no test ran on the GPU: {counts['skipped']} were skipped",
            remedy="Let tests skip only when GPUWHEEL_GPU is unset, and see why these did.",
        )
    if failure:
        return replace(result, status="failed", error=failure, cases=cases)
    reason = ": ".join(filter(None, [result.reason, process.last_lines(output, 1).strip("= ")]))
    return replace(result, status="passed", reason=reason, cases=cases)


def _reported_cases(report: Path, folder: Path, output: str) -> tuple[Case, ...] | None:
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
    failed = [Case(name, "failed", "failed") for name in dict.fromkeys(n for _, n in _UNITTEST_FAILURE.findall(output))]
    skipped = sum(int(count) for _, ending in summaries for count in re.findall(r"skipped=(\d+)", ending))
    passed = sum(int(count) for count, _ in summaries) - skipped - len(failed)
    return (*failed, *[Case("unittest", "passed")] * passed, *[Case("unittest", "skipped")] * skipped)
