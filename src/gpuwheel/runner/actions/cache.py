"""actions/cache, with its restore and save. An entry is a tar file in gpuwheel's cache."""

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
    if _restore(call) != call.text("key"):
        call.after_success = lambda: save(call)


def restore(call: ActionCall) -> None:
    call.outputs["cache-primary-key"] = call.text("key")
    if matched := _restore(call):
        call.outputs["cache-matched-key"] = matched


def _restore(call: ActionCall) -> str | None:
    """Restore the entry that matches best, and return its key."""
    key = call.text("key")
    keys = [key, *call.lines("restore-keys")]
    if len(keys) > _MOST_KEYS:
        raise InputError(f"there are {len(keys) - 1} restore-keys", remedy=f"GitHub allows {_MOST_KEYS - 1}.")
    for each in keys:
        _check_key(each)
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
    if len(key) > _LONGEST_KEY:
        raise InputError(f"a key has {len(key)} characters", remedy=f"GitHub allows {_LONGEST_KEY}. Hash a part of it.")
    if "," in key:
        raise InputError(f"the key {key!r} has a comma", remedy="GitHub allows none. Join its parts with dashes.")


def save(call: ActionCall) -> None:
    """As on GitHub, a cache that cannot be saved does not fail the job."""
    try:
        _save(call)
    except (GpuwheelError, OSError) as error:
        call.warn(f"Cache not saved: {error}")


def _save(call: ActionCall) -> None:
    job, key, patterns = call.job, call.text("key"), call.lines("path")
    if not key or not patterns:
        raise InputError(f"{call.uses} needs the inputs 'key' and 'path'", remedy="Give them under `with`.")
    _check_key(key)
    globs.check_patterns(patterns)
    key = job.log.masker.mask_text(key)
    archive = _folder(call, untrusted_scope(call.github) or call.github["ref"]) / f"{short_digest(key)}.tar"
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


def _folder(call: ActionCall, ref: str) -> Path:
    """An entry belongs to one ref, or pull request, and one list of paths. The job's folder differs in each run."""
    paths = (path.replace(str(call.job.folder.root), "") for path in call.lines("path"))
    run = call.job.run
    root = run.scratch / "action-cache" if run.request.like_github else cache_folder("action-cache")
    return root / short_digest(call.github["repository"], ref, *paths)


def _candidates(call: ActionCall, key: str) -> list[tuple[str, Path]]:
    """A ref reads its own entries, then its base's and the default branch's: exact key first, then newest by prefix."""
    branches = [call.github["base_ref"], call.github["event"].get("repository", {}).get("default_branch")]
    found = []
    own = untrusted_scope(call.github) or call.github["ref"]
    for ref in dict.fromkeys([own, *(f"refs/heads/{name}" for name in branches if name)]):
        labels = sorted(_folder(call, ref).glob("*.json"), key=lambda label: -label.stat().st_mtime_ns)
        entries = [(json.loads(label.read_text()), label.with_suffix(".tar")) for label in labels]
        found += [entry for entry in entries if entry[0] == key]
        found += [
            entry for prefix in [key, *call.lines("restore-keys")] for entry in entries if entry[0].startswith(prefix)
        ]
    return list(dict.fromkeys(found))
