"""Caches nvcc's results in trials, the tiny test programs with which a build system probes the compiler.

Without the cache, these take CMake several seconds at each configuration.
"""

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
    """Return whether a trial is one in which CMake identifies nvcc, and so needs no particular architecture."""
    return any(map(_ABOUT_THE_COMPILER.search, arguments))


class Trial:
    """One call of nvcc in a trial. Its result is replayed for as long as every path that it used is unchanged."""

    def __init__(self, settings: WrapperSettings, words: list[str]) -> None:
        self._settings = settings
        self._words = words
        self._random_names = list(dict.fromkeys(_RANDOM_NAME.findall(" ".join([os.getcwd(), *words]))))
        self._inputs = UnlistedInputs(settings, self._with_placeholders, self._with_random_names, search="")
        sources = [word for word in words if word.endswith(".cu") and os.path.isfile(word)]
        parts = [os.getcwd(), *words, *relevant_variables(), *map(digest_of, sources)]
        self._name = f"objects/trials/{settings.key(list(map(self._with_placeholders, parts)))}"

    def run(self) -> int:
        """Replay the trial from the cache or run it, and return its status."""
        if self._replay():
            return 0

        started = time.monotonic()
        with observed(self._settings) as seen:
            done = subprocess.run(self._words, env=compiler_environment(), capture_output=True, check=False)
        sys.stdout.buffer.write(done.stdout)
        sys.stderr.buffer.write(done.stderr)
        if done.returncode == 0:
            try:
                self._save(seen, [done.stdout, done.stderr], time.monotonic() - started)
            except (UncacheableCommandError, OSError):
                return 0  # It runs again next time.
        return done.returncode

    def _replay(self) -> bool:
        """Restore the files and output of an earlier run whose inputs are unchanged. Returns whether there was one."""
        for seconds, inputs, listing, *stored in self._settings.load(self._name):
            if not self._inputs.are_unchanged(inputs):
                continue

            stdout, stderr, *contents = (self._with_random_names(part.decode("latin-1")) for part in stored)
            modes = json.loads(listing)
            for (stored_path, mode), content in zip(modes.items(), contents, strict=True):
                path = self._with_random_names(stored_path)
                write_file(path, content.encode("latin-1"))
                os.chmod(path, mode)
            sys.stdout.buffer.write(stdout.encode("latin-1"))
            sys.stderr.buffer.write(stderr.encode("latin-1"))
            self._add_to_journal(float(seconds))
            return True
        return False

    def _save(self, seen: Accesses, streams: list[bytes], seconds: float) -> None:
        """Store the files that the trial wrote and its output `streams`, with placeholders for the random names."""
        written = self._inputs.files_written(seen)
        modes = {self._with_placeholders(path): os.stat(path).st_mode & 0o777 for path in written}
        stored = []
        for content in (*streams, *map(read_file, written)):
            stored.append(self._with_placeholders(content.decode("latin-1")).encode("latin-1"))

        inputs = self._inputs.describe(seen, set())
        self._settings.save(self._name, [b"%.2f" % seconds, inputs, json.dumps(modes).encode(), *stored])
        self._add_to_journal(0)

    def _add_to_journal(self, saved: float) -> None:
        self._settings.add_to_journal({"outcome": "tried", "entries": [self._name], "saved": saved})

    def _with_placeholders(self, text: str) -> str:
        """Return a text with placeholders instead of the build system's random names for this trial."""
        for number, name in enumerate(self._random_names):
            text = text.replace(name, _placeholder(name, number))
        return text

    def _with_random_names(self, text: str) -> str:
        """Return a stored text with this trial's random names instead of the placeholders."""
        for number, name in enumerate(self._random_names):
            text = text.replace(_placeholder(name, number), name)
        return text


def _placeholder(name: str, number: int) -> str:
    """Return the placeholder for a random name. It has the same length, so that offsets in a binary stay right."""
    if name.startswith("cmTC"):
        return f"{name[:-5]}<{number:03}>"
    return f"<trial{number}>".ljust(len(name), "~")
