"""actions/upload-artifact and actions/download-artifact."""

import os
import re
import tempfile
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.runner.actions import globs
from gpuwheel.runner.actions.call import Call

_LONGEST_RETENTION = 90
_MOST_ALTERNATIVES = 10_000


def upload(call: Call) -> None:
    job, patterns, name = call.job, call.required("path"), call.text("name", "artifact")
    reaction = call.text("if-no-files-found", "warn")
    if reaction not in ("warn", "error", "ignore"):
        raise InputError(f"if-no-files-found is {reaction!r}", remedy="Write warn, error or ignore.")
    files = globs.find(job, patterns, hidden=call.flag("include-hidden-files"))
    if not files:
        message = f"No files were found with the provided path: {' '.join(patterns)}. No artifacts will be uploaded."
        if reaction == "error":
            raise GpuwheelError(message)
        if reaction == "warn":
            job.log.annotate("warning", message)
        return
    if not call.flag("archive", default=True):
        if len(files) > 1:
            raise InputError(f"archive: false takes one file, not {len(files)}", remedy="Upload each on its own.")
        name = files[0].name
    if any(job.log.masker.mask_text(text) != text for text in [name, *(file.name for file in files)]):
        raise InputError("an artifact's name, or a file's, holds a secret", remedy="Name it otherwise.")

    # Paths start below what all patterns have in common before their wildcards.
    roots = [globs.search_root(job, pattern)[0] for pattern in patterns if not pattern.startswith(("!", "#"))]
    root = Path(os.path.commonpath(roots if call.flag("archive", default=True) else files))
    root = root.parent if root.is_file() else root
    _store(call, name, {file.relative_to(root).as_posix(): file for file in files})


def merge(call: Call) -> None:
    run = call.job.run
    stored = run.store.artifacts.of_run(run.record.id or 0)
    chosen = {number: each for number, each in stored.items() if _matches(each.name, call.text("pattern"))}
    if not chosen:
        raise GpuwheelError(f"No artifacts found matching {call.text('pattern', '*')}")
    with tempfile.TemporaryDirectory(dir=run.scratch) as scratch:
        for artifact in chosen.values():
            run.store.artifacts.extract(
                artifact, Path(scratch, artifact.name if call.flag("separate-directories") else "")
            )
        files = {file.relative_to(scratch).as_posix(): file for file in Path(scratch).rglob("*") if file.is_file()}
        _store(call, call.text("name", "merged-artifacts"), files)
    for number in chosen if call.flag("delete-merged") else ():
        run.store.artifacts.remove(number)


def _store(call: Call, name: str, files: dict[str, Path]) -> None:
    run = call.job.run
    days = min(_number(call, "retention-days") or _LONGEST_RETENTION, _LONGEST_RETENTION)
    number, artifact = run.store.artifacts.add(run.record, name, files, days, overwrite=call.flag("overwrite"))
    call.outputs |= {"artifact-id": str(number), "artifact-digest": artifact.sha256}
    call.say(f"Uploaded {name}: {len(files)} files, {artifact.size} bytes")


def download(call: Call) -> None:
    run, name = call.job.run, call.text("name")
    ids = call.text("artifact-ids").replace(",", " ").split()
    if name and ids:
        raise InputError("name and artifact-ids exclude each other", remedy="Remove one.")
    run_id = _number(call, "run-id")
    if run_id and "github-token" not in call.inputs:
        call.job.log.annotate("warning", "run-id has no effect without github-token, here as on GitHub.")
        run_id = 0
    available = run.store.artifacts.of_run(run_id or run.record.id or 0)
    chosen = [
        artifact
        for number, artifact in available.items()
        if (artifact.name == name if name else _matches(artifact.name, call.text("pattern")))
        and (not ids or str(number) in ids)
    ]
    if not chosen and (name or ids):
        names = ", ".join(artifact.name for artifact in available.values()) or "none"
        raise GpuwheelError(f"Artifact not found: {name or ', '.join(ids)}", remedy=f"That run has {names}.")

    folder = call.job.path(call.text("path", "."))
    # From version 5 on, one artifact needs no folder of its own. A commit's version is taken to be recent.
    is_old = re.fullmatch(r"v[1-4](\..*)?", call.uses.partition("@")[2])
    is_flat = name or call.flag("merge-multiple") or (len(chosen) == 1 and not is_old)
    for artifact in chosen:
        run.store.artifacts.extract(artifact, call.job.confined(folder if is_flat else folder / artifact.name))
    call.outputs["download-path"] = str(folder)
    call.say(f"Downloaded {', '.join(artifact.name for artifact in chosen) or 'no artifacts'}")


def _matches(name: str, pattern: str) -> bool:
    """Match an artifact's name as GitHub's actions do with minimatch. No pattern matches every name."""
    if not pattern:
        return True
    from wcmatch import fnmatch

    flags = fnmatch.BRACE | fnmatch.EXTMATCH | fnmatch.CASE
    try:
        is_match = fnmatch.fnmatch(name, pattern.removeprefix("!"), flags=flags, limit=_MOST_ALTERNATIVES)
    except Exception as error:  # wcmatch does not export the exception for its limit.
        raise InputError(f"the pattern cannot be used: {error}", remedy="Write * for some of its names.") from error
    return is_match != pattern.startswith("!")


def _number(call: Call, name: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", call.text(name, "0")):
        raise InputError(f"{name} is {call.text(name)!r}", remedy="Give a whole number.")
    return int(call.text(name, "0"))
