"""actions/cache, with its restore and save. An entry is a tar file in gpuwheel's cache."""

import json
import tarfile
from pathlib import Path

from gpuwheel.core.digests import short_digest
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import evict, replacing, unpack_tar
from gpuwheel.core.locations import cache_folder
from gpuwheel.runner.actions import globs
from gpuwheel.runner.actions.call import Call
from gpuwheel.runner.github import untrusted_scope

_LARGEST_CACHE = 10 * 10**9


def restore_then_save(call: Call) -> None:
    restore(call)
    if call.outputs.get("cache-hit") != "true":
        call.after_success = lambda: save(call)


def restore(call: Call) -> None:
    (key, *_) = call.required("key")
    call.outputs["cache-primary-key"] = key
    for matched, archive in _candidates(call, key):
        try:
            if not call.flag("lookup-only"):
                unpack_tar(archive, call.job.folder.root, rules="tar")
        except (GpuwheelError, FileNotFoundError):
            archive.with_suffix(".json").unlink(missing_ok=True)  # A damaged entry is a miss.
            continue
        archive.touch()
        call.outputs |= {"cache-hit": "true" if matched == key else "false", "cache-matched-key": matched}
        call.say(f"Cache restored from key: {matched}")
        return
    if call.flag("fail-on-cache-miss"):
        raise GpuwheelError(f"there is no cache entry for {key}", remedy="Run the job that saves it first.")
    call.say(f"Cache not found for key: {key}")


def save(call: Call) -> None:
    """As on GitHub, a cache that cannot be saved does not fail the job."""
    try:
        _save(call)
    except (GpuwheelError, OSError) as error:
        call.job.log.annotate("warning", f"Cache not saved: {error}")


def _save(call: Call) -> None:
    job, (key, *_) = call.job, call.required("key")
    key = job.log.masker.mask_text(key)
    archive = _folder(call, untrusted_scope(call.github) or call.github["ref"]) / f"{short_digest(key)}.tar"
    files = [
        file for file in globs.find(job, call.required("path"), links=True) if file.is_relative_to(job.folder.root)
    ]
    if not files:
        call.say("Cache not saved: its paths do not exist")
        return
    if archive.with_suffix(".json").exists():
        call.say(f"Cache not saved: the key {key} exists")
        return
    with replacing(archive) as scratch, tarfile.open(scratch, "w") as entries:
        for file in files:
            entries.add(file, file.relative_to(job.folder.root), recursive=False)
    with replacing(archive.with_suffix(".json")) as scratch:
        scratch.write_text(json.dumps(key))
    call.say(f"Cache saved with key: {key}")
    evict(cache_folder("action-cache").glob("*/*.tar"), _LARGEST_CACHE, beside=".json")


def _folder(call: Call, ref: str) -> Path:
    """An entry belongs to one ref, or pull request, and one list of paths. The job's folder differs in each run."""
    paths = (path.replace(str(call.job.folder.root), "") for path in call.required("path"))
    run = call.job.run
    root = run.scratch / "action-cache" if run.request.like_github else cache_folder("action-cache")
    return root / short_digest(call.github["repository"], ref, *paths)


def _candidates(call: Call, key: str) -> list[tuple[str, Path]]:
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
