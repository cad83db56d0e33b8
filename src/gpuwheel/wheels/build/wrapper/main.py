"""Adapts a compiler's command to the cell, and has it carried out in the cheapest way that is safe."""

from __future__ import annotations

import os
import subprocess
import sys
import zlib

from gpuwheel.wheels.build.trace.accesses import RESUME, UNTRACED
from gpuwheel.wheels.build.wrapper.compile_command import CompileCommand
from gpuwheel.wheels.build.wrapper.flags import for_nvcc, for_the_same_bytes
from gpuwheel.wheels.build.wrapper.nvcc_script import UnknownScriptError
from gpuwheel.wheels.build.wrapper.nvcc_stages import StagedNvcc
from gpuwheel.wheels.build.wrapper.object_inputs import UncacheableCommandError, ask_tracer
from gpuwheel.wheels.build.wrapper.objects import CachedObject
from gpuwheel.wheels.build.wrapper.settings import TRIAL, WrapperSettings, compiler_environment
from gpuwheel.wheels.build.wrapper.slots import Slots
from gpuwheel.wheels.build.wrapper.trials import Trial
from gpuwheel.wheels.build.wrapper.whole_compiler import WholeCompiler
from gpuwheel.wheels.build.wrapper.work import Work

_FAULTS_OF_THE_CACHE = (UncacheableCommandError, UnknownScriptError, OSError, ValueError, zlib.error)
_KILLED = (-9, 137)


class Wrapper:
    def __init__(self, settings: WrapperSettings, command: CompileCommand) -> None:
        self._settings, self._command = settings, command
        self._slots = Slots(settings)
        self._work = Work()
        self._is_reused = False

    def run(self) -> int:
        """Carry out the command, note it in the journal, and return its status."""
        command = self._command
        try:
            status = self._in_stages() if command.can_be_split else self._as_a_whole()
        except _FAULTS_OF_THE_CACHE as error:
            print(f"gpuwheel: warning: compiling without the cache: {error}", file=sys.stderr)
            status = self._as_given()

        outcome = "reused" if self._is_reused else "compiled" if command.sources else "linked"
        line = {"outcome": "failed" if status else outcome, "sources": command.sources, "stages": self._work.stages}
        self._settings.add_to_journal({**line, "entries": self._work.entries, "saved": sum(self._work.saved)})
        if status < 0:
            print(f"{os.path.basename(command.program)} died due to signal {-status}", file=sys.stderr)
        return 128 - status if status < 0 else status

    @property
    def _caches_object(self) -> bool:
        return self._command.is_cacheable and _is_cache_usable(self._settings)

    def _in_stages(self) -> int:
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
            if error.returncode in _KILLED:
                return -9
        finally:
            nvcc.close()
        # nvcc itself has the last word on whether the file compiles, and its messages have the true paths.
        status = self._as_given()
        if status == 0:
            print("gpuwheel: warning: compiled without the cache, since a stage of nvcc failed alone", file=sys.stderr)
        return status

    def _as_a_whole(self) -> int:
        if not self._caches_object:
            return self._as_given()
        compiler = WholeCompiler(self._settings, self._command, self._slots)
        self._work = compiler.work
        try:
            self._is_reused = CachedObject(self._settings, self._command, compiler).obtain()
        except subprocess.CalledProcessError as error:
            return error.returncode
        return 0

    def _as_given(self) -> int:
        compiler = WholeCompiler(self._settings, self._command, self._slots)
        self._work = compiler.work
        return compiler.run_as_given()


def _is_cache_usable(settings: WrapperSettings) -> bool:
    """Say whether whole commands can be cached, which takes the tracer."""
    return bool(settings.writable) and UNTRACED not in os.environ


def main() -> None:
    # This interpreter's own files are no inputs, so the script in front has paused the tracer until all are loaded.
    for module in ("fcntl", "encodings.unicode_escape", "encodings.latin_1"):
        __import__(module)
    ask_tracer(RESUME)
    settings_file, program, *arguments = sys.argv[1:]
    settings = WrapperSettings(settings_file)
    job: Wrapper | Trial | None = None
    try:
        if os.path.basename(program) == "nvcc":
            arguments = for_nvcc(settings, program, arguments)
        arguments = for_the_same_bytes(settings, program, arguments)
        if TRIAL not in os.environ:
            job = Wrapper(settings, CompileCommand(program, arguments))
        elif _is_cache_usable(settings):
            job = Trial(settings, [program, *arguments])
    except (OSError, ValueError):
        pass  # The compiler will say what is wrong.
    if job is None:
        os.execve(program, [program, *arguments], compiler_environment())
    sys.exit(job.run())
