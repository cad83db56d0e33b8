"""The test stage. Files, rows of the test matrix and new builds all become groups, which run in one way."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from packaging.tags import platform_tags

from gpuwheel.core import progress
from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import make_empty
from gpuwheel.core.locations import log_folder
from gpuwheel.core.locks import exclusive
from gpuwheel.core.platforms import PLATFORMS, Platform, Python, this_platform, why_not_here
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.gpus.detect import Hardware, detect_hardware
from gpuwheel.gpus.models import gpu_of_architecture
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.matrix import names_framework_releases
from gpuwheel.wheels.formats.wheels import WheelName
from gpuwheel.wheels.plan.cells import BuildCell, Plan, TestCell
from gpuwheel.wheels.plan.planner import make_plan
from gpuwheel.wheels.products import best_for, find_files
from gpuwheel.wheels.receipts.folder import FOLDER_NAME, write_receipt
from gpuwheel.wheels.receipts.records import CheckoutState, Conditions, GpuInUse
from gpuwheel.wheels.receipts.source import read_source
from gpuwheel.wheels.results import Outcome, TestResult
from gpuwheel.wheels.siblings import WheelsAtHand
from gpuwheel.wheels.test.groups import TestGroup, TestSelection, WheelUnderTest, group_of_row, groups_of_promise
from gpuwheel.wheels.test.receipts import receipts_of
from gpuwheel.wheels.test.reuse import EarlierResults
from gpuwheel.wheels.test.schedule import place, schedule
from gpuwheel.wheels.test.session import TestOptions, WheelTester, gpu_in_use


def run_tests(files: Sequence[Path], pythons: tuple[Python, ...], options: TestOptions) -> Outcome:
    """Test each wheel on the GPUs that are here. `pythons`, if there are any, replace the wheels' own."""
    _check_names(files)
    paths = [file.resolve() for file in files]
    beside = list(dict.fromkeys(other for path in paths for other in path.parent.glob("*.whl")))
    source = read_source(options.project) if options.config else None
    results: list[TestResult] = []
    for path in paths:
        wheel = WheelUnderTest.read(path, options.config, offline=options.sources.offline)
        wheel = replace(wheel, pythons=pythons or wheel.pythons)
        selection = TestSelection(options.config, WheelsAtHand(beside, path.parent, _own_capability()), options.changes)
        with _logs(path) as logs:
            tried = _try_wheel(wheel, _planned_tests_of(wheel, options.config), selection, options, logs)
        _keep_receipts(tried, path, source if wheel.package else None, options, has_stamp=wheel.stamp is not None)
        results += tried
    return Outcome((), tuple(results), tuple(files))


def run_planned_tests(plan: Plan, rows: Sequence[TestCell], files: Sequence[Path], options: TestOptions) -> Outcome:
    """Run rows of the test matrix, each in an environment of its own."""
    _check_names(files)
    paths = [file.resolve() for file in files]
    wheels, source = find_files(plan.wheels, paths), read_source(plan.config.project)
    earlier = EarlierResults(options.earlier, plan.config) if options.earlier else None
    results: list[TestResult] = []
    for row in rows:
        if not_run := _cannot_run_here(row):
            results.append(not_run)
            continue
        if row.build.id not in wheels:
            raise InputError(
                f"{row.id} needs the wheel of {row.build.id}, which is not among the files",
                remedy=f"Name it too, or run `gpuwheel build --only {row.build.id}`.",
            )
        group = _group_for(row, wheels[row.build.id], paths, plan.config)
        path = group.wheel.path
        with _logs(path / row.id) as logs:
            tried = _reuse_or_run(group, options, logs, earlier) if earlier else _run_group(group, options, logs)
        _keep_receipts(tried, path, source, options, has_stamp=True)
        results += tried
    return Outcome((), tuple(results), tuple(files))


def reuse_without_gpus(
    plan: Plan, rows: Sequence[TestCell], files: Sequence[Path], earlier: Path, out: Path
) -> list[TestResult]:
    """Return the results of earlier runs that hold for some GPU rows, given the driver that the table states."""
    config = plan.config
    receipts, options = EarlierResults(earlier, config), TestOptions(config.project, config, receipts=out)
    wheels, source = find_files(plan.wheels, files), read_source(config.project)

    def has_stated_driver(gpu: GpuInUse | None) -> bool:
        return bool(gpu and gpu.driver and gpu.driver == config.table.workflow.gpu_driver)

    results = []
    for row in rows:
        if (
            row.build.id not in wheels
            or row.environment.platform != this_platform()
            or not receipts.has_any_for(row.id)
        ):
            continue
        group = _group_for(row, wheels[row.build.id], files, config)
        with scratch_folder() as scratch:
            set_up = receipts.set_up_of(WheelTester(group, options, _hardware(), scratch, scratch))
        if result := receipts.find(row.id, set_up, has_stated_driver):
            _keep_receipts([result], group.wheel.path, source, options, has_stamp=True)
            results.append(result)
    return results


