"""The plan, for the terminal and as JSON."""

from fnmatch import fnmatchcase
from typing import Any

from gpuwheel.plan.cells import BuildCell, Plan
from gpuwheel.views.terminal import bold, show, show_table, status


def plan_json(plan: Plan) -> dict[str, Any]:
    tests = [
        {
            "id": test.id,
            "platform": test.platform.name,
            "python": str(test.python),
            "toolkit": test.toolkit,
            "gpu": test.gpu.name if test.gpu else None,
            "build": test.build,
        }
        for test in plan.tests
    ]
    return {"builds": [_build_json(cell) for cell in plan.builds], "tests": tests}


def show_plan(plan: Plan) -> None:
    show(bold(f"Builds ({len(plan.builds)})"))
    show_table(["", ""], ([cell.id, _product(cell)] for cell in plan.builds))

    # Cells of one toolkit usually compile the same, so each choice is explained once.
    choices: dict[tuple[str, tuple[tuple[str, str], ...]], list[str]] = {}
    for cell in plan.builds:
        if code := cell.code:
            rows = [(str(target), reason) for target, reason in code.reasons.items()]
            rows += [(f"not {gpu.name}", f"{why}; another toolkit serves it") for gpu, why in code.left_out.items()]
            title = f"CUDA {code.cuda}, from driver {code.cuda.oldest_driver}"
            choices.setdefault((title, tuple(rows)), []).append(cell.id)
    for (title, explained), ids in choices.items():
        is_only_choice = sum(other == title for other, _ in choices) == 1
        show("\n", bold(title), "" if is_only_choice else f" ({', '.join(ids)})")
        show_table(["", ""], explained)

    show("\n", bold(f"Tests ({len(plan.tests)})"))
    if not plan.tests:
        show("No test.command is set, so wheels are only loaded.")
    for test in plan.tests:
        show(test.id)


def show_idle_globs(plan: Plan) -> None:
    ids = [cell.id for cell in plan.builds] + [test.id for test in plan.tests]
    for override in plan.config.values.get("overrides", ()):
        if not any(fnmatchcase(each, pattern) for each in ids for pattern in override["select"]):
            show(status("warning"), f": the override for {', '.join(override['select'])} selects no cell", stderr=True)


def _product(cell: BuildCell) -> str:
    if cell.libraries:
        return f"one wheel of {len(cell.libraries)} libraries"
    targets = " ".join(map(str, cell.code.targets)) if cell.code else "no device code"
    return targets + (f" (wheel marked {cell.variant})" if cell.variant else "")


def _build_json(cell: BuildCell) -> dict[str, Any]:
    code = cell.code
    return {
        "id": cell.id,
        "kind": cell.kind,
        "platform": cell.platform.name,
        "python": str(cell.python) if cell.python else None,
        "toolkit": cell.toolkit,
        "architectures": [str(target) for target in code.targets] if code else [],
        "reasons": {str(target): reason for target, reason in code.reasons.items()} if code else {},
        "gpus": [gpu.name for gpu in cell.gpus],
        "left_out": {gpu.name: reason for gpu, reason in code.left_out.items()} if code else {},
        "needs": [library.id for library in cell.libraries],
        "variant": cell.variant,
    }
