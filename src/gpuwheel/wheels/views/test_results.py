"""Renders test results for the terminal and for CI: failed cases, launched kernels and sanitizer findings."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.ci_output import add_summary, annotate, markdown_table, report_file
from gpuwheel.core.junit import JunitCase, tally_text, write_report
from gpuwheel.core.terminal import bold, show, status
from gpuwheel.wheels.results import TestResult

_MAX_FAILURES = 50
_MAX_KERNELS = 20
_MAX_KERNEL_NAME_LENGTH = 200


def remarks_on(test: TestResult) -> str:
    """Return what a test ran on or why it did not run, and how many kernels it launched."""
    remarks = []
    if test.reason:
        remarks.append(test.reason)
    if test.kernels:
        remarks.append(str(test.kernels))
    return "; ".join(remarks)


def show_kernels_left_out(test: TestResult) -> None:
    """Print the names of the wheel's kernels that a test did not launch."""
    if names := _kernels_left_out(test):
        show("\n", bold(test.id), f": {test.kernels}. Not launched:")
        for name in names:
            show(f"  {name}")


def show_warnings(tests: Sequence[TestResult]) -> None:
    """Print each warning of the load checks once, though the wheels of several Pythons usually share it."""
    warnings: list[str] = []
    for test in tests:
        warnings += test.warnings

    if warnings:
        show("\n", bold("Loading"))
        for warning in dict.fromkeys(warnings):
            show(status("warning"), f" {warning}")


def tell_ci_of_tests(tests: Sequence[TestResult]) -> None:
    """Write JUnit reports, annotations and a job summary for the CI system that runs this, if any does."""
    for test in tests:
        if test.cases and (file := report_file(".xml")):
            write_report(file, test.id, test.cases)

    failures = []
    for test in tests:
        failures += _failed_cases(test)
    failures = failures[:_MAX_FAILURES]
    for case in failures:
        annotate("error", case.name, case.message)
    for test in tests:
        _annotate(test)

    if commands := [test for test in tests if test.kind != "load"]:
        add_summary(_summary(commands, failures))


def _annotate(test: TestResult) -> None:
    """Write annotations for a test's sanitizer findings, warnings and error, and for a doubtful pass."""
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
    """Return the Markdown of the job summary: tables of results, failed cases, findings and unused kernels."""
    rows = []
    for test in tests:
        cases = test.reason
        if test.cases:
            cases = tally_text(test.cases)
        rows.append([test.id, test.status, cases, str(test.kernels or "")])
    lines = ["### Tests", *markdown_table(["Cell", "Result", "Cases", "Kernels"], rows)]

    if failures:
        lines += markdown_table(["Failed", "Message"], ([case.name, case.message[:300]] for case in failures))
    for test in tests:
        if test.sanitizer:
            lines += markdown_table([f"compute-sanitizer in {test.id}"], ([str(finding)] for finding in test.sanitizer))
        if names := _kernels_left_out(test):
            lines += markdown_table([f"Not launched by {test.id}"], ([name] for name in names))
    return "\n".join(lines) + "\n"


def _failed_cases(test: TestResult) -> list[JunitCase]:
    return [case for case in test.cases or () if case.verdict == "failed"]


def _kernels_left_out(test: TestResult) -> list[str]:
    """Return the first of the kernels that a test did not launch. The JSON has them all, with their whole names."""
    if test.kernels is None:
        return []

    names = test.kernels.not_launched
    shown = []
    for name in names[:_MAX_KERNELS]:
        if len(name) > _MAX_KERNEL_NAME_LENGTH:
            name = name[:_MAX_KERNEL_NAME_LENGTH] + "…"
        shown.append(name)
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
