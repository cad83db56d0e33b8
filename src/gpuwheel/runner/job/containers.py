"""Starts the shell of a `container:` job, on podman or docker."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.files import remove_tree
from gpuwheel.gpus.detect import Device
from gpuwheel.runner.context import ContainerSpec, JobContext
from gpuwheel.runner.job.container_settings import container_options, container_volumes
from gpuwheel.runner.machine.container_gpus import gpu_options
from gpuwheel.runner.machine.engine import obtain_engine
from gpuwheel.runner.machine.isolation import SHELL, Launch


def launch_container(
    job: JobContext, devices: Sequence[Device], container: ContainerSpec, sockets: Sequence[Path]
) -> Launch:
    """Get the job's image, and return the command that starts a shell in it."""
    folder, isolation = job.folder, job.run.isolation
    is_trusted = isolation.on_host or job.run.request.allow_docker
    own_options = container_options(container.options, is_trusted=is_trusted)
    own_volumes = container_volumes(container.volumes, isolation.untrusted_scope, is_trusted=is_trusted)

    engine = obtain_engine()
    job.log.say(f"Starting a container of {container.image}")
    engine.pull_if_missing(container.image)

    tmp = folder.root / "tmp"
    tmp.mkdir()
    tmp.chmod(0o1777)
    volumes = [f"{tmp}:/tmp", f"{folder.root}:{folder.root}"]
    for path in isolation.readable:
        if path not in (Path("/usr"), Path("/usr/local")):  # These would hide the image's own programs.
            volumes.append(f"{path}:{path}:ro")
    volumes += [f"{socket}:{socket}" for socket in sockets]

    shell = list(SHELL)
    if devices:
        # Some programs, such as Triton, look for the driver only in the loader's cache.
        shell = ["/bin/sh", "-c", 'ldconfig 2>/dev/null; exec "$@"', "sh", *SHELL]

    name = f"gpuwheel-{folder.root.parent.name}-{folder.root.name}"
    command = [engine.program, "run", "--rm", "--interactive", "--name", name, "--network", "host"]
    command += [f"--volume={volume}" for volume in [*volumes, *own_volumes]]
    command += [*gpu_options(devices), *own_options]
    command += ["--entrypoint", shell[0], "--", container.image, *shell[1:]]
    return Launch(command, ends_with_shell=True, env=engine.env, clean_up=[engine.program, "kill", name])


def remove_job_folder(folder: Path, image: str | None) -> None:
    """Remove a job's folder, with the files that containers have left in it under other users."""
    remove_tree(folder)
    if not folder.exists():
        return

    engine = obtain_engine()
    with suppress(process.CommandError):
        if engine.is_podman:
            engine.ask("unshare", "rm", "-rf", str(folder))
        elif image:
            mount = f"--volume={folder}:/job"
            engine.ask("run", "--rm", "--user=0", mount, "--entrypoint=/bin/sh", "--", image, "-c", "rm -rf /job/*")
