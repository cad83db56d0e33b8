"""Compares two versions of a repository's wheels."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpuwheel.wheels.api_check.c_api import compare_capi, compare_symbols
from gpuwheel.wheels.api_check.inspection import Described, inspect_modules
from gpuwheel.wheels.api_check.python_api import compare_python
from gpuwheel.wheels.api_check.report import ApiBreak, Finding, PackageReport, UncheckedName
from gpuwheel.wheels.api_check.tree import Tree
from gpuwheel.wheels.api_check.wheels import Wheel


def compare(
    old: Mapping[str, Wheel], new: Mapping[str, Wheel], accept: Sequence[str], scratch: Path
) -> Iterator[PackageReport]:
    """Both map projects to their wheels. Packages are read together, since they may import from each other."""
    shared = old.keys() & new.keys()
    before, after = (_inspected(side, scratch) if shared else {} for side in (old, new))
    # A stub says more or less than its module does, so it is only ever compared with another stub.
    failed = {name for side in (before, after) for name, each in side.items() if each.error}
    by_stub = failed & _stubbed(old) & _stubbed(new)
    old_tree = Tree(list(old.values()) if shared else [], before, failed, by_stub)
    new_tree = Tree(list(new.values()) if shared else [], after, failed, by_stub)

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
            *_not_imported([*modules, *wheel.extensions], before, after, by_stub),
        ]
        breaks = tuple(each.judged(accept) for each in findings if isinstance(each, ApiBreak))
        unseen = tuple(sorted({each for each in findings if isinstance(each, UncheckedName)}))
        yield PackageReport(project, wheel.path.name, baseline.path.name, breaks, unseen)
    for project in sorted(old.keys() - new.keys()):
        removal = ApiBreak("package-removed", project, "the package is no longer built")
        yield PackageReport(project, None, old[project].path.name, (removal.judged(accept),))


def _inspected(wheels: Mapping[str, Wheel], scratch: Path) -> dict[str, Described]:
    found: dict[str, Described] = {}
    for wheel in wheels.values():
        found |= inspect_modules(wheel, [each for each in wheels.values() if each is not wheel], scratch)
    return found


def _stubbed(wheels: Mapping[str, Wheel]) -> set[str]:
    return {name for wheel in wheels.values() for name in wheel.modules(".pyi")}


def _not_imported(
    modules: Sequence[str], before: Mapping[str, Described], after: Mapping[str, Described], by_stub: set[str]
) -> Iterator[UncheckedName]:
    for name in modules:
        old_error, new_error = (side[name].error if name in side else "" for side in (before, after))
        if old_error or new_error:
            which = "either version" if old_error and new_error else "the baseline" if old_error else "the new wheel"
            instead = ", so only its stub was compared" if name in by_stub else ""
            cause = (new_error or old_error).strip().partition("\n")[0]
            yield UncheckedName(name, f"cannot be imported from {which}{instead}: {cause}")
