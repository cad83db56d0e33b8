"""Runs a test command under the kernel witness and the sanitizer, and decides whether it passed."""

from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.supervision import TimedOutError, run_supervised
from gpuwheel.core.wording import counted
from gpuwheel.gpus.detect import Device
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.wheels.config.schema import TestSettings
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.results import SanitizerFinding, TestResult
from gpuwheel.wheels.test.launches import LaunchCheck
from gpuwheel.wheels.test.reports import judge_command, with_junit_report
from gpuwheel.wheels.test.sanitizer import find_sanitizer, read_findings, under_sanitizer

_CUDA_IF_UNKNOWN = "12.0"
"""Chooses the sanitizer for a wheel that does not say which toolkit built it."""


@dataclass(frozen=True)
class TestCommand:
    """All that is needed to run a wheel's test command once."""

    settings: TestSettings
    placeholders: dict[str, str]
    env: dict[str, str]
    wheel: Contents
    device: Device | None
    """The first of the GPUs that it runs on, or None on the CPU."""
    cuda: str
    """The version of CUDA that it runs with, if that is known."""
    project: Path
    is_offline: bool


def run_test_command(test: TestCommand, result: TestResult, scratch: Path) -> TestResult:
    """Run the test command in an empty folder below `scratch`, and return `result` with its status."""
    settings = test.settings
    assert settings.command is not None
    assert result.log is not None

    report = Path(test.placeholders["junit"])
    folder = scratch / "cwd"
    folder.mkdir()
    command = this_host().test_shell(settings.command, test.placeholders)
    env = with_junit_report(test.env, settings.command, report)

    sanitizer_tool = None
    if test.device and test.device.vendor == "nvidia":
        sanitizer_tool = settings.sanitizer
    if sanitizer_tool:
        program = find_sanitizer(test.cuda or _CUDA_IF_UNKNOWN, offline=test.is_offline)
        command = under_sanitizer(command, program, sanitizer_tool, scratch)

    launches = None
    if test.device:
        launches = LaunchCheck(settings, test.wheel, test.device, test.cuda, scratch / "witness")
        env = launches.environment(env)

    failure: GpuwheelError | None = None
    try:
        output = run_supervised(command, env=env, cwd=folder, log=result.log, seconds=60 * settings.timeout_minutes)
    except process.CommandError as error:
        failure, output = _with_advice(error, test), error.output

    if sanitizer_tool and not isinstance(failure, TimedOutError):
        findings = read_findings(scratch, test.project)
        result = replace(result, sanitizer=tuple(findings))
        # A fault in a kernel also makes tests fail, and is then the better explanation.
        if findings and (failure is None or any(finding.kernel for finding in findings)):
            failure = _sanitizer_error(sanitizer_tool, findings)
    if launches:
        result = replace(result, kernels=launches.report)

    result = judge_command(result, failure, output, report, folder, is_on_gpu=test.device is not None)
    if launches and result.status == "passed" and (too_few_launches := launches.find_failure()):
        return replace(result, status="failed", error=too_few_launches)
    return result


def _with_advice(error: process.CommandError, test: TestCommand) -> process.CommandError:
    """Reword the error of a test command that failed or timed out, and add the setting that may help."""
    if isinstance(error, TimedOutError):
        error.message = f"the test command was stopped after {test.settings.timeout_minutes:g} minutes"
        error.remedy = "If the tests need longer, raise test.timeout-minutes."
    else:
        error.message = f"the test command exited with status {error.status}"
        if test.device is None:
            error.remedy = "If these tests cannot pass without a GPU, set test.needs-gpu = true."
    return error


def _sanitizer_error(tool: str, findings: list[SanitizerFinding]) -> GpuwheelError:
    """Return the error that lists what compute-sanitizer found."""
    remedy = ""
    if not any(finding.file for finding in findings):
        remedy = "To get files and lines, compile the kernels with -lineinfo."
    return GpuwheelError(
        f"compute-sanitizer's {tool} has {counted(len(findings), 'finding')}",
        detail="\n".join(map(str, findings)),
        remedy=remedy,
    )
