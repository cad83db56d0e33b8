"""Compares two versions of a repository's wheels."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpuwheel.wheels.api_check.c_api import compare_capi, compare_symbols
from gpuwheel.wheels.api_check.inspection import Described, failed_modules, inspect_modules
from gpuwheel.wheels.api_check.python_api import compare_python
from gpuwheel.wheels.api_check.report import ApiBreak, Finding, PackageReport, UncheckedName
from gpuwheel.wheels.api_check.tree import Tree
from gpuwheel.wheels.api_check.wheels import Wheel


def compare(
    old: Mapping[str, Wheel], new: Mapping[str, Wheel], accept: Sequence[str], scratch: Path
) -> Iterator[PackageReport]:
    """Yield a report for each package of either version. `old` and `new` map projects to their wheels.

    The packages of a version are read together, since they may import from each other.
    """
    if old.keys().isdisjoint(new):
        for project, wheel in new.items():
            yield PackageReport(project, wheel.path.name, None)
    else:
        yield from _compare_new_packages(old, new, accept, scratch)

    for project in sorted(old.keys() - new.keys()):
        removal = ApiBreak("package-removed", project, "the package is no longer built")
        yield PackageReport(project, None, old[project].path.name, (removal.with_acceptance(accept),))


def _compare_new_packages(
    old: Mapping[str, Wheel], new: Mapping[str, Wheel], accept: Sequence[str], scratch: Path
) -> Iterator[PackageReport]:
    """Yield a report for each package of the new version, with its Python, Cython and C breaks."""
    before = _inspect_wheels(old, scratch)
    after = _inspect_wheels(new, scratch)
    failed = {*failed_modules(before), *failed_modules(after)}
    # A stub says more or less than its module does, so it is only ever compared with another stub.
    by_stub = failed & _modules_with_stubs(old) & _modules_with_stubs(new)
    old_tree = Tree(list(old.values()), before, failed, by_stub)
    new_tree = Tree(list(new.values()), after, failed, by_stub)

    for project, wheel in new.items():
        if project not in old:
            yield PackageReport(project, wheel.path.name, None)
            continue

        baseline = old[project]
        modules = {name: before[name] for name in baseline.extensions}
        findings: list[Finding] = [
            *compare_python(baseline, old_tree, new_tree),
            *compare_capi(modules, after),
            *compare_symbols(baseline, wheel),
            *_report_import_errors([*modules, *wheel.extensions], before, after, by_stub),
        ]

        breaks = []
        unseen = set()
        for finding in findings:
            if isinstance(finding, ApiBreak):
                breaks.append(finding.with_acceptance(accept))
            else:
                unseen.add(finding)
        yield PackageReport(project, wheel.path.name, baseline.path.name, tuple(breaks), tuple(sorted(unseen)))


def _inspect_wheels(wheels: Mapping[str, Wheel], scratch: Path) -> dict[str, Described]:
    """Import the compiled modules of one version's wheels, and return the description of each by its name."""
    found: dict[str, Described] = {}
    for wheel in wheels.values():
        found |= inspect_modules(wheel, [other for other in wheels.values() if other is not wheel], scratch)
    return found


def _modules_with_stubs(wheels: Mapping[str, Wheel]) -> set[str]:
    """Return the names of the modules that have a .pyi file."""
    names: set[str] = set()
    for wheel in wheels.values():
        names.update(wheel.modules(".pyi"))
    return names


def _report_import_errors(
    modules: Sequence[str], before: Mapping[str, Described], after: Mapping[str, Described], by_stub: set[str]
) -> Iterator[UncheckedName]:
    """Yield an unchecked name for each compiled module that either version cannot import."""
    for name in modules:
        old_error = _import_error(name, before)
        new_error = _import_error(name, after)
        if old_error and new_error:
            which = "either version"
        elif old_error:
            which = "the baseline"
        elif new_error:
            which = "the new wheel"
        else:
            continue

        problem = f"cannot be imported from {which}"
        if name in by_stub:
            problem += ", so only its stub was compared"
        cause = (new_error or old_error).strip().partition("\n")[0]
        yield UncheckedName(name, f"{problem}: {cause}")


def _import_error(name: str, modules: Mapping[str, Described]) -> str:
    """Return why a module failed to import. It is empty if the module imported, or does not exist."""
    if name not in modules:
        return ""
    return modules[name].error
