"""Runs a compiler as a whole, as the build system would have."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpuwheel.wheels.build.wrapper.compile_command import CompileCommand, read_dependencies
from gpuwheel.wheels.build.wrapper.object_inputs import UncacheableCommandError
from gpuwheel.wheels.build.wrapper.settings import WrapperSettings, compiler_environment, read_file
from gpuwheel.wheels.build.wrapper.slots import Slots
from gpuwheel.wheels.build.wrapper.work import Work


class WholeCompiler:
    def __init__(self, settings: WrapperSettings, command: CompileCommand, slots: Slots) -> None:
        self.work = Work()
        self._settings, self._command, self._slots = settings, command, slots
        self._files: list[str] | None = None

    def run_as_given(self) -> int:
        """Run the build system's own command, and return its status."""
        with self._turn() as threads:
            return subprocess.call([self._command.program, *self._command.given, *threads], env=compiler_environment())

    def list_files(self) -> list[str]:
        """Return the files that the compiler would read, in every host and device pass."""
        files = []
        for arguments in self._command.passes():
            words = [self._command.program, *arguments, "-M"]
            done = subprocess.run(words, env=compiler_environment(), capture_output=True, check=False)
            if done.returncode:
                raise UncacheableCommandError("the preprocessor failed")
            files += read_dependencies(os.fsdecode(done.stdout))
        self._files = self._checked(files)
        return self._files

    def compile(self) -> tuple[list[str], bytes]:
        """Make the object file. Return the files that were read, and the warnings."""
        if self._files is None and len(self._command.passes()) > 1:
            self.list_files()
        # gcc and nvcc list the files as they compile.
        listing = self._command.values["output"] + ".gpuwheel.d"
        words = [*self._command.without_extras(), *(["-MD", "-MF", listing] if self._files is None else [])]
        with self._turn() as threads:
            done = subprocess.run([*words, *threads], env=compiler_environment(), stderr=subprocess.PIPE, check=False)
        if done.returncode:
            sys.stderr.buffer.write(done.stderr)
            done.check_returncode()
        if self._files is None:
            self._files = self._checked(read_dependencies(os.fsdecode(read_file(listing))))
            os.unlink(listing)
        return self._files, done.stderr

    def _checked(self, files: list[str]) -> list[str]:
        """Leave out a compiler's own temporary headers. They are gone by now, and follow from the others."""
        temp = self._settings.temp
        kept = [name for name in dict.fromkeys(files) if not name.startswith(temp) or os.path.exists(name)]
        if not set(map(os.path.abspath, self._command.sources)) <= set(map(os.path.abspath, kept)):
            raise UncacheableCommandError("the compiler's list of files cannot be read")
        return kept

    @contextmanager
    def _turn(self) -> Iterator[list[str]]:
        """Wait for as many slots as the command has threads. Yield nvcc's option for that many."""
        most, asked = self._settings.jobs, self._command.values.get("threads", "1")
        wanted = min(int(asked) or most, most) if asked.isdigit() else 1
        with self._slots.hold(wanted):
            started = time.monotonic()
            yield ["--threads", str(wanted)] if "threads" in self._command.values else []
            self.work.add_stage(os.path.basename(self._command.program), "", time.monotonic() - started)
