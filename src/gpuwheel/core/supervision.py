"""Runs a user's command within a time limit, and ends whatever it leaves running."""

import math
import os
import queue
import shlex
import subprocess
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from gpuwheel.core import process, progress

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 1
"""How long to wait for the last output, if a process that the command has left keeps the pipe open."""


class TimedOutError(process.CommandError):
    """A command was stopped at its time limit."""


def run_supervised(
    command: process.Command, *, env: Mapping[str, str], cwd: Path, log: Path, seconds: float | None
) -> str:
    """Run a program as `process.run` does, but return when it ends, even if it has left processes in the background."""
    # The command's descendants are recognised by this variable. Its name is unique, so nested calls do not clash.
    mark = "GPUWHEEL_SUPERVISED_" + os.urandom(8).hex().upper()
    deadline = time.monotonic() + (seconds or math.inf)
    with log.open("a", encoding="utf-8", buffering=1) as stream:
        stream.write(f"$ {shlex.join(map(str, command))}\n")
        reading, writing = os.pipe()
        output = _Output(reading, stream)
        with os.fdopen(writing, "wb") as pipe:
            child = process.start_detached(command, env={**env, mark: "1"}, cwd=cwd, output=pipe, errors=pipe)
        status = None
        try:
            while status is None and time.monotonic() < deadline:
                process.check_time()
                with suppress(subprocess.TimeoutExpired):
                    status = child.wait(_POLL_SECONDS)
                output.pass_on()
            output.wait_for_end()
        finally:
            if child.poll() is None:
                process.kill_tree(child.pid)
            process.kill_group(child.pid)
            process.end_marked(mark, "1", grace=0)
        output.wait_for_end()
        output.pass_on()
    if status is None:
        raise TimedOutError(command, -9, output.text)
    if status != 0:
        raise process.CommandError(command, status, output.text)
    return output.text


class _Output:
    """Collects a command's output from a pipe.

    It reads in a thread of its own, so that the caller need not wait for background processes to close the pipe.
    """

    def __init__(self, descriptor: int, log: TextIO) -> None:
        self._log = log
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._lines: list[str] = []
        self._reader = threading.Thread(target=self._read, args=[descriptor], daemon=True)
        self._reader.start()

    @property
    def text(self) -> str:
        return "".join(self._lines)

    def pass_on(self) -> None:
        """Write the lines that have arrived to the log, and report them as progress."""
        for _ in range(self._waiting.qsize()):
            line = self._waiting.get().decode(errors="replace")
            self._lines.append(line)
            self._log.write(line)
            progress.output(line.rstrip())

    def wait_for_end(self) -> None:
        self._reader.join(_GRACE_SECONDS)

    def _read(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as pipe:
            for line in pipe:
                self._waiting.put(line)
