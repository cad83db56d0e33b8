"""Runs the commands of one build under tracers, and gathers what they saw."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import gpuwheel
from gpuwheel.core import process
from gpuwheel.wheels.build.trace.accesses import READ, UNTRACED, Accesses, Resolver, as_prefixes
from gpuwheel.wheels.build.trace.locks import OWNER_LOCK, TRACERS_LOCK, wait_for_lock

_PREFIX = "trace-"


@dataclass
class Trace:
    """What a build was seen to do."""

    accesses: Accesses = field(default_factory=Accesses)
    why_untraced: str = ""
    """If this is set, some of the commands ran without a tracer, and the other fields say nothing of those."""
    gaps: list[str] = field(default_factory=list)
    """What the build did that may have given it an input which is not among the accesses."""
    device_code: set[str] = field(default_factory=set)
    """The fingerprints of the device code that its compilers made, or that came from the cache of objects."""
    has_compiled: bool = False


class UntraceableError(Exception):
    """Raised when a build does something that does not work under a tracer. The message says what."""


class TraceSession:
    """Runs and observes the commands of one attempt at a build.

    No process that it starts outlives it, even if gpuwheel is killed.
    """

    def __init__(self, scratch: Path, why_untraced: str = "") -> None:
        if sys.platform != "linux":
            why_untraced = "only Linux allows that"
        self.own_folders: list[Path] = []
        """Where gpuwheel keeps files that it gives to the commands, and that are no inputs of the build."""
        self.toolchain_folders: list[Path] = []
        """The folders whose identity is known. The tracer leaves out what compilers look for in those."""
        self.gaps: list[str] = []
        """What gpuwheel did for the build that may have given it an input which is not noted."""
        self._why_untraced = why_untraced
        self._folder = scratch / f"{_PREFIX}{os.urandom(8).hex()}"
        self._records: list[Path] = []
        self._read_by_gpuwheel = Accesses()
        self._owner: int | None = None

    def run(self, command: process.Command, *, env: Mapping[str, str], cwd: Path, log: Path) -> None:
        """Run a command under a tracer of its own, or plainly if this session is untraced."""
        self._start()
        env = {**env, UNTRACED: self._folder.name}
        if self._why_untraced:
            process.run(command, env=env, cwd=cwd, log=log)
            return

        record = self._folder / f"{len(self._records)}.json"
        self._records.append(record)
        toolchain = json.dumps(as_prefixes(self.toolchain_folders))
        tracer = [*module_command("gpuwheel.wheels.build.trace.tracer"), str(record), toolchain]
        try:
            process.run([*tracer, *command], env=env, cwd=cwd, log=log)
        except process.CommandError as error:
            self.finish()  # This raises an error of its own if the tracer was the cause.
            raise process.CommandError(command, error.status, error.output) from None

    def note_read(self, path: Path) -> None:
        """Record a file that gpuwheel itself reads for the build as one of the build's inputs."""
        if not self._why_untraced:
            self._read_by_gpuwheel.add(READ, *Resolver().resolve(str(path)))

    def finish(self) -> Trace:
        """End whatever the commands have left running, and return what was seen."""
        self.stop()
        trace = Trace(why_untraced=self._why_untraced, gaps=list(self.gaps))
        for record in self._records:
            _add_record(trace, record)
        trace.accesses.extend(self._read_by_gpuwheel)
        return trace

    def stop(self) -> None:
        """End the processes that the commands have left running, and wait for their tracers."""
        if self._owner is None:
            return
        os.close(self._owner)
        self._owner = None
        _wait_for_tracers(self._folder)
        if self._why_untraced or any(self._folder.glob("*.refused")):
            process.end_marked(UNTRACED, self._folder.name, grace=1)

    def _start(self) -> None:
        """Take the owner lock before the first command. The tracers end their processes when it is released."""
        if self._owner is not None:
            return
        self._folder.mkdir(exist_ok=True)
        (self._folder / TRACERS_LOCK).touch()
        self._owner = os.open(self._folder / OWNER_LOCK, os.O_RDWR | os.O_CREAT, 0o644)
        wait_for_lock(self._owner)


@contextmanager
def session_in(scratch: Path, why_untraced: str = "") -> Iterator[TraceSession]:
    """Yield a session for a folder that the caller has locked, after ending what a killed build has left running."""
    end_earlier_sessions(scratch)
    session = TraceSession(scratch, why_untraced)
    try:
        yield session
    finally:
        session.stop()


def end_earlier_sessions(scratch: Path) -> None:
    """End the processes that killed builds have left running in a folder, and remove their records."""
    for earlier in scratch.glob(f"{_PREFIX}*/{TRACERS_LOCK}"):
        _wait_for_tracers(earlier.parent)
        process.end_marked(UNTRACED, earlier.parent.name, grace=1)
        shutil.rmtree(earlier.parent, ignore_errors=True)


def module_command(module: str) -> list[str]:
    """Return the command that calls `main` of one of gpuwheel's modules, in an interpreter that starts fast."""
    start = f"import sys; sys.path.append(sys.argv.pop(1)); from {module} import main; main()"
    return [sys.executable, "-I", "-S", "-c", start, str(Path(gpuwheel.__file__).parents[1])]


def _add_record(trace: Trace, file: Path) -> None:
    """Add the record that one tracer wrote to `trace`, or note there why it wrote none."""
    refusal = file.with_name(f"{file.name}.refused")
    if refusal.exists():
        trace.why_untraced = f"this machine does not allow it ({refusal.read_text(encoding='utf-8')})"
        return
    if not file.exists():
        trace.why_untraced = "its tracer was killed"
        return

    record = json.loads(file.read_text(encoding="utf-8"))
    if record["hindrances"]:
        raise UntraceableError(record["hindrances"][0])
    trace.accesses.extend(Accesses.from_record(record))
    trace.gaps += record["gaps"]
    trace.device_code.update(record["device_code"])
    trace.has_compiled |= record["has_compiled"]


def _wait_for_tracers(folder: Path) -> None:
    """Wait until every tracer of the session in `folder` has exited."""
    with (folder / TRACERS_LOCK).open("a") as lock:
        wait_for_lock(lock.fileno())
