"""Writes the text of a GitHub release, and its file of checksums."""

from collections.abc import Mapping, Sequence

from gpuwheel.core.ci_output import markdown_text
from gpuwheel.wheels.publish.files import ReleaseFile

SUMS = "SHA256SUMS"

_COLUMNS = {
    "project": "Package",
    "toolkit": "Toolkit",
    "framework": "Framework",
    "gpus": "GPUs",
    "driver": "Oldest driver",
    "pythons": "Python",
}
_START, _END = "<!-- gpuwheel -->", "<!-- /gpuwheel -->"
_MOST_LINKS, _MOST_ROWS = 200, 100  # GitHub bounds the length of a release's text.


def checksums(files: Sequence[ReleaseFile]) -> bytes:
    """Return the files' SHA-256 hashes in the form that `sha256sum --check` reads."""
    text = ""
    for file in sorted(files, key=lambda file: file.name):
        text += f"{file.sha256}  {file.name}\n"
    return text.encode()


def with_notes(
    body: str,
    commit: str,
    choices: Sequence[Mapping[str, object]],
    index_commands: Sequence[str],
    link_commands: Sequence[str],
    untested_gpus: Sequence[str] = (),
) -> str:
    """Return a release's text with gpuwheel's install section added or replaced. What a person wrote is kept."""
    lines = [_START, "## Install"]
    if choices:
        lines += ["", "Choose the row for your GPU, driver, framework and Python:", *_table(choices[:_MOST_ROWS])]
    if index_commands:
        lines += ["", "Choose the line for your package and toolkit:", *code_block(index_commands)]
    if link_commands:
        lines += ["", "From this page, choose the wheel for your platform, Python and toolkit:"]
        lines += code_block(link_commands[:_MOST_LINKS])
    if len(link_commands) > _MOST_LINKS:
        lines += ["", "The other wheels are among the assets."]
    if untested_gpus:
        lines += ["", f"Built for, but not tested on: {markdown_text(', '.join(untested_gpus))}."]
    lines += ["", f"Commit {commit}. Check a download with `sha256sum --check --ignore-missing {SUMS}`.", _END]
    section = "\n".join(lines)

    before, start, rest = body.partition(_START)
    _, end, after = rest.partition(_END)
    if start and end:
        return before + section + after
    if body:
        return f"{body}\n\n{section}"
    return section


def _table(choices: Sequence[Mapping[str, object]]) -> list[str]:
    """Return the Markdown lines of the table of commands, without the columns that are empty."""
    columns = {}
    for key, title in _COLUMNS.items():
        if any(row[key] for row in choices):
            columns[key] = title

    lines = ["", f"| {' | '.join(columns.values())} | pip | uv |", "|" + "---|" * (len(columns) + 2)]
    for row in choices:
        cells = [_cell_text(row[key]) for key in columns]
        cells += [f"`{row[installer]}`".replace("|", "%7C") for installer in ("pip", "uv")]
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def _cell_text(value: object) -> str:
    """Return a value, or a tuple of names, as escaped Markdown for a table's cell."""
    if isinstance(value, tuple):
        return markdown_text(", ".join(value))
    return markdown_text(str(value or ""))


def code_block(commands: Sequence[str]) -> list[str]:
    """Return the Markdown lines of a block of shell commands.

    Each command is one line that starts with a program's name, so none can close the fence.
    """
    return ["", "```sh", *commands, "```"]
