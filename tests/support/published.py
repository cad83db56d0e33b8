"""Wheels from the package index, kept in gpuwheel's cache between runs."""

import shutil
import tempfile
import zipfile
from pathlib import Path

from gpuwheel.core.locations import cache_folder
from gpuwheel.wheels.audit.sources import resolve

WINDOWS = ("bcrypt==4.2.0", "bcrypt-4.2.0-cp39-abi3-win_amd64.whl")
MACOS = ("bcrypt==4.2.0", "bcrypt-4.2.0-cp39-abi3-macosx_10_12_universal2.whl")


def published(requirement, file_glob):
    """Return the one wheel of a release whose name matches."""
    folder = cache_folder(f"published-wheels/{requirement}")
    if not any(folder.glob(file_glob)):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            (source,) = resolve(requirement, Path(scratch), file_glob)
            # It may lie in an index that is a folder of this machine, which has to keep it.
            Path(shutil.copy(source.path, Path(scratch, "whole"))).replace(folder / source.path.name)
    (wheel,) = folder.glob(file_glob)
    return wheel


def module_of(release):
    """Return the bytes of a small published wheel's one extension module."""
    with zipfile.ZipFile(published(*release)) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith((".so", ".pyd"))]
        return archive.read(name)
