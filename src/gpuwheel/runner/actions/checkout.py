"""actions/checkout, of the working tree as it is."""

import shutil
import tempfile
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.files import remove_tree
from gpuwheel.core.git import commit_of, empty_submodules, git, git_succeeds
from gpuwheel.runner.actions.call import Call
from gpuwheel.runner.sources import fetch, history


def checkout(call: Call) -> None:
    job, github = call.job, call.github
    target = job.path(call.text("path", "."))
    if not target.resolve().is_relative_to(job.folder.workspace):
        raise InputError(f"the path {target} is not in the workspace", remedy="Give a relative one.")
    repository, ref = call.text("repository", github["repository"]), call.text("ref")
    is_own = repository.lower() == github["repository"].lower()
    source = job.run.sources.working_tree() if is_own else fetch(repository, ref or "HEAD")

    # git runs outside the sandbox, so only ever in a copy that the job has not touched.
    with tempfile.TemporaryDirectory(dir=job.run.scratch) as scratch:
        copy = Path(shutil.copytree(source, Path(scratch, "copy"), symlinks=True))
        if not is_own:
            outputs, state = {"ref": ref, "commit": source.name}, f"at {ref or 'its default branch'}"
        elif ref in ("", github["sha"], github["ref"], github["ref_name"], github["head_ref"]):
            outputs, state = {"ref": github["ref"], "commit": github["sha"]}, "as it is in the working tree"
        else:
            _switch(copy, ref)
            outputs, state = {"ref": ref, "commit": git(copy, "rev-parse", "HEAD").strip()}, f"at {ref}"
        if is_own and (copy / ".git").exists() and commit_of(copy, "HEAD"):
            _limit_history(call, copy, outputs["ref"])
        wants_submodules = call.text("submodules").lower() in ("true", "recursive")
        has_submodules = (copy / ".gitmodules").is_file() and (copy / ".git").exists()
        if wants_submodules and has_submodules and (empty := empty_submodules(copy)):
            remedy = "Run `git submodule update --init --recursive` first." if is_own else "They are not fetched."
            job.log.annotate("warning", f"The checkout lacks the submodules {', '.join(empty)}. {remedy}")
        target.mkdir(parents=True, exist_ok=True)
        for old in target.iterdir():
            if call.flag("clean", default=True) or (copy / old.name).exists():
                _remove(old)
        for entry in copy.iterdir():
            shutil.move(entry, target / entry.name)
    call.outputs |= outputs
    call.say(f"Checked out {repository} {state}")


def _limit_history(call: Call, copy: Path, ref: str) -> None:
    depth = call.text("fetch-depth", "1")
    if not (depth.isascii() and depth.isdigit()):
        raise InputError(f"fetch-depth is {depth!r}", remedy="Give a number of commits, or 0 for all.")
    history.connect(copy, call.job.run.sources.origin(), f"{call.github['server_url']}/{call.github['repository']}")
    if int(depth):
        is_tag = git_succeeds(copy, "show-ref", "--verify", f"refs/tags/{ref}")
        history.make_shallow(
            copy, int(depth), f"refs/tags/{ref}" if is_tag else ref, keeps_tags=call.flag("fetch-tags")
        )


def _switch(copy: Path, ref: str) -> None:
    names = (ref, f"origin/{ref.removeprefix('refs/heads/')}")
    if ref.startswith("-") or not any(
        git_succeeds(copy, "checkout", "--quiet", "--force", "--detach", name) for name in names
    ):
        raise GpuwheelError(f"this repository has no {ref!r}", remedy="Fetch it, and make a local branch or tag of it.")
    git(copy, "clean", "--quiet", "--force", "-d")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        path.unlink()
