"""Finds the fleet's token and connects to its cluster.

Ray reads its settings only once, so it is imported after they are set.
"""

import importlib.util
import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from gpuwheel.core.errors import InputError, UnavailableError
from gpuwheel.core.locations import data_dir

USUAL_PORT = 6379


def fleet_folder() -> Path:
    """Create and return the folder for the fleet's token, logs and files, which jobs cannot see."""
    folder = data_dir() / "fleet"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


def token_file() -> Path:
    return fleet_folder() / "token"


def require_ray() -> None:
    """Fail unless this is Linux and Ray is installed."""
    if sys.platform != "linux":
        raise UnavailableError("fleets are for Linux only", remedy="Use a Linux machine.")
    if importlib.util.find_spec("ray") is None:
        raise UnavailableError("a fleet needs Ray", remedy="Install gpuwheel again with its extra `ray`.")


def ray_settings() -> dict[str, str]:
    """Return the environment variables that Ray needs, above all for its token.

    Ray's own variables win if the user has set them, as for a cluster that gpuwheel did not start.
    """
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    if os.environ.get("RAY_AUTH_MODE") == "disabled":
        return quiet
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return quiet | {"RAY_AUTH_MODE": "token"}
    for file in (token_file(), Path.home() / ".ray" / "auth_token"):
        if file.is_file():
            return quiet | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(file)}
    raise InputError(
        "there is no token for the fleet",
        remedy="Run `gpuwheel fleet start` or `gpuwheel fleet join` here first, or set RAY_AUTH_TOKEN.",
    )


def reachable(address: str) -> str:
    """Check that something listens at an address, and return the address with its port.

    Without this check, Ray would keep trying a dead address for minutes.
    """
    if "://" in address:
        raise InputError(f"{address} is not HOST:PORT", remedy="Run gpuwheel on a node, and name the head's own port.")
    host, colon, port = address.rpartition(":")
    if not colon:
        host = address
        port = str(USUAL_PORT)

    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError) as error:
        raise UnavailableError(
            f"no fleet answers at {address}: {error}", remedy="See `gpuwheel fleet start`."
        ) from error
    return f"{host}:{port}"


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Connect this process to the cluster at `address` for the duration of the block."""
    require_ray()
    os.environ.update(ray_settings())
    address = reachable(address)
    import ray

    # ray.init installs signal handlers of its own, so ours are put back afterwards.
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # It has no base class for these.
        raise UnavailableError(
            f"cannot use the fleet at {address}",
            detail=str(error).strip()[:1000],
            remedy="This machine has to be one of its nodes, with the same token, Python and Ray as the head.",
        ) from error
    for number, handler in handlers.items():
        signal.signal(number, handler)

    # When a node dies, Ray prints that node's whole state to standard output. The run reports the loss itself.
    with (fleet_folder() / "ray.log").open("w", encoding="utf-8") as log, redirect_stdout(log):
        try:
            yield
        finally:
            ray.shutdown()
