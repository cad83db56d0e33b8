"""Renders a log's lines as HTML, with colours, and with folds for steps and groups. All else is escaped."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from markupsafe import Markup, escape

from gpuwheel.core.terminal import without_controls
from gpuwheel.runner.insight.logs import Marker
from gpuwheel.runner.insight.steps import steps_by_line
from gpuwheel.runner.logs.last_lines import ESCAPES
from gpuwheel.runner.store.records import JobRecord

_STYLE = re.compile(r"\x1b\[([0-9;]{0,60})m")
_EXTENDED_COLOUR = re.compile(r"\b[34]8;(5;\d*|2;\d*;\d*;\d*)")


@dataclass(frozen=True)
class Line:
    """One line of a log, rendered as HTML."""

    number: int
    html: Markup
    kind: str
    """`error`, `warning` or nothing."""


@dataclass
class Fold:
    """A step or a group, with its lines. The lines before the first step are in one without a title."""

    title: str
    number: int
    conclusion: str = ""
    seconds: float = 0
    parts: list["Fold | Line"] = field(default_factory=list)
    is_open: bool = False
    is_step: bool = False
    is_continued: bool = False
    """Whether it began before the lines that are shown."""


def folded(
    lines: Sequence[tuple[int, str]], outline: Sequence[Marker], job: JobRecord, wanted: int | None, highlight: str = ""
) -> list[Fold]:
    """Arrange some lines of a log under their steps and groups, whose headings may come before the first of them.

    A fold is open if it has an error or the `wanted` line. If none has, the last step is open.
    """
    if not lines:
        return []
    tree = _FoldTree(job, outline)
    for earlier in _markers_in_force(outline, lines[0][0]):
        tree.add_marker(earlier, is_continued=True)
    for number, text in lines:
        if marker := Marker.parse(number, text):
            tree.add_marker(marker, is_continued=False)
        else:
            tree.add_line(Line(number, coloured(text, highlight), _kind_of(text)), is_wanted=number == wanted)
    steps = [step for step in tree.steps if step.number or step.parts]
    if steps and (job.conclusion == "running" or not any(step.is_open for step in steps)):
        steps[-1].is_open = True
    return steps


class _FoldTree:
    """Collects a log's lines under their steps and groups, as they are added in order."""

    def __init__(self, job: JobRecord, outline: Sequence[Marker]) -> None:
        self.steps = [Fold("", 0)]
        self._group: Fold | None = None
        self._records = steps_by_line(outline, job)

    def add_marker(self, marker: Marker, *, is_continued: bool) -> None:
        """Start the step or group that a marker begins. Any marker ends the open group."""
        fold = Fold(without_controls(marker.title), marker.number, is_continued=is_continued)
        self._group = None
        if marker.kind == "group":
            self._group = fold
            self.steps[-1].parts.append(fold)
        elif marker.kind != "endgroup":
            if record := self._records.get(marker.number):
                fold.conclusion, fold.seconds = record.conclusion, record.seconds
            fold.is_step = True
            self.steps.append(fold)

    def add_line(self, line: Line, *, is_wanted: bool) -> None:
        """Add a line to the current group or step, and open both if the line is an error or is wanted."""
        fold = self._group or self.steps[-1]
        fold.parts.append(line)
        if line.kind == "error" or is_wanted:
            fold.is_open = self.steps[-1].is_open = True


def _markers_in_force(outline: Sequence[Marker], number: int) -> list[Marker]:
    """Return the headings of the step and of the group that a line is in."""
    in_force: list[Marker] = []
    for marker in outline:
        if marker.number >= number:
            break
        if marker.kind in ("group", "endgroup"):
            in_force = [heading for heading in in_force if heading.kind != "group"]
        else:
            in_force = []
        if marker.kind != "endgroup":
            in_force.append(marker)
    return in_force


def _kind_of(text: str) -> str:
    """Return "error" or "warning" for a line that reports one, and otherwise ""."""
    if text.startswith("Error: "):
        return "error"
    if text.startswith("Warning: "):
        return "warning"
    return ""


def coloured(line: str, highlight: str = "") -> Markup:
    """Return a line as HTML, with the sixteen colours and bold as classes, and each `highlight` in it marked."""
    if not highlight and "\x1b" not in line:
        return escape(without_controls(line))
    pieces = list(_styled_pieces(line))
    is_marked = _marked_characters("".join(text for _, text in pieces), highlight)

    html = Markup()
    offset = 0
    for classes, text in pieces:
        inner = _with_marks(text, is_marked[offset : offset + len(text)])
        offset += len(text)
        if classes:
            html += Markup('<span class="{}">{}</span>').format(classes, inner)
        else:
            html += inner
    return html


def _with_marks(text: str, is_marked: Sequence[bool]) -> Markup:
    """Escape a text, and put each run of its marked characters into a <mark> element."""
    html = Markup()
    start = 0
    for has_mark, flags in itertools.groupby(is_marked):
        end = start + len(list(flags))
        if has_mark:
            html += Markup("<mark>{}</mark>").format(text[start:end])
        else:
            html += escape(text[start:end])
        start = end
    return html


def _marked_characters(text: str, highlight: str) -> list[bool]:
    """Return, for each character of `text`, whether it is part of a match of `highlight` in any case."""
    is_marked = [False] * len(text)
    if highlight:
        for match in re.finditer(re.escape(highlight), text, re.IGNORECASE):
            is_marked[match.start() : match.end()] = [True] * len(match[0])
    return is_marked


def _styled_pieces(line: str) -> Iterator[tuple[str, str]]:
    """Split a line at its ANSI style codes, and yield the CSS classes and the text of each piece."""
    weight = colour = ""
    parts = ["", *_STYLE.split(line)]
    for codes, text in zip(parts[::2], parts[1::2], strict=True):
        for written in _EXTENDED_COLOUR.sub("39", codes).split(";"):
            code = int(written or 0)
            if code == 0:
                weight = colour = ""
            elif code == 1:
                weight = "b"
            elif code == 22:
                weight = ""
            elif 30 <= code <= 39 or 90 <= code <= 97:
                colour = f"c{code % 10}"
        yield f"{weight} {colour}".strip(), without_controls(ESCAPES.sub("", text))
