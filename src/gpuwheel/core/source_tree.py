"""Lists a project's source files and copies them, so that builds and jobs never touch the originals."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.digests import short_digest
from gpuwheel.core.git import empty_submodules, git, git_succeeds, repositories_in, repository_of, submodules

# Without the first option, git would write to the index of the user's checkout.
_STATUS = ("--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
_PATHS_PER_COMMAND = 100  # Windows limits the length of a command.


def _is_generated(folder: Path) -> bool:
    """Say whether a folder is a tool's output or state, and no part of the sources."""
    if folder.name in (".git", ".hg", ".tox", ".nox", "__pycache__", "node_modules", "wheelhouse"):
        return True
    if folder.name.endswith(".egg-info"):
        return True
    if folder.name == "build":
        # setuptools would put whatever an earlier build left in these into the wheel.
        for pattern in ("lib", "lib.*", "temp.*", "bdist.*"):
            if any(folder.glob(pattern)):
                return True
    marks = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt", "meson-private", "CACHEDIR.TAG")
    return any(os.path.lexists(folder / mark) for mark in marks)


@dataclass(frozen=True)
class SourceTree:
    """The files that a build gets. Everything that looks at a project's sources uses this list.

    In a git checkout, they are the repository's tracked files, and the project's untracked files that git does not
    ignore. Elsewhere, they are the files in the project's folder. Untracked folders that a tool made are left out.
    """

    project: Path
    repository: Path | None
    files: tuple[Path, ...]

    @classmethod
    def of(cls, project: Path) -> "SourceTree":
        """List the source files of the project in a folder."""
        root = repository_of(project)
        if root is None:
            return cls(project, None, tuple(_walk(project)))
        return cls(project, root, tuple(sorted(set(_checkout_files(root, project)))))

    @property
    def root(self) -> Path:
        return self.repository or self.project

    def empty_submodules(self) -> list[str]:
        return empty_submodules(self.root) if self.repository else []

    def names_digest(self, folder: Path, without: Sequence[Path] = ()) -> str:
        """Return a digest of which files are below a folder, and of whether each is a link or is executable.

        Their contents do not count, nor do the files below the folders in `without`.
        """
        inside = f"{folder}{os.sep}"
        outside = tuple(f"{excluded}{os.sep}" for excluded in without)
        parts = [str(bool(self.repository)), self.project.relative_to(self.root).as_posix()]
        for file in self.files:
            if str(file).startswith(inside) and not str(file).startswith(outside):
                kind = "link" if file.is_symlink() else str(os.access(file, os.X_OK))
                parts += [file.relative_to(self.root).as_posix(), kind]
        return short_digest(*parts)

    def copy(self, destination: Path) -> Path:
        """Copy the sources to `destination`, and return the project's folder in the copy.

        The copy has the git history, from which many packages take their version.
        """
        repositories = repositories_in(self.root) if self.repository else []
        copies = {original: destination / original.relative_to(self.root) for original in repositories}
        for original, copy in copies.items():
            git(original, "clone", "--quiet", "--shared", "--no-checkout", "--", str(original), str(copy))
        _copy(self.root, destination, self.files)
        for original, copy in reversed(copies.items()):
            if git_succeeds(copy, "rev-parse", "--verify", "HEAD"):
                git(copy, "read-tree", "HEAD")
                _register_submodules(copy)
                _hide_false_changes(original, copy)
        return destination / self.project.relative_to(self.root)


def copy_project(project: Path, destination: Path) -> Path:
    return SourceTree.of(project).copy(destination)


def project_files(project: Path) -> list[Path]:
    """Return the files of a project's source tree that are in its own folder, relative to that folder."""
    folder = project.resolve()
    return [file.relative_to(folder) for file in SourceTree.of(folder).files if file.is_relative_to(folder)]


