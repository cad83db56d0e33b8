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
from gpuwheel.wheels.test.reports import judged, with_report
from gpuwheel.wheels.test.sanitizer import find_sanitizer, read_findings, under_sanitizer

_CUDA_IF_UNKNOWN = "12.0"
"""Chooses the sanitizer for a wheel that does not say which toolkit built it."""


@dataclass(frozen=True)
class TestCommand:
    settings: TestSettings
    placeholders: dict[str, str]
    env: dict[str, str]
    wheel: Contents
    device: Device | None
    """The first of its GPUs."""
    cuda: str
    """The version of CUDA that it runs with, if that is known."""
    project: Path
    is_offline: bool


def run_test_command(test: TestCommand, result: TestResult, scratch: Path) -> TestResult:
    """Run the command in an empty folder below `scratch`, and return `result` with how it ended."""
    settings, report, folder = test.settings, Path(test.placeholders["junit"]), scratch / "cwd"
    assert settings.command is not None
    assert result.log is not None
    folder.mkdir()
    command = this_host().test_shell(settings.command, test.placeholders)
    env = with_report(test.env, settings.command, report)

    tool = settings.sanitizer if test.device and test.device.vendor == "nvidia" else None
    if tool:
        program = find_sanitizer(test.cuda or _CUDA_IF_UNKNOWN, offline=test.is_offline)
        command = under_sanitizer(command, program, tool, scratch)
    launches = LaunchCheck(settings, test.wheel, test.device, test.cuda, scratch / "witness") if test.device else None
    if launches:
        env = launches.environment(env)

    failure: GpuwheelError | None = None
    try:
        output = run_supervised(command, env=env, cwd=folder, log=result.log, seconds=60 * settings.timeout_minutes)
    except process.CommandError as error:
        failure, output = _explained(error, test), error.output

    if tool and not isinstance(failure, TimedOutError):
        findings = read_findings(scratch, test.project)
        result = replace(result, sanitizer=tuple(findings))
        # A fault in a kernel also makes tests fail, and is then the better explanation.
        if findings and (failure is None or any(finding.kernel for finding in findings)):
            failure = _found(tool, findings)
    if launches:
        result = replace(result, kernels=launches.report)
    result = judged(result, failure, output, report, folder, is_on_gpu=test.device is not None)
    if launches and result.status == "passed" and (lack := launches.what_lacks()):
        return replace(result, status="failed", error=lack)
    return result


def _explained(error: process.CommandError, test: TestCommand) -> process.CommandError:
    if isinstance(error, TimedOutError):
        error.message = f"the test command was stopped after {test.settings.timeout_minutes:g} minutes"
        error.remedy = "If the tests need longer, raise test.timeout-minutes."
    else:
        error.message = f"the test command exited with status {error.status}"
        if test.device is None:
            error.remedy = "If these tests cannot pass without a GPU, set test.needs-gpu = true."
    return error


def _found(tool: str, findings: list[SanitizerFinding]) -> GpuwheelError:
    has_places = any(finding.file for finding in findings)
    return GpuwheelError(
        f"compute-sanitizer's {tool} has {counted(len(findings), 'finding')}",
        detail="\n".join(map(str, findings)),
        remedy="" if has_places else "To get files and lines, compile the kernels with -lineinfo.",
    )
