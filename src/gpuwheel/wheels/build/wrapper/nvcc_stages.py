"""Runs nvcc's stages in its place: in parallel, and each device stage only if its result is not in the cache.

A device stage's cache key covers its arguments and the contents of its inputs, which are preprocessed sources or PTX.
So the same PTX is never assembled twice, whatever file, edit or set of architectures it comes from.
"""

from __future__ import annotations

import os
import re
import subprocess
import threading
import time
from itertools import pairwise

from gpuwheel.wheels.build.wrapper import nvcc_script
from gpuwheel.wheels.build.wrapper.compile_command import CompileCommand
from gpuwheel.wheels.build.wrapper.nvcc_script import MAKE_MODULE_ID, MODULE_ID, NvccScript, Stage, UnknownScriptError
from gpuwheel.wheels.build.wrapper.settings import (
    WrapperSettings,
    compiler_environment,
    digest_of,
    read_file,
    write_file,
)
from gpuwheel.wheels.build.wrapper.slots import Slots
from gpuwheel.wheels.build.wrapper.work import Work

_ENTERED_FILE = re.compile(rb'\n# 1 "((?:[^"\\\n]|\\.)*)" 1\b')
_VARIABLES_OF_TOOLS = re.compile(r"(LIB)?NVVM(?!IR_LIBRARY_DIR).*|(CICC|PTX|EDG)(?!_PATH).*|LC_ALL|SOURCE_DATE_EPOCH")
# The id of a module that defines no external symbol ends with the time and the id of the process.
_RANDOM_END = re.compile(rb"_[0-9a-f]{8}_\d+$")