def _register_submodules(copy: Path) -> None:
    """Mark the submodules that are checked out as initialised, so that `git submodule update` has nothing to do."""
    names = [name for name in submodules(copy) if (copy / name / ".git").exists()]
    if names:
        git_succeeds(copy, "submodule", "init", "--quiet", "--", *names)  # It fails if .gitmodules lacks one.


def _hide_false_changes(original: Path, copy: Path) -> None:
    """Make git report no file as changed in the copy that is unchanged in the original.

    Versions that come from git say whether the checkout is clean. A copy alone would not be if a link was rewritten, a
    submodule is empty, the checkout is sparse, or the user's settings convert line ends or filter files.
    """
    # A build has none of the user's own git settings.
    env = process.clean_environment() | {"GIT_CONFIG_GLOBAL": os.devnull}
    in_copy = _paths_in_status(process.capture(["git", *_STATUS], env=env, cwd=copy))
    if not in_copy:
        return
    false_changes = sorted(in_copy - _paths_in_status(git(original, *_STATUS)))
    for start in range(0, len(false_changes), _PATHS_PER_COMMAND):
        git(copy, "update-index", "--assume-unchanged", "--", *false_changes[start : start + _PATHS_PER_COMMAND])


def _paths_in_status(status: str) -> set[str]:
    """Return the paths in the output of `git status`, where each follows two letters and a space."""
    return {entry[3:] for entry in status.split("\0") if entry}


def _checkout_files(root: Path, project: Path) -> Iterator[Path]:
    """Yield the tracked files of the repository at `root`, and those of its untracked files that are in `project`."""
    paths = _listed(root, "--cached")
    if project.is_relative_to(root):
        paths += _untracked_sources(project)
    elif root.is_relative_to(project):
        paths += _untracked_sources(root)

    for path in paths:
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            # git lists a submodule, or any other repository inside this one, as one folder.
            if repository_of(path) == path:
                yield from _checkout_files(path, project)
            elif path.relative_to(root).as_posix() in submodules(root):
                # A submodule's files may be there without its history, as when they come from an archive.
                yield from _walk(path)


def _untracked_sources(folder: Path) -> list[Path]:
    """Return the untracked files below a folder that git does not ignore, except those in generated folders."""
    sources = []
    for path in _listed(folder, "--others", "--exclude-standard"):
        folders_between = path.relative_to(folder).parents[:-1]
        if not any(_is_generated(folder / parent) for parent in folders_between):
            sources.append(path)
    return sources


def _walk(folder: Path) -> Iterator[Path]:
    """Yield the files and links below a folder that git does not know, without generated folders."""
    for path in sorted(folder.iterdir()):
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not _is_generated(path):
            yield from _walk(path)


def _listed(folder: Path, *options: str) -> list[Path]:
    """Return the paths that `git ls-files` prints in a folder with some options."""
    return [folder / name for name in git(folder, "ls-files", "-z", *options).split("\0") if name]


def _copy(root: Path, destination: Path, files: Iterable[Path]) -> None:
    """Copy files below `root` to the same places below `destination`. Symbolic links keep leading to the right file."""
    destination.mkdir(parents=True, exist_ok=True)
    for file in files:
        target = destination / file.relative_to(root)
        if not (file.is_symlink() or file.is_file()):
            continue  # It has been deleted since it was listed.
        target.parent.mkdir(parents=True, exist_ok=True)
        if not file.is_symlink():
            shutil.copy2(file, target)
        elif _stays_inside(file, root):
            target.symlink_to(os.readlink(file))  # noqa: PTH115  # pathlib would tidy the text.
        elif (real := Path(os.path.realpath(file))).is_relative_to(root):
            target.symlink_to(os.path.relpath(real, file.parent))
        else:
            target.symlink_to(real)


def _stays_inside(link: Path, root: Path) -> bool:
    """Say whether a link's text leads to the same file in a copy: it is relative, and never leaves the root."""
    destination = os.path.normpath(link.parent.relative_to(root) / link.readlink())
    return not os.path.isabs(destination) and Path(destination).parts[:1] != ("..",)  # noqa: PTH117
