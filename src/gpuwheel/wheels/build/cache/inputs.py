"""What a build depends on, as named facts. A cached build stands for as long as all of its facts hold."""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gpuwheel.core.digests import file_digest, short_digest, tree_state
from gpuwheel.core.git import git
from gpuwheel.core.process import CommandError
from gpuwheel.core.source_tree import SourceTree

FILE, OUTSIDE, HISTORY, NAMES = "the file ", "the path ", "the git history", "the list of files"

EPOCH = 315532800
"""The date of all sources: the earliest that a zip file can hold."""

# What may have been generated is older than what it is made from, so that no stale copy counts as up to date.
_AGES = {
    **dict.fromkeys((".o", ".obj", ".a", ".so", ".ptx", ".cubin", ".fatbin"), 0),
    **dict.fromkeys((".c", ".cc", ".cpp", ".h"), 2),
}
_MOST_FILES_OUTSIDE = 20_000
_LARGEST_TEXT = 2**20
_ABSOLUTE_PATH = re.compile(r"""(?:(?<=-[ILB])|(?<![\w./}$)~*+-]))(?:/[\w.+@~-]+){2,}""")
# Between quotes, a path may have spaces and any other character in it.
_QUOTED_PATH = re.compile(r"""["'](?:-[ILB]|[\w:.-]+=)?(/[^"'\n/]+/[^"'\n]+?)\\?(?=["'])""")
_BELOW_TABLE = re.compile(r"""\{table\}\\?["']?((?:/[\w.+@~-]+)*)""")
_FICLONE = 0x40049409  # Python names it only from 3.12 on.
_NO_INPUTS = re.compile(r"/(dev|proc|sys|etc|bin|usr/bin)/|/usr/local$")


class UncacheableError(Exception):
    """Says why."""


class Sources:
    """The state of the user's own files."""

    def __init__(self, project: Path) -> None:
        self.tree = SourceTree.of(project)
        self._states = {file: _state(file) for file in self.tree.files}
        self._known = {HISTORY: self._history()}

    def value_of(self, fact: str) -> str:
        if fact not in self._known:
            self._known[fact] = self._find_out(fact)
        return self._known[fact]

    def _find_out(self, fact: str) -> str:
        if fact == NAMES:
            return self._names
        path = self.tree.root / fact.removeprefix(FILE).removeprefix(OUTSIDE)
        if path.is_dir():
            return tree_state(path, _MOST_FILES_OUTSIDE)
        return file_digest(path) if path.is_file() else "absent"

    @cached_property
    def _names(self) -> str:
        """A new file can change a build that never opens it: a glob finds it, or it hides another."""
        root = self.tree.root
        kinds = (
            str(file.readlink()) if file.is_symlink() else str(os.access(file, os.X_OK)) for file in self.tree.files
        )
        names = (file.relative_to(root).as_posix() for file in (self.tree.project, *self.tree.files))
        return short_digest(*names, *kinds)

    def _history(self) -> str:
        if self.tree.repository is None:
            return ""
        answers = []
        # The count grows when a shallow clone is deepened, and so does a version that is taken from it.
        for query in ("rev-parse HEAD --abbrev-ref HEAD", "for-each-ref refs/tags", "rev-list --count HEAD"):
            with suppress(CommandError):
                answers.append(git(self.tree.root, *query.split()))
        return short_digest(*answers)

    def check_unchanged(self, files: Iterable[Path]) -> None:
        for file in files:
            if _state(file) != self._states[file]:
                raise UncacheableError(f"{file.name} was changed during the build")

    def check_history_unchanged(self) -> None:
        if self._history() != self._known[HISTORY]:
            raise UncacheableError(f"{HISTORY} was changed during the build")


