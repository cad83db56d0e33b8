"""The terminal: consoles, progress, errors and tables."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuwheel.errors import GpuwheelError
from gpuwheel.progress import Advance, Reporter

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


@cache
def console(*, stderr: bool = False) -> Console:
    # Text that goes to a file or a pipe is never folded, so that paths stay whole.
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else 10_000)


def printable(text: str) -> str:
    """Keep a file name or another program's output from driving the terminal, or a CI runner."""
    text = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), ESCAPE_SEQUENCE.sub("", text))
    return _RUNNER_COMMAND.sub(r"\g<0>\\", text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def status(word: str) -> Text:
    return Text(word, STYLES.get(word, ""))


def show(*parts: str | Text, stderr: bool = False) -> None:
    line = Text.assemble(*(printable(part) if isinstance(part, str) else part for part in parts))
    out = console(stderr=stderr)
    # Folding at spaces would also cut a path that is wider than the terminal.
    fits = out.is_terminal and all(len(word) < out.width for word in line.plain.split())
    out.print(line, soft_wrap=not fits)


def bold(text: str) -> Text:
    return Text(one_line(text), "bold")


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headings))
    for heading in headings:
        table.add_column(one_line(heading), overflow="fold")
    for row in rows:
        table.add_row(*(one_line(cell) if isinstance(cell, str) else cell for cell in row))
    out = console()
    for line in out.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        out.print(text)


def show_error(error: GpuwheelError, *, stderr: bool = True) -> None:
    show(status("error"), ": ", f"{error.where}: " if error.where else "", error.message, stderr=stderr)
    for line in error.detail.splitlines():
        show("  | ", line, stderr=stderr)
    if error.remedy:
        show("  ", error.remedy, stderr=stderr)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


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
        if not console(stderr=True).is_terminal:
            self.say(title + (f" ({total_bytes / 2**20:.0f} MiB)" if total_bytes else ""))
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
