"""What a compiler used besides the headers that it lists. Part of the compiler wrapper.

That may be a header whose existence it only tested, a file for the assembler, a plugin, or a program outside the
toolchain. The tracer sees them all, and the paths that were looked for in vain too.
"""
# ruff: noqa: PTH108, PTH110, PTH113, PTH118, PTH123

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from gpuwheel.wheels.build.trace import accesses
from gpuwheel.wheels.build.trace.accesses import LOOK, READ, WRITE, Accesses, is_below, listing_of, state_of

# What any program needs in order to start. Counting it would tie every object to one machine.
_SYSTEM = re.compile(
    r"/(proc|sys|dev(?!/shm)|etc/(ld\.so\.\w+|locale\.alias|localtime|alternatives))(/.*)?"
    r"|(/usr)?/(s?bin(/sh|/dash|/bash)?|lib\w*|lib\w*/([\w-]+-linux-gnu/)?[^/]+\.so[.\d]*)"
    r"|/usr/(lib|share)/(locale[\w-]*|zoneinfo|[\w-]+/gconv)(/.*)?|/usr/lib64/gconv(/.*)?"
)


class UncacheableError(Exception):
    pass


def ask_tracer(request: str) -> None:
    os.access(accesses.REQUEST + request, os.F_OK)


@contextmanager
def observed(record: str) -> Iterator[Accesses]:
    """Yield what the children that are started in the block use. It is filled in afterwards, through a file."""
    seen = Accesses()
    ask_tracer(accesses.BEGIN)
    try:
        yield seen
    finally:
        ask_tracer(accesses.END + record)
    if os.path.exists(record):
        with open(record, encoding="utf-8") as file:
            seen.extend(Accesses.from_record(json.load(file)))
        os.unlink(record)


class UnlistedInputs:
    """Finds and checks the unlisted inputs of one command."""

    def __init__(self, toolchain: list[str], cache: str, temp: str, search: list[str]) -> None:
        """`search` is where the command looks for a file: its working folder, and its include folders."""
        self._toolchain = tuple(toolchain)
        self._cache = cache
        self._temp = accesses.as_prefixes([temp])
        self._search = "\0".join(search).replace(cache, "")

    def describe(self, seen: Accesses, listed: set[str], outputs: list[str]) -> bytes:
        """Return the record of a compile. `listed` are the states of the files that the compiler listed."""
        self._check_outputs(seen, outputs)
        paths = {}
        for path, state in self._inputs(seen, listed):
            paths[self._portable(path)] = state if state == accesses.ABSENT else self._value(path)
            if state != accesses.ABSENT and state_of(path) != state:
                raise UncacheableError(f"{path} was changed while it was compiled")
        folders = {}
        for path, listing in seen.listings.items():
            if self._counts(path) and not is_below(path, self._temp):  # nvcc lists that folder as it tidies up.
                folders[self._portable(path)] = listing
        has_files = any(value.startswith(accesses.FILE) for value in paths.values())
        return json.dumps([paths, folders, self._search if has_files else ""]).encode()

    def still_hold(self, record: bytes, scanned: Accesses, listed: set[str]) -> bool:
        """Say whether a compile would use just what an earlier one did, given what the preprocessor used today."""
        paths, folders, search = json.loads(record)
        if search not in ("", self._search):
            return False  # Other folders may not lead to the files that were found.
        for path, state in self._inputs(scanned, listed):
            if state.startswith(accesses.FILE) and self._portable(path) not in paths:
                return False
        if any(listing_of(self._local(path)) != value for path, value in folders.items()):
            return False
        return all(self._value(self._local(path)) == value for path, value in paths.items())

    def _inputs(self, seen: Accesses, listed: set[str]) -> Iterator[tuple[str, str]]:
        if not seen.uses:
            raise UncacheableError("what the compiler reads cannot be observed")
        for path, use in seen.uses.items():
            state = seen.states[path]
            if use & WRITE or not use & (LOOK | READ) or state in listed or state in (accesses.FOLDER, accesses.DEVICE):
                continue
            if state == accesses.SPECIAL:
                raise UncacheableError(f"{path} is a pipe or a socket")
            is_unused_temporary_name = state == accesses.ABSENT and is_below(path, self._temp)
            if self._counts(path) and not is_unused_temporary_name:
                yield path, state

    def _check_outputs(self, seen: Accesses, outputs: list[str]) -> None:
        expected = set(map(os.path.realpath, outputs))
        for path, use in seen.uses.items():
            is_other = use & WRITE and path not in expected and not is_below(path, self._temp)
            if is_other and self._counts(path) and os.path.isfile(path):
                raise UncacheableError(f"the compiler also writes {path}")

    def _counts(self, path: str) -> bool:
        return not is_below(path, self._toolchain) and not _SYSTEM.fullmatch(path)

    def _value(self, path: str) -> str:
        state = state_of(path)
        if not state.startswith(accesses.FILE):
            return state.replace(self._cache, "")
        with open(path, "rb") as file:
            return f"{accesses.FILE} {hashlib.file_digest(file, 'sha256').hexdigest()}"

    def _portable(self, path: str) -> str:
        """Make a path relative if it is in gpuwheel's cache, which is elsewhere on other machines."""
        return path.removeprefix(os.path.join(self._cache, ""))

    def _local(self, path: str) -> str:
        return os.path.join(self._cache, path)
