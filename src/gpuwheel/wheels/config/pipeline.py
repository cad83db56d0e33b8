"""The keys that shape the pipeline: the user's own checks and the workflow file."""

from collections.abc import Mapping
from typing import Any

from gpuwheel.wheels.config.section import ConfigSection, Positive

STEP_LISTS = ("first", "before", "after")
"""The keys of `workflow.jobs.NAME` that add steps to a generated job."""


def is_whole_job(job: Mapping[str, Any]) -> bool:
    """Say whether an entry of `workflow.jobs` is a job of the project's own, not an addition to a generated one."""
    return "steps" in job or "uses" in job


class CheckSettings(ConfigSection, frozen=True):
    """Defines your own [check or benchmark](pipeline.md#checks-and-benchmarks)."""

    command: str
    """Runs this shell command, expanding `{project}` and `{junit}`."""
    requires: tuple[str, ...] = ()
    """Installs these Python packages."""
    env: dict[str, str] = {}
    """Sets environment variables."""
    wheel: bool | None = None
    """Installs one wheel of each package.

    Default: `true` for benchmarks only.
    """
    python: str | None = None
    """Uses this Python version.

    Default: the table's first.
    """
    gpu: str | None = None
    """Runs on this GPU."""
    container: str | None = None
    """Runs in this image, without gpuwheel. Its `python3 -m pip` installs `requires` and the wheel."""
    artifact: tuple[str, ...] = ()
    """Keeps these files or folders."""
    pages: bool = False
    """Makes the default branch [deploy](pipeline.md#deploying-docs) the artifact to GitHub Pages."""


class WorkflowSettings(ConfigSection, frozen=True):
    """Configures the generated [pipeline](pipeline.md)."""

    source: str | None = None
    """Installs gpuwheel from `git+URL@COMMIT`, a wheel's URL with `#sha256=`, or the repository's `./PATH`.

    Default: the installed commit, else a wheel that `generate` adds to the repository.
    """
    branches: tuple[str, ...] = ("main", "master")
    """Runs on pushes to these branches."""
    pull_request_branches: tuple[str, ...] = ()
    """Makes branches like `pull-request/*` [stand for pull requests](triggers.md#branches-as-pull-requests)."""
    schedule: tuple[str, ...] = ()
    """Starts a [scheduled run](triggers.md#events-and-tiers) at these UTC cron times."""
    paths: dict[str, tuple[str, ...]] = {}
    """Maps each package's name to globs of [the files that only it uses](triggers.md#path-filters)."""
    docs: tuple[str, ...] = ("docs/*", "*.md", "*.rst")
    """Treats files matching these globs as documentation. `*` also matches `/`."""
    sdist: bool = True
    """Builds, checks and publishes source distributions."""
    timeout_minutes: Positive = 120
    """Limits each job's duration."""
    retention_days: Positive = 7
    """Keeps artifacts this long."""
    forks_on_self_hosted: bool = False
    """Lets forks' pull requests use self-hosted runners."""
    gpu_runners: bool | None = None
    """Declares that the repository has GPU runners. `false` leaves GPU tests to [a machine of your
    own](releases.md#without-a-gpu-runner).

    Default: `true`; `generate` warns unless `runners` names one.
    """
    gpu_driver: str | None = None
    """Names the GPU runners' NVIDIA driver, like `"580.65.06"`, so that tests whose [earlier result
    holds](receipts.md#reusing-results) request no runner.
    """
    jobs: dict[str, dict[str, Any]] = {}
    """Adds [steps and keys](pipeline.md#steps-and-jobs-of-your-own) to generated jobs, or whole jobs, by id."""

    def counts_as_pull_request(self, branch: str) -> bool:
        """Say whether a branch is one of `pull_request_branches`. Case is ignored, as in a workflow's expressions."""
        prefixes = tuple(pattern.removesuffix("*").lower() for pattern in self.pull_request_branches)
        return branch.lower().startswith(prefixes)
