"""Downloads the archives of a vendor's toolkit, and unpacks several into one folder."""

import os
from pathlib import Path

from gpuwheel.core import progress, web
from gpuwheel.core.digests import file_digest
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import replacing
from gpuwheel.core.locations import cache_folder
from gpuwheel.toolkits.lockfile import Archive


def download(archive: Archive, base_url: str, mirror_variable: str) -> Path:
    """Download an archive unless the cache has it, check its sha256, and return its path in the cache."""
    file = cache_folder("downloads") / archive.sha256
    if file.is_file() and file_digest(file) == archive.sha256:
        return file
    with progress.task(f"Downloading {archive.name}"), replacing(file) as scratch, scratch.open("wb") as stream:
        if web.download(f"{base_url}/{archive.file}", {}, stream) != archive.sha256:
            raise GpuwheelError(
                f"{archive.file} does not have the sha256 that its manifest gave",
                remedy=f"Try again, or set {mirror_variable} to another mirror.",
            )
    return file


def merge(source: Path, target: Path) -> None:
    """Move a folder's contents into another folder. Files that are there already are kept."""
    if source.is_dir() and not source.is_symlink() and target.is_dir():
        for child in source.iterdir():
            merge(child, target / child.name)
    elif not os.path.lexists(target):
        source.rename(target)
