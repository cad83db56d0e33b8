"""The built-in actions/upload-artifact, its merge action, and actions/download-artifact."""

import os
import tempfile
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.runner.actions import globs
from gpuwheel.runner.actions.call import ActionCall
from gpuwheel.runner.actions.interfaces import leading_integer
from gpuwheel.runner.store.records import Artifact

_LONGEST_RETENTION = 90
_MOST_ALTERNATIVES = 10_000


def upload(call: ActionCall) -> None:
    """Store the files that match the `path` input as an artifact of the run."""
    job, patterns, name = call.job, call.lines("path"), call.text("name")
    if_no_files = call.text("if-no-files-found")
    globs.check_patterns(patterns)
    # The releases that do not have this input upload hidden files.
    files = globs.find(job, patterns, hidden=call.flag("include-hidden-files", default=True))
    if not files:
        message = f"No files were found with the provided path: {' '.join(patterns)}. No artifacts will be uploaded."
        if if_no_files == "error":
            raise GpuwheelError(message)
        if if_no_files == "warn":
            call.warn(message)
        return

    if not call.flag("archive", default=True):
        if len(files) > 1:
            raise InputError(f"archive: false takes one file, not {len(files)}", remedy="Upload each on its own.")
        name = files[0].name
    for text in [name, *(file.name for file in files)]:
        if job.log.masker.mask_text(text) != text:
            raise InputError("an artifact's name, or a file's, holds a secret", remedy="Name it otherwise.")

    root = _artifact_root(call, patterns, files)
    _store(call, name, {file.relative_to(root).as_posix(): file for file in files})


def _artifact_root(call: ActionCall, patterns: list[str], files: list[Path]) -> Path:
    """Return the folder that the paths in an artifact are relative to.

    It is what all patterns have in common before their wildcards.
    """
    search_roots = []
    for pattern in patterns:
        if not pattern.startswith(("!", "#")):
            search_root, _ = globs.search_root(call.job, pattern)
            search_roots.append(search_root)

    if call.flag("archive", default=True):
        root = Path(os.path.commonpath(search_roots))
    else:
        root = Path(os.path.commonpath(files))
    return root.parent if root.is_file() else root


def merge(call: ActionCall) -> None:
    """Combine the run's artifacts that match the `pattern` input into one new artifact."""
    run = call.job.run
    stored = run.store.artifacts.of_run(run.record.id or 0)
    chosen = {}
    for number, artifact in stored.items():
        if _matches(artifact.name, call.text("pattern")):
            chosen[number] = artifact
    if not chosen:
        raise GpuwheelError(f"No artifacts found matching {call.text('pattern')}")

    with tempfile.TemporaryDirectory(dir=run.scratch) as scratch:
        for artifact in chosen.values():
            folder = Path(scratch)
            if call.flag("separate-directories"):
                folder /= artifact.name
            run.store.artifacts.extract(artifact, folder)

        files = _files_below(Path(scratch), hidden=call.flag("include-hidden-files", default=True))
        if not files:
            raise GpuwheelError("the artifacts to merge have only hidden files", remedy="Set include-hidden-files.")
        _store(call, call.text("name"), files)

    if call.flag("delete-merged"):
        for number in chosen:
            run.store.artifacts.remove(number)


def _files_below(folder: Path, *, hidden: bool) -> dict[str, Path]:
    """Return the files below a folder by their relative paths. Hidden ones are only included with `hidden`."""
    files = {}
    for file in folder.rglob("*"):
        path = file.relative_to(folder).as_posix()
        is_hidden = "/." in f"/{path}"
        if file.is_file() and (hidden or not is_hidden):
            files[path] = file
    return files


