"""Where gpuwheel keeps its cache, its logs, its stored runs and its own wheel."""

import os
from pathlib import Path

from gpuwheel.core.digests import short_digest

KEPT_FOLDER = ".github/gpuwheel"
"""Where a repository keeps the wheel of gpuwheel that its workflow installs."""


def cache_dir() -> Path:
    """Return the folder for whatever can be fetched or built again."""
    if chosen := os.environ.get("GPUWHEEL_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_cache_path("gpuwheel", appauthor=False)


def cache_path_advice() -> str:
    """Return a remedy if the cache's path has a space in it, which breaks CMake builds. Otherwise return ""."""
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
    """Return a folder in the cache, and create it if need be.

    Its CACHEDIR.TAG keeps it out of backups, and out of source copies if the cache is inside a project.
    """
    folder = cache_dir() / name
    folder.mkdir(parents=True, exist_ok=True)
    tag = folder / "CACHEDIR.TAG"
    if not tag.exists():
        tag.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
    return folder


def log_folder(name: str, subject: Path) -> Path:
    """Return the folder for the logs of work on a file or folder.

    In CI, paths never recur, so the logs go to the job's temporary folder instead of the cache.
    """
    if job_temp := os.environ.get("RUNNER_TEMP"):
        parent = Path(job_temp, "gpuwheel", name)
    else:
        parent = cache_folder(name)
    return parent / short_digest(str(subject))
