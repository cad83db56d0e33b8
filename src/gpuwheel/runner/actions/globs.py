"""Matches file patterns as actions do: one on each line, `!` to exclude, and a folder for all that is in it."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import InputError
from gpuwheel.runner.context import JobContext
from gpuwheel.runner.language.expressions.values import to_text

_SPECIAL = re.compile(r"[*?[\\]")


def search_root(job: JobContext, pattern: str) -> tuple[Path, str]:
    """Split a pattern before its first wildcard, and return the path to search below and the rest."""
    parts = pattern.split("/")
    fixed = list(itertools.takewhile(lambda part: not _SPECIAL.search(part), parts))
    prefix = "/".join(fixed)
    if not prefix:
        prefix = "/" if pattern.startswith("/") else "."
    root = job.path(prefix)
    return Path(os.path.normpath(root)), "/".join(parts[len(fixed) :])


def check_patterns(patterns: Iterable[str]) -> None:
    """Refuse what @actions/glob refuses: a `..`, or a `.` that is not at the start."""
    for pattern in patterns:
        first, *rest = pattern.lstrip("! ").split("/")
        if not pattern.startswith("#") and (first == ".." or "." in rest or ".." in rest):
            raise InputError(f"GitHub allows no . or .. in the pattern {pattern!r}", remedy="Write a direct path.")


def find_entries(job: JobContext, patterns: Iterable[str]) -> list[Path]:
    """Return the files, links and folders that match, without what is in those folders.

    A `!` takes back only what another pattern has matched itself, and so nothing inside a folder that matches.
    """
    found: set[Path] = set()
    for pattern in patterns:
        if pattern.startswith("#"):
            continue
        root, rest = search_root(job, pattern.lstrip("! "))
        matches = {match for match in _expand(root, rest, follows_links=False) if os.path.lexists(match)}
        if pattern.startswith("!"):
            found -= matches
        else:
            found |= matches

    outermost = sorted(path for path in found if found.isdisjoint(path.parents))
    for path in outermost:
        job.confined(path.parent)
    return outermost


def find(job: JobContext, patterns: Iterable[str], *, hidden: bool = True, links: bool = False) -> list[Path]:
    """Return the files that match. With `links`, a link is an entry of its own and is not followed."""
    found: set[Path] = set()
    for pattern in patterns:
        if pattern.startswith("#"):
            continue
        root, rest = search_root(job, pattern.lstrip("! "))
        files: set[Path] = set()
        for match in _expand(root, rest, follows_links=not links):
            files.update(_walk_files(job, match, links=links))

        if pattern.startswith("!"):
            found -= files
        elif hidden:
            found |= files
        else:
            top = root if root == job.folder.workspace else root.parent
            found |= {file for file in files if "/." not in f"/{file.relative_to(top)}"}
    return sorted(found)


def _expand(root: Path, pattern: str, *, follows_links: bool) -> list[Path]:
    """Return what a pattern matches below a folder. As in @actions/glob, braces and parentheses are plain text."""
    if not pattern:
        return [root]
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB
    if follows_links:
        flags |= glob.FOLLOW
    return [root / name for name in glob.glob(pattern, root_dir=root, flags=flags)]


def _walk_files(job: JobContext, path: Path, *, links: bool, ancestors: tuple[Path, ...] = ()) -> Iterable[Path]:
    """Yield the files at or below a path. `ancestors` are the folders being walked, so that link cycles end."""
    if links and path.is_symlink():
        job.confined(path.parent)
        yield path
    elif path.is_file():
        yield job.confined(path)
    elif path.is_dir() and (real := job.confined(path).resolve()) not in ancestors:
        for child in path.iterdir():
            yield from _walk_files(job, child, links=links, ancestors=(*ancestors, real))


def hash_files(job: JobContext, patterns: Sequence[Any]) -> str:
    """Return one sha256 of the workspace's files that match, as `hashFiles()` does, or "" if none matches."""
    workspace = job.folder.workspace
    workspace_patterns = []
    for pattern in patterns:
        for line in map(str.strip, to_text(pattern).splitlines()):
            is_outside = line.startswith(("/", "~")) and not line.startswith(str(workspace))
            if line and not is_outside:
                workspace_patterns.append(line)

    files = []
    for file in find(job, workspace_patterns, links=True):
        # A link counts by the file that it leads to, unless that file is outside the job's folder.
        if file.is_relative_to(workspace) and file.is_file() and file.resolve().is_relative_to(job.folder.root):
            files.append(file)
    if not files:
        return ""

    digest = hashlib.sha256()
    for file in files:
        digest.update(bytes.fromhex(file_digest(file)))
    return digest.hexdigest()
