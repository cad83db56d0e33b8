"""Starts another attempt of a run, in a process that outlives the server."""

import os
import sys
import tempfile
import time

import msgspec

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.runner.request import RunRequest
from gpuwheel.runner.store.runs import Store

_TIMEOUT_SECONDS = 60


def rerun(store: Store, run_id: int, *, failed_only: bool) -> None:
    """Start `gpuwheel runs rerun` in the background, and return once the new attempt has begun.

    A run with more rights than usual is refused. If nothing begins within a minute, this returns without waiting
    longer.
    """
    request = msgspec.json.decode(store.request(run_id), type=RunRequest)
    command = ["runs", "rerun", str(run_id)]
    if failed_only:
        command.append("--failed")
    if request.allow_publish or request.host or request.allow_docker or request.secret_names:
        raise InputError(
            "a run that may publish, has secrets or can leave its sandbox is not repeated from a page",
            remedy=f"Use `gpuwheel {' '.join(command)}`.",
        )

    previous_attempt = store.last_attempt(run_id)
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    env = {**os.environ, "GPUWHEEL_DATA_DIR": str(store.root)}
    with tempfile.TemporaryFile() as errors:
        child = process.start_detached([sys.executable, "-P", "-m", "gpuwheel", *command], env=env, errors=errors)
        while time.monotonic() < deadline:
            has_ended = child.returncode is not None
            if store.last_attempt(run_id) > previous_attempt:
                return
            if has_ended:
                errors.seek(0)
                raise GpuwheelError("the run did not start", detail=errors.read(4096).decode(errors="replace"))
            time.sleep(0.05)
