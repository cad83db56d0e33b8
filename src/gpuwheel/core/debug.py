"""Shows each command that gpuwheel starts, for `--debug`.

Unlike a progress reporter, the listener holds for the whole process, since jobs start commands in their own threads.
"""

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

VARIABLE = "GPUWHEEL_DEBUG"

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)")

_listeners: list[Callable[[str], None]] = []
_masks: list[Callable[[str], str]] = []


def send_commands_to(listener: Callable[[str], None]) -> None:
    """From now on, call a function with a line of shell for each command that is started."""
    _listeners.append(listener)


def hide_secrets_with(mask: Callable[[str], str]) -> None:
    """From now on, pass each word of a command through a function that replaces the secrets that it knows."""
    _masks.append(mask)


def show_command(command: Sequence[str | Path], cwd: Path | None) -> None:
    """Show a command that is about to start, if `--debug` is on. Its environment may hold tokens, and is left out."""
    if not _listeners:
        return
    line = shlex.join(_without_secrets(str(word)) for word in command)
    if cwd:
        line = f"cd {shlex.quote(str(cwd))} && {line}"
    for listener in _listeners:
        listener(line)


def _without_secrets(word: str) -> str:
    """Replace known secrets, and the user name and password of any URL, with stars."""
    for mask in _masks:
        word = mask(word)
    return _URL_CREDENTIALS.sub("***", word)
