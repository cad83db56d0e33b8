"""The built-in dorny/test-reporter, for reports in JUnit XML."""

import html
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.junit import read_report, tally, tally_text
from gpuwheel.runner.actions import globs
from gpuwheel.runner.actions.call import ActionCall
from gpuwheel.runner.actions.interfaces import interfaces, leading_integer


def report(call: ActionCall) -> None:
    """Read test reports, and add their results to the job's annotations, outputs and summary."""
    name, reporter = call.text("name"), call.text("reporter")
    supported = interfaces()["dorny/test-reporter"].inputs["reporter"].choices_since
    if not any(reporter in reporters for reporters in supported.values()):
        remedy = "Write JUnit XML and name java-junit or python-xunit, or use --skip-action."
        raise InputError(f"the reporter {reporter!r} is not supported", remedy=remedy)
    folder = call.absolute(call.text("working-directory"))
    if leading_integer(call.text("max-annotations")) and not call.text("artifact"):
        _require_checkout(call, folder)

    # Only a comma separates patterns, and a space after it is part of the next.
    patterns = []
    for pattern in call.text("path").split(","):
        if pattern:
            patterns.append(str(call.absolute(pattern, folder)))
    files = globs.find(call.job, patterns)

    cases = []
    for file in files:
        cases += read_report(file)
    call.job.cases += cases
    for case in cases:
        if case.verdict == "failed":
            call.job.log.annotate("error", case.message, title=case.name)

    counts = tally(cases)
    totals = tally_text(cases)
    call.outputs |= {verdict: str(count) for verdict, count in counts.items()}
    call.outputs["conclusion"] = "failure" if counts["failed"] else "success"
    call.outputs["time"] = str(round(1000 * sum(case.seconds for case in cases)))
    if not files and call.flag("fail-on-empty", default=True):
        remedy = "Check that the tests wrote one. Separate patterns with commas alone."
        raise GpuwheelError("No test report files were found", remedy=remedy)
    call.job.summary.append(f"### {html.escape(name)}\n\n{totals}\n")
    call.say(f"{name}: {totals}")
    if counts["failed"] and call.flag("fail-on-error"):
        raise GpuwheelError(f"{name} has failed tests")


def _require_checkout(call: ActionCall, folder: Path) -> None:
    """Fail outside a checkout, where the real action cannot list the files that its annotations would point to."""
    for parent in (folder, *folder.parents):
        if parent.is_relative_to(call.job.folder.workspace) and (call.job.confined(parent) / ".git").exists():
            return
    raise GpuwheelError(
        f"{call.uses} runs `git ls-files`, and {folder} is not in a checkout",
        remedy="Check the repository out first, or set `max-annotations: 0`.",
    )
