"""Starts and ends processes. Each gets an explicit environment, and cancelling one ends all its descendants."""

import fnmatch
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from gpuwheel.core import debug, progress
from gpuwheel.core.errors import GpuwheelError

Command = Sequence[str | Path]

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)

# Matches `{name}`, but not the shell's own `${name}`.
_SCRIPT_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z-]+)\}")

# What a child needs in order to find its user's folders and to reach package mirrors.
_INHERITED = (
    *("HOME", "USER", "LOGNAME", "TMPDIR", "TEMP", "TMP", "LANG", "LC_*", "TZ", "XDG_*", "PATH"),
    *(
        "*_PROXY",
        "*_proxy",
        "SSL_CERT_*",
        "*_CA_BUNDLE",
        "GIT_SSL_*",
        "NETRC",
        "PIP_*",
        "UV_*",
        "SOURCE_DATE_EPOCH",
        "PYTHONUSERBASE",
    ),
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "USERPROFILE", "APPDATA", "LOCALAPPDATA"),
    *("PROGRAMDATA", "PROGRAMFILES*", "COMMONPROGRAMFILES*", "PROCESSOR_ARCHITECTURE", "NUMBER_OF_PROCESSORS"),
    *("USERNAME", "USERDOMAIN", "HOMEDRIVE", "HOMEPATH", "OS"),
)
PUBLISHING_CREDENTIALS = ("UV_PUBLISH_TOKEN", "UV_PUBLISH_USERNAME", "UV_PUBLISH_PASSWORD")
"""The variables that no child inherits unless its caller asks for them by name."""


class CommandError(GpuwheelError):
    """A program failed or could not be started. `output` is what it printed."""

    def __init__(self, command: Command, status: int, output: str) -> None:
        if status < 0:
            ending = f"was killed by signal {-status}"
        else:
            ending = f"exited with status {status}"
        super().__init__(f"{Path(command[0]).name} {ending}", detail=last_lines(output))
        self.status = status
        self.output = output


class OutOfTimeError(GpuwheelError):
    """The time that `deadline` has set is past."""


@contextmanager
def deadline(moment: float | None) -> Iterator[None]:
    """Set a time, in seconds since the epoch, at which `run` ends any program started inside the `with` block."""
    token = _deadline.set(moment)
    try:
        yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    """Raise OutOfTimeError if the time that `deadline` has set is past."""
    moment = _deadline.get()
    if moment and time.time() >= moment:
        raise OutOfTimeError(
            "stopped at the time limit", remedy="Run it again: what has been compiled is kept, and is not repeated."
        )


@contextmanager
def _ended_at_deadline(pid: int) -> Iterator[None]:
    """Kill a process and its descendants if the deadline comes before the `with` block ends."""
    moment = _deadline.get()
    if not moment:
        yield
        return
    timer = threading.Timer(max(0, moment - time.time()) + 0.01, kill_tree, [pid])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def last_lines(output: str, count: int = 20) -> str:
    """Return the end of a program's output, for an error message."""
    return "\n".join(output.strip().splitlines()[-count:])


def clean_environment(also: Sequence[str] = ()) -> dict[str, str]:
    """Return our environment without the variables that could change what a compiler or Python does.

    `also` has globs of further variables to keep.
    """
    inherited = variables_matching(_INHERITED)
    for name in PUBLISHING_CREDENTIALS:
        inherited.pop(name, None)
    return inherited | variables_matching(also)


def variables_matching(patterns: Sequence[str]) -> dict[str, str]:
    """Return those of our environment variables whose names match a glob."""
    if not patterns:
        return {}
    return {name: os.environ[name] for name in filter(_matcher_of(tuple(patterns)), os.environ)}


@cache
def _matcher_of(globs: tuple[str, ...]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, globs))).match


