"""Removes, replaces, unpacks and evicts files."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from gpuwheel.core.errors import GpuwheelError


def remove_tree(folder: Path) -> None:
    """Remove a folder with its contents, even read-only ones. What cannot be removed is left without an error."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        _make_removable(folder)
        shutil.rmtree(folder, ignore_errors=True)


def _make_removable(folder: Path) -> None:
    """Give the owner full permissions on whatever could keep a folder's contents from being removed."""
    for parent, folders, files in os.walk(folder):
        names = list(folders)
        if sys.platform == "win32":  # Only there does a file's own mode keep it from being removed.
            names += files
        for name in names:
            path = Path(parent, name)
            if not path.is_symlink():
                with suppress(OSError):
                    path.chmod(0o700)


def disk_usage(path: Path, counted: set[tuple[int, int]]) -> int:
    """Return the size of a file or folder in bytes, counting each hard-linked file once.

    `counted` holds the inodes that earlier calls have counted, and this call adds its own.
    """
    size = 0
    for file in _files_at(path):
        with suppress(FileNotFoundError):
            status = os.lstat(file)
            inode = (status.st_dev, status.st_ino)
            if inode not in counted:
                counted.add(inode)
                size += status.st_size
    return size


def _files_at(path: Path) -> Iterator[str]:
    """Yield every file below a folder, or the path itself if it is no folder."""
    if not path.is_dir():
        yield str(path)
        return
    for parent, _, names in os.walk(path):
        for name in names:
            yield os.path.join(parent, name)  # noqa: PTH118  # pathlib is too slow for a toolkit's files.


def make_empty(folder: Path) -> Path:
    """Create an empty folder, in place of any that is there, and return it."""
    if folder.exists():
        remove_tree(folder)
    folder.mkdir(parents=True)
    return folder


def unpack_tar(archive: Path, folder: Path, *, remedy: str = "", rules: Literal["data", "tar"] = "data") -> None:
    """Unpack a tar archive into a folder. `rules` names the tarfile filter that keeps members inside the folder."""
    # Python has those filters only from 3.11.4 on, and Debian 12 has 3.11.2.
    if sys.version_info >= (3, 14):
        import tarfile
    else:
        from backports.zstd import tarfile

    try:
        with tarfile.open(archive) as members:
            members.extractall(folder, filter=rules)
    except (tarfile.TarError, EOFError) as error:
        raise GpuwheelError(f"{archive.name} cannot be unpacked: {error}", remedy=remedy) from error


def evict(files: Iterable[Path], limit: int, *, beside: str = "") -> None:
    """Delete the least recently modified files until the rest take at most `limit` bytes.

    If `beside` is a suffix, the file with the same stem and that suffix is deleted with each one.
    """
    entries = []
    for file in files:
        with suppress(FileNotFoundError):
            entries.append((file.stat(), file))
    newest_first = sorted(entries, key=lambda entry: -entry[0].st_mtime_ns)

    total = 0
    for status, file in newest_first:
        total += status.st_size
        if total > limit:
            file.with_suffix(beside or file.suffix).unlink(missing_ok=True)
            file.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` on success, so that no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.urandom(6).hex()}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
