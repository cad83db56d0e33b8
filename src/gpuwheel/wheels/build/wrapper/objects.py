"""The cache of whole object files.

An object is reused only while every file that its compiler read is unchanged, and every path that the compiler looked
for and did not find is still missing. Where the include folders differ, as between Pythons, the preprocessor is run to
learn which files the compiler would read now.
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


class _ObjectEntry:
    """Identifies the cache entry of an object that was compiled from certain files."""

    def __init__(self, files: list[str], name: str, states: set[str]) -> None:
        self.files = files
        self.name = name
        self.states = states
        """The states that the files outside the toolchain had when they were hashed."""


class CachedObject:
    """The cache's entries for the object file of one command.

    Everything that is known before preprocessing makes up the key of a family of entries. A family has an object for
    each state of the headers. It also has a shortcut for each list of include folders, which records the files that the
    last compilation with those folders read, and so saves running the preprocessor.
    """

    def __init__(
        self, settings: WrapperSettings, command: CompileCommand, compiler: StagedNvcc | WholeCompiler
    ) -> None:
        self._settings = settings
        self._command = command
        self._compiler = compiler
        self._paths = settings.paths
        self._output = command.values["output"]

        folders = [os.getcwd(), *command.include_folders()]
        search = self._paths.stable("\0".join(f"{folder}/" for folder in folders))
        self._unlisted = UnlistedInputs(settings, self._paths.stable, self._paths.local, search)
        self._family = f"objects/{self._family_key()}"
        self._shortcut = f"{self._family}/via{settings.key([search])}"
        self._last_entry: _ObjectEntry | None = None
        """The last result of `_entry_for`, kept so that the same files are hashed only once."""

    def obtain(self) -> bool:
        """Write the object and its dependency file, compiling if need be. Returns whether it came from the cache."""
        if self._reuse_by_shortcut():
            return True

        seen = Accesses()
        if self._settings.has_family(self._family):
            with observed(self._settings) as seen:
                files = self._compiler.list_files()
            if self._reuse(files, seen):
                self._save_shortcut(files, seen)
                return True

        with observed(self._settings) as seen_compiling:
            files, warnings = self._compiler.compile()
        seen.extend(seen_compiling)
        self._report(files, warnings)
        try:
            self._save(files, warnings, seen)
        except (UncacheableCommandError, OSError) as error:
            print(f"gpuwheel: warning: {self._command.sources[0]} is not cached: {error}", file=sys.stderr)
        return False

    def _reuse_by_shortcut(self) -> bool:
        """Try to restore the object without running the preprocessor, and return whether that worked."""
        for listing, name, inputs in self._settings.load(self._shortcut):
            files = self._paths.local(os.fsdecode(listing)).split("\0")
            try:
                is_valid = self._entry_for(files).name == name.decode() and self._unlisted.are_unchanged(inputs)
            except OSError:
                continue  # A header is gone.
            if is_valid and self._reuse(files, None):
                self._compiler.work.entries.append(self._shortcut)
                return True
        return False

    def _reuse(self, files: list[str], scanned: Accesses | None) -> bool:
        """Restore the object from an entry whose inputs are unchanged, and return whether there was one.

        `scanned` is what the preprocessor has just used, if it ran.
        """
        entry = self._entry_for(files)
        for seconds, warnings, inputs, stages, content in self._settings.load(entry.name):
            if not self._unlisted.are_unchanged(inputs):
                continue
            if scanned is not None and not self._unlisted.covers(inputs, scanned, entry.states):
                continue

            write_file(self._output, content)
            self._report(files, os.fsencode(self._paths.local(os.fsdecode(warnings))))
            work = self._compiler.work
            work.add_reused(entry.name, max(0.0, float(seconds) - work.seconds_run))
            work.entries += json.loads(stages)
            return True
        return False

    def _save(self, files: list[str], warnings: bytes, seen: Accesses) -> None:
        """Store the object that has just been compiled, with its warnings and its unlisted inputs."""
        work = self._compiler.work
        entry = self._entry_for(files)
        other_outputs = set(self._unlisted.files_written(seen)) - {os.path.realpath(self._output)}
        if other_outputs:
            raise UncacheableCommandError(f"the compiler also writes {min(other_outputs)}")

        seconds = b"%.2f" % (work.seconds_run + sum(work.saved))
        warnings = os.fsencode(self._paths.stable(os.fsdecode(warnings)))
        inputs = self._unlisted.describe(seen, entry.states)
        stages = json.dumps(work.entries).encode()
        self._settings.save(entry.name, [seconds, warnings, inputs, stages, read_file(self._output)])
        work.entries.append(entry.name)
        self._save_shortcut(files, seen)

    def _save_shortcut(self, files: list[str], seen: Accesses) -> None:
        """Store which files the command reads with its present include folders."""
        entry = self._entry_for(files)
        listing = os.fsencode(self._paths.stable("\0".join(files)))
        inputs = self._unlisted.describe(seen, entry.states)
        self._settings.save(self._shortcut, [listing, entry.name.encode(), inputs])
        self._compiler.work.entries.append(self._shortcut)

    def _report(self, files: list[str], warnings: bytes) -> None:
        """Print the warnings and write the dependency file, as the compiler would have."""
        sys.stderr.buffer.write(warnings)
        self._command.write_dependencies(files)

    def _family_key(self) -> str:
        """Return a digest of everything about the command that is known before preprocessing."""
        command = self._command
        stable = self._paths.stable
        source = command.sources[0]

        parts = []
        for flag in command.flags():
            if flag.startswith("-D") or '"' in flag:
                parts.append(flag)  # A macro's value may end up in the object, so a path in it has to match exactly.
            else:
                parts.append(stable(flag))
        parts += [stable(command.program), stable(os.path.abspath(source)), digest_of(source)]
        if command.has_debug_info:
            parts.append(stable(os.getcwd() + "/"))
        parts += map(stable, relevant_variables())

        # What a compiler finds in the toolchain is not recorded, so where it looks in there has to be the same.
        for folder in map(os.path.realpath, command.include_folders()):
            if is_below(folder, self._settings.toolchain_folders):
                parts.append(stable(folder))
        return self._settings.key(parts)

    def _entry_for(self, files: list[str]) -> _ObjectEntry:
        """Return the entry for an object compiled from `files`. Its name covers their paths, order and contents."""
        if self._last_entry is not None and self._last_entry.files == files:
            return self._last_entry

        parts = []
        states = set()
        for name in files:
            parts.append(self._paths.stable(name))
            if not is_below(os.path.normpath(name), self._settings.toolchain_folders):
                with open(name, "rb") as file:
                    parts.append(hashlib.sha256(file.read()).hexdigest())
                    states.add(state_from(os.fstat(file.fileno())))
        self._last_entry = _ObjectEntry(files, f"{self._family}/{self._settings.key(parts)}", states)
        return self._last_entry
