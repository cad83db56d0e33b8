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
    """Remove what can be removed, read-only folders and files included."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, folders, files in os.walk(folder):
            # Only on Windows does a file's own mode keep it from being removed.
            names = [*folders, *files] if sys.platform == "win32" else folders
            for path in (Path(parent, name) for name in names if not Path(parent, name).is_symlink()):
                with suppress(OSError):
                    path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def disk_usage(path: Path, counted: set[tuple[int, int]]) -> int:
    """Return the size of a file or folder. Files that are in `counted` are left out, and the others added to it."""
    size = 0
    inside = (os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)  # noqa: PTH118
    for file in inside if path.is_dir() else [str(path)]:
        with suppress(FileNotFoundError):
            status = os.lstat(file)
            if (status.st_dev, status.st_ino) not in counted:
                counted.add((status.st_dev, status.st_ino))
                size += status.st_size
    return size


def make_empty(folder: Path) -> Path:
    if folder.exists():
        remove_tree(folder)
    folder.mkdir(parents=True)
    return folder


def unpack_tar(archive: Path, folder: Path, *, remedy: str = "", rules: Literal["data", "tar"] = "data") -> None:
    """`rules` names the filter of tarfile that keeps members inside `folder`."""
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
    """Delete the least recently touched files until the rest fit. `beside` is the suffix of each one's label."""
    entries = []
    for file in files:
        with suppress(FileNotFoundError):
            entries.append((file.stat(), file))
    for status, file in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        limit -= status.st_size
        if limit < 0:
            file.with_suffix(beside or file.suffix).unlink(missing_ok=True)
            file.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch name that becomes `path` on success, so that no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.urandom(6).hex()}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
