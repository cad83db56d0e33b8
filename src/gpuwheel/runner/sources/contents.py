"""Takes out of a checkout the files that actions/checkout would not have fetched."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.errors import InputError
from gpuwheel.core.files import make_empty
from gpuwheel.core.git import git, git_succeeds, submodules
from gpuwheel.runner.sources.working_tree import git_on_files

_WITHOUT_LFS = ("-c", "filter.lfs.smudge=", "-c", "filter.lfs.process=", "-c", "filter.lfs.required=false")


def remove_submodules(copy: Path) -> None:
    """Leave each submodule as an empty folder. Its history stays, so `git submodule update --init` needs no server."""
    for name in submodules(copy):
        folder = copy / name
        if folder.is_dir() and folder.resolve() == copy.resolve() / name and any(folder.iterdir()):
            # Both fail if .gitmodules lacks the submodule.
            git_succeeds(copy, "submodule", "absorbgitdirs", "--", name)
            git_succeeds(copy, "submodule", "deinit", "--force", "--", name)
            make_empty(folder)


def remove_nested_submodules(copy: Path) -> None:
    """Empty the submodules of each submodule, which only `submodules: recursive` fetches."""
    for name in submodules(copy):
        if (copy / name / ".git").exists() and not (copy / name).is_symlink():
            remove_submodules(copy / name)


def restore_lfs_pointers(copy: Path) -> None:
    """Replace each file of Git LFS with the pointer that is committed for it, unless the file has been edited."""
    in_lfs = git(copy, "ls-files", "-z", ":(attr:filter=lfs)").split("\0")[:-1]
    if not in_lfs:
        return
    edited = set(git(copy, "diff", "--name-only", "--no-renames", "-z", "HEAD", "--").split("\0"))
    names = [name for name in in_lfs if name not in edited]
    for name in names:
        (copy / name).unlink(missing_ok=True)  # Otherwise git would take it to be up to date.
    git_on_files(copy, [*_WITHOUT_LFS, "checkout-index"], names)


def make_sparse(copy: Path, patterns: Sequence[str], *, cone: bool) -> None:
    """Keep only the files of a sparse checkout. In cone mode, the patterns are folders."""
    for pattern in patterns:
        if cone and re.search(r"^[/!]|[*?[\]]", pattern):
            remedy = "Name folders, or set `sparse-checkout-cone-mode: false`."
            raise InputError(f"sparse-checkout has the pattern {pattern!r}", remedy=remedy)

    assumed = []
    for entry in git(copy, "ls-files", "-v", "-z").split("\0"):
        if entry.startswith("h "):  # git marks a file that it assumes to be unchanged in this way.
            assumed.append(entry[2:])

    # git removes only the files that are the same in the index, so changes are staged for a moment.
    git_on_files(copy, ["update-index", "--no-assume-unchanged"], assumed)
    git(copy, "add", "--all")
    git(copy, "sparse-checkout", "set", "--cone" if cone else "--no-cone", "--skip-checks", "--", *patterns)
    git(copy, "reset", "--quiet")
    git_on_files(copy, ["update-index", "--assume-unchanged"], assumed)
