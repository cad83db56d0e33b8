"""Finds out which of the project's files a test command reads, from the access times in its copy of them.

That costs the tests nothing, whereas a tracer would slow them and keep compute-sanitizer from working.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.digests import file_digest, short_digest
from gpuwheel.core.git import commit_of
from gpuwheel.core.source_tree import SourceTree
from gpuwheel.wheels.receipts.records import FilesRead

_MAX_RECORDED_PATHS = 10_000


class ReadWatch:
    """Detects which files in a copy of the project are read, from the moment that it is created."""

    def __init__(self, copy: Path) -> None:
        self._copy = copy
        self._paths = [path for path in copy.rglob("*") if not path.is_symlink()]
        for path in self._paths:
            _reset_access_time(path)

    def touched(self) -> list[str] | None:
        """Return the files and folders that have been read or removed. None if the disk does not record reads."""
        if not self._copy.is_dir():
            return None
        if not _records_access_times(self._copy.with_name("probe")):
            return None

        touched = []
        for path in self._paths:
            if _was_accessed(path):
                touched.append(path.relative_to(self._copy).as_posix())
        return touched


@dataclass(frozen=True)
class ProjectFiles:
    """The project's source files, of which it makes digests that show whether a test's inputs have changed."""

    tree: SourceTree
    packages: Sequence[Path]
    """The folder of each of the repository's packages."""

    def describe(self, touched: list[str] | None) -> FilesRead:
        """Return the record of what a test read. `touched` is None if it may have read anything."""
        if touched is None or len(touched) > _MAX_RECORDED_PATHS:
            return FilesRead(self.digest_of(None), None)

        names = set()
        for path in touched:
            if ".git" in path.split("/"):
                # A command that asks git depends on the commit, whichever of git's files it read.
                names.add(".git")
            else:
                names.add(path)
        paths = tuple(sorted(names))
        return FilesRead(self.digest_of(paths), paths)

    def digest_of(self, paths: Sequence[str] | None) -> str:
        """Return a digest of the contents of some files, and of the names of all files that may have mattered.

        Those are the names outside the packages' folders, and in each package's folder that has one of the paths.
        If `paths` is None, every file counts.
        """
        root = self.tree.root
        known = set(self.tree.files)
        if paths is None:
            read = sorted(known)
        else:
            read = [root / path for path in paths]

        unused_packages = []
        for folder in self.packages:
            if folder != root and not any(path.is_relative_to(folder) for path in read):
                unused_packages.append(folder)

        parts = [self.tree.names_digest(root, without=unused_packages)]
        for file in self.tree.files:
            if file.is_symlink():
                parts.append(f"{file} {file.readlink()}".removeprefix(str(root)))
        for file in read:
            if file in known and file.is_file():
                parts.append(file_digest(file))
        if self.tree.repository and (paths is None or ".git" in paths):
            parts.append(commit_of(root, "HEAD") or "")
        return short_digest(*parts)


def _records_access_times(probe: Path) -> bool:
    """Say whether a file system updates access times, by writing the file `probe` and reading it."""
    probe.write_text("read", encoding="utf-8")
    _reset_access_time(probe)
    probe.read_bytes()
    return _was_accessed(probe)


def _reset_access_time(path: Path) -> None:
    os.utime(path, ns=(0, path.stat().st_mtime_ns))


def _was_accessed(path: Path) -> bool:
    """Say whether a path has been read since its access time was reset. One that is gone counts as read."""
    with suppress(OSError):
        return path.stat().st_atime_ns != 0
    return True
