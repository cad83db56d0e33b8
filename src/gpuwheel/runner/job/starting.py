"""Starts a job's shell where it belongs: in its container, in a throwaway system, or in the plain sandbox."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from gpuwheel.core.files import remove_tree
from gpuwheel.gpus.detect import Device
from gpuwheel.runner.context import JobContext, JobSpec
from gpuwheel.runner.job.shell import JobShell, open_shell


def start_shell(
    spec: JobSpec, job: JobContext, devices: Sequence[Device], env: Mapping[str, str], stack: ExitStack
) -> tuple[JobShell, dict[str, str]]:
    """Start the job's shell, and return it with `env` plus what steps need there. `stack` ends all that was started."""
    variables = dict(env)
    sockets: Sequence[Path] = ()
    if spec.container or job.run.request.allow_docker:
        from gpuwheel.runner.job.containers import remove_job_folder

        image = spec.container.image if spec.container else None
        stack.callback(remove_job_folder, job.folder.root, image)

    if job.run.request.allow_docker:
        from gpuwheel.runner.job.docker import docker_access

        access = stack.enter_context(docker_access(job, devices, in_container=spec.container is not None))
        variables |= access.variables
        sockets = access.sockets

    if spec.container:
        from gpuwheel.runner.job.containers import launch_container

        launch = launch_container(job, devices, spec.container, sockets)
    elif spec.as_root and not job.run.isolation.on_host:
        return _start_as_root(job, devices, sockets, variables, stack)
    else:
        launch = job.run.isolation.launch(job.folder, devices, sockets, as_root=False)
    return stack.enter_context(open_shell(launch, job.log)), variables


def _start_as_root(
    job: JobContext, devices: Sequence[Device], sockets: Sequence[Path], env: dict[str, str], stack: ExitStack
) -> tuple[JobShell, dict[str, str]]:
    """Start the shell in a throwaway system. Where there can be none, the job is tried in the plain sandbox."""
    from gpuwheel.runner.machine import throwaway_system

    isolation = job.run.isolation
    if reason := throwaway_system.why_unavailable():
        job.log.annotate("warning", f"The job cannot be root here: {reason}.")
        launch = isolation.launch(job.folder, devices, sockets, as_root=False)
        return stack.enter_context(open_shell(launch, job.log)), env

    stack.callback(remove_tree, job.folder.system)
    launch = isolation.launch(job.folder, devices, sockets, as_root=True)
    shell = stack.enter_context(open_shell(launch, job.log))

    env = throwaway_system.VARIABLES | env | {"PATH": f"{env['PATH']}:/usr/local/sbin:/usr/sbin:/sbin"}
    job.log.say("The job is root in a throwaway copy of this system.")
    shell.run(throwaway_system.command_that_adds_pip(), env, job.folder.home, must_stop=lambda: False)
    return shell, env