def prepend_path(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Return a copy of an environment with a folder at the start of PATH."""
    path = str(folder)
    if env.get("PATH"):
        path += os.pathsep + env["PATH"]
    return {**env, "PATH": path}


def run(command: Command, *, env: Mapping[str, str], cwd: Path | None = None, log: Path | None = None) -> str:
    """Run a program, and return its standard output and error together. Both also go to `log`."""
    lines = []
    with (log or Path(os.devnull)).open("a", encoding="utf-8", buffering=1) as stream:
        stream.write(f"$ {shlex.join(map(str, command))}\n")
        with _started(command, env, cwd, stderr=subprocess.STDOUT) as child, _ended_at_deadline(child.pid):
            assert child.stdout is not None
            for raw in child.stdout:
                line = raw.decode(errors="replace")
                lines.append(line)
                stream.write(line)
                progress.output(line.rstrip())
            status = child.wait()
    if status != 0:
        check_time()
        raise CommandError(command, status, "".join(lines))
    return "".join(lines)


def capture(command: Command, *, env: Mapping[str, str], cwd: Path | None = None) -> str:
    """Run a program, and return its standard output. Raises CommandError, with its standard error, if it fails."""
    with _started(command, env, cwd, stderr=subprocess.PIPE) as child:
        answer, complaints = child.communicate()
    if child.returncode != 0:
        raise CommandError(command, child.returncode, complaints.decode(errors="replace"))
    return os.fsdecode(answer)


def start_detached(
    command: Command,
    *,
    env: Mapping[str, str],
    errors: IO[bytes],
    output: IO[bytes] | int = subprocess.DEVNULL,
    cwd: Path | None = None,
) -> "subprocess.Popen[bytes]":
    """Start a program that may outlive this one."""
    debug.show_command(command, cwd)
    words = _command_line(command, env)
    with _naming_missing_program(command):
        child = subprocess.Popen(
            words, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
        )
    threading.Thread(target=child.wait, daemon=True).start()
    return child


def run_on_terminal(command: Command, *, env: Mapping[str, str]) -> int:
    """Run a program on this process's own terminal, and return its status as a shell would."""
    debug.show_command(command, None)
    with _naming_missing_program(command):
        status = subprocess.call(_command_line(command, env), env=env)
    if status < 0:  # It was killed by a signal.
        return 128 - status
    return status


def sh_command(script: str, placeholders: Mapping[str, str]) -> list[str]:
    """Return the command that runs a script in sh, with each `{name}` standing for its value as one word."""

    def substitute(match: re.Match[str]) -> str:
        if match[1] not in placeholders:
            return match[0]
        # Inside the user's own quotes, close them first, so that ours have their usual meaning.
        quote = _open_quote(script[: match.start()])
        return quote + shlex.quote(placeholders[match[1]]) + quote

    return ["/bin/sh", "-ec", _SCRIPT_PLACEHOLDER.sub(substitute, script)]


def fill_script(script: str, words: Mapping[str, str]) -> str:
    """Replace each known `{name}` in a script with a word that has been quoted already."""
    return _SCRIPT_PLACEHOLDER.sub(lambda match: words.get(match[1], match[0]), script)


def fill(text: str, placeholders: Mapping[str, str]) -> str:
    """Replace each known `{name}` in text that no shell will read."""
    return re.sub(r"\{([a-z-]+)\}", lambda match: placeholders.get(match[1], match[0]), text)


def _open_quote(script: str) -> str:
    """Return the quote character that is still open at the end of some shell text, if any."""
    unclosed = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(['"]).*""", r"\1", script, flags=re.DOTALL)
    if unclosed.endswith(("'", '"')):
        return unclosed[-1]
    return ""


@contextmanager
def _naming_missing_program(command: Command) -> Iterator[None]:
    """Turn the OSError of a program that cannot be started into a CommandError with a shell's status, 127."""
    try:
        yield
    except OSError as error:
        raise CommandError(command, 127, f"cannot start {command[0]}: {error.strerror}") from error


@contextmanager
def _started(
    command: Command, env: Mapping[str, str], cwd: Path | None, *, stderr: int, stdin: int = subprocess.DEVNULL
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a program in a session of its own. If the `with` block raises, kill it and its descendants."""
    debug.show_command(command, cwd)
    with _naming_missing_program(command):
        child = subprocess.Popen(
            _command_line(command, env),
            env=env,
            cwd=cwd,
            stdin=stdin,
            stdout=subprocess.PIPE,
            start_new_session=True,
            stderr=stderr,
        )
    with child:
        try:
            yield child
        except BaseException:
            kill_tree(child.pid)
            raise


def _command_line(command: Command, env: Mapping[str, str]) -> list[str] | str:
    """Return a command in the form that Popen needs on this system.

    Windows would look for the program on the parent's PATH, and its cmd does not understand escaped quotes.
    """
    words = [str(part) for part in command]
    if sys.platform != "win32":
        return words
    if words[:2] == ["cmd", "/c"] and len(words) == 3:
        return f'cmd /d /s /c "{words[2]}"'
    import shutil

    return [shutil.which(words[0], path=env.get("PATH")) or words[0], *words[1:]]


def kill_tree(pid: int) -> None:
    """Kill a child and its descendants.

    Killing its process group is not enough, since Ninja gives each compiler a group of its own.
    """
    import psutil

    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        root.suspend()
        for member in [*root.children(recursive=True), root]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    kill_group(pid)


def kill_group(pid: int) -> None:
    """End what is left of the process group that a child leads, or led."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


@dataclass(frozen=True)
class InteractiveProcess:
    """A running program that takes its commands from us."""

    child: "subprocess.Popen[bytes]"

    @property
    def output(self) -> int:
        """The descriptor of its standard output and error."""
        assert self.child.stdout is not None
        return self.child.stdout.fileno()

    def send(self, data: bytes) -> None:
        assert self.child.stdin is not None
        with suppress(BrokenPipeError):  # Its output then says why.
            self.child.stdin.write(data)
            self.child.stdin.flush()


@contextmanager
def start_interactive(command: Command, *, env: Mapping[str, str]) -> Iterator[InteractiveProcess]:
    """Start a program, such as a shell, that reads commands from us and ends when its input is closed."""
    with (
        suppress(BrokenPipeError),
        _started(command, env, None, stdin=subprocess.PIPE, stderr=subprocess.STDOUT) as child,
    ):
        talk = InteractiveProcess(child)
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):  # A larger pipe spares a talkative program most of its waiting.
                fcntl.fcntl(talk.output, fcntl.F_SETPIPE_SZ, 2**20)
        yield talk


def end_marked(variable: str, prefix: str, *, grace: float, interrupts_first: bool = False) -> None:
    """End the processes in whose environment `variable` starts with `prefix`, and their descendants.

    They get SIGINT if `interrupts_first` is set, then SIGTERM, then SIGKILL, with `grace` seconds between them.
    """
    import psutil

    start_times = {}
    for candidate in psutil.process_iter():
        with suppress(psutil.Error):
            if candidate.environ().get(variable, "").startswith(prefix):
                for member in [candidate, *candidate.children(recursive=True)]:
                    with suppress(psutil.Error):
                        start_times[member] = member.create_time()

    # A shell has to get its signal before its child dies of one, or `set -e` ends it before its trap can run.
    oldest_first = sorted(start_times, key=lambda member: (start_times[member], member.pid))

    def signal_all(send: Callable[[psutil.Process], None], seconds_to_wait: float) -> None:
        for member in oldest_first:
            with suppress(psutil.Error):
                send(member)
        psutil.wait_procs(oldest_first, timeout=seconds_to_wait)

    if interrupts_first:
        signal_all(lambda member: member.send_signal(signal.SIGINT), grace)
    signal_all(psutil.Process.terminate, grace)
    signal_all(psutil.Process.kill, 0)
