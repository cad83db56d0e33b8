"""Runs the test stage. Named files, rows of the test matrix and new builds all become groups, which run alike."""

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
from gpuwheel.wheels.test.schedule import assign_gpus, schedule
from gpuwheel.wheels.test.session import TestOptions, WheelTester, gpu_in_use


def run_tests(files: Sequence[Path], pythons: tuple[Python, ...], options: TestOptions) -> Outcome:
    """Test each wheel on this machine's GPUs, and write receipts. `pythons`, if any, replace the wheels' own."""
    _check_wheel_files(files)
    paths = [file.resolve() for file in files]
    neighbours = _wheels_beside(paths)
    source = None
    if options.config:
        source = read_source(options.project)

    results: list[TestResult] = []
    for path in paths:
        wheel = WheelUnderTest.read(path, options.config, offline=options.sources.offline)
        wheel = replace(wheel, pythons=pythons or wheel.pythons)
        at_hand = WheelsAtHand(neighbours, path.parent, _local_capability())
        selection = TestSelection(options.config, at_hand, options.changes)
        with _log_folder_for(path) as logs:
            wheel_results = _try_wheel(wheel, _planned_tests_of(wheel, options.config), selection, options, logs)

        source_of_tests = source if wheel.package else None
        _write_receipts(wheel_results, path, source_of_tests, options, has_stamp=wheel.stamp is not None)
        results += wheel_results
    return Outcome((), tuple(results), tuple(files))


def run_planned_tests(plan: Plan, rows: Sequence[TestCell], files: Sequence[Path], options: TestOptions) -> Outcome:
    """Run rows of the test matrix, each in an environment of its own."""
    _check_wheel_files(files)
    paths = [file.resolve() for file in files]
    wheels = find_files(plan.wheels, paths)
    source = read_source(plan.config.project)
    earlier = None
    if options.earlier:
        earlier = EarlierResults(options.earlier, plan.config)

    results: list[TestResult] = []
    for row in rows:
        if not_run := _result_if_cannot_run(row):
            results.append(not_run)
            continue
        if row.build.id not in wheels:
            raise InputError(
                f"{row.id} needs the wheel of {row.build.id}, which is not among the files",
                remedy=f"Name it too, or run `gpuwheel build --only {row.build.id}`.",
            )

        group = _group_for(row, wheels[row.build.id], paths, plan.config)
        path = group.wheel.path
        with _log_folder_for(path / row.id) as logs:
            if earlier:
                row_results = _reuse_or_run(group, options, logs, earlier)
            else:
                row_results = _run_group(group, options, logs)
        _write_receipts(row_results, path, source, options, has_stamp=True)
        results += row_results
    return Outcome((), tuple(results), tuple(files))


def reuse_without_gpus(
    plan: Plan, rows: Sequence[TestCell], files: Sequence[Path], earlier: Path, out: Path
) -> list[TestResult]:
    """Return the results of earlier runs that can be reused for some GPU rows, on a machine without those GPUs.

    The configuration's workflow.gpu-driver says which driver the rows would run with. Their receipts are written below
    `out`.
    """
    config = plan.config
    receipts = EarlierResults(earlier, config)
    options = TestOptions(config.project, config, receipts=out)
    wheels = find_files(plan.wheels, files)
    source = read_source(config.project)

    def has_stated_driver(gpu: GpuInUse | None) -> bool:
        return bool(gpu and gpu.driver and gpu.driver == config.table.workflow.gpu_driver)

    results = []
    for row in rows:
        if row.build.id not in wheels or row.environment.platform != this_platform():
            continue
        if not receipts.has_any_for(row.id):
            continue

        group = _group_for(row, wheels[row.build.id], files, config)
        with scratch_folder() as scratch:
            set_up = receipts.digest_set_up(WheelTester(group, options, _hardware(), scratch, scratch))
        if result := receipts.find(row.id, set_up, has_stated_driver):
            _write_receipts([result], group.wheel.path, source, options, has_stamp=True)
            results.append(result)
    return results


def try_new_wheel(
    plan: Plan, cell: BuildCell, files: Sequence[Path], at_hand: WheelsAtHand, logs: Path, *, load_only: bool
) -> list[TestResult]:
    """Load and test the wheel that a cell has just built. Of its variants, it takes this machine's."""
    config = plan.config
    at_hand = replace(at_hand, capability=_local_capability())
    wheel = WheelUnderTest.made_by(cell, best_for(files, at_hand.capability), config)
    selection = TestSelection(config, at_hand, promised_only=True, load_only=load_only)
    planned = [test for test in plan.tests if test.build.id == cell.id]
    return _try_wheel(wheel, planned, selection, TestOptions(config.project, config), logs)


def _wheels_beside(wheels: Sequence[Path]) -> list[Path]:
    """Return all the wheels in the folders of some wheels, those included."""
    found: list[Path] = []
    for wheel in wheels:
        found += wheel.parent.glob("*.whl")
    return list(dict.fromkeys(found))


def _group_for(row: TestCell, own: Sequence[Path], files: Sequence[Path], config: Config) -> TestGroup:
    """Return the group of a row, with the variants that a user with its GPU gets. `own` are its cell's files."""
    capability = row.environment.capability
    path = best_for(own, capability)
    return group_of_row(row, path, WheelsAtHand(files, path.parent, capability), config)