class Watch:
    """Finds out which files of a copy a build reads, from the times at which they were last read."""

    def __init__(self, sources: Sources, copy: Path) -> None:
        self._sources = sources
        originals = [file for file in sources.tree.files if not file.is_symlink()]
        self._copies = {file: copy / file.relative_to(sources.tree.root) for file in originals}
        self._head = copy / ".git" / "HEAD"
        self._is_reliable = _records_reads(copy.parent)
        self._before = {file: _backdate(file) for file in (*self._copies.values(), self._head)}

    def facts(self, outside: Sequence[str]) -> dict[str, str]:
        """`outside` are the paths elsewhere that the build is known to have been given."""
        sources = self._sources
        read = [file for file, copy in self._copies.items() if self._was_touched(copy)]
        named = [*outside, *self._linked_from_outside(), *_files_named_in(read)]
        facts = [NAMES, *(FILE + file.relative_to(sources.tree.root).as_posix() for file in read)]
        if sources.tree.repository and self._was_touched(self._head):
            sources.check_history_unchanged()
            facts.append(HISTORY)
        facts += [OUTSIDE + path for path in sorted(set(named))]
        values = {fact: sources.value_of(fact) for fact in facts}
        sources.check_unchanged(read)
        if too_large := [fact for fact, value in values.items() if not value]:
            raise UncacheableError(f"it uses {too_large[0]}, which is too large to watch")
        return values

    def _was_touched(self, copy: Path) -> bool:
        return not self._is_reliable or _state(copy, with_reads=True) != self._before[copy]

    def _linked_from_outside(self) -> Iterator[str]:
        tree = self._sources.tree
        targets = (Path(os.path.realpath(file)) for file in tree.files if file.is_symlink())
        return (str(target) for target in targets if not target.is_relative_to(tree.root))


def paths_in_settings(text: str, table_folder: Path) -> list[str]:
    """Return the paths that the text of some settings names, in full or below `{table}`."""
    below_table = (f"{table_folder}{rest}" for rest in _BELOW_TABLE.findall(text))
    whole = _paths_in(text.replace("{table}", str(table_folder)))
    return [*below_table, *whole]


def date_files(folder: Path) -> None:
    for file in folder.rglob("*"):
        if not file.is_symlink():
            _backdate(file)


def _backdate(file: Path) -> tuple[int, ...]:
    with suppress(FileNotFoundError):
        os.utime(file, (EPOCH, EPOCH + _AGES.get(file.suffix, 4)))
    return _state(file, with_reads=True)


def _state(file: Path, *, with_reads: bool = False) -> tuple[int, ...]:
    try:
        status = file.lstat()
    except FileNotFoundError:
        return ()
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_atime_ns * with_reads)


def _records_reads(folder: Path) -> bool:
    """Not so on a disk that is mounted noatime. Other systems may record a read only later."""
    if sys.platform != "linux":
        return False
    import fcntl

    probe = folder / "probe"
    probe.write_text("?")
    before = _backdate(probe)
    with probe.open("rb") as source, (folder / "probe-copy").open("wb") as copy:
        # On XFS and Btrfs, cp and CMake copy a file by sharing its blocks, which does not count as a read.
        try:
            fcntl.ioctl(copy, _FICLONE, source.fileno())
        except OSError:
            source.read()
    return _state(probe, with_reads=True) != before


def _paths_in(text: str) -> list[str]:
    quoted = filter(os.path.exists, _QUOTED_PATH.findall(text))
    return [path for path in (*_ABSOLUTE_PATH.findall(text), *quoted) if not _NO_INPUTS.match(path)]


def _files_named_in(read: Iterable[Path]) -> Iterator[str]:
    """Yield the files elsewhere that sources name by their whole path, and the folder of any that may include more."""
    for file in read:
        text = file.read_bytes() if file.stat().st_size < _LARGEST_TEXT else b""
        for path in map(Path, set(_paths_in(text.decode(errors="replace"))) if b"\0" not in text else ()):
            with suppress(OSError):
                if stat.S_ISREG(path.stat().st_mode):
                    yield str(path.parent if b"#include" in path.read_bytes()[:_LARGEST_TEXT] else path)
