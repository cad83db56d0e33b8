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

_MOST_NAMED = 10_000


class ReadWatch:
    """Watches a copy of the project from now on."""

    def __init__(self, copy: Path) -> None:
        self._copy = copy
        self._paths = [path for path in copy.rglob("*") if not path.is_symlink()]
        for path in self._paths:
            _forget_access(path)

    def touched(self) -> list[str] | None:
        """Return the files and folders that have been read or removed. None if the disk does not record reads."""
        if not self._copy.is_dir():
            return None
        probe = self._copy.with_name("probe")
        probe.write_text("read", encoding="utf-8")
        _forget_access(probe)
        probe.read_bytes()
        if not _was_accessed(probe):
            return None
        return [path.relative_to(self._copy).as_posix() for path in self._paths if _was_accessed(path)]


@dataclass(frozen=True)
class ProjectFiles:
    tree: SourceTree
    packages: Sequence[Path]
    """The folder of each of the repository's packages."""

    def describe(self, touched: list[str] | None) -> FilesRead:
        """Return the record of what a test read. `touched` is None if it may have read anything."""
        if touched is None or len(touched) > _MOST_NAMED:
            return FilesRead(self.digest_of(None), None)
        # A command that asks git depends on the commit, whichever of git's files it read.
        paths = tuple(sorted({".git" if ".git" in path.split("/") else path for path in touched}))
        return FilesRead(self.digest_of(paths), paths)

    def digest_of(self, paths: Sequence[str] | None) -> str:
        """Return a digest of the contents of some files, and of the names of all that may have mattered.

        Those are the names outside the packages' folders, and in each package's folder that has one of the paths.
        """
        root, known = self.tree.root, set(self.tree.files)
        read = sorted(known) if paths is None else [root / path for path in paths]
        unused = [folder for folder in self.packages if not any(path.is_relative_to(folder) for path in read)]
        parts = [self.tree.names_digest(root, without=[folder for folder in unused if folder != root])]
        parts += [f"{link} {link.readlink()}".removeprefix(str(root)) for link in self.tree.files if link.is_symlink()]
        parts += [file_digest(file) for file in read if file in known and file.is_file()]
        if self.tree.repository and (paths is None or ".git" in paths):
            parts.append(commit_of(root, "HEAD") or "")
        return short_digest(*parts)


def _forget_access(path: Path) -> None:
    os.utime(path, ns=(0, path.stat().st_mtime_ns))


def _was_accessed(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_atime_ns != 0
    return True
