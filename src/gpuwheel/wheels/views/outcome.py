"""The result of a build or a test in the terminal."""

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
    cells = ((cell.id, status(cell.status), cell.reason or _product(cell, outcome)) for cell in outcome.cells)
    tests = ((test.id, status(test.status), remarks_on(test)) for test in outcome.tests)
    show_table(["", "", ""], [*cells, *tests])
    show("\n", status(outcome.conclusion), ": ", _summary(outcome))
    _tell_ci_of_cells(outcome)
    tell_ci_of_tests(outcome.tests)


def _tell_ci_of_cells(outcome: Outcome) -> None:
    for cell in outcome.cells:
        for finding in cell.audit.errors if cell.audit else ():
            annotate(
                "error", f"{cell.id}: {finding.code}", f"{finding.binary or 'It'} {finding.message}. {finding.remedy}"
            )
        if cell.error:
            annotate("error", cell.id, str(cell.error))
    if saved := sum(cell.saved_seconds for cell in outcome.cells):
        leave_report({"saved_seconds": saved})


def _show_cell(cell: CellResult, *, is_wheel: bool) -> None:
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


def _product(cell: CellResult, outcome: Outcome) -> str:
    if not cell.files:
        return ""
    if cell.files[0].name.endswith((".whl", ".tar.gz")):
        more = f" and {len(cell.files) - 1} more" if cell.files[1:] else ""
        return f"{short_path(cell.files[0])}{more} (level: {cell.level})"
    # Libraries that reached no wheel are the product, so say where they are.
    return ", ".join(file.name if outcome.wheels or outcome.sdists else short_path(file) for file in cell.files)


def _summary(outcome: Outcome) -> str:
    parts = []
    if outcome.sdists:
        parts.append(counted(len(outcome.sdists), "sdist") + " made and built from")
    elif outcome.cells:
        parts.append(counted(len(outcome.wheels), "wheel") + " made")
    cells: Counter[str] = Counter(cell.status for cell in outcome.cells)
    parts += [f"{counted(cells[word], 'cell')} {verb}" for word, verb in _VERBS.items() if cells[word]]
    compiled, reused = (sum(len(getattr(cell, name)) for cell in outcome.cells) for name in ("compiled", "reused"))
    if reused or cells["cached"]:
        parts.append(
            f"{counted(cells['cached'], 'cell')} cached, {counted(compiled, 'file')} compiled and {reused} reused"
        )
    for kind, noun in (("load", "load check"), ("cpu", "CPU test"), ("gpu", "GPU test"), ("check", "check")):
        tests: Counter[str] = Counter(test.status for test in outcome.tests if test.kind == kind)
        parts += [f"{counted(tests[word], noun)} {verb}" for word, verb in _VERBS.items() if tests[word]]
    if earlier := sum(bool(test.reused) for test in outcome.tests):
        parts.append(f"{counted(earlier, 'result')} taken from earlier runs")
    if not outcome.tests and outcome.wheels:
        parts.append("nothing was loaded or tested")
    elif outcome.tests and all(test.kind == "load" for test in outcome.tests):
        parts.append("no test command ran")
    return "; ".join(parts) + "."
