"""actions/upload-artifact and actions/download-artifact."""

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
    job, patterns, name = call.job, call.lines("path"), call.text("name")
    reaction = call.text("if-no-files-found")
    globs.check_patterns(patterns)
    # The releases that do not have this input upload hidden files.
    files = globs.find(job, patterns, hidden=call.flag("include-hidden-files", default=True))
    if not files:
        message = f"No files were found with the provided path: {' '.join(patterns)}. No artifacts will be uploaded."
        if reaction == "error":
            raise GpuwheelError(message)
        if reaction == "warn":
            call.warn(message)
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


def merge(call: ActionCall) -> None:
    run = call.job.run
    stored = run.store.artifacts.of_run(run.record.id or 0)
    chosen = {number: each for number, each in stored.items() if _matches(each.name, call.text("pattern"))}
    if not chosen:
        raise GpuwheelError(f"No artifacts found matching {call.text('pattern')}")
    with tempfile.TemporaryDirectory(dir=run.scratch) as scratch:
        for artifact in chosen.values():
            run.store.artifacts.extract(
                artifact, Path(scratch, artifact.name if call.flag("separate-directories") else "")
            )
        files = {file.relative_to(scratch).as_posix(): file for file in Path(scratch).rglob("*") if file.is_file()}
        if not call.flag("include-hidden-files", default=True):
            files = {path: file for path, file in files.items() if "/." not in f"/{path}"}
        if not files:
            raise GpuwheelError("the artifacts to merge have only hidden files", remedy="Set include-hidden-files.")
        _store(call, call.text("name"), files)
    for number in chosen if call.flag("delete-merged") else ():
        run.store.artifacts.remove(number)


def _store(call: ActionCall, name: str, files: dict[str, Path]) -> None:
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
    chosen = _choose(call, call.job.run.store.artifacts.of_run(_run_to_read(call)))
    path = call.absolute(call.text("path"))
    folder = call.job.path(str(path))
    is_alone = len(chosen) == 1 and not call.release.is_before("5")
    is_flat = call.text("name") or call.flag("merge-multiple") or is_alone
    for artifact in chosen:
        call.job.run.store.artifacts.extract(artifact, call.job.confined(folder if is_flat else folder / artifact.name))
    call.outputs["download-path"] = str(path)
    call.say(f"Downloaded {', '.join(artifact.name for artifact in chosen) or 'no artifacts'}")


def _run_to_read(call: ActionCall) -> int:
    own = call.job.run.record.id or 0
    if "github-token" not in call.inputs:
        if call.text("run-id"):
            call.warn("run-id has no effect without github-token, here as on GitHub.")
        return own
    if call.text("repository").lower() not in ("", call.github["repository"].lower()):
        call.warn("The built-in actions/download-artifact ignores repository, and reads the runs of this machine.")
    return _number("run-id", call.text("run-id", str(own)))


def _choose(call: ActionCall, available: dict[int, Artifact]) -> list[Artifact]:
    """Return the artifacts that the inputs ask for. A name, or a list of ids, overrides a pattern."""
    name, ids = call.text("name"), call.text("artifact-ids")
    if name and ids:
        raise InputError("name and artifact-ids exclude each other", remedy="Remove one.")
    if not name and not ids:
        return [artifact for artifact in available.values() if _matches(artifact.name, call.text("pattern"))]
    numbers = [_number("artifact-ids", text) for text in ids.split(",") if text.strip()]
    chosen = [artifact for number, artifact in available.items() if artifact.name == name or number in numbers]
    if not chosen:
        names = ", ".join(artifact.name for artifact in available.values()) or "none"
        raise GpuwheelError(f"Artifact not found: {name or ids}", remedy=f"That run has {names}.")
    if missing := [str(number) for number in numbers if number not in available]:
        call.warn(f"That run has no artifacts with the ids {', '.join(missing)}.")
    return chosen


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


def _number(name: str, text: str) -> int:
    number = leading_integer(text)
    if number is None:
        raise InputError(f"{name} has {text!r}", remedy="Give a whole number.")
    return number
