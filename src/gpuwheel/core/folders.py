"""Where gpuwheel keeps its files, and how concurrent processes share them."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from gpuwheel.core import progress
from gpuwheel.core.errors import GpuwheelError


def cache_dir() -> Path:
    """Return the folder for whatever can be fetched or built again."""
    if chosen := os.environ.get("GPUWHEEL_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_cache_path("gpuwheel", appauthor=False)


def cache_path_advice() -> str:
    if not any(character.isspace() for character in str(cache_dir())):
        return ""
    return f"{cache_dir()} has a space in it, with which CMake misses the compiler's libraries. Set GPUWHEEL_CACHE_DIR."


def data_dir() -> Path:
    """Return the folder for runs and their artifacts."""
    if chosen := os.environ.get("GPUWHEEL_DATA_DIR"):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("gpuwheel", appauthor=False)


def cache_folder(name: str) -> Path:
    """Create a folder in the cache. Its tag keeps backups out, and source copies where the cache is in a project."""
    folder = cache_dir() / name
    folder.mkdir(parents=True, exist_ok=True)
    if not (tag := folder / "CACHEDIR.TAG").exists():
        tag.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
    return folder


def log_folder(name: str, subject: Path) -> Path:
    """Return where work on a file or folder is logged. In CI, whose paths never recur, that goes with the job."""
    temp = os.environ.get("RUNNER_TEMP")
    return (Path(temp, "gpuwheel", name) if temp else cache_folder(name)) / short_digest(str(subject))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tree_state(folder: Path, most: int | None = None) -> str:
    """Return a name that changes with any file below a folder, without reading one. Past `most` files, nothing."""
    states, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        for path in (Path(parent, name) for name in sorted(files)):
            with suppress(OSError):
                status = path.stat()
                states.append(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
        if most and len(states) > most:
            return ""
    return short_digest(*states)


def short_digest(*parts: str) -> str:
    """Return a folder-sized name that depends on all of `parts`."""
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:12]


def remove_tree(folder: Path) -> None:
    """Remove what can be removed, read-only folders included."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names if not Path(parent, name).is_symlink()):
                with suppress(OSError):
                    path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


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


@contextmanager
def exclusive(folder: Path, activity: str) -> Iterator[None]:
    """Keep other gpuwheel processes out of a folder. The system releases the lock if its holder dies."""
    import filelock

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.with_name(f"{folder.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        with progress.task(f"Waiting for another gpuwheel that is {activity}"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
