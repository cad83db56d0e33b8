"""Which runner each job asks for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gpuwheel.core import process
from gpuwheel.core.platforms import PLATFORMS, Platform, builder_of
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.runners import selects_by_id
from gpuwheel.wheels.plan.cells import Plan, TestEnvironment
from gpuwheel.wheels.plan.checks import plan_checks

Labels = tuple[str, ...]

HOSTED = {
    "default": "ubuntu-24.04",
    "linux-x86_64": "ubuntu-24.04",
    "linux-aarch64": "ubuntu-24.04-arm",
    "windows-x86_64": "windows-2025",
    "windows-arm64": "windows-11-arm",
    "macos-x86_64": "macos-15-intel",
    "macos-arm64": "macos-15",
}
_USUAL_FOR_GPUS = ("self-hosted", "{os}", "{arch}", "gpu", "{gpu}", "{several}", "{driver-mode}")


def is_hosted(labels: Labels) -> bool:
    """Only GitHub's own images are known not to be someone's machine."""
    image = r"(ubuntu|windows|macos)-(latest|slim|[\d.]+)(-(arm|intel|x?large))?"
    return len(labels) == 1 and bool(re.fullmatch(image, labels[0]))


@dataclass(frozen=True)
class Runners:
    config: Config
    is_local: bool = False
    """Whether jobs go to gpuwheel's own engine, which is told what they need and not what runners are called."""
    hosted_only: bool = False

    @property
    def default(self) -> Labels:
        return self.config.table.runners.get("default", (HOSTED["default"],))

    def on_cpu(self, ids: Sequence[str], platform: Platform | None) -> Labels:
        """`ids` are those of the job's cells. No platform is for work that any machine can do."""
        if self.is_local:
            return ("self-hosted", *(_system(builder_of(platform)).values() if platform else ()))
        key = platform.name if platform else "default"
        labels = self._by_glob(ids) or self.config.table.runners.get(key) or (HOSTED[key],)
        labels = _filled(labels, _system(platform) if platform else {})
        return (HOSTED[key],) if self.hosted_only and not is_hosted(labels) else labels

    def for_environment(self, ids: Sequence[str], environment: TestEnvironment) -> Labels:
        gpu, count = environment.gpu, environment.gpu_count
        if gpu is None:
            return self.on_cpu(ids, environment.platform)
        values = _system(environment.platform) | {"gpu": gpu.name, "count": str(count)}
        values |= {"several": f"gpu-x{count}" if count > 1 else "", "driver-mode": environment.driver_mode or ""}
        if self.is_local:
            driver = f"driver-{environment.oldest_driver}" if environment.oldest_driver else ""
            return _filled((*_USUAL_FOR_GPUS, driver), values | {"gpu": gpu.architecture})
        table = self.config.table.runners
        by_name = (table[key] for key in table if _squashed(key) == _squashed(gpu.name))
        return _filled(self._by_glob(ids) or next(by_name, None) or table.get("gpu") or _USUAL_FOR_GPUS, values)

    def unnamed_for(self, environments: Sequence[TestEnvironment]) -> Labels:
        """Return the labels of the first GPU job, if the table names no runner for any GPU or cell."""
        names_one = any(key != "default" and key not in PLATFORMS for key in self.config.table.runners)
        return self.for_environment([], environments[0]) if environments and not names_one else ()

    def _by_glob(self, ids: Sequence[str]) -> Labels | None:
        """As with overrides, the last one wins. Any one of the cells that share a job can choose its runner."""
        listed = reversed(self.config.table.runners.items())
        return next((labels for glob, labels in listed if _selects(glob, ids)), None)


def idle_globs(plan: Plan) -> list[str]:
    """Return the globs among the keys of `runners` that select nothing."""
    ids = [*(cell.id for cell in plan.builds), *(test.id for test in plan.tests), "audit", "sdist", "api"]
    ids += [check.id for check in plan_checks(plan)]
    return [key for key in plan.config.table.runners if selects_by_id(key) and not _selects(key, ids)]


def _selects(glob: str, ids: Sequence[str]) -> bool:
    return any(fnmatchcase(each, glob) for each in ids)


def _system(platform: Platform) -> dict[str, str]:
    return {"os": platform.system, "arch": "x64" if platform.machine == "x86_64" else "arm64"}


def _filled(labels: Sequence[str], values: dict[str, str]) -> Labels:
    return tuple(filter(None, (process.fill(label, values) for label in labels)))


def _squashed(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
