"""A log's lines as HTML: colours, and folds for steps and groups. Everything else in them is text."""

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
    def __init__(self, job: JobRecord, outline: Sequence[Marker]) -> None:
        self.steps = [Fold("", 0)]
        self._group: Fold | None = None
        self._records = steps_by_line(outline, job)

    def add_marker(self, marker: Marker, *, is_continued: bool) -> None:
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
        fold = self._group or self.steps[-1]
        fold.parts.append(line)
        if line.kind == "error" or is_wanted:
            fold.is_open = self.steps[-1].is_open = True


def _markers_in_force(outline: Sequence[Marker], number: int) -> list[Marker]:
    """Return the headings of the step and of the group that a line is in."""
    in_force: list[Marker] = []
    for marker in itertools.takewhile(lambda each: each.number < number, outline):
        if marker.kind in ("group", "endgroup"):
            in_force = [each for each in in_force if each.kind != "group"]
        else:
            in_force = []
        if marker.kind != "endgroup":
            in_force.append(marker)
    return in_force


def _kind_of(text: str) -> str:
    if text.startswith("Error: "):
        return "error"
    return "warning" if text.startswith("Warning: ") else ""


def coloured(line: str, highlight: str = "") -> Markup:
    """Return a line as HTML, with the sixteen colours and bold as classes, and each `highlight` in it marked."""
    if not highlight and "\x1b" not in line:
        return escape(without_controls(line))
    pieces = list(_styled_pieces(line))
    is_marked = _marked_characters("".join(text for _, text in pieces), highlight)
    html, offset = Markup(), 0
    for classes, text in pieces:
        inner = Markup()
        for has_mark, flags in itertools.groupby(is_marked[offset : offset + len(text)]):
            length = len(list(flags))
            inner += Markup("<mark>{}</mark>" if has_mark else "{}").format(text[:length])
            text, offset = text[length:], offset + length
        html += Markup('<span class="{}">{}</span>').format(classes, inner) if classes else inner
    return html


def _marked_characters(text: str, highlight: str) -> list[bool]:
    is_marked = [False] * len(text)
    if highlight:
        for match in re.finditer(re.escape(highlight), text, re.IGNORECASE):
            is_marked[match.start() : match.end()] = [True] * len(match[0])
    return is_marked


def _styled_pieces(line: str) -> Iterator[tuple[str, str]]:
    """Yield the stretches of a line between its changes of style, each after its classes."""
    weight = colour = ""
    parts = ["", *_STYLE.split(line)]
    for codes, text in zip(parts[::2], parts[1::2], strict=True):
        for written in _EXTENDED_COLOUR.sub("39", codes).split(";"):
            code = int(written or 0)
            if code == 0:
                weight = colour = ""
            elif code in (1, 22):
                weight = "b" if code == 1 else ""
            elif 30 <= code <= 39 or 90 <= code <= 97:
                colour = f"c{code % 10}"
        yield f"{weight} {colour}".strip(), without_controls(ESCAPES.sub("", text))
