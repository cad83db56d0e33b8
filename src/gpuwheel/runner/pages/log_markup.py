"""A log's lines as HTML: colours, and folds for steps and groups. Everything else in them is text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from markupsafe import Markup, escape

from gpuwheel.core.terminal import without_controls
from gpuwheel.runner.store.records import JobRecord

_STYLE = re.compile(r"\x1b\[([0-9;]{0,60})m")
_MARKER = re.compile(r"##\[(step|group|endgroup)\]")


@dataclass
class Fold:
    title: str
    number: int
    conclusion: str = ""
    seconds: float = 0
    parts: list["Fold | tuple[int, Markup, str]"] = field(default_factory=list)
    """Groups, and lines with their numbers and kinds."""
    is_open: bool = False


def folded(lines: Sequence[tuple[int, str]], job: JobRecord, wanted: int | None) -> list[Fold]:
    """The last step is open, as are those that went wrong and whatever holds the `wanted` line."""
    steps = [Fold("", 0, is_open=True)]
    group = None
    records = {step.name: step for step in job.steps if step.conclusion != "skipped"}
    for number, text in lines:
        marker = _MARKER.match(text)
        title = without_controls(text[marker.end() :]) if marker else ""
        if marker and marker[1] == "step":
            step, group = records.get(text[marker.end() :]), None
            steps.append(Fold(title, number, step.conclusion if step else "", step.seconds if step else 0))
        elif marker:
            group = Fold(title, number) if marker[1] == "group" else None
            steps[-1].parts += [group] if group else []
        else:
            kind = "error" if text.startswith("Error: ") else "warning" if text.startswith("Warning: ") else ""
            (group or steps[-1]).parts.append((number, coloured(text), kind))
            if kind == "error" or number == wanted:
                steps[-1].is_open = (group or steps[-1]).is_open = True
    steps[-1].is_open |= not any(step.is_open and step.title for step in steps) or job.conclusion == "running"
    return [step for step in steps if step.title or step.parts]


def coloured(line: str) -> Markup:
    """Only the sixteen colours and bold are kept, as classes."""
    pieces = _STYLE.split(line)
    html, styles = escape(without_controls(pieces[0])), dict[str, str]()
    for codes, text in zip(pieces[1::2], pieces[2::2], strict=True):
        for code in (int(each or 0) for each in re.sub(r"\b[34]8;(5;\d*|2;\d*;\d*;\d*)", "39", codes).split(";")):
            if code == 0:
                styles.clear()
            elif code in (1, 22):
                styles["weight"] = "b" if code == 1 else ""
            elif 30 <= code <= 39 or 90 <= code <= 97:
                styles["colour"] = f"c{code % 10}"
        names = " ".join(filter(None, styles.values()))
        html += (
            Markup('<span class="{}">{}</span>').format(names, without_controls(text))
            if names
            else without_controls(text)
        )
    return html
