"""Reads what GitHub Actions, or gpuwheel's own runner, tells a job about its run."""

import json
import os
from pathlib import Path

from gpuwheel.core.digests import short_digest

TRUSTED = "trusted"
UNTRUSTED = "GPUWHEEL_UNTRUSTED"
"""A workflow sets this variable to `true` for a run of code that has not been merged, whatever its event."""
LIKE_GITHUB = "GPUWHEEL_LIKE_GITHUB"
"""`gpuwheel run --like-github` sets this variable to `true`, in place of `GPUWHEEL`."""


def in_actions() -> bool:
    """Say whether this is a job of a workflow, on GitHub or under `gpuwheel run`."""
    return os.environ.get("GITHUB_ACTIONS") == "true"


def in_own_engine() -> bool:
    """Say whether this is a job of `gpuwheel run`."""
    return on_own_runners() or os.environ.get(LIKE_GITHUB) == "true"


def on_own_runners() -> bool:
    """Say whether this is a job of `gpuwheel run` without `--like-github`.

    Such a job is placed by the hardware that it needs, and not by the runner labels in the configuration.
    """
    return os.environ.get("GPUWHEEL") == "true"


def on_hosted_runner() -> bool:
    """Say whether this is one of GitHub's own machines, which has a small disk and is discarded after the job."""
    return os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted"


def is_marked_untrusted() -> bool:
    """Say whether the workflow has declared that this run's code has not been merged."""
    return os.environ.get(UNTRUSTED) == "true"


def trust_scope() -> str:
    """Return a name for the pull request that this job runs for, or `TRUSTED` if it runs merged code.

    Caches and test results are kept apart by this name, so that no other run uses what a pull request has left.
    """
    event = os.environ.get("GITHUB_EVENT_NAME", "")
    if event.startswith("pull_request") or event == "merge_group" or is_marked_untrusted():
        names = (os.environ.get(f"GITHUB_{name}", "") for name in ("REPOSITORY", "REF", "HEAD_REF"))
        return f"pull-{short_digest(*names)}"
    return TRUSTED


def event_field(path: str) -> str:
    """Return a value of the event's payload, such as `pull_request.head.sha`, or an empty string if it is absent."""
    try:
        value = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        for key in path.split("."):
            value = value[key]
    except (LookupError, OSError, TypeError, ValueError):
        return ""
    return str(value or "")
