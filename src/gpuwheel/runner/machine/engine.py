"""Chooses the container engine for jobs: this machine's podman or docker, or else conda-forge's podman."""

import os
import shutil
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from msgspec import Struct

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError, UnavailableError
from gpuwheel.core.files import replacing
from gpuwheel.core.locations import cache_folder
from gpuwheel.toolkits.containers import container_engine
from gpuwheel.toolkits.programs import conda_program

# The fetched podman cannot count on iptables, systemd, or the right to raise its limits.
_PODMAN_SETTINGS = """\
[containers]
netns = "host"
default_ulimits = []
default_sysctls = []
log_driver = "k8s-file"

[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
"""
# As with docker, a short name is one of Docker Hub, and an image needs no signature.
_PODMAN_FILES = {
    "containers.conf": _PODMAN_SETTINGS,
    "registries.conf": 'unqualified-search-registries = ["docker.io"]\n',
    "policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}\n',
}


class Engine(Struct, frozen=True):
    """A container engine that can be run: podman or docker."""

    program: str
    env: Mapping[str, str]
    """The engine's own environment. It has the user's settings, none of which is passed into a container."""

    @property
    def is_podman(self) -> bool:
        return Path(self.program).name == "podman"

    def ask(self, *arguments: str) -> str:
        """Run one of the engine's commands, and return its output."""
        return process.capture([self.program, *arguments], env=self.env)

    def pull_if_missing(self, image: str) -> None:
        """Pull an image unless the engine has it already."""
        try:
            self.ask("image", "inspect", "--", image)
        except process.CommandError:
            self._pull(image)

    def _pull(self, image: str) -> None:
        """Pull an image, or fail with advice on logging in."""
        try:
            self.ask("pull", "--quiet", "--", _with_registry(image))
        except process.CommandError as error:
            remedy = "Check its name. `gpuwheel engine login REGISTRY` logs in, and --no-containers does without it."
            raise GpuwheelError(f"cannot get the image {image}", detail=error.detail, remedy=remedy) from error


@cache
def can_run_containers() -> bool:
    """Check, without fetching anything, whether this machine has an engine or could run the fetched podman."""
    return container_engine() is not None or _can_run_fetched_podman()


@cache
def obtain_engine() -> Engine:
    """Return this machine's engine, or fetch podman if there is none that works."""
    if program := container_engine():
        return Engine(program, dict(os.environ))
    if not _can_run_fetched_podman():
        raise UnavailableError(
            "there is no container engine that works here",
            remedy="Install podman or docker. With the package uidmap and user namespaces, gpuwheel fetches podman.",
        )
    podman = conda_program("podman", "podman")
    return Engine(str(podman), process.prepend_path(_podman_environment(), podman.parent))


def _podman_environment() -> dict[str, str]:
    """Write the fetched podman's settings, and return the variables under which it finds them."""
    home = cache_folder("podman")
    for name, text in _PODMAN_FILES.items():
        with replacing(home / ".config" / "containers" / name) as scratch:
            scratch.write_text(text)
    # Images and logins stay where any podman keeps them.
    env = {
        "XDG_DATA_HOME": str(Path.home() / ".local" / "share"),
        "XDG_CONFIG_HOME": str(Path.home() / ".config"),
        "DOCKER_CONFIG": str(Path.home() / ".docker"),
        "CONTAINERS_CONF_OVERRIDE": str(home / ".config" / "containers" / "containers.conf"),
        "PODMAN_IGNORE_CGROUPSV1_WARNING": "1",
        **os.environ,
    }
    # It takes no image without a policy, and only HOME can tell it where ours is.
    policies = (Path.home() / ".config/containers/policy.json", Path("/etc/containers/policy.json"))
    if not any(policy.exists() for policy in policies):
        env["HOME"] = str(home)
    return env


def _can_run_fetched_podman() -> bool:
    """Check whether conda-forge's podman would work here. It needs Linux and user namespaces."""
    # Where an installed podman does not work, a second one would fail in the same way.
    if sys.platform != "linux" or shutil.which("podman"):
        return False
    if os.geteuid() != 0 and not shutil.which("newuidmap"):
        return False
    try:
        process.capture(["unshare", "--map-root-user", "--mount", "true"], env=process.clean_environment())
    except process.CommandError:
        return False
    return True


def _with_registry(image: str) -> str:
    """Return an image's name with the registry that docker would assume. podman would ask which one is meant."""
    first, slash, _ = image.partition("/")
    if slash and ("." in first or ":" in first or first == "localhost"):
        return image
    return f"docker.io/{image}"
