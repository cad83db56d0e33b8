"""What the event that started a run has changed, and so how much of the pipeline it needs."""

import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from gpuwheel.core.ci_event import event_field
from gpuwheel.core.git import ask_git, repository_of
from gpuwheel.wheels.config.load import Config

Extent = Literal["code", "docs", "nothing"]
_SKIP_MARK = re.compile(r"\[no-ci\]", re.IGNORECASE)


@dataclass(frozen=True)
class Change:
    extent: Extent = "code"
    is_pull_request: bool = False
    is_from_fork: bool = False


def read_change(config: Config) -> Change:
    """Read GitHub's variables. Whatever cannot be found out counts as a change to the code."""
    event = os.environ.get("GITHUB_EVENT_NAME", "")
    if event.startswith("pull_request"):
        head = event_field("pull_request.head.sha") or "HEAD"
        last_message = ask_git(config.project, "log", "-1", "--format=%B", "--end-of-options", head)
        words = f"{event_field('pull_request.title')}\n{last_message}"
        is_from_fork = event_field("pull_request.head.repo.full_name") != os.environ.get("GITHUB_REPOSITORY")
        # A stranger's words must not make the required check pass with nothing built.
        extent = _extent("" if is_from_fork else words, event_field("pull_request.base.sha"), config)
        return Change(extent, is_pull_request=True, is_from_fork=is_from_fork)
    if event == "push" and os.environ.get("GITHUB_REF_TYPE") != "tag":
        return Change(_extent(event_field("head_commit.message"), event_field("before"), config))
    # A tag, a merge queue or a manual run asks for the whole pipeline.
    return Change()


def _extent(words: str, base: str, config: Config) -> Extent:
    if _SKIP_MARK.search(words):
        return "nothing"
    return "docs" if _only_docs_since(base, config) else "code"


def _only_docs_since(base: str, config: Config) -> bool:
    root = repository_of(config.project)
    if root is None or not re.fullmatch("[0-9a-f]{40,64}", base):
        return False
    changed = ask_git(root, "diff", "--name-only", "--no-renames", "-z", base, "--")
    if not changed:
        return False
    changed += ask_git(root, "ls-files", "-z", "--others", "--exclude-standard")
    paths = (Path(os.path.relpath(root / name, config.project)).as_posix() for name in changed.split("\0") if name)
    return all(any(fnmatchcase(path, glob) for glob in config.table.workflow.docs) for path in paths)
