"""Runs nvcc's stages in its place: side by side, and each device stage only if the cache lacks its result.

A device stage is named by its arguments and the contents of its inputs, which are preprocessed sources or PTX. So the
same PTX is never assembled twice, whatever file, edit or set of architectures it comes from.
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
    """Carries out one nvcc command. A stage that fails raises CalledProcessError."""

    def __init__(self, settings: WrapperSettings, command: CompileCommand, slots: Slots) -> None:
        self.work = Work()
        self._settings, self._command, self._slots = settings, command, slots
        self._paths = settings.paths
        # Debug information holds this folder's name, so it has to be the same each time.
        named = [os.path.abspath(path) for path in (*command.sources, command.values.get("output", ""))]
        self._folder = os.path.join(settings.home, "stages", settings.key(list(map(self._paths.stable, named)))[:12])
        self._script: NvccScript | None = None
        self._messages: dict[Stage, bytes] = {}
        """Those of the stages that have ended."""
        self._listed: dict[Stage, list[str]] = {}
        self._owns_folder = False

    def list_files(self) -> list[str]:
        """Preprocess the source for the host and for each architecture, and return the files that were read."""
        stages = [stage for stage in self._read_script().stages if stage.tool == nvcc_script.PREPROCESS]
        self._run_all(stages)
        return list(dict.fromkeys([*self._command.sources, *(name for each in stages for name in self._listed[each])]))

    def compile(self) -> tuple[list[str], bytes]:
        """Run the stages that are left. Return the files that were read, and the warnings."""
        script = self._read_script()
        self._run_all(script.stages)
        messages = b"".join(self._messages[stage] for stage in script.stages)
        return self.list_files(), os.fsencode(script.warnings + self._paths.local(os.fsdecode(messages)))

    def close(self) -> None:
        if self._owns_folder:
            for name in os.listdir(self._folder):
                os.unlink(os.path.join(self._folder, name))
            os.rmdir(self._folder)

    def _read_script(self) -> NvccScript:
        if self._script is None:
            try:
                os.mkdir(self._folder)
            except FileExistsError:
                raise UnknownScriptError("the same command is running already") from None
            self._owns_folder = True
            words = [*self._command.without_extras(), "--dryrun", "--keep", "--keep-dir", self._folder]
            done = subprocess.run(words, env=compiler_environment(), capture_output=True, check=True)
            self._script = NvccScript(os.fsdecode(done.stderr), self._folder)
        return self._script

    def _run_all(self, stages: list[Stage]) -> None:
        """Run each stage that has not run yet, as soon as those before it have ended and a slot is free."""
        waiting = [stage for stage in stages if stage not in self._messages]
        ended = {stage: threading.Event() for stage in waiting}
        failures: list[Exception] = []

        def run_in_turn(stage: Stage) -> None:
            try:
                for earlier in stage.waits_for:
                    if earlier in ended:
                        ended[earlier].wait()
                if not failures:
                    self._messages[stage] = self._obtain(stage, failures)
            except Exception as error:
                failures.append(error)
            finally:
                ended[stage].set()

        for stage in waiting:
            threading.Thread(target=run_in_turn, args=[stage], daemon=True).start()
        for event in ended.values():
            event.wait()
        if failures:
            raise failures[0]

    def _obtain(self, stage: Stage, failures: list[Exception]) -> bytes:
        """Get a stage's outputs, from the cache or by running it, and return its messages."""
        is_cached = stage.tool in nvcc_script.DEVICE_TOOLS and self._settings.writable
        name = f"objects/stages/{self._key(stage)}" if is_cached else ""
        for seconds, messages, *contents in self._settings.load(name) if name else ():
            for path, content in zip(stage.outputs, contents, strict=True):
                write_file(path, content)
            self.work.add_reused(name, float(seconds))
            return messages

        with self._slots.hold():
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
        if stage.tool not in nvcc_script.DEVICE_TOOLS:
            line = re.sub(r'--ident="[^"]*"', lambda match: self._paths.stable(match[0]), stage.line)
            messages = self._execute(["/bin/sh", "-c", line])
            if stage.tool == nvcc_script.PREPROCESS:
                self._finish_preprocessing(stage)
            return messages
        words = self._with_stable_source_names(stage.words)
        messages = self._execute(words)
        if stage.makes_module_id and self._replace_random_module_id(stage.value_of(MODULE_ID)):
            messages = self._execute([word for word in words if word != MAKE_MODULE_ID])
        if (stub := stage.value_of("--stub_file_name")) in stage.outputs:
            # It names itself in line markers, and its name changes with the number of architectures.
            write_file(stub, read_file(stub).replace(b'"%b"' % os.fsencode(stub), b'"cudafe1.stub.c"'))
        return messages

    def _execute(self, words: list[str]) -> bytes:
        assert self._script is not None
        env = compiler_environment() | self._script.variables
        return subprocess.run(words, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True).stdout

    def _finish_preprocessing(self, stage: Stage) -> None:
        """Note the files that were read, and take this machine's folders out of the result."""
        (path,) = stage.outputs
        text = read_file(path)
        names = dict.fromkeys(_ENTERED_FILE.findall(text))
        unescaped = (os.fsdecode(name.decode("unicode_escape").encode("latin-1")) for name in names)
        self._listed[stage] = [name for name in unescaped if not name.startswith("<")]
        write_file(path, self._paths.in_line_markers(text))

    def _with_stable_source_names(self, words: list[str]) -> list[str]:
        """Return a device stage's words. It hashes the source's path into the names of anonymous namespaces."""
        pairs = zip(["", *words], words, strict=False)
        return [self._paths.stable(word) if option in nvcc_script.SOURCE_NAMES else word for option, word in pairs]

    def _replace_random_module_id(self, file: str) -> bool:
        """Do what --frandom-seed does from CUDA 12.9 on. Say whether the id was changed."""
        module_id = read_file(file)
        steady = _RANDOM_END.sub(b"_%08x" % self._command.seed(self._paths), module_id)
        write_file(file, steady)
        return steady != module_id

    def _key(self, stage: Stage) -> str:
        """Return a digest of all that a device stage's outputs follow from."""
        inputs, outputs = stage.inputs, stage.outputs
        parts = [stage.tool]
        if stage.makes_module_id:
            parts.append(str(self._command.seed(self._paths)))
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
        variables = sorted(
            f"{name}={value}" for name, value in os.environ.items() if _VARIABLES_OF_TOOLS.fullmatch(name)
        )
        return self._settings.key([*parts, *variables])


def _files_named_in(word: str) -> list[str]:
    """Return the files that an argument names, such as one with more options for ptxas."""
    names = [name.removeprefix("@") for name in re.split("[=,]", word) if not name.startswith("-")]
    return [name for name in names if os.path.isfile(name)]
