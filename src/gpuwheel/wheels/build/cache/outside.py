"""The facts about paths outside the project: what a build found there, and what is there today."""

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
_KERNELS_FOLDERS = ("/proc/", "/sys/")
# These name the machine and its users. They differ in every container, and no compiler's output follows from them.
_IDENTITY = ("/etc/passwd", "/etc/group", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/machine-id")


class UncacheableError(Exception):
    """Says why."""


def outside_facts(seen: Accesses, known: tuple[str, ...]) -> dict[str, str]:
    """Return the facts about all that a build used, except below the `known` folders, which other facts cover."""
    paths = list(_inputs(seen, known))
    folders = [folder for folder in seen.listings if _counts(folder, known)]
    if len(paths) + len(folders) > _MOST_FACTS:
        raise UncacheableError(f"it uses more than {_MOST_FACTS} paths outside the project")
    facts = {}
    for path in paths:
        was_read = seen.uses[path] & READ
        if was_read and seen.states[path] == accesses.SPECIAL:
            raise UncacheableError(f"it reads {path}, which is a pipe, a socket or a disk")
        fact = (CONTENT if was_read or not seen.states[path].startswith(accesses.FILE) else STATUS) + path
        facts[fact] = outside_value(fact)
        if state_of(path) != seen.states[path]:
            raise UncacheableError(f"{path} was changed during the build")
    for folder in folders:
        facts[LISTING + folder] = seen.listings[folder]
        if listing_of(folder) != seen.listings[folder]:
            raise UncacheableError(f"{folder} was changed during the build")
    return facts


def outside_value(fact: str) -> str:
    """Return what a fact comes to today."""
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
    """Read a file once for as long as its state is the same."""
    try:
        return file_digest(Path(path))
    except OSError:
        return "unreadable"


def _inputs(seen: Accesses, known: tuple[str, ...]) -> Iterator[str]:
    # Where gpuwheel and its cache are differs between the machines that share entries.
    above_known = {str(parent) for folder in known for parent in Path(folder).parents}
    identity = {*_IDENTITY, *map(os.path.realpath, _IDENTITY)}
    for path, use in seen.uses.items():
        state = seen.states[path]
        if not use & (LOOK | READ) or path in identity:
            continue
        if _counts(path, known) and not (state in (accesses.FOLDER, accesses.ABSENT) and path in above_known):
            yield path


def _counts(path: str, known: tuple[str, ...]) -> bool:
    """Python checks each file of a __pycache__ against its source, which counts in its place."""
    return not is_below(path, (*known, *_KERNELS_FOLDERS)) and "/__pycache__/" not in f"{path}/"
