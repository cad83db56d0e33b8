"""The keys that shape the pipeline: the user's own checks and the workflow file."""

from collections.abc import Mapping
from typing import Any

from gpuwheel.wheels.config.section import ConfigSection, Positive

STEP_LISTS = ("first", "before", "after")
"""The keys of `workflow.jobs.NAME` that add steps to a generated job."""


def is_whole_job(job: Mapping[str, Any]) -> bool:
    """Say whether an entry of `workflow.jobs` is a job of the project's own, and not an addition to a generated one."""
    return "steps" in job or "uses" in job


class CheckSettings(ConfigSection, frozen=True):
    """A [check or a benchmark](pipeline.md#checks-and-benchmarks) of your own."""

    command: str
    """A shell command, with `{project}` and `{junit}`."""
    requires: tuple[str, ...] = ()
    """Python packages that it needs."""
    env: dict[str, str] = {}
    """Variables to set."""
    wheel: bool | None = None
    """Whether one wheel of each package is installed.

    Default: `true` for a benchmark only.
    """
    python: str | None = None
    """The Python to run it with.

    Default: the table's first.
    """
    gpu: str | None = None
    """The GPU that it needs."""
    container: str | None = None
    """An image to run in, without gpuwheel. Its own `python3 -m pip` installs `requires` and the wheel."""
    artifact: tuple[str, ...] = ()
    """Files or folders to keep."""
    pages: bool = False
    """Whether the default branch [deploys](pipeline.md#deploying-docs) the artifact to GitHub Pages."""


class WorkflowSettings(ConfigSection, frozen=True):
    """The generated [pipeline](pipeline.md)."""

    source: str | None = None
    """Where GitHub gets gpuwheel: `git+URL@COMMIT`, a wheel's URL with `#sha256=`, or `./PATH` in the repository.

    Default: the commit that gpuwheel was installed from, else a wheel that `generate` keeps in the repository.
    """
    branches: tuple[str, ...] = ("main", "master")
    """The branches whose pushes start a run."""
    pull_request_branches: tuple[str, ...] = ()
    """The branches that [stand for pull requests](triggers.md#branches-as-pull-requests), such as `pull-request/*`."""
    schedule: tuple[str, ...] = ()
    """When a [scheduled run](triggers.md#events-and-tiers) starts, as cron in UTC."""
    paths: dict[str, tuple[str, ...]] = {}
    """For each package's name, globs of [the files that only it uses](triggers.md#path-filters)."""
    docs: tuple[str, ...] = ("docs/*", "*.md", "*.rst")
    """Globs of the files that are only documentation. `*` also matches `/`."""
    sdist: bool = True
    """Whether source distributions are made, tried and published."""
    timeout_minutes: Positive = 120
    """For each job."""
    retention_days: Positive = 7
    """For artifacts."""
    forks_on_self_hosted: bool = False
    """Whether a fork's pull request may run on your own runners."""
    gpu_runners: bool | None = None
    """Whether the repository has runners with GPUs. With `false`, GitHub leaves the GPU tests to
    [a machine of your own](releases.md#without-a-gpu-runner).

    Default: `true`, with a warning from `generate` unless `runners` names one.
    """
    gpu_driver: str | None = None
    """The NVIDIA driver of the GPU runners, such as `"580.65.06"`. With it, rows whose [earlier result
    holds](receipts.md#reusing-results) are left out before a runner is asked for."""
    jobs: dict[str, dict[str, Any]] = {}
    """By job id, [steps and keys](pipeline.md#steps-and-jobs-of-your-own) for a generated job, or a whole job."""

    def counts_as_pull_request(self, branch: str) -> bool:
        """Say whether a branch is one of `pull_request_branches`. Case is ignored, as in a workflow's expressions."""
        prefixes = tuple(pattern.removesuffix("*").lower() for pattern in self.pull_request_branches)
        return branch.lower().startswith(prefixes)
