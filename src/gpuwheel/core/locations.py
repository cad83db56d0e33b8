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
