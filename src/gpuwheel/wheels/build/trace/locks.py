"""The two locks that tie a build's processes to the gpuwheel that started them.

Unlike a process id, a lock also works across containers.
"""

import sys

OWNER_LOCK = "owner.lock"
"""gpuwheel holds this during a build. A tracer that acquires it knows the build is over, and kills its processes."""
TRACERS_LOCK = "tracers.lock"
"""Each tracer holds this as a shared lock until all its processes are gone."""


def wait_for_lock(descriptor: int, *, shared: bool = False) -> None:
    """Wait for the lock of an open file, which lasts until the file is closed.

    Only Linux has tracers, so elsewhere this does nothing.
    """
    if sys.platform == "linux":
        import fcntl

        operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, operation)
