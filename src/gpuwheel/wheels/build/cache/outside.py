"""Computes the facts about paths outside the project that a build used."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from gpuwheel.core.digests import file_digest
from gpuwheel.wheels.build.trace import accesses
from gpuwheel.wheels.build.trace.accesses import LOOK, READ, Accesses, is_below, listing_of, state_of

CONTENT, STATUS, LISTING = "the path ", "the status of ", "the folder "
KINDS = (CONTENT, STATUS, LISTING)

_MOST_FACTS = 20_000
_KERNEL_FOLDERS = ("/proc/", "/sys/")
# These name the machine and its users. They differ in every container, and no compiler's output follows from them.
_IDENTITY_FILES = ("/etc/passwd", "/etc/group", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/machine-id")


class UncacheableError(Exception):
    """Raised when a build's result cannot be cached safely. The message says why."""


def outside_facts(seen: Accesses, known: tuple[str, ...]) -> dict[str, str]:
    """Return the facts about every path that a build used, except in the `known` folders, which other facts cover."""
    paths = list(_inputs(seen, known))
    folders = [folder for folder in seen.listings if _is_relevant(folder, known)]
    if len(paths) + len(folders) > _MOST_FACTS:
        raise UncacheableError(f"it uses more than {_MOST_FACTS} paths outside the project")

    facts = {}
    for path in paths:
        state = seen.states[path]
        was_read = seen.uses[path] & READ
        if was_read and state == accesses.SPECIAL:
            raise UncacheableError(f"it reads {path}, which is a pipe, a socket or a disk")
        if state.startswith(accesses.FILE) and not was_read:
            fact = STATUS + path
        else:
            fact = CONTENT + path
        facts[fact] = outside_value(fact)
        if state_of(path) != state:
            raise UncacheableError(f"{path} was changed during the build")

    for folder in folders:
        facts[LISTING + folder] = seen.listings[folder]
        if listing_of(folder) != seen.listings[folder]:
            raise UncacheableError(f"{folder} was changed during the build")
    return facts


def outside_value(fact: str) -> str:
    """Return the present value of a fact about a path outside the project."""
    if fact.startswith(LISTING):
        return listing_of(fact.removeprefix(LISTING))
    path = fact.removeprefix(CONTENT).removeprefix(STATUS)
    state = state_of(path)
    if not state.startswith(accesses.FILE):
        return state
    _, is_program, size, modified, *_ = state.split()
    if fact.startswith(STATUS):
        return f"{is_program} {size} {modified}"
    return f"{is_program} {_digest(path, state)}"


@cache
def _digest(path: str, _state: str) -> str:
    """Return a file's digest. `_state` is only part of the cache key, so that a changed file is read again."""
    try:
        return file_digest(Path(path))
    except OSError:
        return "unreadable"


def _inputs(seen: Accesses, known: tuple[str, ...]) -> Iterator[str]:
    """Yield the paths outside the `known` folders that the build read or looked for."""
    # The folders above gpuwheel and its cache differ between the machines that share entries.
    above_known: set[str] = set()
    for folder in known:
        above_known.update(map(str, Path(folder).parents))
    identity_files = {*_IDENTITY_FILES, *map(os.path.realpath, _IDENTITY_FILES)}

    for path, use in seen.uses.items():
        if not use & (LOOK | READ) or path in identity_files:
            continue
        if path in above_known and seen.states[path] in (accesses.FOLDER, accesses.ABSENT):
            continue
        if _is_relevant(path, known):
            yield path


def _is_relevant(path: str, known: tuple[str, ...]) -> bool:
    """Return whether a path needs a fact: it is not in a known folder, /proc, /sys or a __pycache__.

    Python checks each file of a __pycache__ against its source, so the fact about the source covers it.
    """
    return not is_below(path, (*known, *_KERNEL_FOLDERS)) and "/__pycache__/" not in f"{path}/"