def try_new_wheel(
    plan: Plan, cell: BuildCell, files: Sequence[Path], at_hand: WheelsAtHand, logs: Path, *, load_only: bool
) -> list[TestResult]:
    """Load and test the wheel that a cell has just made. Of its variants, that is the one for this machine."""
    config, at_hand = plan.config, replace(at_hand, capability=_own_capability())
    wheel = WheelUnderTest.made_by(cell, best_for(files, at_hand.capability), config)
    selection = TestSelection(config, at_hand, promised_only=True, load_only=load_only)
    planned = [test for test in plan.tests if test.build.id == cell.id]
    return _try_wheel(wheel, planned, selection, TestOptions(config.project, config), logs)


def _group_for(row: TestCell, own: Sequence[Path], files: Sequence[Path], config: Config) -> TestGroup:
    """Return the group of a row, with the variants that a user with its GPU gets. `own` are its cell's files."""
    capability = row.environment.capability
    path = best_for(own, capability)
    return group_of_row(row, path, WheelsAtHand(files, path.parent, capability), config)


def _own_capability() -> int | None:
    """Return the compute capability of this machine's first NVIDIA GPU."""
    gpus = (gpu_of_architecture(device.architecture) for device in _hardware().devices)
    return next((gpu.capability for gpu in gpus if gpu and gpu.vendor == "nvidia"), None)


def _try_wheel(
    wheel: WheelUnderTest, planned: Sequence[TestCell], selection: TestSelection, options: TestOptions, logs: Path
) -> list[TestResult]:
    """Test a wheel's promise. If the table names releases of a framework to test with, run its matrix instead."""
    name = WheelName.parse(wheel.path.name)
    assert name is not None
    platform = _platform_to_try(name)
    if platform is None:
        load_id, conditions = f"load-{name.platforms[0]}", Conditions(file_digest(wheel.path))
        reason = "it is for another platform"
        return [TestResult(load_id, "load", wheel.path.name, "not-run", reason, conditions=conditions)]
    rows = []
    if not selection.load_only and any(row.environment.framework != row.build.framework for row in planned):
        here = [row for row in planned if row.environment.platform == platform]
        rows = [row for row in here if row.environment.python in wheel.pythons and wheel.is_for(row.environment.gpu)]
        selection = replace(selection, load_only=True)
    results = []
    for group in groups_of_promise(wheel, platform, selection, _hardware()):
        results += _run_group(group, options, logs)
    for row in rows:
        assert selection.config is not None
        if not_run := _cannot_run_here(row):
            results.append(not_run)
        else:
            results += _run_group(group_of_row(row, wheel.path, selection.at_hand, selection.config), options, logs)
    return results


def _planned_tests_of(wheel: WheelUnderTest, config: Config | None) -> list[TestCell]:
    """Return a file's rows of the test matrix, if the table names releases of a framework. Others need no plan."""
    if not (config and wheel.stamp and wheel.package and config.toolkits and names_framework_releases(config)):
        return []
    plan = make_plan(config)
    served = find_files(plan.wheels, [wheel.path])  # An abi3 wheel serves the cells of other Pythons too.
    return [test for test in plan.tests if test.build.id in served]


def _cannot_run_here(row: TestCell) -> TestResult | None:
    obstacle = place(row.environment, _hardware()).obstacle
    return TestResult(row.id, "gpu" if row.environment.gpu else "cpu", "", "not-run", obstacle) if obstacle else None


def _run_group(group: TestGroup, options: TestOptions, logs: Path) -> list[TestResult]:
    with scratch_folder() as scratch:
        session = WheelTester(group, options, _hardware(), scratch, logs)
        return list(session.run(schedule(group.tests, _hardware())))


def _reuse_or_run(group: TestGroup, options: TestOptions, logs: Path, earlier: EarlierResults) -> list[TestResult]:
    """Run a row of the test matrix, unless it has passed before with all the same inputs."""
    placed = schedule(group.tests, _hardware())
    ((test, placement),) = placed
    gpu = gpu_in_use(_hardware(), placement.devices)
    with scratch_folder() as scratch:
        session = WheelTester(group, options, _hardware(), scratch, logs)
        set_up = earlier.set_up_of(session)
        if result := earlier.find(test.id, set_up, lambda then: then == gpu):
            return [result]
        results = list(session.run(placed))
    return earlier.with_inputs(results, set_up, session.touched) if set_up else results


@cache
def _hardware() -> Hardware:
    return detect_hardware()


def _keep_receipts(
    results: Sequence[TestResult], wheel: Path, source: CheckoutState | None, options: TestOptions, *, has_stamp: bool
) -> None:
    """Write receipts for a wheel that gpuwheel built. No other can be part of a release."""
    if not (has_stamp or options.receipts):
        return
    folder = (options.receipts or wheel.parent) / FOLDER_NAME
    try:
        for receipt in receipts_of(results, source):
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


def _check_names(wheels: Sequence[Path]) -> None:
    for wheel in wheels:
        if not wheel.is_file() or WheelName.parse(wheel.name) is None:
            problem = "is not named like a wheel" if wheel.exists() else "does not exist"
            raise InputError(
                problem, where=str(wheel), remedy="Give a file that `gpuwheel build` made, under its own name."
            )


@contextmanager
def _logs(subject: Path) -> Iterator[Path]:
    logs = log_folder("tests", subject)
    with exclusive(logs, f"testing {subject.name}"):
        yield make_empty(logs)
