"""Writes annotations, summaries and outputs for the CI system that runs a command."""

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
    """Print a workflow command that adds an error, a warning or a notice to the run. Outside a workflow, do nothing.

    It goes to standard error, which the runner also reads, so that it does not spoil the output of `--json`.
    """
    if not in_actions():
        return
    properties = f"title={_property(title)}"
    if file:
        properties = f"file={_property(file)},line={line or 1},{properties}"
    message = printable(message).replace("%", "%25").replace("\n", "%0A")
    click.echo(f"::{level} {properties}::{message}", err=True)


def _property(text: str) -> str:
    """Escape a text for use as a property of a workflow command."""
    return one_line(text).replace("%", "%25").replace(":", "%3A").replace(",", "%2C")


def add_summary(markdown: str) -> None:
    """Add Markdown to the job's summary."""
    _append("GITHUB_STEP_SUMMARY", markdown)


def set_outputs(outputs: Mapping[str, str]) -> None:
    """Set outputs of the current step. Each value must be a single line."""
    _append("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))


def report_file(suffix: str) -> Path | None:
    """Return the path of a new report for the run's pages, or None if this is not a job of `gpuwheel run`."""
    folder = os.environ.get("GPUWHEEL_REPORTS")
    if not folder:
        return None
    Path(folder).mkdir(exist_ok=True)
    return Path(folder, f"{time.time_ns()}{suffix}")


def leave_report(fields: Mapping[str, object]) -> None:
    """Write a JSON report for the run's pages, if this is a job of `gpuwheel run`."""
    if file := report_file(".json"):
        file.write_text(json.dumps(fields), encoding="utf-8")


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Yield the lines of a Markdown table whose cells are plain text."""
    yield ""
    yield "| " + " | ".join(map(markdown_text, headings)) + " |"
    yield "|" + "---|" * len(headings)
    for row in rows:
        yield "| " + " | ".join(map(markdown_text, row)) + " |"


def markdown_text(text: str) -> str:
    """Escape the characters that could start Markdown markup. An underscore inside a word cannot, and is kept."""
    return re.sub(r"[\\`*\[\]<>|&~$@!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def _append(variable: str, text: str) -> None:
    """Append to the file that a runner's environment variable names. Outside a workflow, do nothing."""
    if in_actions() and (path := os.environ.get(variable)):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text)
