"""Plans the project's own checks and benchmarks: where each runs, and which wheels it installs."""

from dataclasses import dataclass

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.core.platforms import Platform, Python, find_platform
from gpuwheel.gpus.models import Gpu
from gpuwheel.toolkits.hosts import host_of
from gpuwheel.wheels.config.pipeline import CheckSettings
from gpuwheel.wheels.plan.cells import BuildCell, Plan, TestEnvironment


@dataclass(frozen=True)
class Check:
    """A check or a benchmark of the project's own, with the environment that it runs in."""

    name: str
    is_benchmark: bool
    settings: CheckSettings
    environment: TestEnvironment
    wheels: tuple[BuildCell, ...]
    """The wheels to install, one of each package. It is empty for a check that installs none."""

    @property
    def id(self) -> str:
        kind = "benchmark" if self.is_benchmark else "check"
        return f"{kind}-{self.name}"


def main_platform(plan: Plan) -> Platform:
    """Return the platform for work that is done only once: Linux x86-64 if the plan builds for it."""
    built = [platform for platform in plan.config.platforms if _has_wheel_for(plan, platform, None)]
    usual = find_platform("linux-x86_64")
    if usual in built:
        return usual
    for platform in built:
        if host_of(platform).runs_workflows:
            return platform
    return built[0]


def plan_checks(plan: Plan) -> list[Check]:
    """Return every check and benchmark of the configuration."""
    table = plan.config.table
    checks = []
    for name, settings in (table.checks | table.benchmarks).items():
        checks.append(_plan_check(plan, name, settings))
    return checks


def find_check(plan: Plan, name: str) -> Check:
    """Return the check or benchmark of this name. Raises InputError if there is none."""
    checks = {check.name: check for check in plan_checks(plan)}
    if name not in checks:
        if checks:
            remedy = f"The table has {', '.join(checks)}."
        else:
            remedy = f"Add [tool.gpuwheel.checks.{name}]."
        raise InputError(f"there is no check {name!r}", remedy=suggest(name, checks, otherwise=remedy))
    return checks[name]


def _plan_check(plan: Plan, name: str, settings: CheckSettings) -> Check:
    """Choose the Python, the GPU and the wheels for one check or benchmark."""
    config = plan.config
    platform = main_platform(plan)
    is_benchmark = name in config.table.benchmarks
    if settings.python:
        python = Python.parse(settings.python)
    else:
        python = next(python for python in config.pythons if _has_wheel_for(plan, platform, python))
    gpu = config.gpu(settings.gpu) if settings.gpu else None

    installs_wheels = settings.wheel or (settings.wheel is None and is_benchmark)
    if not installs_wheels:
        return Check(name, is_benchmark, settings, TestEnvironment(platform, python, None, gpu), ())

    wheels = []
    toolkit = None  # The first wheel with device code decides the toolkit for the rest.
    for package in config.packages:
        fitting = [cell for cell in plan.wheels if cell.package == package and cell.suits(platform, python, toolkit)]
        usable = [cell for cell in fitting if _runs_on(cell, gpu)]
        if not usable:
            message = f"no wheel of {package.name} is planned for Python {python}"
            if gpu:
                message += f" and {gpu.name}"
            key = "benchmarks" if is_benchmark else "checks"
            remedy = "Name a Python from `python` and a GPU from `gpus`."
            raise InputError(message, where=config.where(f"{key}.{name}"), remedy=remedy)
        wheel = usable[0]
        wheels.append(wheel)
        if toolkit is None and wheel.code:
            toolkit = wheel.toolkit
    return Check(name, is_benchmark, settings, TestEnvironment(platform, python, toolkit, gpu), tuple(wheels))


def _has_wheel_for(plan: Plan, platform: Platform, python: Python | None) -> bool:
    return any(cell.suits(platform, python, None) for cell in plan.wheels)


def _runs_on(cell: BuildCell, gpu: Gpu | None) -> bool:
    """Say whether a wheel serves a GPU's architecture. A wheel without device code runs anywhere."""
    if gpu is None or not cell.gpus:
        return True
    return any(served.architecture == gpu.architecture for served in cell.gpus)
