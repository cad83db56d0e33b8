"""Runs a compiler as one process, as the build system would have."""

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
    """Runs one command without splitting it into stages, and finds out which files it reads."""

    def __init__(self, settings: WrapperSettings, command: CompileCommand, slots: Slots) -> None:
        self.work = Work()
        self._settings = settings
        self._command = command
        self._slots = slots
        self._files: list[str] | None = None

    def run_as_given(self) -> int:
        """Run the build system's own command, and return its status."""
        words = [self._command.program, *self._command.original_arguments]
        with self._acquire_slots() as threads:
            return subprocess.call([*words, *threads], env=compiler_environment())

    def list_files(self) -> list[str]:
        """Return the files that the compiler would read, in every host and device pass."""
        files = []
        for arguments in self._command.passes():
            words = [self._command.program, *arguments, "-M"]
            done = subprocess.run(words, env=compiler_environment(), capture_output=True, check=False)
            if done.returncode:
                raise UncacheableCommandError("the preprocessor failed")
            files += read_dependencies(os.fsdecode(done.stdout))
        self._files = self._clean_file_list(files)
        return self._files

    def compile(self) -> tuple[list[str], bytes]:
        """Compile the object file, and return the files that were read and the warnings."""
        if self._files is None and len(self._command.passes()) > 1:
            self.list_files()

        words = self._command.minimal_command()
        listing = self._command.values["output"] + ".gpuwheel.d"
        if self._files is None:
            words += ["-MD", "-MF", listing]  # gcc and nvcc list the files as they compile.
        with self._acquire_slots() as threads:
            done = subprocess.run([*words, *threads], env=compiler_environment(), stderr=subprocess.PIPE, check=False)
        if done.returncode:
            sys.stderr.buffer.write(done.stderr)
            done.check_returncode()

        if self._files is None:
            self._files = self._clean_file_list(read_dependencies(os.fsdecode(read_file(listing))))
            os.unlink(listing)
        return self._files, done.stderr

    def _clean_file_list(self, files: list[str]) -> list[str]:
        """Return a dependency list without repeats, after checking that it names the sources.

        The compiler's own temporary headers are left out. They are gone by now, and were generated from the other
        files.
        """
        kept = []
        for name in dict.fromkeys(files):
            is_deleted_temporary = name.startswith(self._settings.temp) and not os.path.exists(name)
            if not is_deleted_temporary:
                kept.append(name)

        if not set(map(os.path.abspath, self._command.sources)) <= set(map(os.path.abspath, kept)):
            raise UncacheableCommandError("the compiler's list of files cannot be read")
        return kept

    @contextmanager
    def _acquire_slots(self) -> Iterator[list[str]]:
        """Hold one slot for each of the command's threads, and yield nvcc's option for that many threads."""
        count = self._thread_count()
        option = []
        if "threads" in self._command.values:
            option = ["--threads", str(count)]

        with self._slots.acquire(count):
            started = time.monotonic()
            yield option
            self.work.add_stage(os.path.basename(self._command.program), "", time.monotonic() - started)

    def _thread_count(self) -> int:
        """Return how many threads the command gets: as many as it asks for, up to the number of jobs."""
        requested = self._command.values.get("threads", "1")
        if not requested.isdigit():
            return 1
        if int(requested) == 0:  # To nvcc, this means one for each core.
            return self._settings.jobs
        return min(int(requested), self._settings.jobs)
