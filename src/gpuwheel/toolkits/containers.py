"""Finds this machine's container engine."""

import os
import shutil
from functools import cache

from gpuwheel.core import process


@cache
def container_engine() -> str | None:
    """Return the path of podman or docker, whichever works here."""
    for name in ("podman", "docker"):
        program = shutil.which(name)
        if program is None:
            continue
        try:
            process.capture([program, "info"], env=os.environ)
        except process.CommandError:
            continue
        return program
    return None
