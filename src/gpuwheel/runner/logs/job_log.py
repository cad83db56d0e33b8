"""A job's output: workflow commands are obeyed, secrets masked, and the rest passed on."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Literal

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.runner.logs.last_lines import OutputTail
from gpuwheel.runner.logs.masking import Masker
from gpuwheel.runner.logs.matchers import Matcher, read_matchers
from gpuwheel.runner.store.records import Annotation

Level = Literal["error", "warning", "notice"]

_COMMAND = re.compile(r"\s*::([^\s:]+)(?: ([^\n]*?))?::(.*)|.*?##\[([\w-]+)(?: ([^\]]*))?\](.*)")
# Only gpuwheel may start a step in the log.
_HEADING = re.compile(rb"^##\[(step|substep)\]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ESCAPES = {"%0D": "\r", "%0A": "\n", "%3A": ":", "%2C": ",", "%25": "%"}
_LEVELS: dict[str, Level] = {"error": "error", "warning": "warning", "notice": "notice"}
_MOST_ANNOTATIONS = 50


class JobLog:
    def __init__(
        self, job_name: str, masker: Masker, write: Callable[[bytes], None], read: Callable[[str], bytes]
    ) -> None:
        """`read` gives the contents of a file that the job names."""
        self.masker = masker
        self.annotations: list[Annotation] = []
        self.outputs: dict[str, str] = {}
        self.state: dict[str, str] = {}
        self.refused = False
        """Whether a command of the running step failed, which fails the step."""
        self._job_name = job_name
        self._write = write
        self._read = read
        self._matchers: dict[str, Matcher] = {}
        self._resume_token: str | None = None
        self._counts: Counter[str] = Counter()
        self.tail = OutputTail()
        """The end of what the running step's process has printed."""

    def begin_step(self) -> None:
        self.outputs, self.state, self.refused, self._resume_token = {}, {}, False, None
        self.tail = OutputTail()

    def say(self, text: str) -> None:
        self._write(self.masker.mask(text.encode(errors="replace") + b"\n"))

    def annotate(self, level: Level, message: str, *, title: str = "", file: str = "", line: str = "") -> None:
        self.say(f"{level.capitalize()}: {message}")
        self._record(level, message, title, file, line)

    def feed(self, lines: bytes) -> None:
        """Take whole lines. Most output has no command in it, and is passed on without being split."""
        if not self._matchers and not _has_command(lines):
            self._pass_on(lines)
            return
        plain: list[bytes] = []
        for raw in lines.split(b"\n")[:-1]:
            line = raw.decode(errors="replace").rstrip("\r")
            if match := _COMMAND.fullmatch(line):
                self._pass_on(b"".join(plain))
                plain = []
                if self._obey(match):
                    continue
            plain.append(_HEADING.sub(rb"##\\[\1]", raw) + b"\n")
            self._match(line)
        self._pass_on(b"".join(plain))

    def _pass_on(self, lines: bytes) -> None:
        masked = self.masker.mask(lines)
        self.tail.add(masked)
        self._write(masked)

    def _record(self, level: Level, message: str, title: str, file: str, line: str) -> None:
        self._counts[level] += 1
        if self._counts[level] <= _MOST_ANNOTATIONS:
            message, title, file = (self.masker.mask_text(text)[:4096] for text in (message, title, file))
            number = int(line) if re.fullmatch(r"[0-9]{1,9}", self.masker.mask_text(line)) else None
            self.annotations.append(Annotation(level, self._job_name, message, title, file, number))

    def _match(self, line: str) -> None:
        for matcher in self._matchers.values():
            if found := matcher.feed(_COLOUR.sub("", line[:4096])):
                if level := _LEVELS.get(found["severity"].lower()):
                    self._record(
                        level, found["message"], found.get("code", ""), found.get("file", ""), found.get("line", "")
                    )
                return

    def _obey(self, match: re.Match[str]) -> bool:
        """Say whether the line was a command."""
        name, settings, data = match.group(1, 2, 3) if match[1] else match.group(4, 5, 6)
        if self._resume_token is not None:
            is_resuming = name == self._resume_token
            self._resume_token = None if is_resuming else self._resume_token
            return is_resuming
        pairs = (pair.strip().partition("=") for pair in re.split("," if match[1] else ";", settings or ""))
        properties = {key: _unescape(value, "0D|0A|3A|2C|25") for key, _, value in pairs}
        try:
            return self._command(name.lower(), properties, _unescape(data, "0D|0A|25"))
        except (GpuwheelError, OSError) as error:
            self.annotate("error", str(error))
            self.refused = True
            return True

    def _command(self, name: str, properties: dict[str, str], data: str) -> bool:
        if name in _LEVELS:
            title, file, line = (properties.get(key, "") for key in ("title", "file", "line"))
            self.annotate(_LEVELS[name], data, title=title, file=file, line=line)
        elif name in ("set-output", "save-state"):
            (self.outputs if name == "set-output" else self.state)[properties.get("name", "")] = data
        elif name == "add-mask":
            self.masker.add(data)
        elif name == "stop-commands":
            self._resume_token = data
        elif name == "add-matcher":
            self._matchers |= {matcher.owner: matcher for matcher in read_matchers(self._read(data))}
        elif name == "remove-matcher":
            self._matchers.pop(properties.get("owner", ""), None)
        elif name == "group":
            self.say(f"##[group]{data}")
        elif name == "endgroup":
            self.say("##[endgroup]")
        elif name in ("set-env", "add-path"):
            raise GpuwheelError(f"the {name} command is disabled", remedy="Write to $GITHUB_ENV or $GITHUB_PATH.")
        else:
            return name in ("debug", "echo")
        return True


def _has_command(lines: bytes) -> bool:
    # Searching for one byte is many times faster than for two, and rules most chunks out.
    return (b":" in lines and b"::" in lines) or (b"#" in lines and b"##[" in lines)


def _unescape(text: str, codes: str) -> str:
    return re.sub(f"%({codes})", lambda match: _ESCAPES[match[0]], text)
