"""Chooses the runner labels that each job asks for."""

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

# GitHub's own image for each platform.
HOSTED = {
    "default": "ubuntu-24.04",
    "linux-x86_64": "ubuntu-24.04",
    "linux-aarch64": "ubuntu-24.04-arm",
    "windows-x86_64": "windows-2025",
    "windows-arm64": "windows-11-arm",
    "macos-x86_64": "macos-15-intel",
    "macos-arm64": "macos-15",
}
_DEFAULT_GPU_LABELS = ("self-hosted", "{os}", "{arch}", "gpu", "{gpu}", "{several}", "{driver-mode}")


def is_hosted(labels: Labels) -> bool:
    """Say whether labels name one of GitHub's own images. Any other runner may be someone's machine."""
    image = r"(ubuntu|windows|macos)-(latest|slim|[\d.]+)(-(arm|intel|x?large))?"
    return len(labels) == 1 and bool(re.fullmatch(image, labels[0]))


@dataclass(frozen=True)
class Runners:
    """Chooses the labels for `runs-on`, from the configuration's `runners` and from the defaults."""

    config: Config
    is_local: bool = False
    """Whether jobs go to gpuwheel's own engine, which is told what they need and not what runners are called."""
    hosted_only: bool = False
    """Whether jobs without a GPU must stay on GitHub's own runners, as they must for a fork's code."""

    @property
    def default(self) -> Labels:
        """The labels for a job that any machine can do."""
        return self.config.table.runners.get("default", (HOSTED["default"],))

    def on_cpu(self, ids: Sequence[str], platform: Platform | None) -> Labels:
        """Return the labels for a job that needs no GPU.

        `ids` are those of the job's cells. `platform` is None for work that any machine can do.
        """
        if self.is_local:
            if platform is None:
                return ("self-hosted",)
            return ("self-hosted", *_platform_placeholders(builder_of(platform)).values())

        key = "default"
        placeholders = {}
        if platform:
            key = platform.name
            placeholders = _platform_placeholders(platform)

        labels = self._by_glob(ids) or self.config.table.runners.get(key)
        if not labels:
            return (HOSTED[key],)
        labels = _fill_labels(labels, placeholders)
        if self.hosted_only and not is_hosted(labels):
            return (HOSTED[key],)
        return labels

    def for_environment(self, ids: Sequence[str], environment: TestEnvironment) -> Labels:
        """Return the labels for a job that runs tests or a check in an environment, which may have GPUs."""
        gpu = environment.gpu
        if gpu is None:
            return self.on_cpu(ids, environment.platform)

        placeholders = _platform_placeholders(environment.platform)
        placeholders["gpu"] = gpu.name
        placeholders["count"] = str(environment.gpu_count)
        placeholders["several"] = ""
        if environment.gpu_count > 1:
            placeholders["several"] = f"gpu-x{environment.gpu_count}"
        placeholders["driver-mode"] = environment.driver_mode or ""

        if not self.is_local:
            return _fill_labels(self._gpu_labels(ids, gpu.name), placeholders)

        placeholders["gpu"] = gpu.architecture
        labels = list(_DEFAULT_GPU_LABELS)
        if environment.oldest_driver:
            labels.append(f"driver-{environment.oldest_driver}")
        return _fill_labels(labels, placeholders)

    def default_gpu_labels(self, environments: Sequence[TestEnvironment]) -> Labels:
        """Return the labels of the first GPU job if the configuration names no runner for any GPU or cell, or else
        none.
        """
        if not environments:
            return ()
        for key in self.config.table.runners:
            if key != "default" and key not in PLATFORMS:
                return ()
        return self.for_environment([], environments[0])

    def _gpu_labels(self, ids: Sequence[str], gpu_name: str) -> Labels:
        """Return the most specific labels in `runners` for a GPU job: by its cells, by its GPU, or for any GPU."""
        labels = self._by_glob(ids) or self._by_gpu_name(gpu_name)
        if labels:
            return labels
        return self.config.table.runners.get("gpu") or _DEFAULT_GPU_LABELS

    def _by_gpu_name(self, gpu_name: str) -> Labels | None:
        """Return the labels of the first key of `runners` that names a GPU, whatever its case and punctuation."""
        for key, labels in self.config.table.runners.items():
            if _normalise_gpu_name(key) == _normalise_gpu_name(gpu_name):
                return labels
        return None

    def _by_glob(self, ids: Sequence[str]) -> Labels | None:
        """Return the labels of a glob in `runners` that matches any of a job's cells.

        As with overrides, the last one that matches wins.
        """
        for glob, labels in reversed(self.config.table.runners.items()):
            if _selects(glob, ids):
                return labels
        return None


def unmatched_globs(plan: Plan) -> list[str]:
    """Return the globs among the keys of `runners` that select nothing."""
    ids = ["audit", "sdist", "api"]
    ids += [cell.id for cell in plan.builds]
    ids += [test.id for test in plan.tests]
    ids += [check.id for check in plan_checks(plan)]
    return [key for key in plan.config.table.runners if selects_by_id(key) and not _selects(key, ids)]


def _selects(glob: str, ids: Sequence[str]) -> bool:
    return any(fnmatchcase(cell_id, glob) for cell_id in ids)


def _platform_placeholders(platform: Platform) -> dict[str, str]:
    """Return the values of `{os}` and `{arch}` in a label, as GitHub's self-hosted runners spell them."""
    architecture = "x64" if platform.machine == "x86_64" else "arm64"
    return {"os": platform.system, "arch": architecture}


def _fill_labels(labels: Sequence[str], placeholders: dict[str, str]) -> Labels:
    """Fill in the placeholders of some labels, and drop the labels that are then empty."""
    filled = []
    for label in labels:
        if text := process.fill(label, placeholders):
            filled.append(text)
    return tuple(filled)


def _normalise_gpu_name(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
