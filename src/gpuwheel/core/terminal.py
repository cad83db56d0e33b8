"""Prints text, tables, errors and progress, in colour on a terminal and plainly elsewhere."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.progress import Advance, Reporter
from gpuwheel.core.wording import size_text

if TYPE_CHECKING:
    from rich.console import Console

ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

# GitHub's runner obeys lines that start with :: and, anywhere in a line, ##[.
_RUNNER_COMMAND = re.compile(r"^\s*:(?=:)|##(?=\[)", re.MULTILINE)

STYLES = {
    **dict.fromkeys(("native", "built", "cached", "passed", "success"), "green"),
    **dict.fromkeys(("jit", "partial", "warning", "not-run", "cancelled", "interrupted"), "yellow"),
    **dict.fromkeys(("none", "error", "failed", "failure"), "red"),
    "note": "dim",
}


class Span(NamedTuple):
    """A piece of text with the name of a rich style."""

    text: str
    style: str = ""


def is_terminal(*, stderr: bool = False) -> bool:
    """Say whether standard output, or standard error, is a terminal. Elsewhere rich is never imported."""
    stream = sys.stderr if stderr else sys.stdout
    return stream.isatty()


@cache
def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """Escape whatever a terminal or a CI runner would obey in a text, such as a file name or a program's output."""
    return _RUNNER_COMMAND.sub(r"\g<0>\\", without_controls(text))


def without_controls(text: str) -> str:
    """Remove colour sequences from a text, and spell out its other control characters."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), ESCAPE_SEQUENCE.sub("", text))


def one_line(text: str) -> str:
    """Return a text as `printable` does, with its line breaks spelt out too."""
    return printable(text).replace("\n", "\\n")


def status(word: str) -> Span:
    """Return a status word, such as `passed`, in its colour."""
    return Span(word, STYLES.get(word, ""))


def bold(text: str) -> Span:
    return Span(one_line(text), "bold")


def show(*parts: str | Span, stderr: bool = False) -> None:
    """Print one line. Plain strings are escaped with `printable`."""
    spans = _as_spans(parts, printable)
    if not is_terminal(stderr=stderr):
        click.echo("".join(span.text for span in spans), err=stderr)
        return
    from rich.text import Text

    out = console(stderr=stderr)
    line = Text.assemble(*spans)
    # Folding at spaces would also cut a path that is wider than the terminal.
    out.print(line, soft_wrap=any(len(word) >= out.width for word in line.plain.split()))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str | Span]]) -> None:
    """Print rows in aligned columns. The headings are left out if they are all empty."""
    headings = [one_line(heading) for heading in headings]
    cells = [_as_spans(row, one_line) for row in rows]
    if is_terminal():
        _show_rich_table(headings, cells)
    else:
        _show_plain_table(headings, cells)


def _as_spans(parts: Iterable[str | Span], escape: Callable[[str], str]) -> list[Span]:
    """Turn the plain strings among some parts into escaped spans without a style."""
    spans = []
    for part in parts:
        if isinstance(part, str):
            spans.append(Span(escape(part)))
        else:
            spans.append(part)
    return spans


def _show_rich_table(headings: Sequence[str], rows: Sequence[Sequence[Span]]) -> None:
    """Print a table in colour, with its cells folded to the terminal's width."""
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(heading, overflow="fold") for heading in headings]
    table = Table(*columns, box=None, pad_edge=False, header_style="dim", show_header=any(headings))
    for row in rows:
        table.add_row(*(Text(*cell) for cell in row))
    console().print(table)


def _show_plain_table(headings: Sequence[str], rows: Sequence[Sequence[Span]]) -> None:
    """Print a table as text that is padded with spaces, one row on each line."""
    texts = []
    if any(headings):
        texts.append(list(headings))
    for row in rows:
        texts.append([cell.text for cell in row])

    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    lines = []
    for cells in texts:
        padded = map(str.ljust, cells, widths)
        lines.append("  ".join(padded).rstrip())
    click.echo("\n".join(lines))


def show_error(error: GpuwheelError, *, stderr: bool = True) -> None:
    """Print an error with its place, the other program's output, and the remedy."""
    place = f"{error.where}: " if error.where else ""
    show(status("error"), ": ", place, error.message, stderr=stderr)
    for line in error.detail.splitlines():
        show("  | ", line, stderr=stderr)
    if error.remedy:
        show("  ", error.remedy, stderr=stderr)


def short_path(path: Path | str) -> str:
    """Return a path relative to the current folder if it is inside it, and unchanged otherwise."""
    if Path(path).is_relative_to(Path.cwd()):
        return str(Path(path).relative_to(Path.cwd()))
    return str(path)


class TerminalReporter(Reporter):
    """Progress on standard error: spinners and bars on a terminal, plain lines elsewhere."""

    def __init__(self, *, verbose: bool) -> None:
        self._verbose = verbose

    def say(self, text: str) -> None:
        show(text, stderr=True)

    def output(self, text: str) -> None:
        if self._verbose:
            show("  | ", text, stderr=True)

    @contextmanager
    def task(self, title: str, total_bytes: int | None) -> Iterator[Advance]:
        if not is_terminal(stderr=True):
            if total_bytes:
                title += f" ({size_text(total_bytes)})"
            self.say(title)
            yield lambda _done: None
            return
        from rich import progress

        columns = [progress.SpinnerColumn(), progress.TextColumn("{task.description}", markup=False)]
        if total_bytes:
            columns += [progress.BarColumn(), progress.DownloadColumn(binary_units=True)]
        columns.append(progress.TimeElapsedColumn())
        with progress.Progress(*columns, console=console(stderr=True), transient=True) as bar:
            task = bar.add_task(one_line(title), total=total_bytes)
            yield lambda done: bar.update(task, completed=done)
