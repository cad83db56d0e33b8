"""Source distributions: made by the package's backend, and unpacked again to be built from."""

from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import make_empty, remove_tree, unpack_tar
from gpuwheel.core.git import ask_git
from gpuwheel.core.locations import KEPT_FOLDER


def leave_out_kept_wheel(copy: Path) -> None:
    """Remove gpuwheel's own wheel from a repository's copy, which stays clean for git. Most backends would pack it."""
    if tracked := ask_git(copy, "ls-files", "--", KEPT_FOLDER).splitlines():
        ask_git(copy, "update-index", "--skip-worktree", "--", *tracked)
    remove_tree(copy / KEPT_FOLDER)


def unpack_sdist(sdist: Path, folder: Path) -> Path:
    """Return the package's folder."""
    unpack_tar(sdist, make_empty(folder), remedy="Check the build backend.")
    tops = list(folder.iterdir())
    if len(tops) != 1 or not (tops[0] / "PKG-INFO").is_file():
        raise GpuwheelError(f"{sdist.name} is not one folder with a PKG-INFO", remedy="Check the build backend.")
    return tops[0]
