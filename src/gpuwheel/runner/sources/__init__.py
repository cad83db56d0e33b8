"""The code that jobs get: the working tree, and actions and workflows from other repositories."""

import re
import shutil
import threading
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from gpuwheel.core.digests import short_digest
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import make_empty
from gpuwheel.core.git import git
from gpuwheel.core.locations import cache_folder
from gpuwheel.core.locks import exclusive
from gpuwheel.core.process import CommandError
from gpuwheel.runner.github import server_url
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.sources.history import make_origin
from gpuwheel.runner.sources.working_tree import copy_committed_tree, copy_working_tree


class RunSources:
    """Provides a run's source code. Each repository is copied once, when a job first needs it."""

    def __init__(self, request: RunRequest, scratch: Path, copy_to: Callable[[Path], Path] | None = None) -> None:
        """Prepare to copy into `scratch`. `copy_to` copies the working tree, if that is not on this machine."""
        if copy_to:
            self._copy_to = copy_to
        elif request.like_github:
            self._copy_to = partial(copy_committed_tree, Path(request.folder))
        else:
            self._copy_to = partial(copy_working_tree, Path(request.folder))
        self._request = request
        self._scratch = scratch
        self._lock = threading.RLock()
        self._repositories: dict[str, Path] = {}
        self._snapshot: Path | None = None
        self.shared = scratch / "shared"
        """The folder that every job may read."""
        self.shared.mkdir()

    def working_tree(self) -> Path:
        """Return the run's copy of the working tree. It is made once, so later edits do not reach later jobs."""
        with self._lock:
            if self._snapshot is None:
                self._snapshot = self._copy_to(self._scratch / "tree")
            return self._snapshot

    def origin(self) -> Path:
        """Return the bare repository that stands for GitHub's, from which jobs can fetch."""
        with self._lock:
            if not (origin := self.shared / "origin.git").exists():
                make_origin(self.working_tree(), origin)
            return origin

    def own_files(self) -> Path:
        """Return where to read the repository's workflows and actions: in the run's copy, once there is one."""
        return self._snapshot or Path(self._request.folder)

    def is_skipped(self, uses: str) -> bool:
        """Check whether a pattern of --skip-action matches an action, with or without its ref."""
        for name in (uses.lower(), uses.partition("@")[0].lower()):
            if any(fnmatchcase(name, pattern.lower()) for pattern in self._request.skip_actions):
                return True
        return False

    def replacement(self, uses: str) -> str | None:
        """Return the folder that --replace-action gives for an action, or None."""
        replacements = {name.lower(): folder for name, folder in self._request.replace_actions.items()}
        return replacements.get(uses.lower()) or replacements.get(uses.partition("@")[0].lower())

    def locate(self, uses: str) -> Path:
        """Return the file or folder that OWNER/REPOSITORY/PATH@REF or $/PATH names, where every job can read it."""
        if uses.startswith("$/"):
            return _within(self._shared_copy("$", self.working_tree), uses.removeprefix("$/").split("/"), uses)
        name, _, ref = uses.partition("@")
        owner, repository, *rest = name.split("/")
        source_name = f"{owner}/{repository}@{ref}"
        if replacement := self.replacement(uses):
            source_name, rest = uses, []
        else:
            replacement = self.replacement(source_name)

        def original() -> Path:
            return Path(replacement) if replacement else fetch(f"{owner}/{repository}", ref)

        return _within(self._shared_copy(source_name, original), rest, uses)

    def _shared_copy(self, name: str, original: Callable[[], Path]) -> Path:
        """Return a copy of a repository, without its history, that every job can read.

        `original` returns the folder to copy, and is only called the first time for each `name`.
        """
        with self._lock:
            if name not in self._repositories:
                copy = self.shared / short_digest(name)
                without_history = shutil.ignore_patterns(".git")
                shutil.copytree(original(), copy, symlinks=True, ignore=without_history, dirs_exist_ok=True)
                self._repositories[name] = copy
            return self._repositories[name]


def _within(root: Path, parts: list[str], uses: str) -> Path:
    """Join `parts` to `root`, and fail if the result leads out of `root`."""
    path = root.joinpath(*parts)
    if not path.resolve().is_relative_to(root):
        raise GpuwheelError(f"{uses} leads out of its repository", remedy="Correct the path.")
    return path


def fetch(repository: str, ref: str, *, with_history: bool = False) -> Path:
    """Fetch a ref of a repository into the cache, and return the folder of its checkout.

    A tag or branch is fetched again each time that the server can be reached. The checkout has one commit or, with
    `with_history`, all branches and tags.
    """
    url = f"{server_url()}/{repository}"
    home = cache_folder("actions") / short_digest(url, ref)
    fetch_arguments = ["--depth=1", "--", url, ref]
    if with_history:
        home = home.with_name(f"{home.name}-history")
        fetch_arguments = ["--tags", "--", url, ref, "+refs/heads/*:refs/remotes/origin/*"]

    current = home / "current"
    with exclusive(home, f"fetching {repository}"):
        if current.exists() and re.fullmatch("[0-9a-f]{40}", ref):
            return current.resolve()

        incoming = make_empty(home / "incoming")
        try:
            git(incoming, "init", "--quiet")
            git(incoming, "fetch", "--quiet", *fetch_arguments)
            git(incoming, "checkout", "--quiet", "FETCH_HEAD")
        except CommandError as error:
            if current.exists():
                return current.resolve()
            remedy = "Check the network, or use --skip-action or --replace-action."
            raise GpuwheelError(f"cannot fetch {repository}@{ref}", detail=error.detail, remedy=remedy) from error

        commit = home / git(incoming, "rev-parse", "HEAD").strip()
        if not commit.exists():
            incoming.rename(commit)
        current.unlink(missing_ok=True)
        current.symlink_to(commit.name)
        return commit
