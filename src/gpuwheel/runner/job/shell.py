"""A job's shell, which runs the processes of its steps one after another."""

import os
import re
import select
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.runner.logs.job_log import JobLog
from gpuwheel.runner.machine.isolation import Launch

# Every process of a step inherits this variable, so it can be found even after it has left its process group.
_MARKER_VARIABLE = "GPUWHEEL_STEP"
_END_OF_STEP = re.compile(rb"\w+ (\d+)\n")
_READ_SIZE = 2**18
# After a read of more than this, the step is taken to be writing quickly.
_BUSY_READ_SIZE = 2**11
_LONGEST_LINE = 2**20
_LONGEST_SECRET = 2**16


class JobShell:
    """The one long-lived shell in a job's sandbox or container, which starts each of its steps."""

    def __init__(self, shell: process.InteractiveProcess, log: JobLog, name: str) -> None:
        self._shell = shell
        self._log = log
        self._name = name
        self._steps = 0
        self._pending = b""
        """The output after the last line break, which has not been logged yet."""

    def run(self, command: Sequence[str], env: Mapping[str, str], cwd: Path, must_stop: Callable[[], bool]) -> int:
        """Run a command, log its output and return its exit status. While `must_stop` says so, its processes are ended.

        After the command, the shell prints a random token and the status, which is how its end is recognised.
        """
        if sys.platform == "win32":
            raise OSError("workflows do not run on Windows")
        self._steps += 1
        marker = f"{self._name}-{self._steps}-"
        token = os.urandom(12).hex()
        self._shell.send(_step_script(command, {**env, _MARKER_VARIABLE: marker}, cwd, token))

        poller = select.poll()
        poller.register(self._shell.output, select.POLLIN)
        while True:
            if must_stop():
                process.end_marked(_MARKER_VARIABLE, marker, grace=2, interrupts_first=True)
            if not poller.poll(100):
                continue

            data = os.read(self._shell.output, _READ_SIZE)
            if not data:
                self._log_last_lines(self._pending)
                remedy = "The lines above may say why. `kill 0` does this; use `kill $(jobs -p)` instead."
                raise GpuwheelError("the job's shell has ended", remedy=remedy)
            data = self._pending + data

            # The token follows a \x01. That byte is rare, and the search for one byte is the fast one.
            if b"\x01" in data and (ending := _find_end_of_step(data, token)):
                self._pending = data[ending.end() :]
                self._log_last_lines(data[: ending.start() - 1])
                return int(ending[1])

            self._log_whole_lines(data)
            if _BUSY_READ_SIZE < len(data) < _READ_SIZE:
                time.sleep(0.001)  # Let the pipe fill: waking for every write costs both sides more than the bytes do.

    def write_in_memory(self, name: str, text: str) -> str:
        """Have the shell write a file that ends with its sandbox or container, and return its path in there."""
        path = f"/dev/shm/{name}"
        self._shell.send(os.fsencode(f"printf %s {shlex.quote(text)} > {path}\n".replace("\0", "")))
        return path

    def _log_whole_lines(self, data: bytes) -> None:
        """Log the output up to its last line break, and keep the rest for later, unless that has grown too long."""
        end = data.rfind(b"\n") + 1
        if end:
            self._log.feed(data[:end])
        self._pending = data[end:]

        if len(self._pending) > _LONGEST_LINE:
            # It is masked first, so that the cut cannot fall inside a secret.
            masked = self._log.masker.mask(self._pending)
            self._log.feed(masked[:-_LONGEST_SECRET] + b"\n")
            self._pending = masked[-_LONGEST_SECRET:]

    def _log_last_lines(self, data: bytes) -> None:
        """Log the end of a step's output, with a line break added if it has none."""
        if not data:
            return
        if not data.endswith(b"\n"):
            data += b"\n"
        self._log.feed(data)


def _find_end_of_step(data: bytes, token: str) -> re.Match[bytes] | None:
    """Find the whole line with the token and the exit status, which is the match's first group."""
    position = data.find(token.encode())
    if position <= 0:
        return None
    return _END_OF_STEP.match(data, position)


@contextmanager
def open_shell(launch: Launch, log: JobLog) -> Iterator[JobShell]:
    """Start a job's shell, and at the end of the block end it and every process that its steps have left."""
    _keep_freed_memory()
    name = os.urandom(8).hex()
    try:
        with process.start_interactive(launch.command, env=launch.env) as shell:
            yield JobShell(shell, log, name)
    finally:
        if launch.clean_up:
            with suppress(process.CommandError):  # It has usually ended with its shell.
                process.capture(launch.clean_up, env=launch.env)
        if not launch.ends_with_shell:
            process.end_marked(_MARKER_VARIABLE, name, grace=0)


@cache
def _keep_freed_memory() -> None:
    """Allocate and free one large block, so that glibc keeps the buffers for a step's output and reuses them.

    Otherwise it gives the buffers of each chunk of output back to the system.
    """
    bytes(8 * _READ_SIZE)


def _step_script(command: Sequence[str], env: Mapping[str, str], cwd: Path, token: str) -> bytes:
    """Return the shell code that runs a command, and then prints the token and the command's exit status.

    The variables are part of the code, which travels through a pipe, so no list of processes shows them.
    """
    exported, others = [], []
    for name, value in env.items():
        word = "'" + f"{name}={value}".replace("'", "'\\''") + "'"
        if name.isidentifier() and name.isascii():
            exported.append(word)
        else:
            others.append(word)

    program = shlex.join(command)
    if others:  # A shell cannot export a name such as INPUT_NODE-VERSION.
        program = " ".join(["env", "--", *others, program])

    # A container's own PATH follows what the job has added.
    path = 'PATH="${GPUWHEEL_PATH:+$GPUWHEEL_PATH:}$PATH"; unset GPUWHEEL_PATH'
    step = f"cd {shlex.quote(str(cwd))} || exit; export {' '.join(exported)}; {path}; exec {program}"
    return os.fsencode(f"({step}) </dev/null 2>&1; printf '\\001%s %d\\n' {token} $?\n".replace("\0", ""))
