"""Prepares the sources for making a source distribution, and unpacks one so that it can be built."""

from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import make_empty, remove_tree, unpack_tar
from gpuwheel.core.git import ask_git
from gpuwheel.core.locations import KEPT_FOLDER


def leave_out_kept_wheel(copy: Path) -> None:
    """Remove gpuwheel's own wheel from a repository's copy, since most backends would pack it into the sdist.

    git is told to ignore the removal, so that the copy still counts as clean.
    """
    if tracked := ask_git(copy, "ls-files", "--", KEPT_FOLDER).splitlines():
        ask_git(copy, "update-index", "--skip-worktree", "--", *tracked)
    remove_tree(copy / KEPT_FOLDER)


def unpack_sdist(sdist: Path, folder: Path) -> Path:
    """Unpack a source distribution into `folder`, and return its single top-level folder."""
    unpack_tar(sdist, make_empty(folder), remedy="Check the build backend.")
    top_level = list(folder.iterdir())
    if len(top_level) != 1 or not (top_level[0] / "PKG-INFO").is_file():
        raise GpuwheelError(f"{sdist.name} is not one folder with a PKG-INFO", remedy="Check the build backend.")
    return top_level[0]
