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

# Every process of a step inherits this, whatever session or group it moves to.
_MARK = "GPUWHEEL_STEP"
_ENDING = re.compile(rb"\w+ (\d+)\n")
_READ_SIZE = 2**18
_BUSY = 2**11
_LONGEST_LINE = 2**20
_LONGEST_SECRET = 2**16


class JobShell:
    def __init__(self, shell: process.InteractiveProcess, log: JobLog, name: str) -> None:
        self._shell = shell
        self._log = log
        self._name = name
        self._steps = 0
        self._pending = b""

    def run(self, command: Sequence[str], env: Mapping[str, str], cwd: Path, must_stop: Callable[[], bool]) -> int:
        """Return the exit status. While `must_stop` says so, the step's processes are ended."""
        if sys.platform == "win32":
            raise OSError("workflows do not run on Windows")
        self._steps += 1
        mark, token = f"{self._name}-{self._steps}-", os.urandom(12).hex()
        self._shell.send(_script(command, {**env, _MARK: mark}, cwd, token))
        waiting = select.poll()
        waiting.register(self._shell.output, select.POLLIN)
        while True:
            if must_stop():
                process.end_marked(_MARK, mark, grace=2, interrupts_first=True)
            if not waiting.poll(100):
                continue
            data = os.read(self._shell.output, _READ_SIZE)
            if not data:
                self._pass_on(self._pending + b"\n" if self._pending else b"")
                remedy = "The lines above may say why. `kill 0` does this; use `kill $(jobs -p)` instead."
                raise GpuwheelError("the job's shell has ended", remedy=remedy)
            data = self._pending + data
            # \x01 is rare, and the search for one byte is the fast one.
            if b"\x01" in data and (at := data.find(token.encode())) > 0 and (found := _ENDING.match(data, at)):
                self._pending = data[found.end() :]
                before = data[: at - 1]
                self._pass_on(before if before.endswith(b"\n") or not before else before + b"\n")
                return int(found[1])
            self._take_lines(data)
            if _BUSY < len(data) < _READ_SIZE:
                time.sleep(0.001)  # Let the pipe fill: waking for every write costs both sides more than the bytes do.

    def write_in_memory(self, name: str, text: str) -> str:
        """Have the shell write a file that ends with its sandbox or container, and return its path in there."""
        path = f"/dev/shm/{name}"
        self._shell.send(os.fsencode(f"printf %s {shlex.quote(text)} > {path}\n".replace("\0", "")))
        return path

    def _take_lines(self, data: bytes) -> None:
        cut = data.rfind(b"\n") + 1
        self._pass_on(data[:cut])
        self._pending = data[cut:]
        if len(self._pending) > _LONGEST_LINE:
            # Masked first, so that the cut cannot fall inside a secret.
            masked = self._log.masker.mask(self._pending)
            self._pass_on(masked[:-_LONGEST_SECRET] + b"\n")
            self._pending = masked[-_LONGEST_SECRET:]

    def _pass_on(self, lines: bytes) -> None:
        if lines:
            self._log.feed(lines)


@contextmanager
def started(launch: Launch, log: JobLog) -> Iterator[JobShell]:
    _keep_freed_memory()
    name = os.urandom(8).hex()
    try:
        with process.conversation(launch.command, env=launch.env) as shell:
            yield JobShell(shell, log, name)
    finally:
        if launch.clean_up:
            with suppress(process.CommandError):  # It has usually ended with its shell.
                process.capture(launch.clean_up, env=launch.env)
        if not launch.ends_with_shell:
            process.end_marked(_MARK, name, grace=0)


@cache
def _keep_freed_memory() -> None:
    """glibc gives the buffers of each chunk of output back to the system, unless it has once freed a larger one."""
    bytes(8 * _READ_SIZE)


def _script(command: Sequence[str], env: Mapping[str, str], cwd: Path, token: str) -> bytes:
    """Variables travel through the pipe, where no list of processes shows them."""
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
