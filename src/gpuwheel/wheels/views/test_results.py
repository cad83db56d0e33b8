"""What tests found, for the terminal and for the CI system: failed cases, launched kernels, sanitizer findings."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.ci_output import add_summary, annotate, markdown_table, report_file
from gpuwheel.core.junit import JunitCase, tally_text, write_report
from gpuwheel.core.terminal import bold, show, status
from gpuwheel.wheels.results import TestResult

_MOST_FAILURES = 50
_MOST_KERNELS = 20
_LONGEST_KERNEL_NAME = 200


def remarks_on(test: TestResult) -> str:
    """Return what a test ran on or why it did not run, and how many kernels it launched."""
    return "; ".join(filter(None, [test.reason, str(test.kernels or "")]))


def show_kernels_left_out(test: TestResult) -> None:
    if names := _kernels_left_out(test):
        show("\n", bold(test.id), f": {test.kernels}. Not launched:")
        for name in names:
            show(f"  {name}")


def show_warnings(tests: Sequence[TestResult]) -> None:
    """Show each warning once, though the wheels of several Pythons and toolkits usually share it."""
    if warnings := dict.fromkeys(warning for test in tests for warning in test.warnings):
        show("\n", bold("Loading"))
        for warning in warnings:
            show(status("warning"), f" {warning}")


def tell_ci_of_tests(tests: Sequence[TestResult]) -> None:
    """Leave reports, annotations and a summary for the CI system that runs this, if any does."""
    for test in tests:
        if test.cases and (file := report_file(".xml")):
            write_report(file, test.id, test.cases)
    failures = [case for test in tests for case in _failed_cases(test)][:_MOST_FAILURES]
    for case in failures:
        annotate("error", case.name, case.message)
    for test in tests:
        _annotate(test)
    if commands := [test for test in tests if test.kind != "load"]:
        add_summary(_summary(commands, failures))


def _annotate(test: TestResult) -> None:
    for finding in test.sanitizer or ():
        annotate("error", f"{test.id}: compute-sanitizer", str(finding), _in_workspace(finding.file), finding.line)
    for warning in test.warnings:
        annotate("warning", test.id, warning)
    if test.error and not (test.sanitizer or _failed_cases(test)):
        annotate("error", test.id, str(test.error))
    if test.status != "passed" or test.kernels is None or test.reused:
        return
    if test.kernels.problem:
        annotate("warning", test.id, str(test.kernels))
    if test.cases is None and not test.kernels.observed:
        annotate("warning", test.id, "The command left no JUnit report, so nothing shows that a test ran.")


def _summary(tests: Sequence[TestResult], failures: Sequence[JunitCase]) -> str:
    rows = []
    for test in tests:
        cases = tally_text(test.cases) if test.cases else test.reason
        rows.append([test.id, test.status, cases, str(test.kernels or "")])
    lines = ["### Tests", *markdown_table(["Cell", "Result", "Cases", "Kernels"], rows)]
    if failures:
        lines += markdown_table(["Failed", "Message"], ([case.name, case.message[:300]] for case in failures))
    for test in tests:
        if test.sanitizer:
            lines += markdown_table([f"compute-sanitizer in {test.id}"], ([str(each)] for each in test.sanitizer))
        if names := _kernels_left_out(test):
            lines += markdown_table([f"Not launched by {test.id}"], ([name] for name in names))
    return "\n".join(lines) + "\n"


def _failed_cases(test: TestResult) -> list[JunitCase]:
    return [case for case in test.cases or () if case.verdict == "failed"]


def _kernels_left_out(test: TestResult) -> list[str]:
    """Return the first of the kernels that a test did not launch. The JSON has them all, with their whole names."""
    names = test.kernels.not_launched if test.kernels else ()
    shown = []
    for name in names[:_MOST_KERNELS]:
        shown.append(name if len(name) <= _LONGEST_KERNEL_NAME else name[:_LONGEST_KERNEL_NAME] + "…")
    if len(names) > len(shown):
        shown.append(f"and {len(names) - len(shown)} more, which --json lists")
    return shown


def _in_workspace(file: str) -> str:
    """Return the path of one of the project's files as annotations want it, which is from the repository's root."""
    workspace = Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
    path = Path(file).resolve()
    if path.is_file() and path.is_relative_to(workspace):
        return path.relative_to(workspace).as_posix()
    return ""
