"""The record of which paths were used, in what way, and in which state each was found."""
# ruff: noqa: PTH114, PTH115, PTH118, PTH120

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable

TYPE_CHECKING = False  # Importing typing would slow every compiler's start.
if TYPE_CHECKING:
    from typing import Any

# The ways in which a path can be used. Each is a bit, so a path's uses are combined with `|`.
LOOK = 1
"""The path's existence or status was asked for."""
READ = 2
COMPILE = 4
"""The file was read by a compiler or a linker."""
MOVE = 8
"""The path was renamed or hard-linked, so all that it contains can be read under another name."""
WRITE = 16
REPLACE = 32
"""The file was overwritten from the start, so whatever is read from it later is the build's own work."""
COPY = 64
"""The file was read or written by a routine that only copies."""
HANDLE = 128
"""The file was read or written, at any time, by something other than such a routine."""

ABSENT, FOLDER, FILE, LINK, DEVICE, SPECIAL = "absent", "folder", "file", "link", "device", "special"

REQUEST = "/proc/gpuwheel/"
"""A traced process makes a request of the tracer by looking for a path below this, which does not exist."""
PAUSE, RESUME, BEGIN, END, COPYING = "pause", "resume", "begin", "end", "copy"
UNTRACED = "GPUWHEEL_UNTRACED"
"""Set for a command that runs without a tracer. Its value names the build, so that its orphans can be found."""

_MOST_LINKS = 40
# A build adds these to a folder, and must not make its own entry stale by that.
_BY_PRODUCTS = ("__pycache__", "wheelhouse")


def state_of(path: str) -> str:
    """Return a description of what is at a path, without reading it. The first word is its kind, such as `file`."""
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return f"{LINK} {os.readlink(path)}"
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError as error:
        return f"error {error.errno}"
    return state_from(status)


def state_from(status: os.stat_result) -> str:
    """Return the state for the result of a `stat` call. A regular file's state changes whenever the file does."""
    if stat.S_ISREG(status.st_mode):
        is_program = bool(status.st_mode & stat.S_IXUSR)
        return f"{FILE} {is_program} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    if stat.S_ISDIR(status.st_mode):
        return FOLDER
    if stat.S_ISCHR(status.st_mode):
        return DEVICE
    return SPECIAL


def listing_of(folder: str) -> str:
    """Return a digest of the names in a folder, with the kind of each."""
    names = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name not in _BY_PRODUCTS:
                    names.append(f"{entry.name} {entry.is_dir(follow_symlinks=False)} {entry.is_symlink()}")
    except OSError:
        return ABSENT
    return hashlib.sha256(os.fsencode("\0".join(sorted(names)))).hexdigest()[:32]


def as_prefixes(folders: Iterable[object]) -> tuple[str, ...]:
    """Return the real paths of folders in the form that `is_below` takes."""
    return tuple(os.path.join(os.path.realpath(str(folder)), "") for folder in folders)


def is_below(path: str, prefixes: tuple[str, ...]) -> bool:
    """Return whether a real path is one of some folders, or lies inside one."""
    return (path + os.sep).startswith(prefixes)


class Resolver:
    """Resolves paths as the kernel does, reports the symbolic links on the way, and remembers the results."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[str, tuple[str, ...]]] = {}

    def forget(self) -> None:
        """Drop the remembered results, which may be wrong once a link has changed."""
        self._known.clear()

    def resolve(self, path: str, depth: int = 0) -> tuple[str, tuple[str, ...]]:
        """Return the real path, and the links that lead to it."""
        if not path:
            return "/", ()
        if path not in self._known:
            self._known[path] = self._follow(path, depth)
        return self._known[path]

    def _follow(self, path: str, depth: int) -> tuple[str, tuple[str, ...]]:
        """Resolve a path's parent, and then its last component. `depth` counts the links followed so far."""
        parent, _, name = path.rpartition("/")
        folder, links = self.resolve(parent, depth)
        if name in ("", "."):
            return folder, links
        if name == "..":
            return os.path.dirname(folder), links
        real = os.path.join(folder, name)
        # The links in /proc lead elsewhere for each process.
        if depth > _MOST_LINKS or real.startswith("/proc/") or not os.path.islink(real):
            return real, links
        target, further = self.resolve(os.path.join(folder, os.readlink(real)), depth + 1)
        return target, (*links, real, *further)


class Accesses:
    """The paths that some processes have used. Each is a real path, or a symbolic link that led to one."""

    def __init__(self) -> None:
        self.uses: dict[str, int] = {}
        """The ways in which each path was used, as bits such as READ and WRITE."""
        self.states: dict[str, str] = {}
        """The state of each path just before it was first used."""
        self.listings: dict[str, str] = {}
        """The digest of each folder that was listed, as it was the first time."""

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Accesses:
        """Return the accesses in a tracer's JSON record."""
        accesses = cls()
        accesses.uses = record["uses"]
        accesses.states = record["states"]
        accesses.listings = record["listings"]
        return accesses

    def add(self, use: int, path: str, links: Iterable[str] = ()) -> None:
        """Record a use of a real path, and a look at each of the links that led to it."""
        for link in links:
            self._record(LOOK, link)
        if use & (READ | WRITE) and not use & COPY:
            use |= HANDLE
        if path not in self.states and not use & (WRITE | REPLACE):
            state = state_of(path)
            if state == ABSENT:
                self._record(LOOK, self._first_missing(path), ABSENT)
            else:
                self._record(use, path, state)
        else:
            self._record(use, path)

    def add_listing(self, folder: str) -> None:
        if folder not in self.listings:
            self.listings[folder] = listing_of(folder)

    def extend(self, later: Accesses) -> None:
        """Add accesses that happened after these. The earlier states and listings are kept."""
        for path, use in later.uses.items():
            self._record(use, path, later.states[path])
        self.listings = later.listings | self.listings

    def files(self, use: int) -> list[str]:
        """Return the regular files that existed when they were first used, and were used in one of some ways."""
        files = []
        for path, uses in self.uses.items():
            if uses & use and self.states[path].startswith(FILE):
                files.append(path)
        return files

    def _record(self, use: int, path: str, state: str = "") -> None:
        """Add `use` to a path's uses, and store the path's state if this is its first use."""
        earlier = self.uses.get(path, 0)
        if not earlier:
            self.states[path] = state or state_of(path)
        elif earlier & REPLACE:
            use &= HANDLE | MOVE  # The file now holds the build's own work, so reading it is no input.
        self.uses[path] = earlier | use

    def _first_missing(self, path: str) -> str:
        """Return the outermost missing folder of a missing path, which stands for all that is missing below it."""
        parent = os.path.dirname(path)
        if os.path.lexists(parent):
            return path
        return self._first_missing(parent)
