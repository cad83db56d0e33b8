"""Reads the `options` and `volumes` of a job's container, and refuses those that would reach outside it."""

import shlex
from collections.abc import Iterator, Sequence

from gpuwheel.core.errors import InputError
from gpuwheel.core.resources import usable_memory

_HARMLESS_WITH_ANY_VALUE = (
    *("-u", "--user", "-e", "--env", "--shm-size", "--cpus", "-m", "--memory", "--hostname", "--ulimit", "--tmpfs"),
    *("--security-opt", "--group-add", "-w", "--workdir", "--pull", "--memory-swap"),
)
_HARMLESS = ("--init", "--rm", "--cap-add=SYS_PTRACE")
_OTHERS_WITH_A_VALUE = ("--gpus", "--cap-add", "--ipc", "--network", "--net", "--device", "--runtime", "-v", "--volume")
# These are dropped, since every container gets the host's network and its job's own GPUs.
_REDUNDANT_OPTIONS = (
    *("--gpus=", "--runtime=nvidia", "--device=/dev/kfd", "--device=/dev/dri", "--device=/dev/nvidia"),
    *("--network=host", "--net=host"),
)


def container_options(text: str, *, is_trusted: bool) -> list[str]:
    """Return the options to give to the engine. A trusted job may have any."""
    options = []
    for option in _split_options(text):
        name, _, value = option.partition("=")
        # `-e NAME` without a value would copy a variable from the engine's own environment.
        copies_our_variable = name in ("-e", "--env") and "=" not in value
        if option.startswith(_REDUNDANT_OPTIONS) or copies_our_variable:
            continue

        if is_trusted or name in _HARMLESS_WITH_ANY_VALUE or option in _HARMLESS:
            options.append(option)
        elif option == "--ipc=host":
            # Jobs ask for this to get more shared memory than 64 MB. A --shm-size of their own comes later, and wins.
            options.insert(0, f"--shm-size={usable_memory() // 2}")
        else:
            raise _escape_error(f"the container option {option}")
    return options


def container_volumes(volumes: Sequence[str], untrusted_scope: str, *, is_trusted: bool) -> list[str]:
    """Return the volumes to give to the engine. A named one outlives the run, so a pull request gets its own."""
    allowed = []
    for volume in volumes:
        has_source = ":" in volume
        is_host_path = has_source and volume.startswith(("/", ".", "~"))
        if is_host_path and not is_trusted:
            raise _escape_error(f"the volume {volume}")

        if has_source and not is_host_path and untrusted_scope:
            allowed.append(f"{untrusted_scope}-{volume}")
        else:
            allowed.append(volume)
    return allowed


def _split_options(text: str) -> Iterator[str]:
    """Yield the words of a command line, with each option that is known to take a value written as NAME=VALUE."""
    try:
        words = iter(shlex.split(text))
    except ValueError as error:
        raise InputError(f"cannot read the container's options: {error}", remedy="Close the quote.") from error
    for word in words:
        if word in _HARMLESS_WITH_ANY_VALUE or word in _OTHERS_WITH_A_VALUE:
            yield f"{word}={next(words, '')}"
        else:
            yield word


def _escape_error(what: str) -> InputError:
    """Return the error for an option or a volume that could reach outside the container."""
    return InputError(
        f"{what} could reach outside the container", remedy="If you trust the job with your files, use --allow-docker."
    )