def _local_capability() -> int | None:
    """Return the compute capability of this machine's first NVIDIA GPU."""
    for device in _hardware().devices:
        gpu = gpu_of_architecture(device.architecture)
        if gpu and gpu.vendor == "nvidia":
            return gpu.capability
    return None


def _try_wheel(
    wheel: WheelUnderTest, planned: Sequence[TestCell], selection: TestSelection, options: TestOptions, logs: Path
) -> list[TestResult]:
    """Load a wheel, and test it on those of its promised GPUs that are here.

    If the `planned` rows use other releases of a framework than the build did, those rows run in place of these tests.
    """
    name = WheelName.parse(wheel.path.name)
    assert name is not None
    platform = _platform_to_try(name)
    if platform is None:
        load_id = f"load-{name.platforms[0]}"
        conditions = Conditions(file_digest(wheel.path))
        reason = "it is for another platform"
        return [TestResult(load_id, "load", wheel.path.name, "not-run", reason, conditions=conditions)]

    rows = []
    tests_other_releases = any(row.environment.framework != row.build.framework for row in planned)
    if tests_other_releases and not selection.load_only:
        for row in planned:
            environment = row.environment
            is_here = environment.platform == platform and environment.python in wheel.pythons
            if is_here and wheel.is_for(environment.gpu):
                rows.append(row)
        selection = replace(selection, load_only=True)

    results = []
    for group in groups_of_promise(wheel, platform, selection, _hardware()):
        results += _run_group(group, options, logs)
    for row in rows:
        assert selection.config is not None
        if not_run := _result_if_cannot_run(row):
            results.append(not_run)
        else:
            results += _run_group(group_of_row(row, wheel.path, selection.at_hand, selection.config), options, logs)
    return results


def _planned_tests_of(wheel: WheelUnderTest, config: Config | None) -> list[TestCell]:
    """Return a wheel's rows of the test matrix, if the configuration names releases of a framework to test with.

    Any other wheel is tested without a plan, and has no rows.
    """
    if not (config and wheel.stamp and wheel.package and config.toolkits and names_framework_releases(config)):
        return []
    plan = make_plan(config)
    served = find_files(plan.wheels, [wheel.path])  # An abi3 wheel serves the cells of other Pythons too.
    return [test for test in plan.tests if test.build.id in served]


def _result_if_cannot_run(row: TestCell) -> TestResult | None:
    """Return a "not-run" result if this machine cannot run a row, or None if it can."""
    obstacle = assign_gpus(row.environment, _hardware()).obstacle
    if not obstacle:
        return None
    if row.environment.gpu:
        return TestResult(row.id, "gpu", "", "not-run", obstacle)
    return TestResult(row.id, "cpu", "", "not-run", obstacle)


def _run_group(group: TestGroup, options: TestOptions, logs: Path) -> list[TestResult]:
    """Install a group's wheel in a scratch folder, and return the results of its load check and its tests."""
    with scratch_folder() as scratch:
        tester = WheelTester(group, options, _hardware(), scratch, logs)
        return list(tester.run(schedule(group.tests, _hardware())))


def _reuse_or_run(group: TestGroup, options: TestOptions, logs: Path, earlier: EarlierResults) -> list[TestResult]:
    """Run a row of the test matrix, unless it has passed before with all the same inputs."""
    scheduled = schedule(group.tests, _hardware())
    ((test, assignment),) = scheduled
    gpu = gpu_in_use(_hardware(), assignment.devices)
    with scratch_folder() as scratch:
        tester = WheelTester(group, options, _hardware(), scratch, logs)
        set_up = earlier.digest_set_up(tester)
        if result := earlier.find(test.id, set_up, lambda earlier_gpu: earlier_gpu == gpu):
            return [result]
        results = list(tester.run(scheduled))

    if not set_up:
        return results
    return earlier.with_inputs(results, set_up, tester.touched)


@cache
def _hardware() -> Hardware:
    return detect_hardware()


def _write_receipts(
    results: Sequence[TestResult], wheel: Path, source: CheckoutState | None, options: TestOptions, *, has_stamp: bool
) -> None:
    """Write the receipts of a wheel's results, beside the wheel or in the folder that the options name.

    A wheel that gpuwheel did not build cannot be part of a release, so it gets receipts only if a folder is named.
    """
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
    """Return the platform to test a wheel as: this machine's, or one that it can emulate. None if neither fits."""
    if not {"any", *platform_tags()}.isdisjoint(name.platforms):
        return this_platform()

    for platform in PLATFORMS.values():
        can_emulate = platform != this_platform() and not why_not_here(platform)
        if can_emulate and re.fullmatch(f"manylinux.*_{platform.machine}", name.platforms[0]):
            return platform
    return None


def _check_wheel_files(wheels: Sequence[Path]) -> None:
    """Raise InputError unless each path is a file that is named like a wheel."""
    remedy = "Give a file that `gpuwheel build` made, under its own name."
    for wheel in wheels:
        if not wheel.exists():
            raise InputError("does not exist", where=str(wheel), remedy=remedy)
        if not wheel.is_file() or WheelName.parse(wheel.name) is None:
            raise InputError("is not named like a wheel", where=str(wheel), remedy=remedy)


@contextmanager
def _log_folder_for(subject: Path) -> Iterator[Path]:
    """Yield an empty folder for the logs of a wheel or a row, locked against other runs that test the same."""
    logs = log_folder("tests", subject)
    with exclusive(logs, f"testing {subject.name}"):
        yield make_empty(logs)
