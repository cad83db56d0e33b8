"""What a command tells the CI system that runs it: annotations, a summary and outputs."""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import click

from gpuwheel.core.ci_event import in_actions
from gpuwheel.core.terminal import one_line, printable


def annotate(level: str, title: str, message: str, file: str = "", line: int | None = None) -> None:
    """Standard error leaves the output of --json alone, and the runner reads both streams."""
    if in_actions():
        message = printable(message).replace("%", "%25").replace("\n", "%0A")
        place = f"file={_property(file)},line={line or 1}," if file else ""
        click.echo(f"::{level} {place}title={_property(title)}::{message}", err=True)


def _property(text: str) -> str:
    return one_line(text).replace("%", "%25").replace(":", "%3A").replace(",", "%2C")


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def set_outputs(outputs: Mapping[str, str]) -> None:
    """Each value is one line."""
    _append("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))


def report_file(suffix: str) -> Path | None:
    """Return a new file for gpuwheel's own engine to show on the run's pages, if that is what runs this."""
    folder = os.environ.get("GPUWHEEL_REPORTS")
    if not folder:
        return None
    Path(folder).mkdir(exist_ok=True)
    return Path(folder, f"{time.time_ns()}{suffix}")


def leave_report(fields: Mapping[str, object]) -> None:
    if file := report_file(".json"):
        file.write_text(json.dumps(fields), encoding="utf-8")


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield ""
    yield "| " + " | ".join(map(markdown_text, headings)) + " |"
    yield "|" + "---|" * len(headings)
    for row in rows:
        yield "| " + " | ".join(map(markdown_text, row)) + " |"


def markdown_text(text: str) -> str:
    """Escape what could start markup. An underscore inside a word cannot."""
    return re.sub(r"[\\`*\[\]<>|&~$@!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def _append(variable: str, text: str) -> None:
    if in_actions() and (path := os.environ.get(variable)):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text)
