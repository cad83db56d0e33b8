"""Prints the result of a build or a test in the terminal."""

from collections import Counter

from gpuwheel.core.ci_output import annotate, leave_report
from gpuwheel.core.terminal import bold, short_path, show, show_error, show_table, status
from gpuwheel.core.wording import counted
from gpuwheel.wheels.results import CellResult, Outcome
from gpuwheel.wheels.views.audit import show_findings, show_grid
from gpuwheel.wheels.views.test_results import remarks_on, show_kernels_left_out, show_warnings, tell_ci_of_tests
from gpuwheel.wheels.views.times import show_where_time_went

_VERBS = {"passed": "passed", "failed": "failed", "not-run": "did not run"}


def show_outcome(outcome: Outcome) -> None:
    """Print the details of cells and tests, a table of all results and a summary, and report them to CI."""
    for cell in outcome.cells:
        _show_cell(cell, is_wheel=any(file.suffix == ".whl" for file in cell.files))
    for test in outcome.tests:
        if test.error:
            show("\n", bold(test.id))
            show_error(test.error, stderr=False)
            show(f"  Full log: {test.log}")
        show_kernels_left_out(test)
    show_warnings(outcome.tests)
    show_where_time_went(outcome.cells)

    show()
    rows = []
    for cell in outcome.cells:
        rows.append((cell.id, status(cell.status), cell.reason or _describe_files(cell, outcome)))
    for test in outcome.tests:
        rows.append((test.id, status(test.status), remarks_on(test)))
    show_table(["", "", ""], rows)
    show("\n", status(outcome.conclusion), ": ", _summary(outcome))

    _tell_ci_of_cells(outcome)
    tell_ci_of_tests(outcome.tests)


def _tell_ci_of_cells(outcome: Outcome) -> None:
    """Write annotations for build and audit errors, and record the time that the cache saved."""
    for cell in outcome.cells:
        if cell.audit:
            for finding in cell.audit.errors:
                message = f"{finding.binary or 'It'} {finding.message}. {finding.remedy}"
                annotate("error", f"{cell.id}: {finding.code}", message)
        if cell.error:
            annotate("error", cell.id, str(cell.error))

    if saved := sum(cell.saved_seconds for cell in outcome.cells):
        leave_report({"saved_seconds": saved})


def _show_cell(cell: CellResult, *, is_wheel: bool) -> None:
    """Print the error and the audit of a cell that failed or that built a wheel. Others print nothing."""
    if not (is_wheel and cell.audit) and cell.status != "failed":
        return

    show("\n", bold(cell.id))
    if cell.error:
        show_error(cell.error, stderr=False)
    if cell.audit:
        show_grid(cell.audit)
        show_findings(finding for finding in cell.audit.findings if is_wheel or not finding.waived)
    if cell.status == "failed":
        for file in cell.files:
            show(f"  Kept for inspection: {file}")
        show(f"  Full log: {cell.log}")


def _describe_files(cell: CellResult, outcome: Outcome) -> str:
    """Return the text that names the files that a cell built, for the table of results."""
    if not cell.files:
        return ""

    if cell.files[0].name.endswith((".whl", ".tar.gz")):
        text = short_path(cell.files[0])
        if len(cell.files) > 1:
            text += f" and {len(cell.files) - 1} more"
        return f"{text} (level: {cell.level})"

    if outcome.wheels or outcome.sdists:
        return ", ".join(file.name for file in cell.files)
    # Libraries that went into no wheel are the result of the build, so say where they are.
    return ", ".join(map(short_path, cell.files))


def _summary(outcome: Outcome) -> str:
    """Return the closing line, which counts what was built and what was tested."""
    return "; ".join(_summarise_builds(outcome) + _summarise_tests(outcome)) + "."


def _summarise_builds(outcome: Outcome) -> list[str]:
    """Return the phrases that count the files made, the cells that made none, and what came from the cache."""
    parts = []
    if outcome.sdists:
        parts.append(counted(len(outcome.sdists), "sdist") + " made and built from")
    elif outcome.cells:
        parts.append(counted(len(outcome.wheels), "wheel") + " made")

    statuses: Counter[str] = Counter()
    compiled = reused = 0
    for cell in outcome.cells:
        statuses[cell.status] += 1
        compiled += len(cell.compiled)
        reused += len(cell.reused)
    parts += _describe_counts(statuses, "cell")
    if reused or statuses["cached"]:
        cached = counted(statuses["cached"], "cell")
        parts.append(f"{cached} cached, {counted(compiled, 'file')} compiled and {reused} reused")
    return parts


def _summarise_tests(outcome: Outcome) -> list[str]:
    """Return the phrases that count each kind of test by its status, and that say what was left untested."""
    parts = []
    for kind, noun in (("load", "load check"), ("cpu", "CPU test"), ("gpu", "GPU test"), ("check", "check")):
        statuses: Counter[str] = Counter(test.status for test in outcome.tests if test.kind == kind)
        parts += _describe_counts(statuses, noun)
    if reused := sum(bool(test.reused) for test in outcome.tests):
        parts.append(f"{counted(reused, 'result')} taken from earlier runs")

    if not outcome.tests and outcome.wheels:
        parts.append("nothing was loaded or tested")
    elif outcome.tests and all(test.kind == "load" for test in outcome.tests):
        parts.append("no test command ran")
    return parts


def _describe_counts(statuses: Counter[str], noun: str) -> list[str]:
    """Return a phrase such as "2 GPU tests passed" for each status that occurs."""
    phrases = []
    for word, verb in _VERBS.items():
        if statuses[word]:
            phrases.append(f"{counted(statuses[word], noun)} {verb}")
    return phrases
