"""Digests of files, folders and text."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tree_state(folder: Path, most: int | None = None) -> str:
    """Return a name that changes with any file below a folder, without reading one. Past `most` files, nothing."""
    states, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        for path in (Path(parent, name) for name in sorted(files)):
            with suppress(OSError):
                status = path.stat()
                states.append(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
        if most and len(states) > most:
            return ""
    return short_digest(*states)


def short_digest(*parts: str) -> str:
    """Return a folder-sized name that depends on all of `parts`."""
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:12]
