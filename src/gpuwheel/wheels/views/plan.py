"""The plan, for the terminal and as JSON."""

from fnmatch import fnmatchcase
from typing import Any

from gpuwheel.core.terminal import bold, show, show_table, status
from gpuwheel.core.wording import some_of
from gpuwheel.wheels.frameworks import versions_by_framework
from gpuwheel.wheels.plan.cells import BuildCell, Plan, TestCell
from gpuwheel.wheels.plan.gaps import older_code, untested_builds, untested_gpus, untested_warp_widths


def plan_json(plan: Plan) -> dict[str, Any]:
    return {
        "builds": [_build_json(cell) for cell in plan.builds],
        "tests": [_test_json(test) for test in plan.tests],
        "coverage": [
            {"name": each.name, "rows": each.rows, "pairs": each.possible, "missing": each.missing}
            for each in plan.coverage
        ],
        "untested_gpus": [gpu.name for gpu in untested_gpus(plan)],
        "untested_builds": untested_builds(plan),
        "untested_warp_widths": untested_warp_widths(plan),
        "checks": list(plan.config.table.checks),
        "benchmarks": list(plan.config.table.benchmarks),
    }


def show_plan(plan: Plan) -> None:
    show(bold(f"Builds ({len(plan.builds)})"))
    show_table(["", ""], ([cell.id, _product(cell)] for cell in plan.builds))

    # Cells of one toolkit usually compile the same, so each choice is explained once.
    choices: dict[tuple[str, tuple[tuple[str, str], ...]], list[str]] = {}
    for cell in plan.builds:
        if (code := cell.code) and code.reasons:
            rows = list(code.reasons.items())
            rows += [(f"not {gpu.name}", f"{why}; another toolkit serves it") for gpu, why in code.left_out.items()]
            for gpu, target in older_code(code).items():
                rows.append((gpu.name, f"runs {target}, without the code that the sources have for {gpu.architecture}"))
            title = code.toolkit.title + (f", from driver {cell.cuda.oldest_driver}" if cell.cuda else "")
            choices.setdefault((title, tuple(rows)), []).append(cell.id)
    for (title, explained), ids in choices.items():
        is_only_choice = sum(other == title for other, _ in choices) == 1
        show("\n", bold(title), "" if is_only_choice else f" ({', '.join(ids)})")
        show_table(["", ""], explained)

    show("\n", bold(f"Tests ({len(plan.tests)})"))
    if not plan.tests:
        show("No test.command is set, so wheels are only loaded.")
    for test in plan.tests:
        show(test.id, "" if test.on_pull_requests else "  (not on pull requests)")
    if lines := gap_lines(plan):
        show("\n", bold("Coverage"), "\n", "\n".join(lines))
    for title, names in (("Checks", plan.config.table.checks), ("Benchmarks", plan.config.table.benchmarks)):
        if names:
            show("\n", bold(title), ": ", ", ".join(names))


def gap_lines(plan: Plan) -> list[str]:
    lines = []
    for each in plan.coverage:
        if each.possible:
            line = f"{each.name}: {each.rows} rows have {each.possible - len(each.missing)} of {each.possible} pairs"
            lines.append(line + (f"; not {some_of(each.missing)}" if each.missing else ""))
    if gpus := untested_gpus(plan):
        lines.append(f"Promised, and touched by no test: {', '.join(gpu.name for gpu in gpus)}")
    if plan.tests and (builds := untested_builds(plan)):
        lines.append(f"Built, and run on no GPU: {some_of(builds)}")
    if widths := untested_warp_widths(plan):
        lines.append(f"Warp widths shipped untested: {', '.join(widths)}")
    return lines


def show_idle_globs(plan: Plan) -> None:
    ids = [cell.id for cell in plan.builds] + [test.id for test in plan.tests]
    for override in plan.config.values.get("overrides", ()):
        if not any(fnmatchcase(each, pattern) for each in ids for pattern in override["select"]):
            show(status("warning"), f": the override for {', '.join(override['select'])} selects no cell", stderr=True)


def _product(cell: BuildCell) -> str:
    if cell.parts:
        return f"one wheel of {', '.join(part.part_name for part in cell.parts)}"
    if cell.libraries:
        return f"one wheel of {len(cell.libraries)} libraries"
    targets = " ".join(cell.code.reasons if cell.code else ()) or "no device code"
    return targets + (f" (wheel marked {cell.variant})" if cell.variant else "")


def _build_json(cell: BuildCell) -> dict[str, Any]:
    code = cell.code
    return {
        "id": cell.id,
        "kind": cell.kind,
        "package": cell.package.name,
        "platform": "any" if cell.abi == "pure" else cell.platform.name,
        "python": str(cell.python) if cell.python else None,
        "toolkit": cell.toolkit,
        **versions_by_framework(cell.built_against),
        "architectures": list(code.reasons) if code else [],
        "reasons": code.reasons if code else {},
        "gpus": [gpu.name for gpu in cell.gpus],
        "left_out": {gpu.name: reason for gpu, reason in code.left_out.items()} if code else {},
        "older_code": {gpu.name: str(target) for gpu, target in older_code(code).items()} if code else {},
        "needs": [each.id for each in (*cell.libraries, *cell.parts, *cell.siblings)],
        "variant": cell.variant,
    }


def _test_json(test: TestCell) -> dict[str, Any]:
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
