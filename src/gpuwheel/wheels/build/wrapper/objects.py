"""The cache of whole object files.

An object is reused only while every file that its compiler read is as it was, and every path that the compiler looked
for in vain is still missing. Where the include folders differ, as between Pythons, the preprocessor says which files it
would read today.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys

from gpuwheel.wheels.build.trace.accesses import Accesses, is_below, state_from
from gpuwheel.wheels.build.wrapper.compile_command import CompileCommand, relevant_variables
from gpuwheel.wheels.build.wrapper.nvcc_stages import StagedNvcc
from gpuwheel.wheels.build.wrapper.object_inputs import UncacheableCommandError, UnlistedInputs, observed
from gpuwheel.wheels.build.wrapper.settings import WrapperSettings, digest_of, read_file, write_file
from gpuwheel.wheels.build.wrapper.whole_compiler import WholeCompiler


class CachedObject:
    """The object file of one command, in the cache.

    All that is known before preprocessing names a family of entries. It holds an object for each state of the headers,
    and a shortcut for each list of include folders, which says what the last compile with those folders read.
    """

    def __init__(
        self, settings: WrapperSettings, command: CompileCommand, compiler: StagedNvcc | WholeCompiler
    ) -> None:
        self._settings, self._command, self._compiler = settings, command, compiler
        self._paths = settings.paths
        self._output = command.values["output"]
        search = self._paths.stable("\0".join(f"{folder}/" for folder in (os.getcwd(), *command.include_folders())))
        self._unlisted = UnlistedInputs(settings, self._paths.stable, self._paths.local, search)
        self._family = f"objects/{self._family_key()}"
        self._shortcut = f"{self._family}/via{settings.key([search])}"
        self._named: tuple[list[str], str, set[str]] | None = None
        """The last answer of `_name_for`, after the files that it was about."""

    def obtain(self) -> bool:
        """Write the object and the list of its dependencies. Return whether it came from the cache."""
        if self._reuse_by_shortcut():
            return True
        seen = Accesses()
        if self._settings.has_family(self._family):
            with observed(self._settings) as seen:
                files = self._compiler.list_files()
            if self._reuse(files, seen):
                self._keep_shortcut(files, seen)
                return True
        with observed(self._settings) as seen_compiling:
            files, warnings = self._compiler.compile()
        seen.extend(seen_compiling)
        self._finish(files, warnings)
        try:
            self._keep(files, warnings, seen)
        except (UncacheableCommandError, OSError) as error:
            print(f"gpuwheel: warning: {self._command.sources[0]} is not cached: {error}", file=sys.stderr)
        return False

    def _reuse_by_shortcut(self) -> bool:
        for listing, name, inputs in self._settings.load(self._shortcut):
            files = self._paths.local(os.fsdecode(listing)).split("\0")
            try:
                holds = self._name_for(files)[0] == name.decode() and self._unlisted.still_hold(inputs)
            except OSError:
                continue  # A header is gone.
            if holds and self._reuse(files, None):
                self._compiler.work.entries.append(self._shortcut)
                return True
        return False

    def _reuse(self, files: list[str], scanned: Accesses | None) -> bool:
        """Write the object from an entry that still holds. `scanned` is what the preprocessor used today, if it ran."""
        name, listed = self._name_for(files)
        for seconds, warnings, inputs, stages, built in self._settings.load(name):
            if self._unlisted.still_hold(inputs) and (scanned is None or self._unlisted.cover(inputs, scanned, listed)):
                write_file(self._output, built)
                self._finish(files, os.fsencode(self._paths.local(os.fsdecode(warnings))))
                work = self._compiler.work
                work.add_reused(name, max(0.0, float(seconds) - work.seconds_run))
                work.entries += json.loads(stages)
                return True
        return False

    def _keep(self, files: list[str], warnings: bytes, seen: Accesses) -> None:
        work = self._compiler.work
        name, listed = self._name_for(files)
        if others := set(self._unlisted.written(seen)) - {os.path.realpath(self._output)}:
            raise UncacheableCommandError(f"the compiler also writes {min(others)}")
        seconds = b"%.2f" % (work.seconds_run + sum(work.saved))
        warnings = os.fsencode(self._paths.stable(os.fsdecode(warnings)))
        inputs, stages = self._unlisted.describe(seen, listed), json.dumps(work.entries).encode()
        self._settings.save(name, [seconds, warnings, inputs, stages, read_file(self._output)])
        work.entries.append(name)
        self._keep_shortcut(files, seen)

    def _keep_shortcut(self, files: list[str], seen: Accesses) -> None:
        name, listed = self._name_for(files)
        listing = os.fsencode(self._paths.stable("\0".join(files)))
        self._settings.save(self._shortcut, [listing, name.encode(), self._unlisted.describe(seen, listed)])
        self._compiler.work.entries.append(self._shortcut)

    def _finish(self, files: list[str], warnings: bytes) -> None:
        sys.stderr.buffer.write(warnings)
        self._command.write_dependencies(files)

    def _family_key(self) -> str:
        command, stable = self._command, self._paths.stable
        source = command.sources[0]
        # A macro's value may end up in the object, so a path in it has to be the very same.
        parts = [flag if flag.startswith("-D") or '"' in flag else stable(flag) for flag in command.flags()]
        parts += [stable(command.program), stable(os.path.abspath(source)), digest_of(source)]
        parts += [stable(os.getcwd() + "/")] if command.records_its_folder else []
        parts += map(stable, relevant_variables())
        # What a compiler finds in the toolchain is not recorded, so where it looks in there has to be the same.
        folders = map(os.path.realpath, command.include_folders())
        parts += [stable(folder) for folder in folders if is_below(folder, self._settings.toolchain_folders)]
        return self._settings.key(parts)

    def _name_for(self, files: list[str]) -> tuple[str, set[str]]:
        """Return the entry's name for the names, order and contents of some files, and the states that they had."""
        if self._named is None or self._named[0] != files:
            parts, states = [], set()
            for name in files:
                parts.append(self._paths.stable(name))
                if not is_below(os.path.normpath(name), self._settings.toolchain_folders):
                    with open(name, "rb") as file:
                        parts.append(hashlib.sha256(file.read()).hexdigest())
                        states.add(state_from(os.fstat(file.fileno())))
            self._named = files, f"{self._family}/{self._settings.key(parts)}", states
        return self._named[1:]