class StagedNvcc:
    """Runs one nvcc command stage by stage. A stage that fails raises CalledProcessError."""

    def __init__(self, settings: WrapperSettings, command: CompileCommand, slots: Slots) -> None:
        self.work = Work()
        self._settings = settings
        self._command = command
        self._slots = slots
        self._paths = settings.paths

        # Debug information records the folder of the intermediate files, so its name has to be the same each time.
        paths = [*command.sources, command.values.get("output", "")]
        stable_paths = [self._paths.stable(os.path.abspath(path)) for path in paths]
        self._folder = os.path.join(settings.home, "stages", settings.key(stable_paths)[:12])

        self._script: NvccScript | None = None
        self._messages: dict[Stage, bytes] = {}
        """What each stage that has ended printed."""
        self._files_read: dict[Stage, list[str]] = {}
        """The files that each preprocessing stage read."""
        self._owns_folder = False

    def list_files(self) -> list[str]:
        """Preprocess the source for the host and each architecture, and return the files that were read."""
        stages = [stage for stage in self._read_script().stages if stage.tool == nvcc_script.PREPROCESS]
        self._run_all(stages)

        files = list(self._command.sources)
        for stage in stages:
            files += self._files_read[stage]
        return list(dict.fromkeys(files))

    def compile(self) -> tuple[list[str], bytes]:
        """Run the stages that have not run yet, and return the files that were read and the warnings."""
        script = self._read_script()
        self._run_all(script.stages)
        messages = b"".join(self._messages[stage] for stage in script.stages)
        return self.list_files(), os.fsencode(script.warnings + self._paths.local(os.fsdecode(messages)))

    def close(self) -> None:
        """Remove the folder of intermediate files, if this command created it."""
        if self._owns_folder:
            for name in os.listdir(self._folder):
                os.unlink(os.path.join(self._folder, name))
            os.rmdir(self._folder)

    def _read_script(self) -> NvccScript:
        """Return the stages of the command. The first call creates their folder and runs `nvcc --dryrun`."""
        if self._script is None:
            try:
                os.mkdir(self._folder)
            except FileExistsError:
                raise UnknownScriptError("the same command is running already") from None
            self._owns_folder = True
            words = [*self._command.minimal_command(), "--dryrun", "--keep", "--keep-dir", self._folder]
            done = subprocess.run(words, env=compiler_environment(), capture_output=True, check=True)
            self._script = NvccScript(os.fsdecode(done.stderr), self._folder)
        return self._script

    def _run_all(self, stages: list[Stage]) -> None:
        """Run each stage that has not run yet, as soon as those before it have ended and a slot is free."""
        waiting = [stage for stage in stages if stage not in self._messages]
        ended = {stage: threading.Event() for stage in waiting}
        failures: list[Exception] = []

        def run_when_ready(stage: Stage) -> None:
            """Wait for a stage's predecessors, and run it unless another stage has failed."""
            try:
                for earlier in stage.waits_for:
                    if earlier in ended:
                        ended[earlier].wait()
                if not failures:
                    self._messages[stage] = self._restore_or_run(stage, failures)
            except Exception as error:
                failures.append(error)
            finally:
                ended[stage].set()

        for stage in waiting:
            threading.Thread(target=run_when_ready, args=[stage], daemon=True).start()
        for event in ended.values():
            event.wait()
        if failures:
            raise failures[0]

    def _restore_or_run(self, stage: Stage, failures: list[Exception]) -> bytes:
        """Take a stage's outputs from the cache or run the stage, and return its messages."""
        name = ""
        if stage.tool in nvcc_script.DEVICE_TOOLS and self._settings.writable_cache:
            name = f"objects/stages/{self._key(stage)}"
            if entries := self._settings.load(name):
                seconds, messages, *contents = entries[0]
                for path, content in zip(stage.outputs, contents, strict=True):
                    write_file(path, content)
                self.work.add_reused(name, float(seconds))
                return messages

        with self._slots.acquire():
            if failures:
                return b""
            started = time.monotonic()
            messages = self._run(stage)
            elapsed = time.monotonic() - started
        self.work.add_stage(stage.tool, stage.architecture, elapsed)

        if name:
            self._settings.save(name, [b"%.2f" % elapsed, messages, *map(read_file, stage.outputs)])
            self.work.entries.append(name)
        return messages

    def _run(self, stage: Stage) -> bytes:
        """Run a stage so that its outputs are the same on every machine, and return its messages."""
        if stage.tool in nvcc_script.DEVICE_TOOLS:
            return self._run_device_tool(stage)

        line = re.sub(r'--ident="[^"]*"', lambda match: self._paths.stable(match[0]), stage.line)
        messages = self._execute(["/bin/sh", "-c", line])
        if stage.tool == nvcc_script.PREPROCESS:
            self._finish_preprocessing(stage)
        return messages

    def _run_device_tool(self, stage: Stage) -> bytes:
        """Run cudafe++, cicc or ptxas and return its messages. A tool that chose a random module id runs again."""
        words = self._with_stable_source_names(stage.words)
        messages = self._execute(words)
        if stage.makes_module_id and self._replace_random_module_id(stage.value_of(MODULE_ID)):
            messages = self._execute([word for word in words if word != MAKE_MODULE_ID])

        stub = stage.value_of("--stub_file_name")
        if stub in stage.outputs:
            # The stub names itself in line markers, and its name changes with the number of architectures.
            write_file(stub, read_file(stub).replace(b'"%b"' % os.fsencode(stub), b'"cudafe1.stub.c"'))
        return messages

    def _execute(self, words: list[str]) -> bytes:
        """Run a program with the variables that nvcc would set, and return what it printed."""
        assert self._script is not None
        env = compiler_environment() | self._script.variables
        return subprocess.run(words, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True).stdout

    def _finish_preprocessing(self, stage: Stage) -> None:
        """Record the files that the preprocessor read, and take this machine's folders out of its output."""
        (path,) = stage.outputs
        text = read_file(path)

        files = []
        for escaped in dict.fromkeys(_ENTERED_FILE.findall(text)):
            name = os.fsdecode(escaped.decode("unicode_escape").encode("latin-1"))
            if not name.startswith("<"):  # Such as <built-in>.
                files.append(name)
        self._files_read[stage] = files

        write_file(path, self._paths.in_line_markers(text))

    def _with_stable_source_names(self, words: list[str]) -> list[str]:
        """Return a device stage's words with the source's path in its machine-independent form.

        The tools hash that path into the names of anonymous namespaces.
        """
        stable_words = list(words)
        for position, (option, word) in enumerate(pairwise(words), start=1):
            if option in nvcc_script.SOURCE_NAMES:
                stable_words[position] = self._paths.stable(word)
        return stable_words

    def _replace_random_module_id(self, file: str) -> bool:
        """Replace the random end of a module id with a fixed one, and return whether the id changed.

        From CUDA 12.9 on, --frandom-seed does the same.
        """
        module_id = read_file(file)
        stable_id = _RANDOM_END.sub(b"_%08x" % self._command.random_seed(self._paths), module_id)
        write_file(file, stable_id)
        return stable_id != module_id

    def _key(self, stage: Stage) -> str:
        """Return the cache key of a device stage: a digest of everything that its outputs depend on."""
        inputs, outputs = stage.inputs, stage.outputs
        parts = [stage.tool]
        if stage.makes_module_id:
            parts.append(str(self._command.random_seed(self._paths)))

        words = self._with_stable_source_names(stage.words)
        for option, word in pairwise(words):
            if word in inputs:
                parts.append(digest_of(word))
            elif word in outputs or option == MODULE_ID:
                parts.append(os.path.splitext(word)[1])
            else:
                parts.append(word)
                if option not in nvcc_script.SOURCE_NAMES:
                    parts += map(digest_of, _files_named_in(word))

        variables = []
        for name, value in os.environ.items():
            if _VARIABLES_OF_TOOLS.fullmatch(name):
                variables.append(f"{name}={value}")
        return self._settings.key([*parts, *sorted(variables)])


def _files_named_in(word: str) -> list[str]:
    """Return the files that an argument names, such as one with more options for ptxas."""
    files = []
    for piece in re.split("[=,]", word):
        name = piece.removeprefix("@")
        if not piece.startswith("-") and os.path.isfile(name):
            files.append(name)
    return files
