"""The wrapper's entry point: adapts a compiler's command to the cell, and runs it or takes it from the cache."""

from __future__ import annotations

import os
import subprocess
import sys
import zlib

from gpuwheel.wheels.build.trace.accesses import RESUME, UNTRACED
from gpuwheel.wheels.build.wrapper.compile_command import CompileCommand
from gpuwheel.wheels.build.wrapper.flags import adapt_nvcc_arguments, add_reproducibility_flags
from gpuwheel.wheels.build.wrapper.nvcc_script import UnknownScriptError
from gpuwheel.wheels.build.wrapper.nvcc_stages import StagedNvcc
from gpuwheel.wheels.build.wrapper.object_inputs import UncacheableCommandError, ask_tracer
from gpuwheel.wheels.build.wrapper.objects import CachedObject
from gpuwheel.wheels.build.wrapper.settings import TRIAL, WrapperSettings, compiler_environment
from gpuwheel.wheels.build.wrapper.slots import Slots
from gpuwheel.wheels.build.wrapper.trials import Trial
from gpuwheel.wheels.build.wrapper.whole_compiler import WholeCompiler
from gpuwheel.wheels.build.wrapper.work import Work

_CACHE_ERRORS = (UncacheableCommandError, UnknownScriptError, OSError, ValueError, zlib.error)
_KILLED_STATUSES = (-9, 137)


class Wrapper:
    """Runs one compile or link command of a build, with as much help from the cache as is safe."""

    def __init__(self, settings: WrapperSettings, command: CompileCommand) -> None:
        self._settings, self._command = settings, command
        self._slots = Slots(settings)
        self._work = Work()
        self._is_reused = False

    def run(self) -> int:
        """Run the command, record it in the journal, and return its exit status as a shell would."""
        try:
            if self._command.can_be_split:
                status = self._run_in_stages()
            else:
                status = self._run_whole()
        except _CACHE_ERRORS as error:
            print(f"gpuwheel: warning: compiling without the cache: {error}", file=sys.stderr)
            status = self._run_uncached()

        self._settings.add_to_journal(
            {
                "outcome": self._outcome(status),
                "sources": self._command.sources,
                "stages": self._work.stages,
                "entries": self._work.entries,
                "saved": sum(self._work.saved),
            }
        )
        if status < 0:
            print(f"{os.path.basename(self._command.program)} died due to signal {-status}", file=sys.stderr)
            return 128 - status
        return status

    def _outcome(self, status: int) -> str:
        """Return the journal's word for how the command ended."""
        if status:
            return "failed"
        if self._is_reused:
            return "reused"
        if self._command.sources:
            return "compiled"
        return "linked"

    @property
    def _caches_object(self) -> bool:
        return self._command.is_cacheable and _is_cache_usable(self._settings)

    def _run_in_stages(self) -> int:
        """Run an nvcc command stage by stage, and return its status. If a stage fails, nvcc itself is run."""
        nvcc = StagedNvcc(self._settings, self._command, self._slots)
        self._work = nvcc.work
        try:
            if self._caches_object:
                self._is_reused = CachedObject(self._settings, self._command, nvcc).obtain()
            else:
                files, warnings = nvcc.compile()
                sys.stderr.buffer.write(warnings)
                self._command.write_dependencies(files)
            return 0
        except subprocess.CalledProcessError as error:
            if error.returncode in _KILLED_STATUSES:
                return -9
        finally:
            nvcc.close()

        # Only nvcc itself can say for certain that the file does not compile, and its messages have the real paths.
        status = self._run_uncached()
        if status == 0:
            print("gpuwheel: warning: compiled without the cache, since a stage of nvcc failed alone", file=sys.stderr)
        return status

    def _run_whole(self) -> int:
        """Run the command as one process unless its object is in the cache, and return its status."""
        if not self._caches_object:
            return self._run_uncached()
        compiler = WholeCompiler(self._settings, self._command, self._slots)
        self._work = compiler.work
        try:
            self._is_reused = CachedObject(self._settings, self._command, compiler).obtain()
        except subprocess.CalledProcessError as error:
            return error.returncode
        return 0

    def _run_uncached(self) -> int:
        """Run the command as the build system gave it, and return its status."""
        compiler = WholeCompiler(self._settings, self._command, self._slots)
        self._work = compiler.work
        return compiler.run_as_given()


def _is_cache_usable(settings: WrapperSettings) -> bool:
    """Return whether whole commands can be cached, which needs both a cache and the tracer."""
    return bool(settings.writable_cache) and UNTRACED not in os.environ


def main() -> None:
    """Run the wrapper. Its arguments are the settings file, the real compiler, and the compiler's arguments."""
    # This interpreter's own files are no inputs, so the script in front has paused the tracer until all are loaded.
    for module in ("fcntl", "encodings.unicode_escape", "encodings.latin_1"):
        __import__(module)
    ask_tracer(RESUME)

    settings_file, program, *arguments = sys.argv[1:]
    settings = WrapperSettings(settings_file)
    job: Wrapper | Trial | None = None
    try:
        if os.path.basename(program) == "nvcc":
            arguments = adapt_nvcc_arguments(settings, program, arguments)
        arguments = add_reproducibility_flags(settings, program, arguments)
        if TRIAL not in os.environ:
            job = Wrapper(settings, CompileCommand(program, arguments))
        elif _is_cache_usable(settings):
            job = Trial(settings, [program, *arguments])
    except (OSError, ValueError):
        pass  # The compiler will say what is wrong.

    if job is None:
        os.execve(program, [program, *arguments], compiler_environment())
    sys.exit(job.run())
