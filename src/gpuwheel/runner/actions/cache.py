"""The built-in actions/cache, with its restore and save actions.

An entry is a tar file in gpuwheel's cache, beside a JSON file that has its key.
"""

import json
import tarfile
from pathlib import Path

from gpuwheel.core.digests import short_digest
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.files import evict, replacing, unpack_tar
from gpuwheel.core.locations import cache_folder
from gpuwheel.runner.actions import globs
from gpuwheel.runner.actions.call import ActionCall
from gpuwheel.runner.github import untrusted_scope

_LARGEST_CACHE = 10 * 10**9
_LONGEST_KEY = 512
_MOST_KEYS = 10


def restore_then_save(call: ActionCall) -> None:
    """Implement actions/cache: restore an entry, and save one after the job unless the key matched exactly."""
    if _restore(call) != call.text("key"):
        call.after_success = lambda: save(call)


def restore(call: ActionCall) -> None:
    """Implement actions/cache/restore: restore the entry that matches best, and set the outputs."""
    call.outputs["cache-primary-key"] = call.text("key")
    if matched := _restore(call):
        call.outputs["cache-matched-key"] = matched


def _restore(call: ActionCall) -> str | None:
    """Restore the entry that matches best, and return its key, or None if there is none."""
    key = call.text("key")
    keys = [key, *call.lines("restore-keys")]
    if len(keys) > _MOST_KEYS:
        raise InputError(f"there are {len(keys) - 1} restore-keys", remedy=f"GitHub allows {_MOST_KEYS - 1}.")
    for given_key in keys:
        _check_key(given_key)

    for matched, archive in _candidates(call, key):
        try:
            if not call.flag("lookup-only"):
                unpack_tar(archive, call.job.folder.root, rules="tar")
        except (GpuwheelError, FileNotFoundError):
            archive.with_suffix(".json").unlink(missing_ok=True)  # A damaged entry is a miss.
            continue
        archive.touch()
        call.outputs["cache-hit"] = "true" if matched == key else "false"
        call.say(f"Cache restored from key: {matched}")
        return matched
    if call.flag("fail-on-cache-miss"):
        raise GpuwheelError(f"there is no cache entry for {key}", remedy="Run the job that saves it first.")
    call.say(f"Cache not found for key: {key}")
    return None


def _check_key(key: str) -> None:
    """Fail if GitHub would reject a cache key."""
    if len(key) > _LONGEST_KEY:
        raise InputError(f"a key has {len(key)} characters", remedy=f"GitHub allows {_LONGEST_KEY}. Hash a part of it.")
    if "," in key:
        raise InputError(f"the key {key!r} has a comma", remedy="GitHub allows none. Join its parts with dashes.")


def save(call: ActionCall) -> None:
    """Implement actions/cache/save. As on GitHub, a cache that cannot be saved only causes a warning."""
    try:
        _save(call)
    except (GpuwheelError, OSError) as error:
        call.warn(f"Cache not saved: {error}")


def _save(call: ActionCall) -> None:
    """Pack the files of the `path` input into a new entry, unless there are none or the key exists already."""
    job, key, patterns = call.job, call.text("key"), call.lines("path")
    if not key or not patterns:
        raise InputError(f"{call.uses} needs the inputs 'key' and 'path'", remedy="Give them under `with`.")
    _check_key(key)
    globs.check_patterns(patterns)
    key = job.log.masker.mask_text(key)

    archive = _folder(call, _own_scope(call)) / f"{short_digest(key)}.tar"
    paths = [path for path in globs.find_entries(job, patterns) if path.is_relative_to(job.folder.root)]
    if not paths:
        call.say("Cache not saved: its paths do not exist")
        return
    if archive.with_suffix(".json").exists():
        call.say(f"Cache not saved: the key {key} exists")
        return

    with replacing(archive) as scratch, tarfile.open(scratch, "w") as entries:
        for path in paths:
            entries.add(path, path.relative_to(job.folder.root))
    with replacing(archive.with_suffix(".json")) as scratch:
        scratch.write_text(json.dumps(key))
    call.say(f"Cache saved with key: {key}")
    evict(cache_folder("action-cache").glob("*/*.tar"), _LARGEST_CACHE, beside=".json")


def _own_scope(call: ActionCall) -> str:
    """Return the pull request or ref that this run's cache entries belong to."""
    return untrusted_scope(call.github) or str(call.github["ref"])


def _folder(call: ActionCall, scope: str) -> Path:
    """Return the folder with the entries of one ref or pull request, for the step's list of paths."""
    run = call.job.run
    if run.request.like_github:
        root = run.scratch / "action-cache"
    else:
        root = cache_folder("action-cache")

    # The job's folder differs in each run, so it must not be part of the name.
    paths = [path.replace(str(call.job.folder.root), "") for path in call.lines("path")]
    return root / short_digest(call.github["repository"], scope, *paths)


def _candidates(call: ActionCall, key: str) -> list[tuple[str, Path]]:
    """Return the key and archive of each entry that could be restored, best first.

    The run's own entries come first, then its base branch's, then the default branch's. Within each of those, the exact
    key comes first, and then the newest entries whose keys start with the key or with a restore key.
    """
    default_branch = call.github["event"].get("repository", {}).get("default_branch")
    scopes = [_own_scope(call)]
    for branch in (call.github["base_ref"], default_branch):
        if branch:
            scopes.append(f"refs/heads/{branch}")

    found = []
    for scope in dict.fromkeys(scopes):
        key_files = sorted(_folder(call, scope).glob("*.json"), key=lambda file: -file.stat().st_mtime_ns)
        entries = [(json.loads(file.read_text()), file.with_suffix(".tar")) for file in key_files]
        found += [(saved_key, archive) for saved_key, archive in entries if saved_key == key]
        for prefix in [key, *call.lines("restore-keys")]:
            found += [(saved_key, archive) for saved_key, archive in entries if saved_key.startswith(prefix)]
    return list(dict.fromkeys(found))
