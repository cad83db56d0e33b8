"""The two locks that tie a build's processes to its gpuwheel. Unlike a pid, a lock holds across containers."""

import sys

OWNER_LOCK = "owner.lock"
"""gpuwheel holds this during a build. A tracer that gets it ends its processes."""
TRACERS_LOCK = "tracers.lock"
"""Each tracer shares this until all its processes are gone."""


def wait_for_lock(descriptor: int, *, shared: bool = False) -> None:
    """Lock an open file until it is closed. Only Linux has tracers, so elsewhere there is nobody to wait for."""
    if sys.platform == "linux":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
