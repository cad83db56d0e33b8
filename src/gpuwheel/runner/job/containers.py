"""Starts the shell of a `container:` job, on podman or docker."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import InputError
from gpuwheel.gpus.detect import Device
from gpuwheel.runner.machine.isolation import SHELL, Isolation, JobFolder, Launch, device_nodes
from gpuwheel.toolkits.containers import container_engine

# Options that reach no further than the container.
_VALUED_OPTIONS = (
    *("-u", "--user", "-e", "--env", "--shm-size", "--cpus", "-m", "--memory"),
    *("--hostname", "--ulimit", "--tmpfs", "--gpus", "--security-opt"),
)
_HARMLESS_OPTIONS = ("--init", "--rm", "--cap-add=SYS_PTRACE")


def launch_container(
    isolation: Isolation, folder: JobFolder, devices: Sequence[Device], container: Mapping[str, Any]
) -> Launch:
    engine = container_engine()
    assert engine is not None
    name = f"gpuwheel-{folder.root.parent.name}-{folder.root.name}"
    (folder.root / "tmp").mkdir()
    (folder.root / "tmp").chmod(0o1777)
    command = [engine, "run", "--rm", "--interactive", "--name", name, "--network", "host"]
    for mount in _mounts(isolation, folder, container.get("volumes", ())):
        command += ["--volume", mount]
    command += _gpu_options(engine, devices)
    command += _own_options(container.get("options", ""), is_trusted=isolation.on_host)
    command += ["--entrypoint", SHELL[0], "--", container["image"], *SHELL[1:]]
    return Launch(command, ends_with_shell=True, clean_up=[engine, "kill", name])


def _mounts(isolation: Isolation, folder: JobFolder, volumes: Sequence[str]) -> list[str]:
    mounts = [f"{folder.root / 'tmp'}:/tmp", f"{folder.root}:{folder.root}"]
    mounts += [f"{path}:{path}:ro" for path in isolation.readable if path not in (Path("/usr"), Path("/usr/local"))]
    for volume in volumes:
        if not isolation.on_host and ":" in volume and volume.startswith(("/", ".", "~")):
            raise _needs_host(f"the volume {volume}")
        is_named = ":" in volume and not volume.startswith(("/", ".", "~"))
        if is_named and isolation.untrusted_scope:
            volume = f"{isolation.untrusted_scope}-{volume}"  # A named volume outlives the run.
        mounts.append(volume)
    return mounts


def _gpu_options(engine: str, devices: Sequence[Device]) -> list[str]:
    if not devices:
        return []
    if any(device.vendor != "nvidia" for device in devices):
        return [f"--device={node}" for node in device_nodes(devices)]
    if Path(engine).name == "podman":
        return [f"--device=nvidia.com/gpu={device.uuid}" for device in devices]
    return ["--gpus", '"device=' + ",".join(device.uuid for device in devices) + '"']


def _own_options(text: str, *, is_trusted: bool) -> list[str]:
    try:
        words = iter(shlex.split(text))
    except ValueError as error:
        raise InputError(f"cannot read the container's options: {error}", remedy="Close the quote.") from error
    options = []
    for word in words:
        name, equals, value = word.partition("=")
        if name in (*_VALUED_OPTIONS, "--cap-add") and not equals:
            value = next(words, "")
            word = f"{name}={value}"
        if not (is_trusted or name in _VALUED_OPTIONS or word in _HARMLESS_OPTIONS):
            raise _needs_host(f"the container option {word}")
        # The job gets its own GPUs, and never a variable of ours by naming it.
        if name != "--gpus" and not (name in ("-e", "--env") and "=" not in value):
            options.append(word)
    return options


def _needs_host(what: str) -> InputError:
    return InputError(f"{what} could reach outside the container", remedy="If you trust it, use --host.")