def _store(call: ActionCall, name: str, files: dict[str, Path]) -> None:
    """Add an artifact to the run store and set the step's outputs. `files` are keyed by their paths in it."""
    run, github = call.job.run, call.github
    days = leading_integer(call.text("retention-days")) or _LONGEST_RETENTION
    if days > _LONGEST_RETENTION:
        call.warn(f"An artifact is kept for at most {_LONGEST_RETENTION} days, not {days}.")
        days = _LONGEST_RETENTION
    # The real action deletes the artifact that `name` names, even where `archive: false` gives the new one another.
    overwrite = call.flag("overwrite") and name == call.text("name")
    number, artifact = run.store.artifacts.add(run.record, name, files, days, overwrite=overwrite)
    url = f"{github['server_url']}/{github['repository']}/actions/runs/{github['run_id']}/artifacts/{number}"
    call.outputs |= {"artifact-id": str(number), "artifact-digest": artifact.sha256, "artifact-url": url}
    call.say(f"Uploaded {name}: {len(files)} files, {artifact.size} bytes")


def download(call: ActionCall) -> None:
    """Extract the selected artifacts into the folder that the `path` input names."""
    chosen = _select_artifacts(call, call.job.run.store.artifacts.of_run(_run_to_read(call)))
    path = call.absolute(call.text("path"))
    folder = call.job.path(str(path))

    # From v5 on, a single artifact gets no subfolder of its own, however it was selected.
    is_single = len(chosen) == 1 and not call.release.is_before("5")
    without_subfolders = call.text("name") or call.flag("merge-multiple") or is_single
    for artifact in chosen:
        destination = folder if without_subfolders else folder / artifact.name
        call.job.run.store.artifacts.extract(artifact, call.job.confined(destination))

    call.outputs["download-path"] = str(path)
    names = ", ".join(artifact.name for artifact in chosen)
    call.say(f"Downloaded {names or 'no artifacts'}")


def _run_to_read(call: ActionCall) -> int:
    """Return the id of the run to download from: this one, unless `run-id` and `github-token` are both given."""
    own_run_id = call.job.run.record.id or 0
    if "github-token" not in call.inputs:
        if call.text("run-id"):
            call.warn("run-id has no effect without github-token, here as on GitHub.")
        return own_run_id
    if call.text("repository").lower() not in ("", call.github["repository"].lower()):
        call.warn("The built-in actions/download-artifact ignores repository, and reads the runs of this machine.")
    return _parse_number("run-id", call.text("run-id", str(own_run_id)))


def _select_artifacts(call: ActionCall, available: dict[int, Artifact]) -> list[Artifact]:
    """Return the artifacts that the inputs ask for. A name, or a list of ids, overrides a pattern."""
    name, ids = call.text("name"), call.text("artifact-ids")
    if name and ids:
        raise InputError("name and artifact-ids exclude each other", remedy="Remove one.")
    if not name and not ids:
        return [artifact for artifact in available.values() if _matches(artifact.name, call.text("pattern"))]

    numbers = [_parse_number("artifact-ids", text) for text in ids.split(",") if text.strip()]
    chosen = []
    for number, artifact in available.items():
        if artifact.name == name or number in numbers:
            chosen.append(artifact)
    if not chosen:
        names = ", ".join(artifact.name for artifact in available.values()) or "none"
        raise GpuwheelError(f"Artifact not found: {name or ids}", remedy=f"That run has {names}.")
    if missing := [str(number) for number in numbers if number not in available]:
        call.warn(f"That run has no artifacts with the ids {', '.join(missing)}.")
    return chosen


def _matches(name: str, pattern: str) -> bool:
    """Check an artifact's name against a pattern, as GitHub's actions do with minimatch. An empty pattern matches
    every name.
    """
    if not pattern:
        return True
    from wcmatch import fnmatch

    flags = fnmatch.BRACE | fnmatch.EXTMATCH | fnmatch.CASE
    try:
        is_match = fnmatch.fnmatch(name, pattern.removeprefix("!"), flags=flags, limit=_MOST_ALTERNATIVES)
    except Exception as error:  # wcmatch does not export the exception for its limit.
        raise InputError(f"the pattern cannot be used: {error}", remedy="Write * for some of its names.") from error
    return is_match != pattern.startswith("!")


def _parse_number(name: str, text: str) -> int:
    """Return the whole number in `text`, or fail with an error about the input `name`."""
    number = leading_integer(text)
    if number is None:
        raise InputError(f"{name} has {text!r}", remedy="Give a whole number.")
    return number
