"""The user's own checks and benchmarks."""

from dataclasses import dataclass

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.core.platforms import Platform, Python, find_platform
from gpuwheel.toolkits.hosts import host_of
from gpuwheel.wheels.config.pipeline import CheckSettings
from gpuwheel.wheels.plan.cells import BuildCell, Plan, TestEnvironment


@dataclass(frozen=True)
class Check:
    name: str
    is_benchmark: bool
    settings: CheckSettings
    environment: TestEnvironment
    wheels: tuple[BuildCell, ...]
    """One of each package, if it wants them installed."""

    @property
    def id(self) -> str:
        return f"{'benchmark' if self.is_benchmark else 'check'}-{self.name}"


def main_platform(plan: Plan) -> Platform:
    """Return the platform for work that is done once."""
    built = [each for each in plan.config.platforms if any(cell.suits(each, None, None) for cell in plan.wheels)]
    usual = find_platform("linux-x86_64")
    if usual in built:
        return usual
    return next((each for each in built if host_of(each).runs_workflows), built[0])


def plan_checks(plan: Plan) -> list[Check]:
    table = plan.config.table
    return [_check(plan, name, settings) for name, settings in (table.checks | table.benchmarks).items()]


def find_check(plan: Plan, name: str) -> Check:
    checks = {check.name: check for check in plan_checks(plan)}
    if name not in checks:
        remedy = f"The table has {', '.join(checks)}." if checks else f"Add [tool.gpuwheel.checks.{name}]."
        raise InputError(f"there is no check {name!r}", remedy=suggest(name, checks, otherwise=remedy))
    return checks[name]


def _check(plan: Plan, name: str, settings: CheckSettings) -> Check:
    config, platform = plan.config, main_platform(plan)
    is_benchmark = name in config.table.benchmarks
    built = (each for each in config.pythons if any(cell.suits(platform, each, None) for cell in plan.wheels))
    python = Python.parse(settings.python) if settings.python else next(built)
    gpu = config.gpu(settings.gpu) if settings.gpu else None
    wheels: dict[str, BuildCell] = {}
    toolkit = None
    for package in config.packages if settings.wheel or (settings.wheel is None and is_benchmark) else ():
        own = [cell for cell in plan.wheels if cell.package == package and cell.suits(platform, python, toolkit)]
        able = [
            cell
            for cell in own
            if not (gpu and cell.gpus) or gpu.architecture in {each.architecture for each in cell.gpus}
        ]
        if not able:
            raise InputError(
                f"no wheel of {package.name} is planned for Python {python}" + (f" and {gpu.name}" if gpu else ""),
                where=config.where(f"{'benchmarks' if is_benchmark else 'checks'}.{name}"),
                remedy="Name a Python from `python` and a GPU from `gpus`.",
            )
        wheels[package.label] = able[0]
        toolkit = toolkit or (able[0].toolkit if able[0].code else None)
    return Check(name, is_benchmark, settings, TestEnvironment(platform, python, toolkit, gpu), tuple(wheels.values()))
