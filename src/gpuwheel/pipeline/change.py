"""Works out what the event that started a run has changed, and so how much of the pipeline it needs."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from gpuwheel.core.ci_event import event_field
from gpuwheel.core.git import ask_git, repository_of
from gpuwheel.pipeline.triggers import LATEST, RECEIPTS_INPUT, RUN_INPUT, promotes
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.packages import Package, normalised
from gpuwheel.wheels.config.tags import packages_of_tag
from gpuwheel.wheels.publish.selection import Tier

Extent = Literal["code", "docs", "nothing"]
_SKIP_MARK = re.compile(r"\[no-ci\]", re.IGNORECASE)


@dataclass(frozen=True)
class Change:
    """What an event asks of the pipeline. The defaults ask for everything."""

    extent: Extent = "code"
    """Whether the code has changed, or only the documentation, or nothing is to run because of `[no-ci]`."""
    is_pull_request: bool = False
    is_from_fork: bool = False
    is_push_to_branch: bool = False
    affected: tuple[Package, ...] = ()
    """The packages that `workflow.paths` selects. It is empty if that leaves none out."""
    released: tuple[Package, ...] = ()
    """The packages that the run's tag publishes. It is empty if that leaves none out."""
    promoted_run: str = ""
    """The earlier run whose files are published in place of new ones: its id, or `latest`."""
    has_receipts: bool = False
    """Whether the event brings the receipts of GPU tests that have run elsewhere."""

    @property
    def tier(self) -> Tier:
        """The tier of tests that the event runs."""
        if self.is_pull_request:
            return "pull-request"
        if self.is_push_to_branch:
            return "push"
        return "all"


def change_of_event(config: Config, event: str, ref: str, inputs: Mapping[str, object]) -> Change:
    """Return what an event asks for, whichever files have changed."""
    is_tag = ref.startswith("refs/tags/")
    ref_name = ref.split("/", 2)[-1]
    if event.startswith("pull_request"):
        return Change(is_pull_request=True)
    if not is_tag and config.table.workflow.counts_as_pull_request(ref_name):
        return Change(is_pull_request=True)

    change = Change(is_push_to_branch=event == "push" and not is_tag)
    release = config.table.release
    if release is None or event not in ("push", "workflow_dispatch"):
        return change

    released: tuple[Package, ...] = ()
    if is_tag:
        released = packages_of_tag(ref_name, release, config.packages)
    if released != config.packages:
        change = replace(change, released=released)

    run_input = str(inputs.get(RUN_INPUT) or "").strip()
    receipts = str(inputs.get(RECEIPTS_INPUT) or "").strip()
    if promotes(config.table) and (run_input or receipts):
        return replace(change, promoted_run=run_input or LATEST, has_receipts=bool(receipts))
    if release.promote == "always" and released:
        return replace(change, promoted_run=LATEST)
    return change


def read_change(config: Config) -> Change:
    """Return what the current run's event asks for, from GitHub's variables and the files that have changed.

    Whatever cannot be found out counts as a change to all of the code.
    """
    event = os.environ.get("GITHUB_EVENT_NAME", "")
    ref = os.environ.get("GITHUB_REF", "")
    if os.environ.get("GITHUB_REF_TYPE") == "tag":
        ref = "refs/tags/" + ref.removeprefix("refs/tags/")
    inputs = {name: event_field(f"inputs.{name}") for name in (RUN_INPUT, RECEIPTS_INPUT)}
    change = change_of_event(config, event, ref, inputs)

    if event.startswith("pull_request"):
        head = event_field("pull_request.head.sha") or "HEAD"
        last_message = ask_git(config.project, "log", "-1", "--format=%B", "--end-of-options", head)
        message = f"{event_field('pull_request.title')}\n{last_message}"
        if event_field("pull_request.head.repo.full_name") != os.environ.get("GITHUB_REPOSITORY"):
            change = replace(change, is_from_fork=True)
            message = ""  # A stranger's [no-ci] must not make the required check pass with nothing built.
        return _narrow_to_changed_files(change, message, event_field("pull_request.base.sha"), config)

    if change.is_pull_request and event == "push":
        # A bot has copied these commits, so their messages may be a stranger's too.
        return _narrow_to_changed_files(change, "", _fork_point(config.project), config)
    if change.is_push_to_branch:
        return _narrow_to_changed_files(change, event_field("head_commit.message"), event_field("before"), config)
    # A tag, a schedule, a merge queue or a manual run is never skipped.
    return change


def _fork_point(project: Path) -> str:
    """Return the commit at which HEAD left the default branch."""
    branch = event_field("repository.default_branch")
    remote = ask_git(project, "merge-base", "HEAD", f"refs/remotes/origin/{branch}")
    return remote or ask_git(project, "merge-base", "HEAD", f"refs/heads/{branch}")


def _narrow_to_changed_files(change: Change, message: str, base: str, config: Config) -> Change:
    """Work out how much of the pipeline has to run, from the files that have changed since the commit `base`.

    That may be everything, only some packages, only the docs, or nothing if the commit message says `[no-ci]`.
    """
    if _SKIP_MARK.search(message):
        return replace(change, extent="nothing")

    paths = _changed_since(base, config.project)
    if not paths:
        return change
    code_paths = [path for path in paths if not _matches_any(path, config.table.workflow.docs)]
    if not code_paths:
        return replace(change, extent="docs")

    affected = _affected_packages(code_paths, config)
    if affected == config.packages:
        return change
    return replace(change, affected=affected)


def _changed_since(base: str, project: Path) -> list[str]:
    """Return the paths that differ from a commit, relative to the project. There are none if that is unknown."""
    root = repository_of(project)
    if root is None or not re.fullmatch("[0-9a-f]{40,64}", base):
        return []
    changed = ask_git(root, "diff", "--name-only", "--no-renames", "-z", base, "--")
    if not changed:
        return []
    changed += ask_git(root, "ls-files", "-z", "--others", "--exclude-standard")

    paths = []
    for name in changed.split("\0"):
        if name:
            paths.append(Path(os.path.relpath(root / name, project)).as_posix())
    return paths


def _affected_packages(paths: Sequence[str], config: Config) -> tuple[Package, ...]:
    """Return the packages whose filters in `workflow.paths` match the paths, and those that depend on them.

    A path that no filter matches affects every package.
    """
    filters = {normalised(name): globs for name, globs in config.table.workflow.paths.items()}
    labels: set[str] = set()
    for path in paths:
        owners = []
        for package in config.packages:
            globs = filters.get(normalised(package.name or ""), ())
            if _matches_any(path, globs):
                owners.append(package.label)
        if not owners:
            return config.packages
        labels.update(owners)

    for _ in config.packages:  # No chain of dependencies is longer than this.
        for package in config.packages:
            if labels.intersection(package.build_needs + package.run_needs):
                labels.add(package.label)
    return tuple(package for package in config.packages if package.label in labels)


def _matches_any(path: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(path, glob) for glob in globs)
