"""What a build depends on, as named facts. A cached build stands for as long as all of its facts hold."""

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
"""How the facts begin that are known only after a build."""

EPOCH = 315532800
"""The date of all sources: the earliest that a zip file can hold."""

# What may have been generated is older than what it is made from, so that no stale copy counts as up to date.
_AGES = {
    **dict.fromkeys((".o", ".obj", ".a", ".so", ".ptx", ".cubin", ".fatbin"), 0),
    **dict.fromkeys((".c", ".cc", ".cpp", ".h"), 2),
}


class SourceFiles:
    """The state of the user's own files."""

    def __init__(self, project: Path, packages: Iterable[Path] = ()) -> None:
        self.tree = SourceTree.of(project)
        self.packages = [folder for folder in packages if folder != self.tree.root]
        """The folders of the repository's packages. The names in one count only for a build that looks in there."""
        self._states = {file: self._state(file) for file in self.tree.files}
        self._known = {HISTORY: self._history()}

    def files_in(self, facts: Iterable[str]) -> frozenset[Path]:
        """Return the files whose contents or sizes some facts are about."""
        names = (fact.removeprefix(kind) for fact in facts for kind in (FILE, SIZE) if fact.startswith(kind))
        return frozenset(self.tree.root / name for name in names)

    def fact_of(self, file: Path) -> str:
        """Return the name of the fact about a file's contents."""
        return FILE + file.relative_to(self.tree.root).as_posix()

    def value_of(self, fact: str) -> str:
        """Return what one of the facts that are observed comes to today."""
        if fact.startswith(outside.KINDS):
            return outside.outside_value(fact)
        if fact not in self._known:
            self._known[fact] = self._find_out(fact)
        return self._known[fact]

    def check_unchanged(self, files: Iterable[Path]) -> None:
        for file in files:
            if self._state(file) != self._states[file]:
                raise UncacheableError(f"{file.name} was changed during the build")

    def check_history_unchanged(self) -> None:
        if self._history() != self._known[HISTORY]:
            raise UncacheableError(f"{HISTORY} was changed during the build")

    def _find_out(self, fact: str) -> str:
        # The names stand for every folder that a build lists in the project, and every file that it looks for in vain.
        if fact == NAMES:
            return self.tree.names_digest(self.tree.root, without=self.packages)
        if fact.startswith(NAMES_IN):
            return self.tree.names_digest(self.tree.root / fact.removeprefix(NAMES_IN))
        kind = next(each for each in (FILE, SIZE, EMPTINESS) if fact.startswith(each))
        path = self.tree.root / fact.removeprefix(kind)
        if path.is_symlink():
            return self._state(path)
        if not path.is_file():
            return "absent"
        if kind == FILE:
            return file_digest(path)
        size = path.stat().st_size
        return str(size if kind == SIZE else size == 0)

    def _state(self, file: Path) -> str:
        """Describe a file without reading it. A link counts by its text, and by where it finally leads."""
        if not file.is_symlink():
            return state_of(str(file))
        target = Path(os.path.realpath(file))
        if target.is_relative_to(self.tree.root):
            target = target.relative_to(self.tree.root)
        text = "" if file.readlink().is_absolute() else os.readlink(file)  # noqa: PTH115
        return f"link {text} to {target}"

    def _history(self) -> str:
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
    """A fresh copy of the sources, which turns what a build was seen to do into facts about the originals."""

    def __init__(self, sources: SourceFiles, folder: Path) -> None:
        self._sources = sources
        self._folder = folder.resolve()
        self._copies = {file: self._folder / file.relative_to(sources.tree.root) for file in sources.tree.files}
        for copy in self._copies.values():
            _backdate(copy)
        self._before = {str(copy): state_of(str(copy)) for copy in self._copies.values()}

    def holds(self, path: str) -> bool:
        """Say whether a path is that of one of the project's own files."""
        return path in self._before

    @property
    def originals(self) -> dict[str, Path]:
        """The project's file for each path in the copy."""
        return {str(copy): file for file, copy in self._copies.items()}

    def facts(self, trace: Trace, known: Iterable[Path]) -> dict[str, str]:
        """Return all that a build depends on, except what is in the `known` folders, which other facts cover."""
        if trace.why_untraced:
            raise UncacheableError("what it read is not known")
        if trace.gaps:
            raise UncacheableError(trace.gaps[0])
        sources, seen = self._sources, trace.accesses
        borrowed = history_folders(sources.tree.root) if sources.tree.repository else []
        used = self._used_files(seen)
        names = [NAMES, *(kind + file.relative_to(sources.tree.root).as_posix() for file, kind in used.items())]
        names += [NAMES_IN + folder for folder in self._visited_packages(seen)]
        if self._has_read_history(seen, borrowed):
            sources.check_history_unchanged()
            names.append(HISTORY)
        facts = {name: sources.value_of(name) for name in names}
        sources.check_unchanged(used)
        facts |= outside.outside_facts(seen, as_prefixes([*known, *borrowed]))
        _check_can_be_stored(facts)
        return facts

    def _used_files(self, seen: Accesses) -> dict[Path, str]:
        """Return the sources that were used, each with the kind of fact that it counts by."""
        moved = tuple(path + os.sep for path, use in seen.uses.items() if use & MOVE)
        used = {}
        for file, copy in self._copies.items():
            path = str(copy)
            use = seen.uses.get(path, 0)
            was_altered = is_below(path, moved) or state_of(path) != self._before[path]
            if use & READ or was_altered or (use and file.is_symlink()):
                used[file] = FILE
            elif use:
                # Whatever walks a folder asks for the status of each file in it, only to learn its kind.
                used[file] = EMPTINESS if str(copy.parent) in seen.listings else SIZE
        return used

    def _visited_packages(self, seen: Accesses) -> list[str]:
        """Return the packages' folders that the build listed, moved, or looked into."""
        visited = []
        for name in (folder.relative_to(self._sources.tree.root) for folder in self._sources.packages):
            copy = str(self._folder / name)
            is_looked_into = any(path.startswith(copy + os.sep) for path in seen.uses)
            is_moved = any(use & MOVE and is_below(copy, (path + os.sep,)) for path, use in seen.uses.items())
            if is_looked_into or is_moved or copy in seen.listings:
                visited.append(name.as_posix())
        return visited

    def _has_read_history(self, seen: Accesses, borrowed: list[Path]) -> bool:
        """Backends read .git/info/exclude for themselves, and that is the same in every copy."""
        tree = self._sources.tree
        repositories = repositories_in(tree.root) if tree.repository else [tree.root]
        own = [self._folder / each.relative_to(tree.root) / ".git" for each in repositories]
        history = as_prefixes([*own, *borrowed])
        settings = as_prefixes([folder / "info" for folder in own])
        return any(
            is_below(path, history) and not is_below(path, settings) for path in (*seen.files(READ), *seen.listings)
        )


def date_files(folder: Path) -> None:
    for file in folder.rglob("*"):
        _backdate(file)


def _backdate(file: Path) -> None:
    if not file.is_symlink():
        with suppress(FileNotFoundError):
            os.utime(file, (EPOCH, EPOCH + _AGES.get(file.suffix, 4)))


def _check_can_be_stored(facts: dict[str, str]) -> None:
    for name, value in facts.items():
        try:
            (name + value).encode()
        except UnicodeEncodeError:
            raise UncacheableError(f"it uses {name!a}, whose name is not UTF-8") from None
