"""The built-in actions/checkout, which checks out the working tree with its uncommitted changes."""

import math
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.files import remove_tree
from gpuwheel.core.git import commit_of, empty_submodules, git
from gpuwheel.runner.actions.call import ActionCall
from gpuwheel.runner.sources import contents, fetch, history


def checkout(call: ActionCall) -> None:
    """Put a copy of the requested repository and ref into the job's workspace."""
    job, github = call.job, call.github
    target = job.path(call.text("path", "."))
    if not target.resolve().is_relative_to(job.folder.workspace):
        raise InputError(f"the path {target} is not in the workspace", remedy="Give a relative one.")
    repository = call.text("repository", github["repository"])
    if not re.fullmatch(r"[^/]+/[^/]+", repository):
        raise InputError(f"the repository is {repository!r}", remedy="Write OWNER/NAME.")
    url = f"{github['server_url']}/{repository}"

    # git runs outside the sandbox, so only ever in a copy that the job has not touched.
    with tempfile.TemporaryDirectory(dir=job.run.scratch) as scratch:
        copy = Path(scratch, "copy")
        if repository.lower() == github["repository"].lower():
            description = _copy_own_repository(call, copy, url)
        else:
            description = _copy_other_repository(call, copy, repository, url)
        if _has_commit(copy):
            _remove_unrequested_files(call, copy)
            if _fetch_depth(call):
                history.drop_unreachable_objects(copy)
        _clear_target(call, target, url)
        _move_into(copy, job.confined(target))
    call.say(f"Checked out {repository} {description}")


def _copy_own_repository(call: ActionCall, copy: Path, url: str) -> str:
    """Copy the workflow's own repository at the requested ref, and return a description of it for the log."""
    sources = call.job.run.sources
    requested_ref = call.text("ref")
    shutil.copytree(sources.working_tree(), copy, symlinks=True)

    if ref := _ref_of_working_tree(call):
        commit = call.github["sha"]
        description = "as it is in the working tree"
    else:
        ref = history.resolve(copy, requested_ref)
        commit = history.switch(copy, ref)
        description = f"at {requested_ref}"

    if _has_commit(copy):
        history.set_head(copy, ref)
        history.connect(copy, sources.origin(), url)
        _limit_history(call, copy, ref)

    if history.is_commit_id(requested_ref):
        call.outputs["ref"] = ""
    else:
        call.outputs["ref"] = requested_ref or ref
    call.outputs["commit"] = commit
    return description


def _ref_of_working_tree(call: ActionCall) -> str | None:
    """Return the full name of the requested ref if it points to the commit being run, and otherwise None."""
    github, requested_ref = call.github, call.text("ref")
    refs = [github["ref"], github["sha"]]
    if github["head_ref"]:
        number = github["event"]["pull_request"]["number"]
        refs = [f"refs/heads/{github['head_ref']}", f"refs/pull/{number}/head", f"refs/pull/{number}/merge", *refs]

    for name in (requested_ref or github["ref"], f"refs/heads/{requested_ref}", f"refs/tags/{requested_ref}"):
        if name in refs:
            return name
    return None


def _copy_other_repository(call: ActionCall, copy: Path, repository: str, url: str) -> str:
    """Copy another repository from the server, and return a description of its ref for the log."""
    requested_ref = call.text("ref")
    needs_history = _fetch_depth(call) != 1 or call.flag("fetch-tags")
    source = fetch(repository, requested_ref or "HEAD", with_history=needs_history)
    shutil.copytree(source, copy, symlinks=True)
    git(copy, "config", "remote.origin.url", url)
    git(copy, "config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
    ref = history.name_fetched_commit(copy)
    history.set_head(copy, ref)
    _limit_history(call, copy, ref)

    call.outputs["ref"] = "" if history.is_commit_id(requested_ref) else requested_ref
    call.outputs["commit"] = source.name
    return f"at {requested_ref or 'its default branch'}"


def _has_commit(copy: Path) -> bool:
    return (copy / ".git").exists() and commit_of(copy, "HEAD") is not None


def _fetch_depth(call: ActionCall) -> int:
    """Return how many commits to fetch, or 0 for all. The real action takes what is not a number for 0."""
    try:
        return max(0, math.floor(float(call.text("fetch-depth", "1"))))
    except (ValueError, OverflowError):
        return 0


def _limit_history(call: ActionCall, copy: Path, ref: str) -> None:
    """Cut the copy's history down to the commits and tags that `fetch-depth` and `fetch-tags` ask for."""
    tags: history.Tags = "none"
    if call.flag("fetch-tags"):
        if call.release.is_before("6.0.2"):
            tags = "reachable"
        else:
            tags = "all"
    if _fetch_depth(call):
        history.make_shallow(copy, _fetch_depth(call), ref, tags)


def _remove_unrequested_files(call: ActionCall, copy: Path) -> None:
    """Remove the submodules, LFS contents and other files that the real action would not have fetched."""
    submodules = call.text("submodules").lower()
    if submodules not in ("true", "recursive"):
        contents.remove_submodules(copy)
    elif empty := empty_submodules(copy):
        if call.text("repository").lower() in ("", call.github["repository"].lower()):
            remedy = "Run `git submodule update --init --recursive` first."
        else:
            remedy = "They are not fetched."
        call.warn(f"The checkout lacks the submodules {', '.join(empty)}. {remedy}")
    if submodules == "true":
        contents.remove_nested_submodules(copy)

    if not call.flag("lfs"):
        contents.restore_lfs_pointers(copy)
    if patterns := call.lines("sparse-checkout"):
        contents.make_sparse(copy, patterns, cone=call.flag("sparse-checkout-cone-mode", default=True))


def _clear_target(call: ActionCall, target: Path, url: str) -> None:
    """Empty the target. With `clean: false`, an earlier checkout of the same repository keeps its untracked files."""
    settings = target / ".git" / "config"
    may_keep = not call.flag("clean", default=True) and call.job.confined(settings).is_file()
    if not may_keep or f"url = {url}\n" not in settings.read_text(encoding="utf-8", errors="replace"):
        _empty(target)
        return
    with suppress(GpuwheelError):  # A container may have no git. Then the old commit's files stay too.
        call.run_in_job("git", "-C", target, "rm", "-r", "--force", "--quiet", "--ignore-unmatch", ".")


def _empty(folder: Path) -> None:
    """Make `folder` an empty folder, replacing any file of that name."""
    if not folder.is_dir():
        folder.unlink(missing_ok=True)
        folder.mkdir(parents=True)
    for entry in folder.iterdir():
        _remove(entry)


def _move_into(source: Path, target: Path) -> None:
    """Move the entries of one folder into another. Folders are merged, and links are replaced, never followed."""
    for entry in source.iterdir():
        place = target / entry.name
        if _is_folder(entry) and _is_folder(place) and entry.name != ".git":
            _move_into(entry, place)
        else:
            _remove(place)
            entry.rename(place)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, without following links."""
    if _is_folder(path):
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)
