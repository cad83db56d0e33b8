"""Renders the plan, for the terminal and as JSON."""

from fnmatch import fnmatchcase
from typing import Any

from gpuwheel.core.terminal import bold, show, show_table, status
from gpuwheel.core.wording import some_of
from gpuwheel.wheels.frameworks import versions_by_framework
from gpuwheel.wheels.plan.cells import BuildCell, Plan, TestCell
from gpuwheel.wheels.plan.gaps import older_code, untested_builds, untested_gpus, untested_warp_widths


def plan_json(plan: Plan) -> dict[str, Any]:
    """Return the plan as `gpuwheel plan --json` prints it."""
    coverage = []
    for entry in plan.coverage:
        coverage.append({"name": entry.name, "rows": entry.rows, "pairs": entry.possible, "missing": entry.missing})
    return {
        "builds": [_build_json(cell) for cell in plan.builds],
        "tests": [_test_json(test) for test in plan.tests],
        "coverage": coverage,
        "untested_gpus": [gpu.name for gpu in untested_gpus(plan)],
        "untested_builds": untested_builds(plan),
        "untested_warp_widths": untested_warp_widths(plan),
        "checks": list(plan.config.table.checks),
        "benchmarks": list(plan.config.table.benchmarks),
    }


def show_plan(plan: Plan) -> None:
    """Print the builds, the reasons for their architectures, the tests, and what the tests leave uncovered."""
    show(bold(f"Builds ({len(plan.builds)})"))
    show_table(["", ""], ([cell.id, _describe_build(cell)] for cell in plan.builds))
    _show_architecture_choices(plan)

    show("\n", bold(f"Tests ({len(plan.tests)})"))
    if not plan.tests:
        if any(cell.settings.test.command for cell in plan.builds):
            show("test.command is set, but the test matrix has no row for it, so wheels are only loaded.")
        else:
            show("No test.command is set, so wheels are only loaded.")
    for test in plan.tests:
        if test.on_pull_requests:
            show(test.id)
        else:
            show(test.id, "  (not on pull requests)")

    if lines := gap_lines(plan):
        show("\n", bold("Coverage"), "\n", "\n".join(lines))
    for title, names in (("Checks", plan.config.table.checks), ("Benchmarks", plan.config.table.benchmarks)):
        if names:
            show("\n", bold(title), ": ", ", ".join(names))


def _show_architecture_choices(plan: Plan) -> None:
    """Print a table for each toolkit that says why each of its architectures is compiled for.

    The cells of one toolkit usually compile for the same ones, so each distinct table is printed once.
    """
    cells_by_table: dict[tuple[str, tuple[tuple[str, str], ...]], list[str]] = {}
    for cell in plan.builds:
        code = cell.code
        if not (code and code.reasons):
            continue
        rows = list(code.reasons.items())
        for gpu, why in code.left_out.items():
            rows.append((f"not {gpu.name}", f"{why}; another toolkit serves it"))
        for gpu, target in older_code(code).items():
            rows.append((gpu.name, f"runs {target}, without the code that the sources have for {gpu.architecture}"))
        title = code.toolkit.title
        if cell.cuda:
            title += f", from driver {cell.cuda.oldest_driver}"
        cells_by_table.setdefault((title, tuple(rows)), []).append(cell.id)

    titles = [title for title, _ in cells_by_table]
    for (title, table), cell_ids in cells_by_table.items():
        which_cells = ""
        if titles.count(title) > 1:
            which_cells = f" ({', '.join(cell_ids)})"
        show("\n", bold(title), which_cells)
        show_table(["", ""], table)


def gap_lines(plan: Plan) -> list[str]:
    """Return lines that say how much the test matrix covers, and which GPUs and builds no test touches."""
    lines = []
    for entry in plan.coverage:
        if entry.possible:
            line = (
                f"{entry.name}: {entry.rows} rows have {entry.possible - len(entry.missing)} of {entry.possible} pairs"
            )
            if entry.missing:
                line += f"; not {some_of(entry.missing)}"
            lines.append(line)

    if gpus := untested_gpus(plan):
        lines.append(f"Promised, and touched by no test: {', '.join(gpu.name for gpu in gpus)}")
    if plan.tests and (builds := untested_builds(plan)):
        lines.append(f"Built, and run on no GPU: {some_of(builds)}")
    if widths := untested_warp_widths(plan):
        lines.append(f"Warp widths shipped untested: {', '.join(widths)}")
    return lines


def show_unmatched_overrides(plan: Plan) -> None:
    """Warn of each override whose `select` patterns match no build and no test."""
    cells: list[BuildCell | TestCell] = [*plan.builds, *plan.tests]
    ids = [cell.id for cell in cells]
    for override in plan.config.values.get("overrides", ()):
        if not any(_matches_any(ids, pattern) for pattern in override["select"]):
            show(status("warning"), f": the override for {', '.join(override['select'])} selects no cell", stderr=True)


def _matches_any(cell_ids: list[str], pattern: str) -> bool:
    return any(fnmatchcase(cell_id, pattern) for cell_id in cell_ids)


def _describe_build(cell: BuildCell) -> str:
    """Return what a cell builds: the parts that it joins into a wheel, or the architectures that it compiles for."""
    if cell.parts:
        return f"one wheel of {', '.join(part.part_name for part in cell.parts)}"
    if cell.libraries:
        return f"one wheel of {len(cell.libraries)} libraries"

    text = "no device code"
    if cell.code and cell.code.reasons:
        text = " ".join(cell.code.reasons)
    if cell.variant:
        text += f" (wheel marked {cell.variant})"
    return text


def _build_json(cell: BuildCell) -> dict[str, Any]:
    """Return one build of the plan as JSON data."""
    reasons, left_out, older = {}, {}, {}
    if code := cell.code:
        reasons = dict(code.reasons)
        for gpu, reason in code.left_out.items():
            left_out[gpu.name] = reason
        for gpu, target in older_code(code).items():
            older[gpu.name] = str(target)

    return {
        "id": cell.id,
        "kind": cell.kind,
        "package": cell.package.name,
        "platform": "any" if cell.abi == "pure" else cell.platform.name,
        "python": str(cell.python) if cell.python else None,
        "toolkit": cell.toolkit,
        **versions_by_framework(cell.built_against),
        "architectures": list(reasons),
        "reasons": reasons,
        "gpus": [gpu.name for gpu in cell.gpus],
        "left_out": left_out,
        "older_code": older,
        "needs": [needed.id for needed in (*cell.libraries, *cell.parts, *cell.siblings)],
        "variant": cell.variant,
    }


def _test_json(test: TestCell) -> dict[str, Any]:
    """Return one row of the test matrix as JSON data."""
    row = test.environment
    return {
        "id": test.id,
        "platform": row.platform.name,
        "python": str(row.python),
        "toolkit": row.toolkit,
        "gpu": row.gpu.name if row.gpu else None,
        "build": test.build.id,
        **versions_by_framework(row.framework),
        "runtime": row.runtime,
        "source": row.source,
        "gpu_count": row.gpu_count if row.gpu else 0,
        "driver_mode": row.driver_mode,
        "sanitizer": test.settings.sanitizer if row.gpu else None,
        "axes": dict(row.axes),
        "on_pull_requests": test.on_pull_requests,
        "on_pushes": test.on_pushes,
    }
