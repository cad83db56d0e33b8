"""Test results in JUnit XML, as most test runners write them."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, get_args

import msgspec

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError

Verdict = Literal["passed", "failed", "skipped"]
_LONGEST_MESSAGE = 4000


class JunitCase(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    verdict: Verdict
    message: str = ""
    seconds: float = 0


def read_report(file: Path) -> list[JunitCase]:
    """The XML parser itself refuses entities that expand out of all proportion."""
    from junitparser import Attr, JUnitXml, JUnitXmlError, Skipped, TestCase

    class WrittenCase(TestCase):
        status = Attr()
        time = Attr()  # As text, since its own reading takes 0,5 for 5.

    if file.stat().st_size > limits.JUNIT_BYTES:
        raise InputError("is larger than 64 MiB", where=file.name, remedy="Leave the tests' output out of the report.")
    try:
        suites = JUnitXml.fromfile(str(file))
        cases = [WrittenCase.fromelem(case) for suite in suites for case in suite]  # type: ignore[no-untyped-call]
    except (JUnitXmlError, SyntaxError, ValueError, LookupError, RecursionError) as error:
        raise InputError(f"is not a JUnit report: {error}", where=file.name, remedy="Check what wrote it.") from error
    found = []
    for case in cases:
        # A test that was skipped can still fail in its teardown.
        results = sorted(case.result, key=lambda result: isinstance(result, Skipped))
        verdict: Verdict
        if results:
            verdict = "skipped" if isinstance(results[0], Skipped) else "failed"
        else:
            # GoogleTest and CTest mark a disabled test only in this way.
            verdict = "skipped" if case.status in ("notrun", "disabled") else "passed"
        message = (results[0].message or results[0].text or verdict) if results else ""
        name = ".".join(filter(None, [case.classname, case.name]))
        found.append(JunitCase(name, verdict, message[:_LONGEST_MESSAGE], _seconds(case.time or "")))
    return found


def _seconds(text: str) -> float:
    """Some runners write in their locale: 1,234.5 or 0,5."""
    try:
        seconds = float(text.replace(",", "" if "." in text else "."))
    except ValueError:
        return 0
    return seconds if math.isfinite(seconds) else 0


def write_report(file: Path, suite_name: str, cases: Iterable[JunitCase]) -> None:
    from junitparser import Failure, JUnitXml, Skipped, TestCase, TestSuite

    suite = TestSuite(suite_name)
    for case in cases:
        written = TestCase(case.name, time=case.seconds)
        if case.verdict != "passed":
            written.result = [Failure(case.message) if case.verdict == "failed" else Skipped(case.message)]
        suite.add_testcase(written)
    report = JUnitXml()
    report.add_testsuite(suite)
    file.parent.mkdir(parents=True, exist_ok=True)
    report.write(str(file))


def tally(cases: Iterable[JunitCase]) -> dict[str, int]:
    verdicts = [case.verdict for case in cases]
    return {verdict: verdicts.count(verdict) for verdict in get_args(Verdict)}


def tally_text(cases: Iterable[JunitCase]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in tally(cases).items())
