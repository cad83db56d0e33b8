"""Describes what a build depends on as named facts. A cached build is valid while all its facts keep their values."""

import itertools
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpuwheel.core.digests import file_digest, short_digest
from gpuwheel.core.git import git, history_folders, repositories_in
from gpuwheel.core.process import CommandError
from gpuwheel.core.source_tree import SourceTree
from gpuwheel.wheels.build.cache import outside
from gpuwheel.wheels.build.cache.outside import UncacheableError
from gpuwheel.wheels.build.trace.accesses import MOVE, READ, Accesses, as_prefixes, is_below, state_of
from gpuwheel.wheels.build.trace.session import Trace

FILE, SIZE, EMPTINESS = "the file ", "the size of ", "the emptiness of "
HISTORY, NAMES = "the git history", "the list of files"
NAMES_IN = f"{NAMES} in "
OBSERVED = (FILE, SIZE, EMPTINESS, HISTORY, NAMES, *outside.KINDS)
"""The prefixes of the facts that are known only after a build has been observed."""

EPOCH = 315532800
"""The modification time that all sources get: the earliest that a zip file can hold."""

# Files that may be generated are dated before their sources, so that no stale copy counts as up to date.
_SECONDS_AFTER_EPOCH = {
    **dict.fromkeys((".o", ".obj", ".a", ".so", ".ptx", ".cubin", ".fatbin"), 0),
    **dict.fromkeys((".c", ".cc", ".cpp", ".h"), 2),
}


class SourceFiles:
    """The user's own files. It computes the facts about them, and notices if one changes during a build."""

    def __init__(self, project: Path, packages: Iterable[Path] = ()) -> None:
        self.tree = SourceTree.of(project)
        self.packages = [folder for folder in packages if folder != self.tree.root]
        """The folders of the repository's packages. The names in one count only for a build that looks in there."""
        self._states = {file: self._state(file) for file in self.tree.files}
        self._values = {HISTORY: self._history_digest()}

    def files_in(self, facts: Iterable[str]) -> frozenset[Path]:
        """Return the files whose contents or sizes some facts are about."""
        files = set()
        for fact in facts:
            for kind in (FILE, SIZE):
                if fact.startswith(kind):
                    files.add(self.tree.root / fact.removeprefix(kind))
        return frozenset(files)

    def fact_of(self, file: Path) -> str:
        """Return the name of the fact about a file's contents."""
        return FILE + file.relative_to(self.tree.root).as_posix()

    def value_of(self, fact: str) -> str:
        """Return the present value of an observed fact."""
        if fact.startswith(outside.KINDS):
            return outside.outside_value(fact)
        if fact not in self._values:
            self._values[fact] = self._compute(fact)
        return self._values[fact]

    def check_unchanged(self, files: Iterable[Path]) -> None:
        """Raise UncacheableError if one of `files` has changed since this object was made."""
        for file in files:
            if self._state(file) != self._states[file]:
                raise UncacheableError(f"{file.name} was changed during the build")

    def check_history_unchanged(self) -> None:
        """Raise UncacheableError if the git history has changed since this object was made."""
        if self._history_digest() != self._values[HISTORY]:
            raise UncacheableError(f"{HISTORY} was changed during the build")

    def _compute(self, fact: str) -> str:
        """Compute the value of a fact about the project's files."""
        # The list of names covers every folder that a build lists in the project, and every file that it does not find.
        if fact == NAMES:
            return self.tree.names_digest(self.tree.root, without=self.packages)
        if fact.startswith(NAMES_IN):
            return self.tree.names_digest(self.tree.root / fact.removeprefix(NAMES_IN))

        (kind,) = [kind for kind in (FILE, SIZE, EMPTINESS) if fact.startswith(kind)]
        path = self.tree.root / fact.removeprefix(kind)
        if path.is_symlink():
            return self._state(path)
        if not path.is_file():
            return "absent"
        if kind == FILE:
            return file_digest(path)
        if kind == SIZE:
            return str(path.stat().st_size)
        return str(path.stat().st_size == 0)

    def _state(self, file: Path) -> str:
        """Describe a file without reading it. A link is described by its text and by where it finally leads."""
        if not file.is_symlink():
            return state_of(str(file))
        target = Path(os.path.realpath(file))
        if target.is_relative_to(self.tree.root):
            target = target.relative_to(self.tree.root)
        text = ""
        if not file.readlink().is_absolute():
            text = os.readlink(file)  # noqa: PTH115
        return f"link {text} to {target}"

    def _history_digest(self) -> str:
        """Return a digest of what a build may take from git: the commit, branch, tags and status."""
        if self.tree.repository is None:
            return ""
        answers = []
        # The count grows when a shallow clone is deepened, and so does a version that is taken from it.
        # A version may also say whether the checkout is clean, which the build can learn without reading every file.
        status = "--no-optional-locks status --porcelain --untracked-files=no"
        queries = ("rev-parse HEAD --abbrev-ref HEAD", "for-each-ref refs/tags", "rev-list --count HEAD", status)
        for repository, query in itertools.product(repositories_in(self.tree.root), queries):
            with suppress(CommandError):
                answers.append(git(repository, *query.split()))
        return short_digest(*answers)


