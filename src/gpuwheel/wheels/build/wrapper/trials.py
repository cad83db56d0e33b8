"""Remembers nvcc's answers to a build system's trials, which take CMake several seconds at each configuration."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import time

from gpuwheel.wheels.build.trace.accesses import Accesses
from gpuwheel.wheels.build.wrapper.compile_command import relevant_variables
from gpuwheel.wheels.build.wrapper.object_inputs import UncacheableCommandError, UnlistedInputs, observed
from gpuwheel.wheels.build.wrapper.settings import (
    WrapperSettings,
    compiler_environment,
    digest_of,
    read_file,
    write_file,
)

_RANDOM_NAME = re.compile(r"cmTC_[0-9a-f]{5}\b|TryCompile-\w{6}\b|meson-private/tmp\w{8}\b")
_ABOUT_THE_COMPILER = re.compile(r"CMakeCUDACompiler(Id|ABI)\.cu")


def is_about_the_compiler(arguments: list[str]) -> bool:
    """Say whether a trial is one by which CMake learns about nvcc itself, and so needs no particular architecture."""
    return any(map(_ABOUT_THE_COMPILER.search, arguments))


class Trial:
    """One call of nvcc in a trial. It is replayed for as long as all that it was seen to use is as it was."""

    def __init__(self, settings: WrapperSettings, words: list[str]) -> None:
        self._settings, self._words = settings, words
        self._random_names = list(dict.fromkeys(_RANDOM_NAME.findall(" ".join([os.getcwd(), *words]))))
        self._inputs = UnlistedInputs(settings, self._with_placeholders, self._with_random_names, search="")
        sources = [word for word in words if word.endswith(".cu") and os.path.isfile(word)]
        parts = [os.getcwd(), *words, *relevant_variables(), *map(digest_of, sources)]
        self._name = f"objects/trials/{settings.key(list(map(self._with_placeholders, parts)))}"

    def run(self) -> int:
        """Replay the trial or run it, and return its status."""
        if self._replay():
            return 0
        started = time.monotonic()
        with observed(self._settings) as seen:
            done = subprocess.run(self._words, env=compiler_environment(), capture_output=True, check=False)
        sys.stdout.buffer.write(done.stdout)
        sys.stderr.buffer.write(done.stderr)
        if done.returncode == 0:
            try:
                self._keep(seen, [done.stdout, done.stderr], time.monotonic() - started)
            except (UncacheableCommandError, OSError):
                return 0  # It runs again next time.
        return done.returncode

    def _replay(self) -> bool:
        for seconds, inputs, listing, *stored in self._settings.load(self._name):
            if self._inputs.still_hold(inputs):
                output, messages, *contents = (self._with_random_names(each.decode("latin-1")) for each in stored)
                for (path, mode), content in zip(json.loads(listing).items(), contents, strict=True):
                    write_file(self._with_random_names(path), content.encode("latin-1"))
                    os.chmod(self._with_random_names(path), mode)
                sys.stdout.buffer.write(output.encode("latin-1"))
                sys.stderr.buffer.write(messages.encode("latin-1"))
                self._note_in_journal(float(seconds))
                return True
        return False

    def _keep(self, seen: Accesses, streams: list[bytes], seconds: float) -> None:
        written = self._inputs.written(seen)
        listing = json.dumps({self._with_placeholders(path): os.stat(path).st_mode & 0o777 for path in written})
        contents = (self._with_placeholders(each.decode("latin-1")) for each in (*streams, *map(read_file, written)))
        stored = [content.encode("latin-1") for content in contents]
        self._settings.save(
            self._name, [b"%.2f" % seconds, self._inputs.describe(seen, set()), listing.encode(), *stored]
        )
        self._note_in_journal(0)

    def _note_in_journal(self, saved: float) -> None:
        self._settings.add_to_journal({"outcome": "tried", "entries": [self._name], "saved": saved})

    def _with_placeholders(self, text: str) -> str:
        for number, name in enumerate(self._random_names):
            text = text.replace(name, _placeholder(name, number))
        return text

    def _with_random_names(self, text: str) -> str:
        for number, name in enumerate(self._random_names):
            text = text.replace(_placeholder(name, number), name)
        return text


def _placeholder(name: str, number: int) -> str:
    """Return what stands for a random name. It is as long, so that a binary file stays whole."""
    return f"{name[:-5]}<{number:03}>" if name.startswith("cmTC") else f"<trial{number}>".ljust(len(name), "~")
