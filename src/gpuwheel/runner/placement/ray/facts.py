"""Describes a node's platform and hardware, and derives its Ray labels from them."""

import re
import socket
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct

from gpuwheel import __version__
from gpuwheel.core.digests import file_digest, short_digest
from gpuwheel.core.platforms import Platform
from gpuwheel.gpus.detect import Hardware
from gpuwheel.runner.machine.capacity import Machine
from gpuwheel.runner.machine.labels import RunnerRequirements

PREFIX = "gpuwheel/"


class NodeFacts(Struct, frozen=True):
    """What a node reports about itself: its platform, its memory in GiB, and its GPUs."""

    host: str
    platform: Platform
    memory: int
    hardware: Hardware
    has_containers: bool

    @classmethod
    def of_this_machine(cls) -> "NodeFacts":
        here = Machine(None, {})
        return cls(socket.gethostname(), here.platform, here.memory, here.hardware, here.has_containers)

    def labels(self, own: Sequence[str]) -> dict[str, str]:
        """Return the Ray labels that the node is started with. `own` are the labels that the user gives it."""
        devices = self.hardware.devices
        labels = {"os": self.platform.system, "machine": self.platform.machine, "gpus": str(len(devices))}
        if devices:
            labels["gpu"] = devices[0].architecture
            labels["gpu-model"] = devices[0].name
        if self.hardware.driver:
            labels["driver"] = str(self.hardware.driver)
        for name in own:
            labels[f"label.{name.lower()}"] = "true"
        return {PREFIX + key: _label_value(value) for key, value in labels.items()}


def _label_value(text: str) -> str:
    """Reduce a text to the characters and the length that Ray allows in a label's value."""
    return re.sub(r"[^\w.-]+", "-", text, flags=re.ASCII).strip("-_.")[:63]


def selector_for(requirements: RunnerRequirements) -> dict[str, str]:
    """Return the Ray labels that a node must have to meet a job's requirements."""
    labels = {"os": requirements.system.lower()}
    if requirements.is_arm is not None:
        labels["machine"] = "aarch64" if requirements.is_arm else "x86_64"
    if requirements.architecture:
        labels["gpu"] = requirements.architecture
    for name in requirements.unknown:
        labels[f"label.{name}"] = "true"
    return {PREFIX + key: value for key, value in labels.items()}


def own_labels(labels: Mapping[str, str]) -> list[str]:
    """Return the names of the labels that the user gave to a node, given all its Ray labels."""
    prefix = f"{PREFIX}label."
    return [key.removeprefix(prefix) for key in labels if key.startswith(prefix)]


@cache
def version() -> str:
    """Return gpuwheel's version with a digest of its source files.

    Jobs are sent to nodes as pickled objects, so every node needs exactly the same code.
    """
    files = sorted(Path(__file__).parents[3].rglob("*.py"))
    return f"{__version__} ({short_digest(*map(file_digest, files))})"
