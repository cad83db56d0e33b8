"""The text of a GitHub release, and its checksums."""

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
    """In the form that `sha256sum --check` reads."""
    return "".join(f"{file.sha256}  {file.name}\n" for file in sorted(files, key=lambda file: file.name)).encode()


def with_notes(
    body: str,
    commit: str,
    choices: Sequence[Mapping[str, object]],
    by_name: Sequence[str],
    by_link: Sequence[str],
    untested_gpus: Sequence[str] = (),
) -> str:
    """Put our part into a release's text, and keep what a person wrote around it."""
    lines = [_START, "## Install"]
    if choices:
        lines += ["", "Choose the row for your GPU, driver, framework and Python:", *_table(choices[:_MOST_ROWS])]
    if by_name:
        lines += ["", "Choose the line for your package and toolkit:", *code_block(by_name)]
    if by_link:
        lines += ["", "From this page, choose the wheel for your platform, Python and toolkit:"]
        lines += code_block(by_link[:_MOST_LINKS])
    if len(by_link) > _MOST_LINKS:
        lines += ["", "The other wheels are among the assets."]
    if untested_gpus:
        lines += ["", f"Built for, but not tested on: {markdown_text(', '.join(untested_gpus))}."]
    lines += ["", f"Commit {commit}. Check a download with `sha256sum --check --ignore-missing {SUMS}`.", _END]
    before, start, rest = body.partition(_START)
    _, end, after = rest.partition(_END)
    if start and end:
        return before + "\n".join(lines) + after
    return (f"{body}\n\n" if body else "") + "\n".join(lines)


def _table(choices: Sequence[Mapping[str, object]]) -> list[str]:
    """Return the table of commands, without the columns that are empty."""
    columns = {key: title for key, title in _COLUMNS.items() if any(row[key] for row in choices)}
    lines = ["", f"| {' | '.join(columns.values())} | pip | uv |", "|" + "---|" * (len(columns) + 2)]
    for row in choices:
        values = (row[key] for key in columns)
        texts = [", ".join(each) if isinstance(each, tuple) else str(each or "") for each in values]
        commands = [f"`{row[key]}`".replace("|", "%7C") for key in ("pip", "uv")]
        lines.append(f"| {' | '.join([*map(markdown_text, texts), *commands])} |")
    return lines


def code_block(commands: Sequence[str]) -> list[str]:
    """Each command is one line that starts with a program's name, so none can close the fence."""
    return ["", "```sh", *commands, "```"]
