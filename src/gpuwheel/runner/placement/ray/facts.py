"""What a node says of itself, and the Ray labels that follow from that."""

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
        devices = self.hardware.devices
        found = {"os": self.platform.system, "machine": self.platform.machine, "gpus": str(len(devices))}
        found |= {"gpu": devices[0].architecture, "gpu-model": devices[0].name} if devices else {}
        found |= {"driver": str(self.hardware.driver)} if self.hardware.driver else {}
        found |= {f"label.{name.lower()}": "true" for name in own}
        return {
            PREFIX + key: re.sub(r"[^\w.-]+", "-", value, flags=re.ASCII).strip("-_.")[:63]
            for key, value in found.items()
        }


def selector_for(wish: RunnerRequirements) -> dict[str, str]:
    wanted = {"os": wish.system.lower()}
    wanted |= {} if wish.is_arm is None else {"machine": "aarch64" if wish.is_arm else "x86_64"}
    wanted |= {"gpu": wish.architecture} if wish.architecture else {}
    wanted |= {f"label.{name}": "true" for name in wish.unknown}
    return {PREFIX + key: value for key, value in wanted.items()}


def own_labels(labels: Mapping[str, str]) -> list[str]:
    return [key.removeprefix(f"{PREFIX}label.") for key in labels if key.startswith(f"{PREFIX}label.")]


@cache
def version() -> str:
    """Jobs travel as objects, so every node needs the very same code."""
    files = sorted(Path(__file__).parents[3].rglob("*.py"))
    return f"{__version__} ({short_digest(*map(file_digest, files))})"
