"""The test stage."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from packaging.tags import platform_tags

from gpuwheel.core.errors import InputError
from gpuwheel.core.files import make_empty
from gpuwheel.core.locations import cache_folder, log_folder
from gpuwheel.core.locks import exclusive
from gpuwheel.core.platforms import PLATFORMS, Platform, Python, this_platform, why_not_here
from gpuwheel.gpus.detect import detect_hardware
from gpuwheel.wheels.formats.contents import Contents, read_contents
from gpuwheel.wheels.formats.model import MalformedError
from gpuwheel.wheels.formats.wheels import WheelName
from gpuwheel.wheels.plan.cells import Environment, Plan, TestCell
from gpuwheel.wheels.plan.planner import make_plan
from gpuwheel.wheels.products import find_wheels
from gpuwheel.wheels.results import Outcome, TestResult
from gpuwheel.wheels.stamp import Stamp, read_stamp
from gpuwheel.wheels.test.schedule import TestRun, place, promised_runs
from gpuwheel.wheels.test.session import Session, TestOptions


def run_tests(wheels: Sequence[Path], options: TestOptions) -> Outcome:
    """Test each wheel on those of its promised GPUs that are here."""
    _check_names(wheels)
    beside = (other for wheel in wheels for other in wheel.resolve().parent.glob("*.whl"))
    options = replace(options, others=tuple(dict.fromkeys(beside)))
    results: list[TestResult] = []
    for wheel in map(Path.resolve, wheels):
        with _logs(wheel) as logs:
            results += try_wheel(wheel, options, logs)
    return Outcome((), tuple(results), tuple(wheels))


def run_planned_tests(plan: Plan, tests: Sequence[TestCell], wheels: Sequence[Path], options: TestOptions) -> Outcome:
    """Run rows of the test matrix, each in an environment of its own."""
    _check_names(wheels)
    files = find_wheels(plan.wheels, map(Path.resolve, wheels))
    hardware, options = detect_hardware(), replace(options, is_planned=True)
    results: list[TestResult] = []
    for test in tests:
        run = place(test.environment, hardware)
        if run.obstacle:
            results.append(TestResult(test.id, "gpu" if test.environment.gpu else "cpu", "", "not-run", run.obstacle))
            continue
        cells = [test.build, *plan.companions(test.build, test.environment)]
        if missing := [cell.id for cell in cells if cell.id not in files]:
            raise InputError(
                f"{test.id} needs the wheel of {missing[0]}, which is not among the files",
                remedy=f"Name it too, or run `gpuwheel build --only {missing[0]}`.",
            )
        wheel, *companions = (files[cell.id] for cell in cells)
        with _logs(wheel / test.id) as logs, _session(wheel, test.environment, companions, options, logs) as session:
            results += session.run([run])
    return Outcome((), tuple(results), tuple(wheels))


def try_wheel(wheel: Path, options: TestOptions, logs: Path) -> Iterator[TestResult]:
    name, stamp = WheelName.parse(wheel.name), read_stamp(wheel)
    assert name is not None
    platform = _platform_to_try(name)
    if platform is None:
        _read(wheel)
        yield TestResult(f"load-{name.platforms[0]}", "load", wheel.name, "not-run", "it is for another platform")
        return
    for python in options.pythons or _pythons_for(name, stamp, offline=options.sources.offline):
        on_cpu = Environment(platform, python, stamp.toolkit if stamp else None, torch=stamp.torch if stamp else None)
        companions = _companions(stamp, on_cpu, options)
        with _session(wheel, on_cpu, companions, options, logs) as session:
            yield from session.run([] if options.load_only else _runs_here(session))
        toolkits = stamp.gpus if stamp and not options.load_only else ()
        for environment in (replace(on_cpu, toolkit=each) for each in toolkits):
            # SYCL libraries get an environment of their own, with oneAPI's CPU device.
            if environment.is_on_cpu_device and environment != on_cpu:
                with _session(wheel, environment, companions, options, logs) as session:
                    yield from session.run([TestRun(environment)] if session.settings(environment).command else [])


def _platform_to_try(name: WheelName) -> Platform | None:
    """Return this machine's platform, or one that it can emulate."""
    if not {"any", *platform_tags()}.isdisjoint(name.platforms):
        return this_platform()
    others = (each for each in PLATFORMS.values() if each != this_platform() and not why_not_here(each))
    return next((each for each in others if re.fullmatch(f"manylinux.*_{each.machine}", name.platforms[0])), None)


def _runs_here(session: Session) -> list[TestRun]:
    stamp, on_cpu = session.stamp, session.environment
    is_for_cpu = stamp and not stamp.gpus
    promise, promised_only = stamp.gpus if stamp else {}, session.options.promised_only
    runs = [] if is_for_cpu else list(promised_runs(on_cpu, promise, detect_hardware(), promised_only=promised_only))
    runs = [run for run in runs if session.settings(run.environment).command]
    # With a GPU, the same command covers what runs on the CPU.
    settings = session.settings(on_cpu)
    can_run_on_cpu = settings.command and (on_cpu.is_on_cpu_device or not settings.needs_gpu)
    if can_run_on_cpu and not any(run.devices for run in runs):
        runs.insert(0, TestRun(on_cpu))
    return runs


def _companions(stamp: Stamp | None, environment: Environment, options: TestOptions) -> list[Path]:
    """Return the wheels at hand of the repository's other packages that this one needs."""
    config = options.config
    package = config.package_named(stamp.project) if config and stamp else None
    if not (config and package and package.run_needs):
        return []
    plan = make_plan(replace(config, pythons=tuple(dict.fromkeys([*config.pythons, environment.python]))))
    own = [cell for cell in plan.wheels if cell.package == package]
    return list(find_wheels(plan.companions(own[0], environment) if own else (), options.others).values())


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


@contextmanager
def _session(
    wheel: Path, environment: Environment, companions: Sequence[Path], options: TestOptions, logs: Path
) -> Iterator[Session]:
    with tempfile.TemporaryDirectory(prefix="gpuwheel-", dir=cache_folder("tests")) as scratch:
        yield Session(_read(wheel), read_stamp(wheel), environment, companions, options, Path(scratch), logs)


def _pythons_for(name: WheelName, stamp: Stamp | None, *, offline: bool) -> list[Python]:
    if tied := sorted({tag.abi for tag in name.tags if re.fullmatch(r"cp3\d+t?", tag.abi)}):
        return [Python.parse(abi) for abi in tied]
    named = [Python.parse(text) for text in stamp.pythons] if stamp else []
    # Offline, the named ones may all be missing, while the running one is certainly there.
    return list(dict.fromkeys([*named, Python.running()])) if offline or not named else named
