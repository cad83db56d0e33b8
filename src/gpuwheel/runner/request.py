"""The request for a run, and the functions that read its parts from the command line."""

import io
import re
from pathlib import Path
from typing import Any

import msgspec

from gpuwheel.core.errors import InputError
from gpuwheel.core.git import repository_of

# UTF-8 text never decodes to a lone surrogate, so this can take the place of a backslash while a file is parsed.
_HIDDEN_BACKSLASH = "\ud800"


class RunRequest(msgspec.Struct, frozen=True, omit_defaults=True):
    """Says which workflow to run, and how. A rerun starts from the stored request, which never contains a secret."""

    folder: str
    workflow: str
    event: str | None = None
    ref: str | None = None
    repository: str | None = None
    payload: dict[str, Any] = {}
    inputs: dict[str, str] = {}
    vars: dict[str, str] = {}
    env: dict[str, str] = {}
    ignore_filters: bool = False
    jobs: tuple[str, ...] = ()
    matrix: tuple[tuple[str, str], ...] = ()
    outputs: dict[str, str] = {}
    """Values to assume, by `job.output`, in a dry run and in the check of `matrix` before a real one."""
    cores: int | None = None
    labels: dict[str, str] = {}
    host: bool = False
    root: bool = False
    """Whether every job is root in a throwaway system, and not only those whose steps are seen to need one."""
    containers: bool = True
    allow_docker: bool = False
    skip_actions: tuple[str, ...] = ()
    replace_actions: dict[str, str] = {}
    allow_publish: bool = False
    secret_names: tuple[str, ...] = ()
    like_github: bool = False
    """Whether jobs get only the committed tree, no cache, no gpuwheel, and the disk of one of GitHub's runners."""
    fleet: str | None = None
    """The address of a Ray cluster to run the jobs on."""
    waits_for_nodes: bool = False
    workflow_text: str | None = None
    """Runs in place of the file that `workflow` names, which then need not exist."""
    workflow_origin: dict[str, str] = {}
    """What `workflow_text` was made from, so that its maker can make it again. The runner only stores this."""
    shares_cache: bool = False
    """Whether jobs get gpuwheel's cache, and the user's settings for it and for package indexes."""
    trusted_cache_parts: tuple[str, ...] = ()
    """The subfolders of each cache folder that a pull request may read, besides the toolkits. It can write to none."""
    sandbox_is_optional: bool = False
    """Whether jobs run on the host where there is no sandbox. Those of a fleet or of a pull request never do."""
    needs_all_cells: bool = False
    """Whether a run from which `matrix` leaves cells out is `partial`."""
    pass_env: tuple[str, ...] = ()
    """Globs of the caller's variables that its jobs get."""


def request_for(name: str | None) -> RunRequest:
    """Return a request to run the workflow with this path or name, or else the repository's only one."""
    folder = repository_of(Path.cwd()) or Path.cwd()
    file = _find_workflow(folder, name).absolute()
    if file.is_relative_to(folder):
        file = file.relative_to(folder)
    return RunRequest(str(folder), str(file))


def _find_workflow(folder: Path, name: str | None) -> Path:
    """Return the file that `name` is the path of, or else the one in .github/workflows that it names."""
    if name and Path(name).is_file():
        return Path(name)

    files = sorted(file for file in folder.glob(".github/workflows/*") if file.suffix.lower() in (".yml", ".yaml"))
    matching = [file for file in files if name in (None, file.name, file.stem)]
    if len(matching) == 1:
        return matching[0]

    file_names = ", ".join(file.name for file in files)
    remedy = f".github/workflows has {file_names or 'none'}."
    if name is None:
        raise InputError("name the workflow to run", remedy=f"{remedy} Or run `gpuwheel init`.")
    if matching:
        raise InputError(f"there is more than one workflow {name!r}", remedy=remedy)
    raise InputError(f"there is no workflow {name!r}", remedy=remedy)


def parse_pairs(texts: tuple[str, ...], option: str) -> dict[str, str]:
    """Parse the NAME=VALUE arguments of an option. Errors name the `option`."""
    for text in texts:
        if "=" not in text.lstrip("="):
            raise InputError(f"{text!r} has no value", where=option, remedy="Write NAME=VALUE.")
        if re.search("[\ud800-\udfff]", text):
            raise InputError("is not UTF-8 text", where=option, remedy="Encode the value, with base64 for example.")
    return dict(text.split("=", 1) for text in texts)


def read_pairs(path: Path) -> dict[str, str]:
    """Read a .env file, whose values are literal text. Errors never quote the file, which may be secret."""
    from dotenv.parser import parse_stream

    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 text", where=str(path), remedy="Save it as UTF-8.") from None

    pairs = {}
    # python-dotenv would turn the \n of a quoted password or path into a line break.
    for entry in parse_stream(io.StringIO(text.replace("\\", _HIDDEN_BACKSLASH))):
        if entry.key is None and not entry.error:
            continue  # A comment, or the empty lines at the end.
        if entry.key is None or entry.value is None or not re.fullmatch(r"[\w-]+", entry.key):
            # An entry starts with the empty lines before it.
            written = entry.original.string
            empty_lines = written.removesuffix(written.lstrip()).count("\n")
            remedy = "Correct or remove the line. A value that starts with a quote must end with it."
            raise InputError("is not NAME=VALUE", where=f"{path}:{entry.original.line + empty_lines}", remedy=remedy)
        pairs[entry.key] = entry.value.replace(_HIDDEN_BACKSLASH, "\\")
    return pairs
