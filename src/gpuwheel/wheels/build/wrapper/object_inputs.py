"""Finds the inputs of a compilation that the compiler's dependency list leaves out.

Such an input may be a header whose existence was only tested, a file for the assembler, a plugin, or a program outside
the toolchain. The tracer sees them all, and also the paths that were looked for and not found.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpuwheel.wheels.build.trace import accesses
from gpuwheel.wheels.build.trace.accesses import LOOK, READ, WRITE, Accesses, is_below, listing_of, state_of
from gpuwheel.wheels.build.wrapper.settings import WrapperSettings

# What any program needs in order to start. Counting it would tie every object to one machine.
_SYSTEM = re.compile(
    r"/(proc|sys|dev(?!/shm)|etc/(ld\.so\.\w+|locale\.alias|localtime|alternatives))(/.*)?"
    r"|(/usr)?/(s?bin(/sh|/dash|/bash)?|lib\w*|lib\w*/([\w-]+-linux-gnu/)?[^/]+\.so[.\d]*)"
    r"|/usr/(lib|share)/(locale[\w-]*|zoneinfo|[\w-]+/gconv)(/.*)?|/usr/lib64/gconv(/.*)?"
)


class UncacheableCommandError(Exception):
    """Raised when a command's result cannot be cached safely. The message says why."""

    pass


def ask_tracer(request: str) -> None:
    """Send a request to the tracer, by looking for a path that it watches for. Without a tracer, nothing happens."""
    os.access(accesses.REQUEST + request, os.F_OK)


@contextmanager
def observed(settings: WrapperSettings) -> Iterator[Accesses]:
    """Yield a record of the paths that child processes use within the block.

    The record is empty until the block ends. The tracer then hands it over in a file.
    """
    seen = Accesses()
    record = os.path.join(settings.home, f"observed-{os.getpid()}.json")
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
    """Records the inputs of one command that its dependency list leaves out, and checks them later.

    `portable` turns a path into the name under which it is recorded, and `local` turns that back. `search` stands for
    where the command looks for files: its working folder and its include folders.
    """

    def __init__(
        self, settings: WrapperSettings, portable: Callable[[str], str], local: Callable[[str], str], search: str
    ) -> None:
        self._toolchain = settings.toolchain_folders
        self._temp = accesses.as_prefixes([settings.temp])
        self._portable = portable
        self._local = local
        self._search = search

    def describe(self, seen: Accesses, listed: set[str]) -> bytes:
        """Return a record of a compilation's unlisted inputs. `listed` are the states of the files that it listed."""
        paths = {}
        for path, state in self._inputs(seen, listed):
            if state == accesses.ABSENT:
                paths[self._portable(path)] = state
                continue
            paths[self._portable(path)] = self._fingerprint(path)
            if state_of(path) != state:
                raise UncacheableCommandError(f"{path} was changed while it was compiled")

        folders = {}
        for path, listing in seen.listings.items():
            if self._is_relevant(path) and not is_below(path, self._temp):  # nvcc lists that folder as it tidies up.
                folders[self._portable(path)] = listing

        has_files = any(value.startswith(accesses.FILE) for value in paths.values())
        search = self._search if has_files else ""
        return json.dumps([paths, folders, search]).encode()

    def are_unchanged(self, record: bytes) -> bool:
        """Return whether every path and folder in an earlier compilation's record is as it was then."""
        paths, folders, search = json.loads(record)
        if search not in ("", self._search):
            return False  # Other folders may not lead to the files that were found.
        if any(listing_of(self._local(path)) != value for path, value in folders.items()):
            return False
        return all(self._fingerprint(self._local(path)) == value for path, value in paths.items())

    def covers(self, record: bytes, scanned: Accesses, listed: set[str]) -> bool:
        """Return whether an earlier record has each unlisted file that the preprocessor has just used."""
        paths, _, _ = json.loads(record)
        for path, state in self._inputs(scanned, listed):
            if state.startswith(accesses.FILE) and self._portable(path) not in paths:
                return False
        return True

    def files_written(self, seen: Accesses) -> list[str]:
        """Return the files that a compilation wrote and left behind, other than temporary ones."""
        files = []
        for path, use in seen.uses.items():
            if not use & WRITE or is_below(path, self._temp):
                continue
            if self._is_relevant(path) and os.path.isfile(path):
                files.append(path)
        return files

    def _inputs(self, seen: Accesses, listed: set[str]) -> Iterator[tuple[str, str]]:
        """Yield each unlisted input with the state that it had when it was first used."""
        if not seen.uses:
            raise UncacheableCommandError("what the compiler reads cannot be observed")
        for path, use in seen.uses.items():
            state = seen.states[path]
            if use & WRITE or not use & (LOOK | READ):
                continue
            if state in listed or state in (accesses.FOLDER, accesses.DEVICE):
                continue
            if state == accesses.SPECIAL:
                raise UncacheableCommandError(f"{path} is a pipe or a socket")
            is_unused_temporary_name = state == accesses.ABSENT and is_below(path, self._temp)
            if self._is_relevant(path) and not is_unused_temporary_name:
                yield path, state

    def _is_relevant(self, path: str) -> bool:
        """Return whether a path lies outside both the toolchain and the system's own files."""
        return not is_below(path, self._toolchain) and not _SYSTEM.fullmatch(path)

    def _fingerprint(self, path: str) -> str:
        """Return the digest of a regular file, or the state of anything else."""
        state = state_of(path)
        if not state.startswith(accesses.FILE):
            return self._portable(state)
        with open(path, "rb") as file:
            return f"{accesses.FILE} {hashlib.file_digest(file, 'sha256').hexdigest()}"
