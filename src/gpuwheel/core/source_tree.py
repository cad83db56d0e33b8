"""What belongs to a project's sources, and copies of them, so that nothing that runs can touch the original."""

import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.git import empty_submodules, git, git_succeeds, repository_of


def is_generated(folder: Path) -> bool:
    """Say whether a folder is a tool's output or state, and no part of the sources."""
    if folder.name in (".git", ".hg", ".tox", ".nox", "__pycache__", "node_modules", "wheelhouse"):
        return True
    # setuptools would put whatever an earlier build left in these into the wheel.
    leftovers = ("lib", "lib.*", "temp.*", "bdist.*") if folder.name == "build" else ()
    if folder.name.endswith(".egg-info") or any(any(folder.glob(pattern)) for pattern in leftovers):
        return True
    marks = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt", "meson-private", "CACHEDIR.TAG")
    return any(os.path.lexists(folder / mark) for mark in marks)


def walk_sources(root: Path) -> Iterator[Path]:
    """Yield the files and links below a folder, without generated folders."""
    for path in sorted(root.iterdir()):
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not is_generated(path):
            yield from walk_sources(path)


@dataclass(frozen=True)
class SourceTree:
    """In a git checkout, the working tree without ignored files: the project's, and the tracked ones around it."""

    project: Path
    repository: Path | None
    files: tuple[Path, ...]

    @classmethod
    def of(cls, project: Path) -> "SourceTree":
        root = repository_of(project)
        if root is None:
            return cls(project, None, tuple(walk_sources(project)))
        tracked = _listed(root, "--recurse-submodules")
        untracked = [path for path in _listed(project, "--others", "--exclude-standard") if _is_source(path, project)]
        # git lists a repository inside the project as one folder.
        nested = [file for path in untracked if path.is_dir() and not path.is_symlink() for file in walk_sources(path)]
        present = (file for file in [*tracked, *untracked, *nested] if file.is_symlink() or file.is_file())
        return cls(project, root, tuple(sorted(set(present))))

    @property
    def root(self) -> Path:
        return self.repository or self.project

    def empty_submodules(self) -> list[str]:
        return empty_submodules(self.root) if self.repository else []

    def copy(self, destination: Path) -> Path:
        """Return the project's folder in the copy. It has the history, from which many packages take their version."""
        if self.repository:
            git(self.root, "clone", "--quiet", "--shared", "--no-checkout", "--", str(self.root), str(destination))
            if git_succeeds(destination, "rev-parse", "--verify", "HEAD"):
                git(destination, "read-tree", "HEAD")
        _copy(self.root, destination, self.files)
        return destination / self.project.relative_to(self.root)


def copy_project(project: Path, destination: Path) -> Path:
    return SourceTree.of(project).copy(destination)


def _is_source(path: Path, project: Path) -> bool:
    return not any(is_generated(project / folder) for folder in path.relative_to(project).parents[:-1])


def _listed(folder: Path, *options: str) -> list[Path]:
    return [folder / name for name in git(folder, "ls-files", "-z", *options).split("\0") if name]


def _copy(root: Path, destination: Path, files: Iterable[Path]) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    for file in files:
        target = destination / file.relative_to(root)
        if not (file.is_symlink() or file.is_file()):
            continue  # It has been deleted since it was listed.
        target.parent.mkdir(parents=True, exist_ok=True)
        if not file.is_symlink():
            shutil.copy2(file, target)
        elif (real := Path(os.path.realpath(file))).is_relative_to(root):
            target.symlink_to(os.path.relpath(real, file.parent))
        else:
            target.symlink_to(real)
