"""The test stage. Files, rows of the test matrix and new builds all become groups, which run in one way."""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.tags import platform_tags

from gpuwheel.core import progress
from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import make_empty
from gpuwheel.core.locations import cache_folder, log_folder
from gpuwheel.core.locks import exclusive
from gpuwheel.core.platforms import PLATFORMS, Platform, Python, this_platform, why_not_here
from gpuwheel.gpus.detect import Hardware, detect_hardware
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.formats.contents import Contents, read_contents
from gpuwheel.wheels.formats.model import MalformedError
from gpuwheel.wheels.formats.wheels import WheelName
from gpuwheel.wheels.plan.cells import BuildCell, Environment, Plan, TestCell
from gpuwheel.wheels.plan.planner import make_plan
from gpuwheel.wheels.products import find_wheels
from gpuwheel.wheels.receipts.folder import FOLDER_NAME, write_receipt
from gpuwheel.wheels.receipts.records import Conditions, Source
from gpuwheel.wheels.receipts.source import read_source
from gpuwheel.wheels.results import Outcome, TestResult
from gpuwheel.wheels.test.groups import TestGroup, TestSelection, WheelUnderTest, group_of_row, groups_of_promise
from gpuwheel.wheels.test.receipts import receipts_of
from gpuwheel.wheels.test.schedule import place, schedule
from gpuwheel.wheels.test.session import Session, TestOptions


def run_tests(files: Sequence[Path], pythons: tuple[Python, ...], options: TestOptions) -> Outcome:
    """Test each wheel on the GPUs that are here. `pythons`, if there are any, replace the wheels' own."""
    _check_names(files)
    paths = [file.resolve() for file in files]
    beside = list(dict.fromkeys(other for path in paths for other in path.parent.glob("*.whl")))
    selection = TestSelection(options.config, options.changes)
    source = read_source(options.project) if options.config else None
    results: list[TestResult] = []
    for path in paths:
        wheel = WheelUnderTest.read(path, options.config, offline=options.sources.offline)
        wheel = replace(wheel, pythons=pythons or wheel.pythons)
        companions_in = partial(_companions_among, beside, wheel, options.config)
        with _logs(path) as logs:
            tried = _try_promise(wheel, selection, companions_in, options, logs)
        _keep_receipts(tried, wheel, source, options)
        results += tried
    return Outcome((), tuple(results), tuple(files))


def run_planned_tests(plan: Plan, rows: Sequence[TestCell], files: Sequence[Path], options: TestOptions) -> Outcome:
    """Run rows of the test matrix, each in an environment of its own."""
    _check_names(files)
    wheels = find_wheels(plan.wheels, map(Path.resolve, files))
    hardware, source = detect_hardware(), read_source(plan.config.project)
    results: list[TestResult] = []
    for row in rows:
        if obstacle := place(row.environment, hardware).obstacle:
            results.append(TestResult(row.id, "gpu" if row.environment.gpu else "cpu", "", "not-run", obstacle))
            continue
        companions = plan.companions(row.build, row.environment)
        if missing := [cell.id for cell in (row.build, *companions) if cell.id not in wheels]:
            raise InputError(
                f"{row.id} needs the wheel of {missing[0]}, which is not among the files",
                remedy=f"Name it too, or run `gpuwheel build --only {missing[0]}`.",
            )
        group = group_of_row(row, wheels, companions, plan.config)
        with _logs(group.wheel.path / row.id) as logs:
            tried = _run_group(group, hardware, options, logs)
        _keep_receipts(tried, group.wheel, source, options)
        results += tried
    return Outcome((), tuple(results), tuple(files))


def try_new_wheel(
    plan: Plan, cell: BuildCell, path: Path, built: Mapping[str, Path], logs: Path, *, load_only: bool
) -> list[TestResult]:
    """Load and test the wheel that a cell has just made. `built` has the wheels of earlier cells, by id."""

    def companions_in(environment: Environment) -> list[Path]:
        return [built[each.id] for each in plan.companions(cell, environment) if each.id in built]

    config = plan.config
    wheel = WheelUnderTest.made_by(cell, path, config)
    selection = TestSelection(config, promised_only=True, load_only=load_only)
    return _try_promise(wheel, selection, companions_in, TestOptions(config.project, config), logs)


