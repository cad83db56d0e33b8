"""Source distributions: made by the package's backend, and unpacked again to be built from."""

from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import make_empty, unpack_tar


def unpack_sdist(sdist: Path, folder: Path) -> Path:
    """Return the package's folder."""
    unpack_tar(sdist, make_empty(folder), remedy="Check the build backend.")
    tops = list(folder.iterdir())
    if len(tops) != 1 or not (tops[0] / "PKG-INFO").is_file():
        raise GpuwheelError(f"{sdist.name} is not one folder with a PKG-INFO", remedy="Check the build backend.")
    return tops[0]
