"""dorny/test-reporter, for JUnit XML."""

import html

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.junit import read_report, tally, tally_text
from gpuwheel.runner.actions import globs
from gpuwheel.runner.actions.call import Call


def report(call: Call) -> None:
    name, kind = call.required("name")[0], call.required("reporter")[0]
    if not kind.endswith(("junit", "xunit")):
        raise InputError(f"the reporter {kind!r} is not supported", remedy="Write JUnit XML, or use --skip-action.")
    folder = call.text("working-directory", ".")
    patterns = [f"{folder}/{each.strip()}" for line in call.required("path") for each in line.split(",")]
    files = globs.find(call.job, patterns)
    if not files and call.flag("fail-on-empty", default=True):
        raise GpuwheelError("No test report files were found", remedy="Check that the tests wrote one.")

    cases = [case for file in files for case in read_report(file)]
    call.job.cases += cases
    for case in cases:
        if case.verdict == "failed":
            call.job.log.annotate("error", case.message, title=case.name)
    counts, line = tally(cases), tally_text(cases)
    call.outputs |= {verdict: str(count) for verdict, count in counts.items()}
    call.outputs["conclusion"] = "failure" if counts["failed"] else "success"
    call.job.summary.append(f"### {html.escape(name)}\n\n{line}\n")
    call.say(f"{name}: {line}")
    if counts["failed"] and call.flag("fail-on-error", default=True):
        raise GpuwheelError(f"{name} has failed tests")
