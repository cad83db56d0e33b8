"""What to run, and how. A rerun starts from the stored request, which never holds a secret."""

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
    """Find a workflow by its path or its name, or else the repository's only one."""
    folder = repository_of(Path.cwd()) or Path.cwd()
    usual = sorted(file for file in folder.glob(".github/workflows/*") if file.suffix.lower() in (".yml", ".yaml"))
    if name and Path(name).is_file():
        named = [Path(name)]
    else:
        named = [file for file in usual if name in (None, file.name, file.stem)]
    if len(named) != 1:
        remedy = f".github/workflows has {', '.join(file.name for file in usual) or 'none'}."
        if name is None:
            raise InputError("name the workflow to run", remedy=f"{remedy} Or run `gpuwheel init`.")
        raise InputError(f"there is {'more than one' if named else 'no'} workflow {name!r}", remedy=remedy)
    file = named[0].absolute()
    return RunRequest(str(folder), str(file.relative_to(folder) if file.is_relative_to(folder) else file))


def parse_pairs(texts: tuple[str, ...], option: str) -> dict[str, str]:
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
            empty_lines = entry.original.string.removesuffix(entry.original.string.lstrip()).count("\n")
            remedy = "Correct or remove the line. A value that starts with a quote must end with it."
            raise InputError("is not NAME=VALUE", where=f"{path}:{entry.original.line + empty_lines}", remedy=remedy)
        pairs[entry.key] = entry.value.replace(_HIDDEN_BACKSLASH, "\\")
    return pairs
