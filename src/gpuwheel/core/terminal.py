"""The terminal: consoles, progress, errors and tables."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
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
    text: str
    style: str = ""


def is_terminal(*, stderr: bool = False) -> bool:
    """Elsewhere, text is neither folded nor coloured, and rich is not even imported."""
    return (sys.stderr if stderr else sys.stdout).isatty()


@cache
def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """Keep a file name or another program's output from driving the terminal, or a CI runner."""
    return _RUNNER_COMMAND.sub(r"\g<0>\\", without_controls(text))


def without_controls(text: str) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), ESCAPE_SEQUENCE.sub("", text))


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def status(word: str) -> Span:
    return Span(word, STYLES.get(word, ""))


def bold(text: str) -> Span:
    return Span(one_line(text), "bold")


def show(*parts: str | Span, stderr: bool = False) -> None:
    spans = [Span(printable(part)) if isinstance(part, str) else part for part in parts]
    if not is_terminal(stderr=stderr):
        click.echo("".join(span.text for span in spans), err=stderr)
        return
    from rich.text import Text

    out, line = console(stderr=stderr), Text.assemble(*spans)
    # Folding at spaces would also cut a path that is wider than the terminal.
    out.print(line, soft_wrap=any(len(word) >= out.width for word in line.plain.split()))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str | Span]]) -> None:
    cells = [[Span(one_line(cell)) if isinstance(cell, str) else cell for cell in row] for row in rows]
    if is_terminal():
        from rich.table import Column, Table
        from rich.text import Text

        columns = (Column(one_line(heading), overflow="fold") for heading in headings)
        table = Table(*columns, box=None, pad_edge=False, header_style="dim", show_header=any(headings))
        for row in cells:
            table.add_row(*(Text(*cell) for cell in row))
        console().print(table)
        return
    texts = [list(map(one_line, headings))] * any(headings) + [[cell.text for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in texts))


def show_error(error: GpuwheelError, *, stderr: bool = True) -> None:
    show(status("error"), ": ", f"{error.where}: " if error.where else "", error.message, stderr=stderr)
    for line in error.detail.splitlines():
        show("  | ", line, stderr=stderr)
    if error.remedy:
        show("  ", error.remedy, stderr=stderr)


def short_path(path: Path | str) -> str:
    return str(Path(path).relative_to(Path.cwd())) if Path(path).is_relative_to(Path.cwd()) else str(path)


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
            self.say(title + (f" ({size_text(total_bytes)})" if total_bytes else ""))
            yield lambda _done: None
            return
        from rich import progress

        amounts = [progress.BarColumn(), progress.DownloadColumn(binary_units=True)] if total_bytes else []
        columns = [
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            *amounts,
        ]
        with progress.Progress(
            *columns, progress.TimeElapsedColumn(), console=console(stderr=True), transient=True
        ) as bar:
            task = bar.add_task(one_line(title), total=total_bytes)
            yield lambda done: bar.update(task, completed=done)