class SourceCopy:
    """A fresh copy of the sources. It turns what a build did in the copy into facts about the original files."""

    def __init__(self, sources: SourceFiles, folder: Path) -> None:
        self._sources = sources
        self._folder = folder.resolve()
        self._copies: dict[Path, Path] = {}
        """The copy of each of the project's files."""
        for file in sources.tree.files:
            copy = self._folder / file.relative_to(sources.tree.root)
            _backdate(copy)
            self._copies[file] = copy
        self._before = {str(copy): state_of(str(copy)) for copy in self._copies.values()}
        """The state of each copy before the build."""

    def contains(self, path: str) -> bool:
        """Return whether a path is that of one of the project's own files."""
        return path in self._before

    @property
    def originals(self) -> dict[str, Path]:
        """The project's file for each path in the copy."""
        return {str(copy): file for file, copy in self._copies.items()}

    def facts(self, trace: Trace, known: Iterable[Path]) -> dict[str, str]:
        """Return the observed facts of a build, except about the `known` folders, which other facts cover.

        Raises UncacheableError if the trace is incomplete, or an input changed during the build.
        """
        if trace.why_untraced:
            raise UncacheableError("what it read is not known")
        if trace.gaps:
            raise UncacheableError(trace.gaps[0])

        sources, seen = self._sources, trace.accesses
        history_dirs = []
        if sources.tree.repository:
            history_dirs = history_folders(sources.tree.root)

        used = self._used_files(seen)
        names = [NAMES]
        for file, kind in used.items():
            names.append(kind + file.relative_to(sources.tree.root).as_posix())
        for folder in self._visited_packages(seen):
            names.append(NAMES_IN + folder)
        if self._has_read_history(seen, history_dirs):
            sources.check_history_unchanged()
            names.append(HISTORY)

        facts = {name: sources.value_of(name) for name in names}
        sources.check_unchanged(used)
        facts |= outside.outside_facts(seen, as_prefixes([*known, *history_dirs]))
        _check_can_be_stored(facts)
        return facts

    def _used_files(self, seen: Accesses) -> dict[Path, str]:
        """Return the sources that the build used, each with the kind of fact that describes the use."""
        moved = tuple(path + os.sep for path, use in seen.uses.items() if use & MOVE)
        used = {}
        for file, copy in self._copies.items():
            path = str(copy)
            use = seen.uses.get(path, 0)
            was_altered = is_below(path, moved) or state_of(path) != self._before[path]
            if use & READ or was_altered or (use and file.is_symlink()):
                used[file] = FILE
            elif use and str(copy.parent) in seen.listings:
                # Whatever walks a folder asks for the status of each file in it, only to learn its kind.
                used[file] = EMPTINESS
            elif use:
                used[file] = SIZE
        return used

    def _visited_packages(self, seen: Accesses) -> list[str]:
        """Return the packages' folders that the build listed, moved, or looked into."""
        visited = []
        for folder in self._sources.packages:
            name = folder.relative_to(self._sources.tree.root)
            copy = str(self._folder / name)
            is_looked_into = any(path.startswith(copy + os.sep) for path in seen.uses)
            is_moved = any(use & MOVE and is_below(copy, (path + os.sep,)) for path, use in seen.uses.items())
            if is_looked_into or is_moved or copy in seen.listings:
                visited.append(name.as_posix())
        return visited

    def _has_read_history(self, seen: Accesses, history_dirs: list[Path]) -> bool:
        """Return whether the build read git's data, in the copy or in the `history_dirs` of the original.

        .git/info does not count: backends read its `exclude` for themselves, and that is the same in every copy.
        """
        tree = self._sources.tree
        repositories = [tree.root]
        if tree.repository:
            repositories = repositories_in(tree.root)
        git_dirs = []
        for repository in repositories:
            git_dirs.append(self._folder / repository.relative_to(tree.root) / ".git")

        history = as_prefixes([*git_dirs, *history_dirs])
        info = as_prefixes([folder / "info" for folder in git_dirs])
        for path in (*seen.files(READ), *seen.listings):
            if is_below(path, history) and not is_below(path, info):
                return True
        return False


def backdate_files(folder: Path) -> None:
    """Give everything below a folder the fixed modification time of sources."""
    for file in folder.rglob("*"):
        _backdate(file)


def _backdate(file: Path) -> None:
    """Give a file the fixed modification time for its kind, so that builds are reproducible."""
    if not file.is_symlink():
        with suppress(FileNotFoundError):
            os.utime(file, (EPOCH, EPOCH + _SECONDS_AFTER_EPOCH.get(file.suffix, 4)))


def _check_can_be_stored(facts: dict[str, str]) -> None:
    """Raise UncacheableError if a fact names a path that JSON cannot hold."""
    for name, value in facts.items():
        try:
            (name + value).encode()
        except UnicodeEncodeError:
            raise UncacheableError(f"it uses {name!a}, whose name is not UTF-8") from None
