"""Finds the build requirements that come from a folder. Unlike an index's, they can change under one version."""

import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from gpuwheel.toolkits.uv import ask_uv


def local_distributions(requirements: Sequence[str | Path], python: Path, options: Sequence[str]) -> dict[Path, str]:
    """Return the wheels and sdists that uv would find in a folder, each with its package's name."""
    from urllib.request import url2pathname

    command = ["pip", "compile", "--quiet", "--format", "pylock.toml", "--python", str(python), *options, "wanted.txt"]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "wanted.txt").write_text("\n".join(map(str, requirements)), encoding="utf-8")
        lock = tomllib.loads(ask_uv(command, Path(scratch)))

    files = {}
    for package in lock.get("packages", []):
        for distribution in [*package.get("wheels", []), package.get("sdist", {})]:
            url = urlsplit(distribution.get("url", ""))
            if url.scheme == "file":
                files[Path(url2pathname(url.path))] = package["name"]
    return files
