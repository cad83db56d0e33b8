"""dorny/test-reporter, for JUnit XML."""

import html
from collections import Counter
from xml.etree.ElementTree import ParseError

from junitparser import JUnitXml, JUnitXmlError

from gpuwheel.engine.actions import globs
from gpuwheel.engine.actions.call import Call
from gpuwheel.errors import GpuwheelError, InputError


def report(call: Call) -> None:
    name, kind = call.required("name")[0], call.required("reporter")[0]
    if not kind.endswith(("junit", "xunit")):
        raise InputError(f"the reporter {kind!r} is not supported", remedy="Write JUnit XML, or use --skip-action.")
    folder = call.text("working-directory", ".")
    patterns = [f"{folder}/{each.strip()}" for line in call.required("path") for each in line.split(",")]
    files = globs.find(call.job, patterns)
    if not files and call.flag("fail-on-empty", default=True):
        raise GpuwheelError("No test report files were found", remedy="Check that the tests wrote one.")

    counts: Counter[str] = Counter()
    for file in files:
        try:
            cases = [case for suite in JUnitXml.fromfile(str(file)) for case in suite]
        except (ParseError, JUnitXmlError, SyntaxError) as error:
            raise InputError(
                f"is not a JUnit report: {error}", where=file.name, remedy="Check what wrote it."
            ) from error
        for case in cases:
            outcome = "skipped" if case.is_skipped else "passed" if case.is_passed else "failed"
            counts[outcome] += 1
            if outcome == "failed":
                message = case.result[0].message or case.result[0].text or "failed"
                call.job.log.annotate("error", message, title=f"{case.classname}.{case.name}")

    totals = {outcome: counts[outcome] for outcome in ("passed", "failed", "skipped")}
    line = ", ".join(f"{count} {outcome}" for outcome, count in totals.items())
    call.outputs |= {outcome: str(count) for outcome, count in totals.items()}
    call.outputs["conclusion"] = "failure" if counts["failed"] else "success"
    call.job.summary.append(f"### {html.escape(name)}\n\n{line}\n")
    call.say(f"{name}: {line}")
    if counts["failed"] and call.flag("fail-on-error", default=True):
        raise GpuwheelError(f"{name} has failed tests")
