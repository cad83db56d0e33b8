"""Shows a run as it happens: a table of running jobs on a terminal, and plain lines or only failures elsewhere."""

import shlex
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from gpuwheel.core.terminal import ESCAPE_SEQUENCE, console, is_terminal, one_line, show, status
from gpuwheel.runner.events import Event, JobChanged, JobOutput, Listener, RunStarted, StepStarted
from gpuwheel.runner.store.records import JobRecord

if TYPE_CHECKING:
    from rich.table import Table

# Without escape and the other controls, a log can neither move the cursor nor retitle the window.
_CONTROLS = bytes(range(9)) + bytes(range(11, 32)) + b"\x7f"
_TAIL_LINES = 25


def _plain_output(lines: bytes) -> bytes:
    """Prepare a job's output for printing: remove escape sequences and carriage returns, and rewrite markers."""
    if b"\x1b" in lines:
        lines = ESCAPE_SEQUENCE.sub("", lines.decode(errors="replace")).encode()
    if b"\r" in lines:
        lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"#" in lines:
        lines = (
            lines.replace(b"##[step]", b"> ")
            .replace(b"##[substep]", b"> ")
            .replace(b"##[endgroup]\n", b"")
            .replace(b"##[group]", b"")
            .replace(b"##[", b"##\\[")
        )
    return lines


@contextmanager
def watching(stream: BinaryIO, *, plain: bool, only_failures: bool = False) -> Iterator[Listener]:
    """Yield the listener that shows a run.

    `plain` asks for every line of every job. So does output that is no terminal, unless `only_failures` is set.
    """
    if plain:
        yield _LinePrinter(stream)
        return
    if not is_terminal(stderr=True):
        if only_failures:
            yield _FailurePrinter(stream)
        else:
            yield _LinePrinter(stream)
        return
    from rich.live import Live

    board = _StatusBoard()
    with Live(get_renderable=board.table, console=console(stderr=True), transient=True, refresh_per_second=4):
        yield board


def print_log(job: JobRecord, file: Path, stream: BinaryIO) -> None:
    """Print a stored log in the same form as the output of a running job."""
    printer = _LinePrinter(stream)
    with file.open("rb") as log:
        while chunk := log.read(2**20) + log.readline():
            if not chunk.endswith(b"\n"):
                chunk += b"\n"
            printer(JobOutput(job, chunk))


def _announce(event: RunStarted) -> None:
    """Print the notices of a run that has started, and then its number and title unless it is a dry run."""
    for notice in event.notices:
        show(status("warning"), " ", notice, stderr=True)
    if event.run.id:
        show(f"Run {event.run.id}: {one_line(event.run.title)} ({event.run.event}, {event.run.ref})", stderr=True)


class _LinePrinter:
    """A listener that prints every line of every job, after the job's name."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._is_terminal = stream.isatty()
        self._is_dry = False

    def __call__(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            self._is_dry = event.run.id is None
            _announce(event)
        elif self._is_dry:
            return  # The table at the end says it all.
        elif isinstance(event, JobOutput):
            self._write(event.job, _plain_output(event.lines))
        elif isinstance(event, JobChanged) and event.job.conclusion not in ("running", "planned", "queued"):
            self._write(event.job, f"{event.job.conclusion}\n".encode())

    def _write(self, job: JobRecord, lines: bytes) -> None:
        """Write lines to the stream, each prefixed with the job's name."""
        prefix = f"[{one_line(job.name)}] ".encode()
        if self._is_terminal:
            lines = lines.translate(None, _CONTROLS)
        if lines:
            with suppress(BrokenPipeError):  # The run goes on, and its logs are stored.
                self._stream.write(prefix)
                self._stream.write(memoryview(lines.replace(b"\n", b"\n" + prefix))[: -len(prefix)])
                self._stream.flush()


class _FailurePrinter(_LinePrinter):
    """Prints the end of a failed job's log, and nothing of the other jobs."""

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream)
        self._run_id: int | None = None
        self._tails: dict[str, deque[bytes]] = {}

    def __call__(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            self._run_id = event.run.id
            _announce(event)
        elif isinstance(event, JobOutput):
            tail = self._tails.setdefault(event.job.key, deque(maxlen=_TAIL_LINES))
            lines = _plain_output(event.lines[-8192:]).splitlines()
            tail.extend([line for line in lines if line])
        elif isinstance(event, JobChanged) and event.job.conclusion == "failure" and self._run_id:
            self._show_failure(event.job)

    def _show_failure(self, job: JobRecord) -> None:
        """Print the end of a failed job's log, and the command that shows all of it."""
        lines = list(self._tails.pop(job.key, ()))
        if job.promise:
            # The promise follows, and says all else that the gate has printed.
            lines = [line for line in lines if line.startswith(b"Error: ")]
        command = shlex.join(["gpuwheel", "runs", "logs", str(self._run_id), "--job", job.name])
        lines.append(f"failure. The whole log: {one_line(command)}".encode())
        self._write(job, b"\n".join(lines) + b"\n")


class _StatusBoard:
    """Shows each running job's step and last line, and the end of a failed job's log."""

    def __init__(self) -> None:
        self._running: dict[str, tuple[JobRecord, str]] = {}
        self._tails: dict[str, deque[bytes]] = {}

    def __call__(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            _announce(event)
        elif isinstance(event, StepStarted):
            self._running[event.job.key] = (event.job, event.step)
        elif isinstance(event, JobOutput):
            self._tails[event.job.key].extend(_plain_output(event.lines[-8192:]).splitlines())
        elif event.job.conclusion == "running":
            self._running[event.job.key] = (event.job, "")
            self._tails[event.job.key] = deque([b""], _TAIL_LINES)
        elif self._running.pop(event.job.key, None):
            show(status(event.job.conclusion), f" {one_line(event.job.name)}", stderr=True)
            tail = self._tails.pop(event.job.key)
            if event.job.conclusion == "failure":
                for line in tail:
                    if line:
                        show("  | ", line.decode(errors="replace"), stderr=True)

    def table(self) -> "Table":
        """Return the table of running jobs as it is now. rich calls this from its own thread."""
        from rich.table import Table

        table = Table("job", "time", "step", "", box=None, pad_edge=False, header_style="dim")
        for column in table.columns:
            column.no_wrap = True
        for key, (job, step) in list(self._running.items()):
            last = self._tails.get(key, [b""])[-1].decode(errors="replace")
            elapsed = f"{time.time() - (job.started or 0):.0f} s"
            table.add_row(one_line(job.name)[:40], elapsed, one_line(step)[:30], one_line(last)[:60])
        return table
