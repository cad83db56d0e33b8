"""Digests of files, folders and text."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path


def file_digest(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tree_state(folder: Path) -> str:
    """Return a digest of the names, sizes and times of all files below a folder. No file is read."""
    states = []
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real_folder = os.path.realpath(parent)
        if real_folder in visited:  # Symbolic links can form a cycle.
            folders.clear()
            continue
        visited.add(real_folder)

        folders.sort()
        for name in sorted(files):
            path = Path(parent, name)
            with suppress(OSError):
                status = path.stat()
                states.append(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
    return short_digest(*states)


def short_digest(*parts: str) -> str:
    """Return a digest of some strings that is short enough for a folder's name."""
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:12]
