"""What a compiler used besides the headers that it lists.

That may be a header whose existence it only tested, a file for the assembler, a plugin, or a program outside the
toolchain. The tracer sees them all, and the paths that were looked for in vain too.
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
    pass


def ask_tracer(request: str) -> None:
    os.access(accesses.REQUEST + request, os.F_OK)


@contextmanager
def observed(settings: WrapperSettings) -> Iterator[Accesses]:
    """Yield what the children that are started in the block use. It is filled in afterwards, through a file."""
    seen, record = Accesses(), os.path.join(settings.home, f"observed-{os.getpid()}.json")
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

    def __init__(
        self, settings: WrapperSettings, portable: Callable[[str], str], local: Callable[[str], str], search: str
    ) -> None:
        """`portable` gives a path the name under which it is recorded, and `local` undoes that.

        `search` says where the command looks for a file: its working folder, and its include folders.
        """
        self._toolchain = settings.toolchain_folders
        self._temp = accesses.as_prefixes([settings.temp])
        self._portable, self._local, self._search = portable, local, search

    def describe(self, seen: Accesses, listed: set[str]) -> bytes:
        """Return the record of a compile. `listed` are the states of the files that the compiler listed."""
        paths = {}
        for path, state in self._inputs(seen, listed):
            paths[self._portable(path)] = state if state == accesses.ABSENT else self._value(path)
            if state != accesses.ABSENT and state_of(path) != state:
                raise UncacheableCommandError(f"{path} was changed while it was compiled")
        folders = {}
        for path, listing in seen.listings.items():
            if self._counts(path) and not is_below(path, self._temp):  # nvcc lists that folder as it tidies up.
                folders[self._portable(path)] = listing
        has_files = any(value.startswith(accesses.FILE) for value in paths.values())
        return json.dumps([paths, folders, self._search if has_files else ""]).encode()

    def still_hold(self, record: bytes) -> bool:
        """Say whether all that an earlier compile used is as it was."""
        paths, folders, search = json.loads(record)
        if search not in ("", self._search):
            return False  # Other folders may not lead to the files that were found.
        if any(listing_of(self._local(path)) != value for path, value in folders.items()):
            return False
        return all(self._value(self._local(path)) == value for path, value in paths.items())

    def cover(self, record: bytes, scanned: Accesses, listed: set[str]) -> bool:
        """Say whether an earlier compile also used each file that the preprocessor used today."""
        paths, _, _ = json.loads(record)
        found = (path for path, state in self._inputs(scanned, listed) if state.startswith(accesses.FILE))
        return all(self._portable(path) in paths for path in found)

    def written(self, seen: Accesses) -> list[str]:
        """Return the files that a compile has left, other than temporary ones."""
        paths = (path for path, use in seen.uses.items() if use & WRITE and not is_below(path, self._temp))
        return [path for path in paths if self._counts(path) and os.path.isfile(path)]

    def _inputs(self, seen: Accesses, listed: set[str]) -> Iterator[tuple[str, str]]:
        if not seen.uses:
            raise UncacheableCommandError("what the compiler reads cannot be observed")
        for path, use in seen.uses.items():
            state = seen.states[path]
            if use & WRITE or not use & (LOOK | READ) or state in listed or state in (accesses.FOLDER, accesses.DEVICE):
                continue
            if state == accesses.SPECIAL:
                raise UncacheableCommandError(f"{path} is a pipe or a socket")
            is_unused_temporary_name = state == accesses.ABSENT and is_below(path, self._temp)
            if self._counts(path) and not is_unused_temporary_name:
                yield path, state

    def _counts(self, path: str) -> bool:
        return not is_below(path, self._toolchain) and not _SYSTEM.fullmatch(path)

    def _value(self, path: str) -> str:
        state = state_of(path)
        if not state.startswith(accesses.FILE):
            return self._portable(state)
        with open(path, "rb") as file:
            return f"{accesses.FILE} {hashlib.file_digest(file, 'sha256').hexdigest()}"
