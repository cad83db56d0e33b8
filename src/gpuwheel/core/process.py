"""The one place that starts processes: explicit environment, logged output, whole-tree cancellation."""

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

from gpuwheel.core import progress
from gpuwheel.core.errors import GpuwheelError

Command = Sequence[str | Path]

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)

# `${name}` is the shell's own.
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
"""Only a child that is to have these gets them."""


class CommandError(GpuwheelError):
    """A program ended badly. `output` is what it printed."""

    def __init__(self, command: Command, status: int, output: str) -> None:
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        super().__init__(f"{Path(command[0]).name} {ending}", detail=last_lines(output))
        self.status = status
        self.output = output


class OutOfTimeError(GpuwheelError):
    pass


@contextmanager
def deadline(moment: float | None) -> Iterator[None]:
    """Within this, `run` ends its program at a time since the epoch."""
    token = _deadline.set(moment)
    try:
        yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    if (moment := _deadline.get()) and time.time() >= moment:
        raise OutOfTimeError(
            "stopped at the time limit", remedy="Run it again: what has been compiled is kept, and is not repeated."
        )


@contextmanager
def _ended_at_deadline(pid: int) -> Iterator[None]:
    moment = _deadline.get()
    timer = threading.Timer(max(0, moment - time.time()) + 0.01, kill_tree, [pid]) if moment else None
    if timer:
        timer.start()
    try:
        yield
    finally:
        if timer:
            timer.cancel()


def last_lines(output: str, count: int = 20) -> str:
    return "\n".join(output.strip().splitlines()[-count:])


def clean_environment(also: Sequence[str] = ()) -> dict[str, str]:
    """Return the caller's environment without anything that could change what a compiler or Python does."""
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
    return {**env, "PATH": os.pathsep.join(filter(None, [str(folder), env.get("PATH")]))}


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
    """Run a program for its standard output alone."""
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
    words = _command_line(command, env)
    with _naming_missing_program(command):
        child = subprocess.Popen(
            words, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
        )
    threading.Thread(target=child.wait, daemon=True).start()
    return child


def hand_over(command: Command, *, env: Mapping[str, str]) -> int:
    """Run a program on this process's own terminal, and return its status as a shell would."""
    with _naming_missing_program(command):
        status = subprocess.call(_command_line(command, env), env=env)
    return 128 - status if status < 0 else status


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
    return unclosed[-1] if unclosed.endswith(("'", '"')) else ""


@contextmanager
def _naming_missing_program(command: Command) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(command, 127, f"cannot start {command[0]}: {error.strerror}") from error


@contextmanager
def _started(
    command: Command, env: Mapping[str, str], cwd: Path | None, *, stderr: int, stdin: int = subprocess.DEVNULL
) -> Iterator["subprocess.Popen[bytes]"]:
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
    """Windows looks for a program on the parent's PATH, and cmd does not understand escaped quotes."""
    words = [str(part) for part in command]
    if sys.platform != "win32":
        return words
    if words[:2] == ["cmd", "/c"] and len(words) == 3:
        return f'cmd /d /s /c "{words[2]}"'
    import shutil

    return [shutil.which(words[0], path=env.get("PATH")) or words[0], *words[1:]]


def kill_tree(pid: int) -> None:
    """End a child and its descendants. Ninja gives each compiler a process group of its own."""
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
def conversation(command: Command, *, env: Mapping[str, str]) -> Iterator[InteractiveProcess]:
    """Start a program that ends when its input does."""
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
    """End the processes whose environment has a mark, and their descendants. They get `grace` seconds to tidy up."""
    import psutil

    doomed = set()
    for candidate in psutil.process_iter():
        with suppress(psutil.Error):
            if candidate.environ().get(variable, "").startswith(prefix):
                doomed.update([candidate, *candidate.children(recursive=True)])
    endings: list[tuple[Callable[[psutil.Process], None], float]] = []
    if interrupts_first:
        endings.append((lambda member: member.send_signal(signal.SIGINT), grace))
    for ending, patience in (*endings, (psutil.Process.terminate, grace), (psutil.Process.kill, 0)):
        for member in doomed:
            with suppress(psutil.Error):
                ending(member)
        psutil.wait_procs(doomed, timeout=patience)
