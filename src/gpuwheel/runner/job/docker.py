"""Lets a job's steps run `docker`, for --allow-docker."""

import shlex
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from gpuwheel.core import process
from gpuwheel.core.errors import UnavailableError
from gpuwheel.gpus.detect import Device
from gpuwheel.runner.context import JobContext
from gpuwheel.runner.machine.container_gpus import gpu_options
from gpuwheel.runner.machine.engine import Engine, obtain_engine
from gpuwheel.toolkits.programs import conda_program

# The script cleans up when it gets a line or its input ends, so it also does that when gpuwheel is killed.
_SERVICE_SCRIPT = """
exec >{log} 2>&1
{service} &
read -r _
{engine} ps --all --quiet --filter {label} | xargs -r {engine} rm --force {no_wait}
kill $!
"""
_SECONDS_TO_START = 30


class DockerAccess(Struct, frozen=True):
    """What a job needs in order to reach the container engine."""

    sockets: Sequence[Path]
    """The engine's sockets, which must be visible in the job's sandbox or container."""
    variables: dict[str, str]
    """The settings of machine/docker.sh, and of the client that it starts."""


@contextmanager
def docker_access(job: JobContext, devices: Sequence[Device], *, in_container: bool) -> Iterator[DockerAccess]:
    """Offer a job the engine's API, and afterwards remove the containers that it has started."""
    engine, root = obtain_engine(), job.folder.root
    # Docker's own client is preferred, as it may have plugins such as buildx. But a container cannot see it.
    client = engine.program
    if engine.is_podman or in_container:
        client = str(conda_program("docker-cli", "docker"))

    # A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="gpuwheel-", dir="/tmp") as folder:
        log = Path(folder, "log")
        if engine.is_podman:
            address = f"unix://{folder}/docker.sock"
            service = shlex.join([engine.program, "system", "service", "--time=0", address])
        else:
            address = engine.ask("context", "inspect", "--format", "{{.Endpoints.docker.Host}}").strip()
            service = "true"
        sockets = []
        if address.startswith("unix://"):
            sockets.append(Path(address.removeprefix("unix://")))

        variables = {
            "DOCKER_HOST": address,
            "GPUWHEEL_DOCKER": client,
            "GPUWHEEL_DOCKER_BUILD": shlex.join(_build_command(engine, client, address)),
            "GPUWHEEL_DOCKER_JOB": str(root),
            "GPUWHEEL_DOCKER_TMP": str(root / "tmp") if job.maps_tmp else "/tmp",
            "GPUWHEEL_DOCKER_GPUS": shlex.join(gpu_options(devices)),
        }
        with _engine_service(engine, service, f"label=gpuwheel.job={root}", log):
            _wait_for_sockets(sockets, log)
            yield DockerAccess(sockets, variables)


def _build_command(engine: Engine, client: str, address: str) -> list[str]:
    """Return what replaces `docker build`. Docker's client would ask podman for BuildKit, which podman lacks."""
    if not engine.is_podman:
        return [client, "build"]

    # Without these options, podman needs iptables and the right to raise its limits.
    command = [engine.program, "--remote", "--url", address, "build", "--network=host"]
    if sys.platform == "linux":
        import resource

        for name, limit in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)):
            command.append(f"--ulimit={name}={resource.getrlimit(limit)[1]}")
    return command


@contextmanager
def _engine_service(engine: Engine, service: str, label: str, log: Path) -> Iterator[None]:
    """Run the engine's API service during the block, and then remove the containers that have the label."""
    script = _SERVICE_SCRIPT.format(
        log=log,
        service=service,
        engine=shlex.quote(engine.program),
        label=shlex.quote(label),
        no_wait="--time=0" if engine.is_podman else "",
    )
    with process.start_interactive(["/bin/sh", "-c", script], env=engine.env) as service_shell:
        try:
            yield
        finally:
            service_shell.send(b"\n")
            service_shell.child.wait()


def _wait_for_sockets(sockets: Sequence[Path], log: Path) -> None:
    """Wait until the engine's sockets exist. If they do not in time, raise an error with the end of its log."""
    deadline = time.monotonic() + _SECONDS_TO_START
    while not all(socket.exists() for socket in sockets):
        if time.monotonic() > deadline:
            raise UnavailableError(
                "the container engine did not start",
                detail=process.last_lines(log.read_text(errors="replace")),
                remedy="See whether `gpuwheel engine info` works.",
            )
        time.sleep(0.02)