def _try_promise(
    wheel: WheelUnderTest,
    selection: TestSelection,
    companions_in: Callable[[Environment], Sequence[Path]],
    options: TestOptions,
    logs: Path,
) -> list[TestResult]:
    name = WheelName.parse(wheel.path.name)
    assert name is not None
    platform = _platform_to_try(name)
    if platform is None:
        _read(wheel.path)
        load_id, conditions = f"load-{name.platforms[0]}", Conditions(file_digest(wheel.path))
        reason = "it is for another platform"
        return [TestResult(load_id, "load", wheel.path.name, "not-run", reason, conditions=conditions)]
    hardware = detect_hardware()
    results = []
    for group in groups_of_promise(wheel, platform, selection, hardware, companions_in):
        results += _run_group(group, hardware, options, logs)
    return results


def _run_group(group: TestGroup, hardware: Hardware, options: TestOptions, logs: Path) -> list[TestResult]:
    with tempfile.TemporaryDirectory(prefix="gpuwheel-", dir=cache_folder("tests")) as scratch:
        session = Session(group, _read(group.wheel.path), options, hardware, Path(scratch), logs)
        return list(session.run(schedule(group.tests, hardware)))


def _keep_receipts(
    results: Sequence[TestResult], wheel: WheelUnderTest, source: Source | None, options: TestOptions
) -> None:
    """Write receipts for a wheel that gpuwheel built. No other can be part of a release."""
    if wheel.stamp is None and options.receipts is None:
        return
    folder = (options.receipts or wheel.path.parent) / FOLDER_NAME
    try:
        for receipt in receipts_of(results, source if wheel.package else None):
            write_receipt(receipt, folder)
    except OSError as error:
        problem = f"receipts cannot be written to {folder}: {error.strerror}"
        if options.receipts:
            raise InputError(problem, remedy="Name another folder with --receipts.") from error
        progress.say(f"{problem}. Name another folder with --receipts.")


def _platform_to_try(name: WheelName) -> Platform | None:
    """Return this machine's platform, or one that it can emulate."""
    if not {"any", *platform_tags()}.isdisjoint(name.platforms):
        return this_platform()
    others = (each for each in PLATFORMS.values() if each != this_platform() and not why_not_here(each))
    return next((each for each in others if re.fullmatch(f"manylinux.*_{each.machine}", name.platforms[0])), None)


def _companions_among(
    files: Sequence[Path], wheel: WheelUnderTest, config: Config | None, environment: Environment
) -> list[Path]:
    """Return those of some files that are wheels of the repository's other packages, and that a wheel needs."""
    if not (config and wheel.package and wheel.package.run_needs):
        return []
    plan = make_plan(replace(config, pythons=tuple(dict.fromkeys([*config.pythons, environment.python]))))
    own = [cell for cell in plan.wheels if cell.package == wheel.package]
    return list(find_wheels(plan.companions(own[0], environment) if own else (), files).values())


def _check_names(wheels: Sequence[Path]) -> None:
    for wheel in wheels:
        if not wheel.is_file() or WheelName.parse(wheel.name) is None:
            problem = "is not named like a wheel" if wheel.exists() else "does not exist"
            raise InputError(
                problem, where=str(wheel), remedy="Give a file that `gpuwheel build` made, under its own name."
            )


def _read(wheel: Path) -> Contents:
    try:
        return read_contents(wheel)
    except MalformedError as error:
        raise InputError(f"cannot be read: {error}", where=str(wheel), remedy="Copy or build it again.") from error


@contextmanager
def _logs(subject: Path) -> Iterator[Path]:
    logs = log_folder("tests", subject)
    with exclusive(logs, f"testing {subject.name}"):
        yield make_empty(logs)
