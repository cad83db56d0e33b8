"""Reads and writes test results in JUnit XML, the format that most test runners offer."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from gpuwheel.core import limits
from gpuwheel.core.errors import InputError

Verdict = Literal["passed", "failed", "skipped"]
_LONGEST_MESSAGE = 4000


class JunitCase(msgspec.Struct, frozen=True, omit_defaults=True):
    """The result of one test."""

    name: str
    verdict: Verdict
    message: str = ""
    seconds: float = 0


def read_report(file: Path) -> list[JunitCase]:
    """Return the test cases of a JUnit XML file. Raises InputError if it is too large or is no such report.

    The XML parser itself refuses entities that expand out of all proportion.
    """
    from junitparser import Attr, JUnitXml, JUnitXmlError, TestCase

    class WrittenCase(TestCase):
        status = Attr()
        time = Attr()  # Kept as text, since junitparser would read 0,5 as 5.

    if file.stat().st_size > limits.JUNIT_BYTES:
        raise InputError("is larger than 64 MiB", where=file.name, remedy="Leave the tests' output out of the report.")
    elements = []
    try:
        suites = JUnitXml.fromfile(str(file))
        for suite in suites:
            for element in suite:
                elements.append(WrittenCase.fromelem(element))  # type: ignore[no-untyped-call]
    except (JUnitXmlError, SyntaxError, ValueError, LookupError, RecursionError) as error:
        raise InputError(f"is not a JUnit report: {error}", where=file.name, remedy="Check what wrote it.") from error
    return [_case_of(element) for element in elements]


def _case_of(element: Any) -> JunitCase:
    """Convert one of junitparser's `testcase` elements."""
    from junitparser import Skipped

    # A test that was skipped can still fail in its teardown, so failures come first.
    results = sorted(element.result, key=lambda result: isinstance(result, Skipped))
    verdict: Verdict = "passed"
    message = ""
    if results:
        verdict = "skipped" if isinstance(results[0], Skipped) else "failed"
        message = results[0].message or results[0].text or verdict
    elif element.status in ("notrun", "disabled"):  # GoogleTest and CTest mark a disabled test only in this way.
        verdict = "skipped"

    name = ".".join(part for part in (element.classname, element.name) if part)
    return JunitCase(name, verdict, message[:_LONGEST_MESSAGE], _seconds(element.time or ""))


def _seconds(text: str) -> float:
    """Parse a duration that may be written in the test runner's locale, as 1,234.5 or 0,5. Nonsense counts as 0."""
    if "." in text:
        text = text.replace(",", "")
    else:
        text = text.replace(",", ".")
    try:
        seconds = float(text)
    except ValueError:
        return 0
    return seconds if math.isfinite(seconds) else 0


def write_report(file: Path, suite_name: str, cases: Iterable[JunitCase]) -> None:
    """Write test cases to a JUnit XML file, as one suite."""
    from junitparser import Failure, JUnitXml, Skipped, TestCase, TestSuite

    suite = TestSuite(suite_name)
    for case in cases:
        written = TestCase(case.name, time=case.seconds)
        if case.verdict == "failed":
            written.result = [Failure(case.message)]
        elif case.verdict == "skipped":
            written.result = [Skipped(case.message)]
        suite.add_testcase(written)
    report = JUnitXml()
    report.add_testsuite(suite)
    file.parent.mkdir(parents=True, exist_ok=True)
    report.write(str(file))


def tally(cases: Iterable[JunitCase]) -> dict[str, int]:
    """Count the cases that passed, failed and were skipped."""
    verdicts = [case.verdict for case in cases]
    return {verdict: verdicts.count(verdict) for verdict in get_args(Verdict)}


def tally_text(cases: Iterable[JunitCase]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in tally(cases).items())
