"""Processes a job's output: runs its workflow commands, masks secrets, and writes the rest to the log."""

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
    """One job's log, with the annotations, outputs and state that its workflow commands have set."""

    def __init__(
        self, job_name: str, masker: Masker, write: Callable[[bytes], None], read: Callable[[str], bytes]
    ) -> None:
        """Start a log. `write` receives the masked output, and `read` returns the contents of a file that the job
        names.
        """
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
        """Reset what belongs to a single step."""
        self.outputs = {}
        self.state = {}
        self.refused = False
        self._resume_token = None
        self.tail = OutputTail()

    def say(self, text: str) -> None:
        """Write a line of gpuwheel's own to the log, with secrets masked."""
        self._write(self.masker.mask(text.encode(errors="replace") + b"\n"))

    def annotate(self, level: Level, message: str, *, title: str = "", file: str = "", line: str = "") -> None:
        """Record an annotation, and write its message to the log."""
        self.say(f"{level.capitalize()}: {message}")
        self._add_annotation(level, message, title, file, line)

    def feed(self, lines: bytes) -> None:
        """Process whole lines of a step's output.

        Most output has no command in it, and is written without being split into lines.
        """
        if not self._matchers and not _has_command(lines):
            self._write_output(lines)
            return
        plain: list[bytes] = []
        for raw in lines.split(b"\n")[:-1]:
            line = raw.decode(errors="replace").rstrip("\r")
            if match := _COMMAND.fullmatch(line):
                self._write_output(b"".join(plain))
                plain = []
                if self._handle_command(match):
                    continue
            plain.append(_HEADING.sub(rb"##\\[\1]", raw) + b"\n")
            self._apply_matchers(line)
        self._write_output(b"".join(plain))

    def _write_output(self, lines: bytes) -> None:
        """Mask a step's output, and add it to the log and to the tail."""
        masked = self.masker.mask(lines)
        self.tail.add(masked)
        self._write(masked)

    def _add_annotation(self, level: Level, message: str, title: str, file: str, line: str) -> None:
        """Keep an annotation, masked and shortened, unless the job has too many of its level already."""
        self._counts[level] += 1
        if self._counts[level] > _MOST_ANNOTATIONS:
            return

        message, title, file = (self.masker.mask_text(text)[:4096] for text in (message, title, file))
        number = None
        if re.fullmatch(r"[0-9]{1,9}", self.masker.mask_text(line)):
            number = int(line)
        self.annotations.append(Annotation(level, self._job_name, message, title, file, number))

    def _apply_matchers(self, line: str) -> None:
        """Give a line to each problem matcher, and record the first problem that one of them finds."""
        for matcher in self._matchers.values():
            if found := matcher.feed(_COLOUR.sub("", line[:4096])):
                if level := _LEVELS.get(found["severity"].lower()):
                    self._add_annotation(
                        level, found["message"], found.get("code", ""), found.get("file", ""), found.get("line", "")
                    )
                return

    def _handle_command(self, match: re.Match[str]) -> bool:
        """Parse and run a line that looks like a workflow command. Returns False if it is ordinary output."""
        if match[1]:  # ::name key=value,key=value::data
            name, settings, data = match.group(1, 2, 3)
            separator = ","
        else:  # ##[name key=value;key=value]data
            name, settings, data = match.group(4, 5, 6)
            separator = ";"

        # After `stop-commands`, only its token counts as a command.
        if self._resume_token is not None:
            if name != self._resume_token:
                return False
            self._resume_token = None
            return True

        properties = {}
        for setting in (settings or "").split(separator):
            key, _, value = setting.strip().partition("=")
            properties[key] = _unescape(value, "0D|0A|3A|2C|25")

        try:
            return self._run_command(name.lower(), properties, _unescape(data, "0D|0A|25"))
        except (GpuwheelError, OSError) as error:
            self.annotate("error", str(error))
            self.refused = True
            return True

    def _run_command(self, name: str, properties: dict[str, str], data: str) -> bool:
        """Run one workflow command. Returns False if there is no command of that name."""
        if name in _LEVELS:
            self.annotate(
                _LEVELS[name],
                data,
                title=properties.get("title", ""),
                file=properties.get("file", ""),
                line=properties.get("line", ""),
            )
        elif name in ("set-output", "save-state"):
            values = self.outputs if name == "set-output" else self.state
            values[properties.get("name", "")] = data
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
    """Check quickly whether some output may have a workflow command in it."""
    # Searching for one byte is many times faster than for two, and rules most chunks out.
    return (b":" in lines and b"::" in lines) or (b"#" in lines and b"##[" in lines)


def _unescape(text: str, codes: str) -> str:
    """Decode the percent escapes of a workflow command. `codes` lists those that apply, separated by `|`."""
    return re.sub(f"%({codes})", lambda match: _ESCAPES[match[0]], text)
