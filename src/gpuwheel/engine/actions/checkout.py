"""actions/checkout, of the working tree as it is."""

import shutil
import tempfile
from pathlib import Path

from gpuwheel.engine.actions.call import Call
from gpuwheel.engine.sources import fetch
from gpuwheel.errors import GpuwheelError, InputError
from gpuwheel.folders import remove_tree
from gpuwheel.source_tree import git, git_succeeds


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
        if is_own and ref not in ("", github["sha"], github["ref"], github["ref_name"], github["head_ref"]):
            _switch(copy, ref)
            github = {"ref": ref, "sha": git(copy, "rev-parse", "HEAD").strip()}
        target.mkdir(parents=True, exist_ok=True)
        for old in target.iterdir():
            if call.flag("clean", default=True) or (copy / old.name).exists():
                _remove(old)
        for entry in copy.iterdir():
            shutil.move(entry, target / entry.name)
    call.outputs |= {"ref": github["ref"], "commit": github["sha"]} if is_own else {"ref": ref, "commit": source.name}
    call.say(f"Checked out {repository}" + (f" at {ref}" if ref else ", with uncommitted changes" if is_own else ""))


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
